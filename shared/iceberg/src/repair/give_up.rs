//! Goes on without what is lost: each branch gets a snapshot that does not need it, and those that do are removed.

use std::collections::{BTreeSet, HashSet};

use async_trait::async_trait;
use lakesweep_core::{Error, Location, Result, Table};
use lakesweep_engine::race::{Attempt, COMMITS, until_settled};
use lakesweep_engine::repair::Repairable;
use lakesweep_engine::sweep::drops::{Dropped, Origin};
use lakesweep_engine::sweep::journal::Intent;
use lakesweep_engine::sweep::record::Record;
use lakesweep_engine::{Approved, Context};
use serde_json::json;

use super::IcebergRepair;
use crate::avro::Datum;
use crate::change::{Edit, Entry, Listed, NewSnapshot, Totals};
use crate::commit::Commit;
use crate::expiry::Expiry;
use crate::history::remove;
use crate::manifest::File;
use crate::metadata::{MAIN, Patch, Spec};
use crate::table::IcebergTable;
use crate::walk::list_of;

/// A branch without the lost files.
#[derive(Default)]
struct Remainder {
    edits: Vec<Edit>,
    totals: Totals,
    data_files: Vec<String>,
    manifests: Vec<String>,
    rows_return: bool,
}

impl IcebergRepair {
    async fn remainder(&self, ctx: &Context, table: &IcebergTable, mut list: Vec<Listed>) -> Result<Remainder> {
        let (mut rest, mut removed) = (Remainder::default(), HashSet::new());
        list.sort_by_key(|listed| !listed.is_data);
        for listed in list {
            if self.lost.contains(&listed.manifest.path) {
                rest.rows_return |= !listed.is_data;
                rest.manifests.push(listed.manifest.path);
                continue;
            }
            let read = |listed: &Listed, spec: &Spec, entry: Datum, file: Datum| {
                Ok((File::from_record(file)?.path, Entry::read(listed, spec, entry, file)?))
            };
            let mut remove = BTreeSet::new();
            for (position, (path, entry)) in table.entries(ctx, listed.clone(), read).await?.into_iter().enumerate() {
                let is_lost = self.lost.contains(&path);
                // A deletion vector may not outlive its data file.
                let goes = is_lost || (!listed.is_data && entry.path.is_some_and(|data| removed.contains(&data)));
                rest.totals.count(&entry, listed.is_data, goes);
                rest.rows_return |= is_lost && !listed.is_data;
                remove.extend(goes.then_some(position));
                if is_lost && listed.is_data {
                    removed.extend(entry.path);
                    rest.data_files.push(path);
                }
            }
            rest.edits.push(Edit { listed, remove, scrub: false, merge: false });
        }
        Ok(rest)
    }

    async fn mend_branch(&self, ctx: &Context, target: &Table, intent: &Intent, branch: &str) -> Result<()> {
        until_settled(COMMITS, "the repair must be run again", async |_| {
            let newer = self.table.newer(ctx).await?;
            let table = newer.as_ref().unwrap_or(&self.table);
            let (skipped, Some(base)) = self.fallback(table, branch) else { return Ok(Attempt::Settled(())) };
            let rest = self.remainder(ctx, table, list_of(ctx, base).await?).await?;
            if skipped.is_empty() && rest.manifests.is_empty() && rest.edits.iter().all(|edit| edit.remove.is_empty()) {
                return Ok(Attempt::Settled(()));
            }
            let mut snapshot =
                NewSnapshot::new(if rest.rows_return || !skipped.is_empty() { "overwrite" } else { "delete" });
            branch.clone_into(&mut snapshot.branch);
            let mut record = None;
            if branch == MAIN && !(rest.data_files.is_empty() && rest.manifests.is_empty()) {
                record =
                    Some(Dropped::of_repair(target, &table.root, rest.data_files, rest.manifests).announce(ctx).await?);
            }
            snapshot.label = record.as_ref().map(|record| record.label().to_owned());
            let commit = snapshot.commit(ctx, table, intent, rest.edits, &rest.totals).await?;
            if let Some(record) = record {
                let (table_uuid, parent_list) = (table.metadata.table_uuid.clone(), base.manifest_list.clone());
                let origin = Origin::Iceberg { table_uuid, snapshot: snapshot.id, parent_list };
                record.settle(ctx, matches!(commit, Commit::Landed(_)).then_some(origin)).await?;
            }
            Ok(commit.attempt())
        })
        .await
    }

    async fn remove_broken(&self, ctx: &Context, intent: &Intent) -> Result<()> {
        until_settled(COMMITS, "the repair must be run again", async |_| {
            let newer = self.table.newer(ctx).await?;
            let table = newer.as_ref().unwrap_or(&self.table);
            let mut expiry = Expiry { snapshots: &self.broken & &table.snapshot_ids().collect(), ..Expiry::default() };
            for (name, own) in table.metadata.refs.iter().filter(|(_, own)| self.broken.contains(&own.snapshot_id)) {
                // What has been put on a broken snapshot since we looked is for the next round.
                if own.is_tag() && self.table.metadata.refs.get(name) == Some(own) {
                    expiry.refs.insert(name.clone());
                } else {
                    return Ok(Attempt::Settled(()));
                }
            }
            if expiry.snapshots.is_empty() {
                return Ok(Attempt::Settled(()));
            }
            if table.carry_marks(ctx, intent, &expiry).await?.is_some() {
                return Ok(Attempt::Lost);
            }
            let change = json!({"expire_snapshots": expiry.snapshots, "remove_refs": expiry.refs});
            let edit = |patch: &mut Patch| remove(patch, &table.metadata, &expiry);
            Ok(table.commit(ctx, intent, change, edit).await?.attempt())
        })
        .await
    }
}

#[async_trait(?Send)]
impl Repairable for IcebergRepair {
    fn root(&self) -> &Location {
        &self.table.root
    }

    async fn record(&self, ctx: &Context) -> Result<Record> {
        self.table.record(ctx).await
    }

    /// `gc.enabled=false` asks that no file be deleted, and none is.
    async fn check(&self, ctx: &Context, _: &Table) -> Result<()> {
        match self.table.check() {
            Ok(()) | Err(Error::Skipped(_)) => self.table.check_is_the_original(ctx).await,
            refusal => refusal,
        }
    }

    async fn give_up(&self, ctx: &Context, table: &Table, approved: &Approved) -> Result<()> {
        let intent = approved.intend(ctx).await?;
        for (branch, _) in
            self.table.metadata.refs.iter().filter(|(_, own)| !own.is_tag() && self.broken.contains(&own.snapshot_id))
        {
            self.mend_branch(ctx, table, &intent, branch).await?;
        }
        self.remove_broken(ctx, &intent).await
    }
}
