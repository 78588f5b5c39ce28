//! An Iceberg table's history, as a sweep sees it.

use std::collections::{BTreeSet, HashSet};

use async_trait::async_trait;
use futures::future::try_join_all;
use indexmap::IndexMap;
use jiff::Timestamp;
use lakesweep_core::report::{Reason, SnapshotKept, add_all};
use lakesweep_core::{Deadline, Error, Location, Result, Step, TableReport, locate};
use lakesweep_engine::keys::{in_table_log, is_hidden_unless, is_iceberg_metadata};
use lakesweep_engine::race::{Attempt, COMMITS, until_settled};
use lakesweep_engine::sweep::history::{History, Stray};
use lakesweep_engine::sweep::journal::Intent;
use lakesweep_engine::sweep::review::Act;
use lakesweep_engine::sweep::survey::Survey;
use lakesweep_engine::table::VersionedTable;
use lakesweep_engine::{Approved, Context};
use serde_json::json;
use serde_json::value::RawValue;

use crate::commit::Commit;
use crate::expiry::{self, Expiry, Window};
use crate::metadata::{Metadata, Patch};
use crate::table::IcebergTable;
use crate::trace::Trace;

/// The window for a state of the table. The owner may change its properties during a run.
type WindowOf<'a> = Box<dyn Fn(&IcebergTable) -> Result<Option<Window>> + Send + Sync + 'a>;

pub struct IcebergHistory<'a> {
    ctx: &'a Context,
    table: IcebergTable,
    window_of: WindowOf<'a>,
    window: Option<Window>,
    expiry: Expiry,
    /// What our commit removed, once it has landed.
    committed: Option<Expiry>,
    trace: Trace,
    /// The name of the table in a reviewed plan.
    reviewed: Option<String>,
}

impl<'a> IcebergHistory<'a> {
    pub fn new(
        ctx: &'a Context,
        table: IcebergTable,
        window_of: impl Fn(&IcebergTable) -> Result<Option<Window>> + Send + Sync + 'a,
    ) -> Result<Self> {
        let window = window_of(&table)?;
        let expiry = decide(&table.metadata, window);
        Ok(Self {
            ctx,
            table,
            window_of: Box::new(window_of),
            window,
            expiry,
            committed: None,
            trace: Trace::default(),
            reviewed: None,
        })
    }

    /// Records what expires for a review, or keeps whatever a reviewed plan does not list.
    pub fn review(&mut self, name: &str) {
        let review = &self.ctx.review;
        self.expiry.refs.iter().for_each(|reference| review.record(name, Act::ExpireRef, reference));
        self.expiry.snapshots.retain(|id| review.admits(name, Act::ExpireSnapshot, &id.to_string()));
        self.reviewed = Some(name.to_owned());
        self.limit_to(&self.expiry.snapshots.clone());
    }

    pub fn expiring(&self) -> &BTreeSet<i64> {
        &self.expiry.snapshots
    }

    /// Snapshots that have become due since the trace began were traced as live, and wait for the next run.
    fn adopt(&mut self, table: IcebergTable) -> Result<()> {
        table.check()?;
        self.window = (self.window_of)(&table)?;
        let earlier = std::mem::replace(&mut self.expiry, decide(&table.metadata, self.window));
        self.table = table;
        self.limit_to(&earlier.snapshots);
        Ok(())
    }

    fn limit_to(&mut self, snapshots: &BTreeSet<i64>) {
        self.expiry.snapshots.retain(|id| snapshots.contains(id));
        let is_listed = |reference: &String| {
            self.reviewed.iter().all(|name| self.ctx.review.allows(name, Act::ExpireRef, reference))
        };
        // A tag or branch that must stay after all may need any snapshot.
        if !self.expiry.refs.iter().all(is_listed) {
            (self.expiry.snapshots, self.expiry.refs) = Default::default();
        }
    }

    /// Comes before any deletion that follows an expiry.
    async fn restore_refs(&mut self, intent: &Intent, report: &mut TableReport) -> Result<()> {
        while let Some(lost) = self.table.lost_ref(self.ctx).await? {
            let table = self.table.put_back(self.ctx, intent, &lost).await?;
            self.expiry.snapshots.remove(&lost.id);
            if let Some(committed) = &mut self.committed {
                committed.snapshots.remove(&lost.id);
            }
            for name in lost.refs.keys() {
                report.note(format!("`{name}` was made just as its snapshot expired, and has been put back with it"));
            }
            report.changed();
            self.adopt(table)?;
        }
        Ok(())
    }

