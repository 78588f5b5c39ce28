//! The way back from the head of `main` to a commit of ours.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use lakesweep_core::catalog::Pointer;
use lakesweep_core::{Error, Refusal, Result};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::drops::{LABEL, Origin, RUN};
use lakesweep_engine::table::{Rewound, Search, Since};
use serde_json::{Map, Value};

use super::IcebergRewrite;
use crate::avro::Datum;
use crate::change::Listed;
use crate::manifest::{File, List};
use crate::metadata::Snapshot;
use crate::metadata::Spec;
use crate::table::IcebergTable;
use crate::walk::{Named, PARALLEL_READS, read_list};

#[derive(Clone)]
struct Commit {
    snapshot: Snapshot,
    summary: Map<String, Value>,
}

impl Commit {
    fn text(&self, key: &str) -> Option<&str> {
        self.summary.get(key)?.as_str()
    }

    fn number(&self, key: &str) -> Option<i64> {
        self.text(key)?.parse().ok()
    }

    fn effect(&self) -> Since {
        if self.text(LABEL).is_some() || matches!(self.text("operation"), Some("append" | "replace")) {
            return Since::Appended;
        }
        let [added, deleted] = ["added-records", "deleted-records"].map(|key| self.number(key).unwrap_or(0));
        let left_no_file = self.number("total-data-files") == Some(self.number("added-data-files").unwrap_or(0));
        let is_partial_delete = 0 < added && added < deleted;
        if left_no_file && deleted > 0 && !is_partial_delete && self.text(RUN).is_none() {
            Since::Replaced
        } else {
            Since::Edited
        }
    }
}

enum End {
    Found(Box<Commit>),
    FirstSnapshot,
    Expired,
}

/// Every snapshot that has been seen. Those that have expired are looked for in earlier metadata files.
struct Lineage<'a> {
    table: &'a IcebergTable,
    commits: HashMap<i64, Commit>,
    /// Oldest first.
    unread: Vec<String>,
    read: HashSet<String>,
}

impl<'a> Lineage<'a> {
    fn of(table: &'a IcebergTable) -> Result<Self> {
        let mut lineage = Self { table, commits: HashMap::new(), unread: Vec::new(), read: HashSet::new() };
        lineage.learn(table).map(|()| lineage)
    }

    fn learn(&mut self, table: &IcebergTable) -> Result<()> {
        let mut summaries = table.summaries()?;
        for snapshot in &table.metadata.snapshots {
            let summary = summaries.remove(&snapshot.snapshot_id).unwrap_or_default();
            self.commits.entry(snapshot.snapshot_id).or_insert_with(|| Commit { snapshot: snapshot.clone(), summary });
        }
        let logged = table.metadata.metadata_log.iter().map(|entry| entry.metadata_file.clone());
        let older: Vec<_> = logged.filter(|uri| self.read.insert(uri.clone())).collect();
        self.unread.splice(0..0, older);
        Ok(())
    }

    async fn get(&mut self, ctx: &Context, id: i64) -> Result<Option<Commit>> {
        while !self.commits.contains_key(&id)
            && let Some(metadata) = self.unread.pop()
        {
            match IcebergTable::read(ctx, &self.table.entry, Pointer { metadata, ..Pointer::default() }).await {
                Err(error) if error.is_lasting() => {}
                earlier => self.learn(&earlier?)?,
            }
        }
        Ok(self.commits.get(&id).cloned())
    }

    /// The commits on `main`, newest first, up to one that `is_end`.
    async fn walk(&mut self, ctx: &Context, is_end: impl Fn(&Commit) -> bool) -> Result<(Vec<Commit>, End)> {
        let (mut line, mut next) = (Vec::new(), self.table.metadata.current_snapshot_id());
        while let Some(id) = next {
            match self.get(ctx, id).await? {
                Some(commit) if is_end(&commit) => return Ok((line, End::Found(Box::new(commit)))),
                Some(commit) if line.len() < self.commits.len() => {
                    next = commit.snapshot.parent_snapshot_id;
                    line.push(commit);
                }
                _ => return Ok((line, End::Expired)),
            }
        }
        Ok((line, End::FirstSnapshot))
    }

