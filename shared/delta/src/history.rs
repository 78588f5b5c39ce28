//! A Delta table's history, as a sweep sees it. A vacuum reads the log and commits nothing.
//!
//! The log is replayed from its newest commit back. A file is live if an `add` names it and no later `remove` does. It
//! is also kept if a version inside the window removed it, and released if only older ones did.

use std::collections::VecDeque;

use async_trait::async_trait;
use futures::TryStreamExt;
use jiff::Timestamp;
use lakesweep_core::clock::{Deadline, Step};
use lakesweep_core::policy::Snapshots;
use lakesweep_core::report::{Reason, TableReport};
use lakesweep_core::storage::Location;
use lakesweep_core::{Error, Result};
use lakesweep_engine::context::Context;
use lakesweep_engine::sweep::history::{History, Stray, in_table_log, is_hidden, is_iceberg_metadata};
use lakesweep_engine::sweep::journal::Intent;
use lakesweep_engine::sweep::record::Record;
use lakesweep_engine::sweep::survey::Survey;
use serde::{Deserialize, Serialize};

use crate::actions::{Action, Commit, File, identity, resolve};
use crate::checkpoint::{ADDS, Piece, REMOVES};
use crate::log::{LOG, LogFile, read_commits, read_commits_until};
use crate::quiet::Quiet;
use crate::removed::Removed;
use crate::table::DeltaTable;
use crate::window::Window;

/// What is left to read, in this order.
#[derive(Default, Serialize, Deserialize)]
struct Replay {
    table_id: String,
    /// The version that the replay began at.
    version: i64,
    base: i64,
    commits: VecDeque<LogFile>,
    adds: Vec<Piece>,
    adds_read: i64,
    removes: Vec<Piece>,
    /// The files that the commits read so far have removed.
    removed: Removed,
    /// The time before which this replay releases everything: the cutoff, unless `keep_last` spares older files.
    complete_before_ms: Option<i64>,
    log_told: bool,
    expired_commits: usize,
    note: Option<String>,
}

/// Sorts a log's files into the survey.
struct Sorter {
    root: Location,
    prefix: String,
    window: Option<Window>,
    /// An earlier run has deleted the files of the history before this.
    done_before_ms: i64,
    oldest_retired_ms: i64,
}

impl Sorter {
    /// The file, and the file of its deletion vector.
    fn uris(&self, file: &File) -> Result<(String, Option<String>)> {
        let vector = file.deletion_vector.as_ref().map(|vector| vector.file(&self.prefix)).transpose()?;
        Ok((resolve(&self.prefix, &file.path)?, vector.flatten()))
    }

    fn added(&self, survey: &mut Survey, Removed(removed): &Removed, file: &File) -> Result<()> {
        // An entry of `removed` takes the room of two files.
        survey.check_room(2 * removed.len() as u64)?;
        let (uri, vector) = self.uris(file)?;
        if removed.is_empty() || !removed.contains(&identity(&self.root, &uri, file.deletion_vector.as_deref())) {
            [uri].into_iter().chain(vector).for_each(|uri| survey.need(&uri));
        }
        Ok(())
    }

    /// A file that left the table at `time_ms`. `pinned` says that a version that must stay readable needs it.
    fn retired(&mut self, survey: &mut Survey, file: &File, time_ms: i64, pinned: bool, reason: Reason) -> Result<()> {
        let (uri, vector) = self.uris(file)?;
        if pinned || self.window.is_none_or(|window| time_ms >= window.files_before_ms) {
            [uri].into_iter().chain(vector).for_each(|uri| survey.keep(&uri));
            self.oldest_retired_ms = self.oldest_retired_ms.min(if pinned { i64::MAX } else { time_ms });
        } else if time_ms >= self.done_before_ms {
            survey.release(&uri, file.size.unwrap_or(0).unsigned_abs(), reason);
            if let Some((uri, vector)) = vector.zip(file.deletion_vector.as_ref()) {
                survey.release(&uri, vector.size(), Reason::ExpiredDeletes);
            }
        }
        Ok(())
    }

