//! What an erasure needs of a Delta table: its column, a checkpoint that tells nothing, and when the log goes.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use lakesweep_core::policy::DAY_MS;
use lakesweep_core::{Error, Result};
use lakesweep_engine::keys::is_hidden_in_any;
use lakesweep_engine::table::{Due, Erasable, Sealed, Traces, VersionedTable};
use lakesweep_engine::{Approved, Context};
use lakesweep_people::columns::{Column, KeyType};
use lakesweep_people::{Lookout, Value, Verdict};
use serde_json::json;

use crate::actions::Add;
use crate::commit::Change;
use crate::log::LOG;
use crate::rewrite::{Mapping, partition_keys};
use crate::table::DeltaTable;
use crate::window::Window;

/// `above` are the names of the structs around `record`: those that files have, and those that people know.
fn add_columns(mapping: Mapping, record: &serde_json::Value, above: &[Vec<String>; 2], found: &mut Vec<Column>) {
    for field in record["fields"].as_array().into_iter().flatten() {
        let mut paths = above.clone();
        paths[0].push(mapping.physical(field).to_owned());
        paths[1].push(field["name"].as_str().unwrap_or_default().to_owned());
        if field["type"]["type"] == "struct" {
            add_columns(mapping, &field["type"], &paths, found);
        } else {
            let (name, kind) = (paths[1].join("."), KeyType::named(field["type"].as_str().unwrap_or_default()));
            found.push(Column { name, kind, paths: paths.into(), ..Column::default() });
        }
    }
}

#[async_trait(?Send)]
impl Erasable for DeltaTable {
    fn partition_keys(&self) -> Vec<String> {
        partition_keys(&self.metadata)
    }

    fn columns(&self) -> Result<Vec<Column>> {
        let mut found = Vec::new();
        add_columns(Mapping::of(&self.metadata), &self.schema(), &Default::default(), &mut found);
        // With column mapping, a name that people know may be the one that files have for another column.
        let stored: HashSet<_> = found.iter().map(|column| column.paths[0].clone()).collect();
        for column in found.iter_mut().filter(|column| stored.contains(&column.paths[1])) {
            column.paths.truncate(1);
        }
        Ok(found)
    }

    /// Commits a version that changes nothing, and writes its checkpoint. The log can then be cleaned right up to it,
    /// the commit that removed the rows included.
    async fn seal(self: Box<Self>, ctx: &Context, approved: &Approved, lookout: &Lookout) -> Result<Sealed> {
        self.check_writers(ctx, approved.target())?;
        let change = Change {
            operation: "CHECKPOINT",
            parameters: json!({}),
            actions: &|_, _| {},
            conflicts: &|_| Ok(false),
            label: None,
        };
        if self.commit(ctx, approved, change).await?.is_none() {
            return Err(Error::Failed("the table's settings changed during the erasure".into()));
        }
        let table = Self::open(ctx, approved.target()).await?;
        // A tombstone only shields its file from other tools' vacuums, and these files are to go.
        let tells = |tombstone: &serde_json::Value| {
            let stored = |column: &Column| {
                let value = column.paths.iter().find_map(|path| tombstone["partitionValues"][&path[0]].as_str());
                value.map_or(Value::Unknown, |text| Value::Text(text.into()))
            };
            let hit = lookout.in_path(tombstone["path"].as_str().unwrap_or_default());
            hit.max(lookout.subject.in_partition(stored)).is_some_and(|hit| hit.verdict == Verdict::Certain)
        };
        table
            .write_checkpoint(ctx, approved, &tells)
            .await
            .map(|()| Sealed { version: table.version, took_a_commit: true })
    }

    async fn history_of(&self, ctx: &Context, traces: Traces<'_>) -> Result<HashMap<String, Due>> {
        let Traces { wanted, seal, keys, .. } = traces;
        let Some(seal) = seal else { return Ok(HashMap::new()) };
        let window =
            wanted.map(|wanted| Window::of(ctx, &self.metadata, wanted)).transpose()?.map(|(window, _)| window);
        let (now_ms, sealed_ms) = (ctx.now.as_millisecond(), seal.time.as_millisecond());
        let after = |before_ms: i64, slack_ms: i64| {
            let (date, keep_last) =
                (sealed_ms + (now_ms - before_ms) + slack_ms, window.and_then(|window| window.keep_last).unwrap_or(1));
            if self.version + 1 - keep_last < seal.version { Due::KeepLast(date) } else { Due::At(date) }
        };
        let of_key = |key: &str| {
            let Some(Window { files_before_ms, log_before_ms, .. }) = window else { return Some(Due::no_section()) };
            if !key.starts_with(LOG) {
                return (!is_hidden_in_any(key)).then(|| after(files_before_ms, 0));
            }
            // Unless its age is under a day, the log is cut at midnight.
            let slack_ms = |before_ms| if now_ms - before_ms >= DAY_MS { DAY_MS } else { 0 };
            let off = || {
                Due::Blocked("the table has delta.enableExpiredLogCleanup=false, so its log is never cleaned".into())
            };
            Some(log_before_ms.map_or_else(off, |before_ms| after(before_ms, slack_ms(before_ms))))
        };
        let earlier = keys.iter().filter(|(_, modified_ms)| **modified_ms <= sealed_ms);
        let mut due: HashMap<_, _> = earlier.filter_map(|(key, _)| Some(((*key).to_owned(), of_key(key)?))).collect();
        // What is past its time may be an orphan, which has an age of its own.
        due.retain(|key, due| key.starts_with(LOG) || !matches!(due, Due::At(date) if *date < now_ms));
        let mut live = |add: Add, _| {
            let key = self.root.relative(&self.uri(&add.path)?).map(String::from);
            due.extend(key.filter(|key| keys.contains_key(key.as_str())).map(|key| (key, Due::Never)));
            Ok(())
        };
        self.for_each_live(ctx, &[], false, &mut live).await?;
        Ok(due)
    }
}