    /// The ids of a snapshot's ancestors, as far as they have been seen.
    fn ancestors(&self, id: i64) -> HashSet<i64> {
        let parent = |id: &i64| self.commits.get(id)?.snapshot.parent_snapshot_id;
        std::iter::successors(parent(&id), parent).take(self.commits.len()).collect()
    }
}

/// A column that must have a value now, and that the files of `then` need not have one for.
fn newly_required<'a>(then: &Value, now: &'a Value) -> Option<&'a str> {
    now["fields"].as_array()?.iter().find_map(|field| {
        let earlier = then["fields"].as_array()?.iter().find(|earlier| earlier["id"] == field["id"]);
        let had_values = earlier.map_or(!field["initial-default"].is_null(), |earlier| earlier["required"] == true);
        if field["required"] == true && !had_values {
            field["name"].as_str()
        } else {
            newly_required(&earlier?["type"], &field["type"])
        }
    })
}

async fn manifests_added_by(ctx: &Context, commit: &Commit) -> Result<Vec<Listed>> {
    let Named::InList(list) = commit.snapshot.named_manifests()? else { return Ok(Vec::new()) };
    let mut listed = read_list(ctx, list).await?;
    listed.retain(|listed| listed.added_snapshot == Some(commit.snapshot.snapshot_id));
    Ok(listed)
}

impl IcebergRewrite {
    pub(super) async fn search(&self, ctx: &Context, label: &str, time_ms: i64) -> Result<Search> {
        let mut lineage = Lineage::of(&self.table)?;
        let is_ours = |commit: &Commit| commit.text(LABEL) == Some(label);
        match lineage.walk(ctx, |commit| is_ours(commit) || commit.snapshot.timestamp_ms < time_ms).await?.1 {
            End::Found(commit) if is_ours(&commit) => {
                let parent = match commit.snapshot.parent_snapshot_id {
                    Some(parent) => lineage.get(ctx, parent).await?,
                    None => None,
                };
                let (table_uuid, snapshot) = (self.table.metadata.table_uuid.clone(), commit.snapshot.snapshot_id);
                let origin = |parent: Commit| Origin::Iceberg {
                    table_uuid,
                    snapshot,
                    parent_list: parent.snapshot.manifest_list,
                };
                Ok(parent.map(origin).map_or(Search::Unknown, Search::Found))
            }
            End::Found(_) | End::FirstSnapshot => Ok(Search::NeverLanded),
            End::Expired => Ok(Search::Unknown),
        }
    }