    fn commit(&mut self, survey: &mut Survey, replay: &mut Replay, version: i64, commit: &Commit<File>) -> Result<()> {
        let replayed = version > replay.base;
        for file in commit.adds.iter().filter(|_| replayed) {
            self.added(survey, &replay.removed, file)?;
        }
        let behind = replay.version - version;
        let keep_last = self.window.and_then(|window| window.keep_last).unwrap_or(0);
        // The oldest kept version pins its change files, but not what its own commit removed.
        if behind + i64::from(commit.changes.is_empty()) < keep_last {
            replay.complete_before_ms = replay.complete_before_ms.map(|before| before.min(commit.time_ms));
        }
        for file in &commit.removes {
            // What this commit removed, the version before it still needs.
            let time_ms = commit.time_ms.max(file.deletion_timestamp.unwrap_or(0));
            self.retired(survey, file, time_ms, behind + 1 < keep_last, Reason::ExpiredData)?;
            if replayed {
                replay.removed.0.insert(identity(
                    &self.root,
                    &resolve(&self.prefix, &file.path)?,
                    file.deletion_vector.as_deref(),
                ));
            }
        }
        commit
            .changes
            .iter()
            .try_for_each(|file| self.retired(survey, file, commit.time_ms, behind < keep_last, Reason::ExpiredChanges))
    }
}

