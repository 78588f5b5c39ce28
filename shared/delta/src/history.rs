//! A Delta table's history, as a sweep sees it. A vacuum reads the log and commits nothing.
//!
//! The log is replayed from its newest commit back. A file is live if an `add` names it and no later `remove` does. It
//! is also kept if a version inside the window removed it, and released if only older ones did.

use async_trait::async_trait;
use futures::TryStreamExt;
use jiff::Timestamp;
use lakesweep_core::policy::Snapshots;
use lakesweep_core::report::Reason;
use lakesweep_core::{Deadline, Error, Location, Result, Step, TableReport};
use lakesweep_engine::Context;
use lakesweep_engine::keys::{is_hidden_unless, is_table_metadata};
use lakesweep_engine::sweep::history::{History, Stray};
use lakesweep_engine::sweep::journal::Intent;
use lakesweep_engine::sweep::record::Record;
use lakesweep_engine::sweep::survey::Survey;
use serde::{Deserialize, Serialize};

use crate::actions::{Commit, File, resolve};
use crate::log::{LOG, LogFile, read_commits};
use crate::quiet::Quiet;
use crate::replay::{Event, Listener, Replay};
use crate::table::DeltaTable;
use crate::window::Window;

/// What is saved at a pause, apart from the replay.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    table_id: String,
    /// The version that the replay began at.
    version: i64,
    /// The time before which this replay releases everything: the cutoff, unless `keep_last` spares older files.
    complete_before_ms: Option<i64>,
    log_told: bool,
    expired_commits: usize,
    note: Option<String>,
}

/// Sorts a log's files into the survey.
struct Sorter {
    prefix: String,
    window: Option<Window>,
    /// An earlier run has deleted the files of the history before this.
    done_before_ms: i64,
    oldest_retired_ms: i64,
}

impl Sorter {
    /// A file that left the table at `time_ms`. `pinned` says that a version that must stay readable needs it.
    fn retired(&mut self, survey: &mut Survey, file: &File, time_ms: i64, pinned: bool, reason: Reason) -> Result<()> {
        if pinned || self.window.is_none_or(|window| time_ms >= window.files_before_ms) {
            file.uris(&self.prefix)?.for_each(|uri| survey.keep(&uri));
            self.oldest_retired_ms = self.oldest_retired_ms.min(if pinned { i64::MAX } else { time_ms });
        } else if time_ms >= self.done_before_ms {
            survey.release(&resolve(&self.prefix, &file.path)?, file.size.unwrap_or(0).unsigned_abs(), reason);
            if let Some((uri, vector)) = file.vector_file(&self.prefix)?.zip(file.deletion_vector.as_ref()) {
                survey.release(&uri, vector.size(), Reason::ExpiredDeletes);
            }
        }
        Ok(())
    }
}

/// A sorter at work.
struct Sorting<'a> {
    ctx: &'a Context,
    sorter: &'a mut Sorter,
    progress: &'a mut Progress,
    survey: &'a mut Survey,
}

impl Sorting<'_> {
    fn commit(&mut self, version: i64, commit: &Commit<File>) -> Result<()> {
        let (Self { sorter, progress, survey, .. }, time_ms) = (self, commit.time_ms);
        let (behind, keep_last) =
            (progress.version - version, sorter.window.and_then(|own| own.keep_last).unwrap_or(0));
        // The oldest kept version pins its change files, but not what its own commit removed.
        if behind + i64::from(commit.changes.is_empty()) < keep_last {
            progress.complete_before_ms = progress.complete_before_ms.map(|before| before.min(time_ms));
        }
        for file in &commit.removes {
            // What this commit removed, the version before it still needs.
            let time_ms = time_ms.max(file.deletion_timestamp.unwrap_or(0));
            sorter.retired(survey, file, time_ms, behind + 1 < keep_last, Reason::ExpiredData)?;
        }
        let mut changes = commit.changes.iter();
        changes.try_for_each(|file| sorter.retired(survey, file, time_ms, behind < keep_last, Reason::ExpiredChanges))
    }
}