    pub(super) async fn rewind_to(
        &mut self,
        ctx: &Context,
        origin: &Origin,
        lost: &[String],
    ) -> Result<Option<Rewound>> {
        let replaced = || Error::Failed("the table has been replaced since".into());
        let Origin::Iceberg { table_uuid, snapshot: ours, parent_list: Some(list) } = origin else {
            return Err(replaced());
        };
        if *table_uuid != self.table.metadata.table_uuid {
            return Err(replaced());
        }
        let mut lineage = Lineage::of(&self.table)?;
        let before = lineage.ancestors(*ours);
        let is_end = |Commit { snapshot, .. }: &Commit| {
            snapshot.snapshot_id == *ours
                || before.contains(&snapshot.snapshot_id)
                || snapshot.manifest_list.as_ref() == Some(list)
        };
        let (later, end) = lineage.walk(ctx, is_end).await?;
        let before = lineage.ancestors(*ours);
        let least = match end {
            End::Found(commit) if commit.snapshot.snapshot_id == *ours => {
                self.check_schema_since(&commit.snapshot)?;
                Since::Appended
            }
            End::Found(_) => return Ok(None),
            _ if later.iter().any(|commit| before.contains(&commit.snapshot.snapshot_id)) => return Ok(None),
            End::FirstSnapshot => return Err(replaced()),
            End::Expired => Since::Unknown,
        };
        let key_ids = self.table.schema()?.json["identifier-field-ids"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_i64)
            .collect();
        let mut rewound = Rewound {
            labels: later.iter().filter_map(|commit| commit.text(LABEL)).map(str::to_owned).collect(),
            since: later.iter().map(Commit::effect).fold(least, Ord::max),
            key_ids,
            ..Rewound::default()
        };

        self.examined = self.read.data().filter_map(|data| data.item.entry.path).collect();
        let (mut data, mut deletes) = (Vec::new(), Vec::new());
        if rewound.since > Since::Appended {
            let mut lists = stream::iter(&later).map(|commit| manifests_added_by(ctx, commit)).buffered(PARALLEL_READS);
            while let Some(listed) = lists.next().await {
                match listed {
                    Err(error) if error.is_lasting() => rewound.since = rewound.since.max(Since::Unknown),
                    listed => {
                        listed?.into_iter().for_each(|own| if own.is_data { data.push(own) } else { deletes.push(own) })
                    }
                }
            }
        }
        if rewound.since == Since::Edited {
            data.retain(|listed| listed.counts.is_none_or(|counts| counts.has_added()));
            self.read = self.manifests.inventory(ctx, &self.table, data).await?;
            let mut seen = HashSet::new();
            let distinct = self.describe().into_iter().filter(|input| seen.insert(input.uri.clone()));
            rewound.added = distinct.map(Arc::unwrap_or_clone).collect();
        }
        // Its snapshot may have expired, and with it the counts to hold it to.
        let mut manifests = read_list(ctx, List { uri: list.clone(), files: 0, manifests: 0 }).await?;
        for listed in manifests.iter().filter(|listed| lost.contains(&listed.manifest.path)) {
            match self
                .table
                .entries(ctx, listed.clone(), |_: &Listed, _: &Spec, _: Datum, file: Datum| File::from_record(file))
                .await
            {
                Err(Error::Unreadable { .. }) => rewound.still_lost.push(listed.manifest.path.clone()),
                files => rewound.found.extend(files?.into_iter().filter(|file| file.is_data).map(|file| file.path)),
            }
        }
        manifests.retain(|listed| !rewound.still_lost.contains(&listed.manifest.path));
        self.read = self.manifests.inventory(ctx, &self.table, manifests.clone()).await?;
        rewound.inputs = self.describe().into_iter().map(Arc::unwrap_or_clone).collect();
        // A compaction drops an equality delete once it applies to nothing, so the table's own are not all there were.
        manifests.extend(deletes);
        self.read = self.manifests.inventory(ctx, &self.table, manifests).await?;
        for (then, now) in rewound.inputs.iter_mut().zip(self.describe()) {
            if now.masks.digest() == then.masks.digest() {
                continue;
            }
            let mut known: HashSet<_> = then.masks.iter().collect();
            let later: Vec<_> = now.masks.iter().filter(|mask| known.insert(mask)).cloned().collect();
            if !later.is_empty() {
                then.flaw = now.flaw;
                rewound.later_masks.insert(now.uri.clone(), later);
            }
        }
        Ok(Some(rewound))
    }

    fn check_schema_since(&self, ours: &Snapshot) -> Result<()> {
        let (schemas, now) = (self.table.all_schemas()?, self.table.schema()?.json);
        let then = schemas.iter().find(|schema| schema["schema-id"].as_i64() == ours.schema_id);
        match then.and_then(|then| newly_required(then, &now)) {
            Some(name) => Err(Refusal::NoLongerFits(format!("the column `{name}` has become required")).into()),
            None => Ok(()),
        }
    }
}