pub struct DeltaHistory<'a> {
    ctx: &'a Context,
    table: DeltaTable,
    wanted: Option<&'a Snapshots>,
    sorter: Sorter,
    replay: Replay,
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
        let (base, pieces) = table.base.clone();
        let earlier = table.log.commits.range(..=base).map(|(_, file)| file);
        let earlier = earlier.skip_while(|file| file.modified_ms < relevant_from && file.version < oldest_kept);
        let mut commits: VecDeque<_> = earlier.cloned().collect::<Vec<_>>().into_iter().rev().collect();
        table.tail.iter().rev().for_each(|file| commits.push_front(file.clone()));
        let complete_before_ms = window.map(|window| window.files_before_ms);
        let (table_id, version) = (table.metadata.id.clone(), table.version);
        Ok(Self {
            ctx,
            wanted,
            sorter: Sorter {
                root: table.root.clone(),
                prefix: table.root.to_string(),
                window,
                done_before_ms,
                oldest_retired_ms: i64::MAX,
            },
            replay: Replay {
                table_id,
                version,
                base,
                commits,
                adds: pieces.clone(),
                removes: pieces,
                complete_before_ms,
                ..Replay::default()
            },
            later: Vec::new(),
            latest: version,
            resumed: false,
            partition_columns: table.metadata.partition_columns.clone().unwrap_or_default(),
            table,
        })
    }

    async fn trace_commits(&mut self, survey: &mut Survey, deadline: Deadline) -> Result<Step> {
        if self.replay.commits.is_empty() {
            return Ok(Step::Done(()));
        }
        let mut cache = std::mem::take(&mut self.table.cache);
        let unread = self.replay.commits.iter().filter(|file| !cache.contains_key(&file.version)).cloned().collect();
        let mut reads = read_commits_until::<File>(&self.ctx.storage, &self.table.root, unread, deadline);
        while let Some(version) = self.replay.commits.front().map(|file| file.version) {
            let commit = match cache.remove(&version) {
                Some(commit) => commit,
                None => match reads.try_next().await? {
                    Some((_, commit)) => commit,
                    None => return Ok(Step::Continue),
                },
            };
            self.replay.commits.pop_front();
            self.sorter.commit(survey, &mut self.replay, version, &commit)?;
            survey.flush(&self.ctx.state).await?;
        }
        Ok(if deadline.passed() { Step::Continue } else { Step::Done(()) })
    }

    /// Every `add` of the checkpoint is read before any `remove`: one file can be both, with different vectors.
    async fn trace_checkpoint(&mut self, survey: &mut Survey, deadline: Deadline) -> Result<Step> {
        let (sorter, replay, storage) = (&mut self.sorter, &mut self.replay, &self.ctx.storage);
        loop {
            if let Some(piece) = replay.adds.pop() {
                let (removed, read) = (&replay.removed, &mut replay.adds_read);
                let mut visit = |action: Action<File>| {
                    *read += i64::from(action.add.is_some());
                    action.add.map_or(Ok(()), |file| sorter.added(survey, removed, &file))
                };
                replay.adds.extend(piece.read(storage, ADDS, &mut visit).await?);
            } else if let Some(piece) = replay.removes.pop() {
                self.table.check_count(replay.base, replay.adds_read)?;
                replay.removed = Removed::default();
                let mut visit = |action: Action<File>| {
                    let Some(file) = action.remove else { return Ok(()) };
                    let time_ms = file.deletion_timestamp.filter(|time| *time > 0).unwrap_or(piece.modified_ms);
                    sorter.retired(survey, &file, time_ms, false, Reason::ExpiredData)
                };
                replay.removes.extend(piece.read(storage, REMOVES, &mut visit).await?);
                survey.flush(&self.ctx.state).await?;
            } else {
                replay.removed = Removed::default();
                return Ok(Step::Done(()));
            }
            if deadline.passed() {
                return Ok(Step::Continue);
            }
        }
    }

    async fn trace_log(&mut self, survey: &mut Survey) -> Result<()> {
        let uri = |key: &str| format!("{}/{key}", self.sorter.prefix);
        if let Some(window) = &self.sorter.window {
            let cleanup = self.table.cleanup(self.ctx, window).await?;
            cleanup.files.iter().for_each(|(key, size)| survey.release(&uri(key), *size, Reason::OldLog));
            (self.replay.expired_commits, self.replay.note) = (cleanup.commits, cleanup.note);
        }
        let sidecars = self.table.base.1.iter().map(|piece| piece.file.to_string());
        let files = self.table.log.versioned.iter().map(|file| uri(&file.key));
        for uri in files.chain(sidecars).chain([uri(&format!("{LOG}/_last_checkpoint"))]) {
            if !survey.knows(&uri) {
                survey.keep(&uri);
            }
        }
        self.replay.log_told = true;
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

#[async_trait]
impl History for DeltaHistory<'_> {
    fn root(&self) -> &Location {
        &self.table.root
    }

    fn cutoff(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.replay.complete_before_ms?).ok()
    }

    /// Only the replay can tell.
    fn has_work(&self) -> bool {
        self.sorter.window.is_some()
    }

    fn commits(&self) -> bool {
        false
    }

    async fn trace(&mut self, survey: &mut Survey, deadline: Deadline) -> Result<Step> {
        if self.trace_commits(survey, deadline).await? == Step::Continue
            || self.trace_checkpoint(survey, deadline).await? == Step::Continue
        {
            return Ok(Step::Continue);
        }
        if !self.replay.log_told {
            self.trace_log(survey).await?;
        }
        self.trace_later(survey).await.map(Step::Done)
    }

    async fn refresh(&mut self) -> Result<()> {
        self.later = self.table.commits_after(self.ctx, self.latest).await?;
        Ok(())
    }

    fn classify(&self, key: &str) -> Stray {
        let is_partition = |name: &str| {
            name.split_once('=').is_some_and(|(name, _)| self.partition_columns.iter().any(|column| column == name))
        };
        // UniForm keeps its Iceberg and Hudi metadata here.
        if key.split_once('/').is_some_and(|(top, _)| matches!(top, LOG | "metadata" | ".hoodie")) {
            Stray::Hidden
        } else if in_table_log(key) || is_iceberg_metadata(key) {
            Stray::Foreign
        } else if is_hidden(key, |name| name == "_change_data" || is_partition(name)) {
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
        let mut look = |file: &File| {
            let (uri, vector) = self.sorter.uris(file)?;
            missing = missing.take().or([uri].into_iter().chain(vector).find(|uri| survey.is_missing(uri)));
            Ok::<_, Error>(())
        };
        let mut commits = read_commits::<File>(&self.ctx.storage, &self.table.root, self.table.tail.clone());
        while let Some((_, commit)) = commits.try_next().await? {
            commit.adds.iter().try_for_each(&mut look)?;
        }
        for piece in &self.table.base.1 {
            piece
                .read_all(&self.ctx.storage, ADDS, &mut |action: Action<File>| {
                    action.add.iter().try_for_each(&mut look)
                })
                .await?;
        }
        Ok(missing)
    }

    async fn commit(&mut self, survey: &mut Survey, _intent: &Intent) -> Result<()> {
        self.refresh().await?;
        self.trace_later(survey).await
    }

    fn describe(&self, report: &mut TableReport) {
        if self.replay.expired_commits > 0 && self.wanted.is_some_and(|wanted| wanted.delete_files) {
            report.count_expired(self.replay.expired_commits);
        }
        self.replay.note.iter().for_each(|note| report.note(note));
    }

    fn quiet(&self) -> Option<serde_json::Value> {
        let (log, version) = (&self.table.log, self.replay.version);
        let keep_last = self.sorter.window?.keep_last;
        let first = log.commits.keys().nth(self.replay.expired_commits).copied().unwrap_or(version);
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
        serde_json::to_value((&self.replay, self.latest, window))
            .map_err(|error| Error::request("save the replay", error.to_string()))
    }

    fn restore(&mut self, saved: serde_json::Value) -> Result<()> {
        let (replay, latest, window): (Replay, i64, Option<i64>) =
            serde_json::from_value(saved).map_err(|error| Error::unreadable("the saved replay", error))?;
        if replay.table_id != self.table.metadata.id
            || window != self.sorter.window.map(|window| window.files_before_ms)
        {
            return Err(Error::Failed("the table was replaced, or its retention changed, during the run".into()));
        }
        self.resumed = true;
        (self.replay, self.latest, self.later) = (replay, latest, self.table.log.after(&self.table.root, latest)?);
        Ok(())
    }
}