#[async_trait]
impl Listener<File> for Sorting<'_> {
    fn hear(&mut self, event: Event<File>) -> Result<()> {
        match event {
            Event::Live(file, uri) => {
                self.survey.need(&uri, file.size.map(i64::unsigned_abs));
                file.vector_file(&self.sorter.prefix)?.iter().for_each(|uri| self.survey.need(uri, None));
                Ok(self.survey.check_room(0)?)
            }
            Event::Commit(version, commit) => self.commit(version, &commit),
            Event::Superseded(_) => Ok(()),
            Event::Tombstone(file, time) => self.sorter.retired(self.survey, file, time, false, Reason::ExpiredData),
        }
    }

    /// A settled file takes the room of two in the survey.
    async fn catch_breath(&mut self, settled: usize) -> Result<()> {
        self.survey.check_room(2 * settled as u64)?;
        self.survey.flush(&self.ctx.state).await
    }
}

pub struct DeltaHistory<'a> {
    ctx: &'a Context,
    table: DeltaTable,
    wanted: Option<&'a Snapshots>,
    sorter: Sorter,
    replay: Replay,
    progress: Progress,
    /// Commits made since the replay began, and not yet read.
    later: Vec<LogFile>,
    latest: i64,
    resumed: bool,
    partition_columns: Vec<String>,
}

impl<'a> DeltaHistory<'a> {
    pub async fn new(
        ctx: &'a Context,
        table: DeltaTable,
        wanted: Option<&'a Snapshots>,
        record: &Record,
        report: &mut TableReport,
    ) -> Result<Self> {
        let (window, notes) = wanted.map(|wanted| Window::of(ctx, &table.metadata, wanted)).transpose()?.unzip();
        notes.into_iter().flatten().for_each(|note| report.note(note));
        let oldest_kept = table.version + 1 - window.and_then(|window| window.keep_last).unwrap_or(1);
        let done_before_ms = record.expired_before.map_or(i64::MIN, Timestamp::as_millisecond);
        let relevant_from = window.map_or(i64::MIN, |window| window.files_before_ms.min(done_before_ms));
        let replay =
            Replay::of(&table).with_tombstones().back_to(&table, table.first_commit_since(relevant_from, oldest_kept));
        let complete_before_ms = window.map(|window| window.files_before_ms);
        let (table_id, version) = (table.metadata.id.clone(), table.version);
        Ok(Self {
            ctx,
            wanted,
            sorter: Sorter { prefix: table.root.to_string(), window, done_before_ms, oldest_retired_ms: i64::MAX },
            replay,
            progress: Progress { table_id, version, complete_before_ms, ..Progress::default() },
            later: Vec::new(),
            latest: version,
            resumed: false,
            partition_columns: table.metadata.partition_columns.clone().unwrap_or_default(),
            table,
        })
    }

    async fn trace_log(&mut self, survey: &mut Survey) -> Result<()> {
        let uri = |key: &str| format!("{}/{key}", self.sorter.prefix);
        if let Some(window) = &self.sorter.window {
            let cleanup = self.table.cleanup(self.ctx, window).await?;
            cleanup.files.iter().for_each(|(key, size)| survey.release(&uri(key), *size, Reason::OldLog));
            (self.progress.expired_commits, self.progress.note) = (cleanup.commits, cleanup.note);
        }
        let sidecars = self.table.base.1.iter().map(|piece| piece.file.to_string());
        let files = self.table.log.versioned.iter().map(|file| uri(&file.key));
        for uri in files.chain(sidecars).chain([uri(&format!("{LOG}/_last_checkpoint"))]) {
            if !survey.knows(&uri) {
                survey.keep(&uri);
            }
        }
        self.progress.log_told = true;
        Ok(())
    }