    /// The files that the metadata names directly.
    async fn trace_metadata(&self, survey: &mut Survey) -> Result<()> {
        let (table, metadata) = (&self.table, &self.table.metadata);
        survey.keep(&table.pointer.metadata);
        survey.keep(&format!("{}/version-hint.text", table.metadata_folder()));
        let (leaving, staying) =
            metadata.metadata_log.split_at(if self.has_work() { table.leaving_log()? } else { 0 });
        for entry in staying {
            survey.keep(&entry.metadata_file);
        }
        let (dead, live): (Vec<_>, Vec<_>) =
            metadata.all_statistics().partition(|file| self.expiring().contains(&file.snapshot_id));
        for file in live {
            survey.keep(&file.statistics_path);
        }
        // What leaves the log because of other writers' commits, after we have listed, is a later run's orphan.
        if survey.is_closed() {
            return Ok(());
        }
        for file in dead {
            survey.release(&file.statistics_path, file.file_size_in_bytes, Reason::ExpiredStatistics);
        }
        let leaving: Vec<_> =
            leaving.iter().map(|entry| &entry.metadata_file).filter(|uri| !survey.knows(uri)).collect();
        for wave in leaving.chunks(32) {
            let sizes = wave.iter().map(|uri| async { self.ctx.storage.size(&locate(uri)?).await });
            for (uri, size) in wave.iter().zip(try_join_all(sizes).await?) {
                if let Some(size) = size {
                    survey.release(uri, size, Reason::OldMetadata);
                }
            }
        }
        Ok(())
    }
}

fn decide(metadata: &Metadata, window: Option<Window>) -> Expiry {
    match window {
        Some(window) => expiry::decide(&metadata.snapshots, &metadata.refs, &window),
        None => {
            let kept = metadata.snapshots.iter().map(|snapshot| (snapshot.snapshot_id, SnapshotKept::NoRule));
            Expiry { kept: kept.collect(), ..Expiry::default() }
        }
    }
}

pub(crate) fn remove(patch: &mut Patch, metadata: &Metadata, expiry: &Expiry) -> serde_json::Result<()> {
    for key in ["snapshots", "statistics", "partition-statistics"] {
        patch.edit_by_snapshot(key, |items| items.retain(|(id, _)| !expiry.snapshots.contains(id)))?;
    }
    // With a gap in the log, time travel would answer with a snapshot that was not current at the time.
    let ids = metadata.snapshots.iter().map(|snapshot| snapshot.snapshot_id);
    let kept: HashSet<_> = ids.filter(|id| !expiry.snapshots.contains(id)).collect();
    patch.edit_by_snapshot("snapshot-log", |log| {
        log.drain(..log.iter().rposition(|(id, _)| !kept.contains(id)).map_or(0, |last| last + 1));
    })?;
    if let Some(mut refs) = patch.get::<IndexMap<String, Box<RawValue>>>("refs")? {
        refs.retain(|name, _| !expiry.refs.contains(name));
        patch.set("refs", &refs)?;
    }
    Ok(())
}

