//! What an erasure needs of a Delta table: its column, a checkpoint that tells nothing, and when the log goes.

use std::collections::HashMap;

use serde_json::json;

use super::actions::Add;
use super::commit::Change;
use super::log::LOG;
use super::rewrite::shape::Mapping;
use super::table::DeltaTable;
use super::window::Window;
use crate::catalog::Table;
use crate::context::Context;
use crate::erasure::{Column, Due, Seal, Subject};
use crate::formats::field_path;
use crate::policy::{DAY_MS, Snapshots};
use crate::sweep::guard::Approved;
use crate::sweep::history::is_hidden;
use crate::{Error, Result};

impl DeltaTable {
    pub(crate) fn column(&self, name: &str) -> Option<Column> {
        let (schema, mapping) = (self.schema(), Mapping::of(&self.metadata));
        let path = field_path(&schema, name).ok()?;
        let kind = &path.last()?["type"];
        let logical = |column: &serde_json::Value| column["name"].as_str().unwrap_or_default().to_owned();
        let paths = vec![
            path.iter().map(|column| mapping.physical(column).to_owned()).collect::<Vec<_>>(),
            path.iter().copied().map(logical).collect(),
        ];
        let names = schema["fields"]
            .as_array()?
            .iter()
            .flat_map(|column| [mapping.physical(column).to_owned(), logical(column)]);
        Some(Column {
            kind: kind.as_str().or(kind["type"].as_str())?.to_owned(),
            folders: paths.iter().map(|path| path.join(".")).collect(),
            siblings: names.map(|name| name.to_lowercase()).collect(),
            paths,
            ..Column::default()
        })
    }

    /// Commits a version that changes nothing, and writes its checkpoint. The log can then be cleaned right up to it,
    /// the commit that removed the rows included. Answers with the version.
    pub(crate) async fn seal(
        self,
        ctx: &Context,
        target: &Table,
        approved: &Approved,
        subject: &Subject,
    ) -> Result<i64> {
        self.check_writers(ctx, target)?;
        let change = Change {
            operation: "CHECKPOINT",
            parameters: json!({}),
            actions: &|_| Vec::new(),
            conflicts: &|_| Ok(false),
            label: None,
        };
        if self.commit(ctx, approved, change).await?.is_none() {
            return Err(Error::Failed("the table's settings changed during the erasure".into()));
        }
        let table = Self::open(ctx, target).await?;
        // A tombstone only shields its file from other tools' vacuums, and these files are to go.
        let tells = |tombstone: &serde_json::Value| {
            let value = |path: &Vec<String>| tombstone["partitionValues"][&path[0]].as_str();
            subject.is_in_path(tombstone["path"].as_str().unwrap_or_default())
                || subject.column.paths.iter().filter_map(value).any(|own| subject.is(own))
        };
        table.write_checkpoint(ctx, approved, &tells).await.map(|()| table.version)
    }

    /// When each of `keys` that the log may refer to will be released. Each comes with the time that it was written.
    pub(crate) async fn history_of(
        &self,
        ctx: &Context,
        wanted: Option<&Snapshots>,
        seal: Seal,
        keys: &HashMap<&str, i64>,
    ) -> Result<HashMap<String, Due>> {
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
                return (!is_hidden(key, |name| name.contains('=') || name == "_change_data"))
                    .then(|| after(files_before_ms, 0));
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