    /// Whatever a later commit names stays: a RESTORE brings old files back.
    async fn trace_later(&mut self, survey: &mut Survey) -> Result<()> {
        let mut reads = read_commits::<File>(&self.ctx.storage, &self.table.root, std::mem::take(&mut self.later));
        while let Some((file, commit)) = reads.try_next().await? {
            commit.protocol.as_ref().map(|protocol| protocol.check()).transpose()?;
            if let Some((metadata, wanted)) = commit.metadata.as_ref().zip(self.wanted)
                && Some(Window::of(self.ctx, metadata, wanted)?.0) != self.sorter.window
            {
                return Err(Error::Failed(
                    "its retention properties changed during the run; the next run will follow them".into(),
                ));
            }
            for file in commit.adds.iter().chain(&commit.removes).chain(&commit.changes) {
                self.sorter.retired(survey, file, commit.time_ms, true, Reason::ExpiredData)?;
            }
            survey.keep(&format!("{}/{}", self.sorter.prefix, file.key));
            self.latest = file.version;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl History for DeltaHistory<'_> {
    fn root(&self) -> &Location {
        &self.table.root
    }

    fn cutoff(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.progress.complete_before_ms?).ok()
    }

    /// Only the replay can tell.
    fn has_work(&self) -> bool {
        self.sorter.window.is_some()
    }

    fn commits(&self) -> bool {
        false
    }

    async fn trace(&mut self, survey: &mut Survey, deadline: Deadline) -> Result<Step> {
        let (ctx, cache) = (self.ctx, std::mem::take(&mut self.table.cache));
        let mut sorting = Sorting { ctx, sorter: &mut self.sorter, progress: &mut self.progress, survey };
        if self.replay.advance(ctx, &self.table, cache, &mut sorting, deadline).await? == Step::Continue {
            return Ok(Step::Continue);
        }
        if !self.progress.log_told {
            self.trace_log(survey).await?;
        }
        self.trace_later(survey).await.map(Step::Done)
    }

    async fn refresh(&mut self) -> Result<()> {
        self.later = self.table.commits_after(self.ctx, self.latest).await?;
        Ok(())
    }

    fn classify(&self, key: &str) -> Stray {
        // UniForm keeps its Iceberg and Hudi metadata here.
        if key.split_once('/').is_some_and(|(top, _)| matches!(top, LOG | "metadata" | ".hoodie")) {
            Stray::Hidden
        } else if is_table_metadata(key) {
            Stray::Foreign
        } else if is_hidden_unless(key, true, |column| self.partition_columns.iter().any(|own| own == column)) {
            Stray::Hidden
        } else {
            Stray::Plain
        }
    }

    async fn inspect(&self, _key: &str) -> Result<()> {
        Ok(())
    }

    async fn find_missing(&self, survey: &Survey) -> Result<Option<String>> {
        let mut missing = None;
        let mut look = |event: Event<File>| {
            let Event::Live(file, _) = event else { return Ok(()) };
            missing = missing.take().or(file.uris(&self.sorter.prefix)?.find(|uri| survey.is_missing(uri)));
            Ok(())
        };
        Replay::of(&self.table).finish(self.ctx, &self.table, &mut look).await.map(|()| missing)
    }

    async fn commit(&mut self, survey: &mut Survey, _intent: &Intent, _: &mut TableReport) -> Result<()> {
        self.refresh().await?;
        self.trace_later(survey).await
    }

    fn describe(&self, report: &mut TableReport) {
        if self.progress.expired_commits > 0 && self.wanted.is_some_and(|wanted| wanted.delete_files) {
            report.count_expired(self.progress.expired_commits);
        }
        self.progress.note.iter().for_each(|note| report.note(note));
    }

    fn quiet(&self) -> Option<serde_json::Value> {
        let (log, version) = (&self.table.log, self.progress.version);
        let keep_last = self.sorter.window?.keep_last;
        let first = log.commits.keys().nth(self.progress.expired_commits).copied().unwrap_or(version);
        let next = log.checkpoints.iter().find(|checkpoint| checkpoint.version > first);
        let next_checkpoint_ms =
            next.and_then(|next| log.commits.get(&next.version)).map_or(i64::MAX, |commit| commit.modified_ms);
        let (metadata, oldest_retired_ms) = (self.table.metadata.settings(), self.sorter.oldest_retired_ms);
        // After a pause the table has been opened again, and its log is no longer the one that was cleaned.
        let quiet =
            (!self.resumed).then_some(Quiet { version, metadata, keep_last, oldest_retired_ms, next_checkpoint_ms })?;
        serde_json::to_value(quiet).ok()
    }

    fn save(&self) -> Result<serde_json::Value> {
        let window = self.sorter.window.map(|window| window.files_before_ms);
        serde_json::to_value((&self.replay, &self.progress, self.latest, window))
            .map_err(|error| Error::request("save the replay", error.to_string()))
    }

    fn restore(&mut self, saved: serde_json::Value) -> Result<()> {
        let (replay, progress, latest, window): (_, Progress, i64, Option<i64>) =
            serde_json::from_value(saved).map_err(|error| Error::unreadable("the saved replay", error))?;
        if progress.table_id != self.table.metadata.id
            || window != self.sorter.window.map(|window| window.files_before_ms)
        {
            return Err(Error::Failed("the table was replaced, or its retention changed, during the run".into()));
        }
        (self.resumed, self.progress) = (true, progress);
        (self.replay, self.latest, self.later) = (replay, latest, self.table.log.after(&self.table.root, latest)?);
        Ok(())
    }
}