#[async_trait(?Send)]
impl History for IcebergHistory<'_> {
    fn root(&self) -> &Location {
        &self.table.root
    }

    fn cutoff(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.window?.cutoff_ms).ok()
    }

    fn has_work(&self) -> bool {
        self.committed.is_none() && !(self.expiry.snapshots.is_empty() && self.expiry.refs.is_empty())
    }

    async fn has_unchecked_commit(&self) -> Result<bool> {
        self.table.has_unchecked_expiry(self.ctx).await
    }

    fn commits(&self) -> bool {
        self.has_work()
    }

    async fn trace(&mut self, survey: &mut Survey, deadline: Deadline) -> Result<Step> {
        let expected = self.table.metadata.head().map_or(0, |head| head.summary.files().unsigned_abs());
        survey.check_room(expected.saturating_sub(survey.files()))?;
        self.trace_metadata(survey).await?;
        self.trace.advance(self.ctx, &self.table.metadata.snapshots, &self.expiry.snapshots, survey, deadline).await
    }

    async fn refresh(&mut self) -> Result<()> {
        self.table.newer(self.ctx).await?.map_or(Ok(()), |table| self.adopt(table))
    }

    async fn catch_up(&mut self, approved: &Approved, report: &mut TableReport) -> Result<()> {
        self.refresh().await?;
        if self.table.lost_ref(self.ctx).await?.is_none() {
            return Ok(());
        }
        self.restore_refs(&approved.intend(self.ctx).await?, report).await
    }

    fn classify(&self, key: &str) -> Stray {
        let fields = || self.table.metadata.partition_specs.iter().flat_map(|spec| &spec.fields);
        if in_table_log(key) {
            Stray::Foreign
        } else if is_hidden_unless(key, false, |column| fields().any(|field| field.name == column)) {
            Stray::Hidden
        } else if is_iceberg_metadata(key) {
            Stray::Suspect
        } else {
            Stray::Plain
        }
    }

    async fn inspect(&self, key: &str) -> Result<()> {
        self.table.check_sibling(self.ctx, self.table.root.join(key)).await
    }

    async fn inspect_unlisted(&self, root_was_listed: bool) -> Result<()> {
        if root_was_listed && self.table.root.contains(&locate(&self.table.metadata_folder())?) {
            return Ok(());
        }
        self.table.check_not_forked(self.ctx).await
    }

    async fn find_missing(&self, survey: &Survey) -> Result<Option<String>> {
        self.trace.find_missing(self.ctx, survey).await
    }

    async fn commit(&mut self, survey: &mut Survey, intent: &Intent, report: &mut TableReport) -> Result<()> {
        until_settled(COMMITS, "nothing was deleted", async |_| {
            // Writing the journal took time. Starting from the latest state keeps the race short.
            self.refresh().await?;
            self.carry_marks(intent).await?;
            self.restore_refs(intent, report).await?;
            let _ = self.trace(survey, Deadline::NEVER).await?;
            if !self.has_work() {
                return Ok(Attempt::Settled(()));
            }
            self.table.note_expiry(self.ctx, &self.expiry).await?;
            let change = json!({"expire_snapshots": self.expiry.snapshots, "remove_refs": self.expiry.refs});
            let edit = |patch: &mut Patch| remove(patch, &self.table.metadata, &self.expiry);
            match self.table.commit(self.ctx, intent, change, edit).await? {
                Commit::Landed(table) => {
                    self.committed = Some(std::mem::take(&mut self.expiry));
                    self.table = table;
                    self.restore_refs(intent, report).await?;
                    self.trace(survey, Deadline::NEVER).await.map(|_| Attempt::Settled(()))
                }
                Commit::Lost { current, unused } => {
                    if let Some((uri, size)) = unused {
                        survey.discard(&uri, size, Reason::AbandonedCommit);
                    }
                    self.adopt(current).map(|()| Attempt::Lost)
                }
            }
        })
        .await
    }

    async fn carry_marks(&mut self, intent: &Intent) -> Result<()> {
        if !self.has_work() {
            return Ok(());
        }
        let newer = self.table.carry_marks(self.ctx, intent, &self.expiry).await?;
        newer.map_or(Ok(()), |table| self.adopt(table))
    }

    fn describe(&self, report: &mut TableReport) {
        let expiry = self.committed.as_ref().unwrap_or(&self.expiry);
        report.kept_snapshots.clear();
        add_all(&mut report.kept_snapshots, expiry.kept.values().map(|why| (*why, 1)));
        if !expiry.snapshots.is_empty() || !expiry.refs.is_empty() {
            report.count_expired(expiry.snapshots.len());
        }
        for name in &expiry.refs {
            report.note(format!("the tag or branch `{name}` is past its own maximum age, and goes"));
        }
        if let Some(path) = self.table.external_path() {
            report.note(format!("it also writes to {path}, which lies outside its location and is never swept"));
        }
    }

    fn save(&self) -> Result<serde_json::Value> {
        let saved = (&self.table.metadata.table_uuid, &self.expiry.snapshots, &self.trace);
        serde_json::to_value(saved).map_err(|error| Error::request("save the trace", error.to_string()))
    }

    fn restore(&mut self, saved: serde_json::Value) -> Result<()> {
        let (uuid, expiring, trace): (String, _, _) =
            serde_json::from_value(saved).map_err(|error| Error::unreadable("the saved trace", error))?;
        if uuid != self.table.metadata.table_uuid {
            return Err(Error::Failed("the table was replaced during the run".into()));
        }
        self.trace = trace;
        self.limit_to(&expiring);
        Ok(())
    }
}
