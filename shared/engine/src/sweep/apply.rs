//! Deletion. No other module may remove an object.

use std::cell::Cell;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use futures::{StreamExt, stream};
use lakesweep_core::progress::{self, Work};
use lakesweep_core::report::Reason;
use lakesweep_core::storage::{DELETE_BATCH, Removal, Target, Version};
use lakesweep_core::{Cause, Deadline, Error, Failure, Location, Result, Step, TableReport, Tally, count};
use serde::{Deserialize, Serialize};

use super::guard::Approved;
use super::journal::{Doomed, Intent, Outcome, Rules, Settled};
use super::review::Act;
use super::switch;
use crate::{Context, State};

/// The next chunk is read and sent while the last one's outcomes are written.
const PARALLEL_CHUNKS: usize = 2;
/// On disk a chunk is deleted in less time than a busy disk takes to flush its outcomes.
const PARALLEL_LOCAL_CHUNKS: usize = 4;
/// On disk even a few files are deleted side by side, since freeing one's blocks waits for the disk.
const LOCAL_BATCHES: usize = 100;
/// Neighbouring batches tend to share a folder, and would wait for its lock. So they do not begin together.
const BATCHES_APART: usize = 20;
/// How long deletion goes on before it asks whether the other tables are due to be read again.
const BETWEEN_UPDATES: Duration = Duration::from_secs(10);
const NAMED_FAILURES: usize = 3;

/// How far the files of an intent have been dealt with.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    next_chunk: u32,
    failures: u64,
    examples: Vec<String>,
    is_denied: bool,
    /// Files that were kept for another table.
    lent: u64,
}

impl Progress {
    pub fn has_kept_for_others(&self) -> bool {
        self.lent > 0
    }
}

/// The last word on a journalled file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Delete,
    /// It has this outcome without a request.
    Settled(Outcome),
    /// Somebody else was to delete it, and seems to lack the right.
    Denied(&'static str),
}

#[async_trait(?Send)]
pub trait Judge {
    /// Looks at the table once more, just before these files are deleted.
    async fn verdicts(&self, files: &[Doomed]) -> Result<Vec<Verdict>>;
}

/// For files that nothing can come to need.
#[async_trait(?Send)]
impl Judge for () {
    async fn verdicts(&self, files: &[Doomed]) -> Result<Vec<Verdict>> {
        Ok(vec![Verdict::Delete; files.len()])
    }
}

pub struct Deletion<'a> {
    pub ctx: &'a Context,
    pub approved: &'a Approved,
    pub intent: &'a Intent,
    pub rules: &'a Rules,
    pub judge: &'a dyn Judge,
}

impl Deletion<'_> {
    /// Deletes chunk after chunk. If any file is left, the answer is an error, after the others have been tried.
    pub async fn run(&self, progress: &mut Progress, report: &mut TableReport, deadline: Deadline) -> Result<Step> {
        while progress.next_chunk < self.intent.chunks {
            if self.ctx.sharing.update(self.ctx, self.approved.table(), deadline).await? == Step::Continue {
                return Ok(Step::Continue);
            }
            self.chunks_until(deadline.at_most(BETWEEN_UPDATES), progress, report).await?;
            if deadline.passed() && progress.next_chunk < self.intent.chunks {
                return Ok(Step::Continue);
            }
        }
        if progress.failures == 0 {
            return Ok(Step::Done(()));
        }
        let advice = if !progress.is_denied {
            "the next run tries again"
        } else if self.intent.root.is_local() {
            "check that we have write permission on their folders"
        } else {
            "check that we have s3:DeleteObject on them"
        };
        let (files, examples) = (count(progress.failures, "file"), progress.examples.join(", "));
        Err(Error::Failed(format!("{files} could not be deleted, such as {examples}; {advice}")))
    }

    async fn chunks_until(&self, deadline: Deadline, progress: &mut Progress, report: &mut TableReport) -> Result<()> {
        let first = progress.next_chunk;
        // After an error no chunk is begun, but one that is under way must still reach the journal.
        let (failed, mut first_error) = (Cell::new(false), None);
        let is_due = |chunk: &u32| *chunk == first || !(deadline.passed() || failed.get());
        let due = (first..self.intent.chunks).take_while(is_due);
        let at_once = if self.intent.root.is_local() { PARALLEL_LOCAL_CHUNKS } else { PARALLEL_CHUNKS };
        let mut chunks = stream::iter(due.fuse()).map(|chunk| self.chunk(chunk)).buffered(at_once).boxed_local();
        while let Some(result) = chunks.next().await {
            let (settled, recorded) = result.unwrap_or_else(|error| (Vec::new(), Err(error)));
            settled.into_iter().for_each(|settled| self.count(settled, progress, report));
            first_error = first_error.or(recorded.err());
            failed.set(first_error.is_some());
            progress.next_chunk += u32::from(first_error.is_none());
        }
        first_error.map_or(Ok(()), Err)
    }

    fn count(&self, settled: Settled, progress: &mut Progress, report: &mut TableReport) {
        let Settled { file, outcome, error, needed_by } = settled;
        if let Some(borrower) = needed_by {
            progress.lent += 1;
            report.count_kept_for([(borrower, Tally::one(file.size))]);
        } else if outcome == Outcome::Deleted {
            report.count_deleted(file.reason, Tally::one(file.size));
        } else if let Some(error) = error {
            progress.failures += 1;
            progress.is_denied |= error.kind == Failure::Denied;
            if progress.examples.len() < NAMED_FAILURES {
                progress.examples.push(format!("{} ({error})", self.intent.root.join(&file.key)));
            }
        }
    }

    /// What became of the chunk's files, and whether that reached the journal.
    async fn chunk(&self, chunk: u32) -> Result<(Vec<Settled>, Result<()>)> {
        let (ctx, root) = (self.ctx, self.approved.root());
        if self.intent.root != *root {
            return Err(Error::Failed("the journal is for another location".into()));
        }
        let files = self.intent.files(&ctx.state, chunk).await?;
        // Everything that could spare a file is asked last, so that as little time as possible follows its answer.
        let lent = ctx.sharing.lent(ctx, self.approved.table(), root);
        let (verdicts, lent, ()) = tokio::try_join!(self.judge.verdicts(&files), lent, switch::check(&ctx.state))?;
        self.approved.hold_lease(ctx).await?;

        let (mut settled, mut doomed) = (Vec::new(), Vec::new());
        for (file, verdict) in files.into_iter().zip(verdicts) {
            self.approved.check_key(&file.key)?;
            // No table reads a noncurrent version.
            let borrower = if file.version_id.is_none() { lent.borrower_of(&file.key) } else { None };
            match verdict {
                Verdict::Settled(outcome) => settled.push(Settled::new(file, outcome)),
                Verdict::Denied(why) => {
                    settled.push(Settled::failed(file, Cause { kind: Failure::Denied, said: why.into() }))
                }
                Verdict::Delete if borrower.is_some() || !self.is_reviewed(&file) => {
                    settled
                        .push(Settled { needed_by: borrower.map(str::to_owned), ..Settled::new(file, Outcome::Kept) });
                }
                Verdict::Delete => doomed.push(file),
            }
        }
        let removals = self.delete_all(&doomed).await;
        progress::note(Work::Deleted, removals.iter().filter(|own| **own == Removal::Done).count());
        settled.extend(doomed.into_iter().zip(removals).map(|(file, removal)| match removal {
            Removal::Done => Settled::new(file, Outcome::Deleted),
            Removal::Changed => Settled::new(file, Outcome::Kept),
            Removal::Failed(error) => Settled::failed(file, error),
        }));
        let recorded = self.intent.record(&ctx.state, chunk, self.rules, &settled).await;
        Ok((settled, recorded))
    }

    fn is_reviewed(&self, file: &Doomed) -> bool {
        let review = &self.ctx.review;
        review.is_off()
            || file.reason == Reason::AbandonedCommit
            || review.allows(self.approved.table(), Act::Delete, &file.item(&self.intent.root))
    }

    async fn delete_all(&self, files: &[Doomed]) -> Vec<Removal> {
        let is_local = self.approved.root().is_local();
        let size = if is_local { files.len().div_ceil(LOCAL_BATCHES).max(1) } else { DELETE_BATCH };
        let mut batches = Vec::from_iter(files.chunks(size).enumerate());
        batches.sort_by_key(|(position, _)| position % BATCHES_APART);
        let delete = async |(position, batch)| (position, self.delete(batch).await);
        let mut answers = join_all(batches.into_iter().map(delete)).await;
        answers.sort_by_key(|(position, _)| *position);
        answers.into_iter().flat_map(|(_, removals)| removals).collect()
    }

    /// A batch is all versions or all objects, as its intent is.
    #[allow(clippy::disallowed_methods)]
    async fn delete(&self, batch: &[Doomed]) -> Vec<Removal> {
        let versions: Vec<_> =
            batch.iter().filter_map(|file| Some((file.key.clone(), file.version_id.clone()?))).collect();
        if !versions.is_empty() {
            return match self.ctx.storage.versions(self.approved.root()).filter(|_| versions.len() == batch.len()) {
                Some(storage) => storage.delete_versions(self.approved.root(), versions).await,
                None => vec![Removal::Failed("versions cannot be deleted here".into()); batch.len()],
            };
        }
        let targets =
            batch.iter().map(|file| Target { key: file.key.clone(), unless_changed: file.unless_changed.clone() });
        self.ctx.storage.delete(self.approved.root(), targets.collect()).await
    }
}

/// Removes local folders if they are empty, and the empty objects that stand for folders on S3. They hold no data, so
/// they are not journalled, and one that stays is no failure.
#[allow(clippy::disallowed_methods)]
pub async fn remove_empty_folders(ctx: &Context, approved: &Approved, mut folders: Vec<String>) -> Result<()> {
    folders.retain(|folder| folder.ends_with('/'));
    folders.iter().try_for_each(|folder| approved.check_key(folder))?;
    // Children come before their parents.
    folders.sort_by(|a, b| b.cmp(a));
    for batch in folders.chunks(DELETE_BATCH) {
        approved.confirm(ctx).await?;
        let targets = batch.iter().map(|folder| Target { key: folder.clone(), unless_changed: None });
        ctx.storage.delete(approved.root(), targets.collect()).await;
    }
    Ok(())
}

/// Removes delete markers and empty versions for good. They hold no data, so they are not journalled.
#[allow(clippy::disallowed_methods)]
pub async fn remove_markers(ctx: &Context, approved: &Approved, markers: &[Version]) -> Result<()> {
    let empty: Vec<_> = markers
        .iter()
        .filter(|version| version.size == 0)
        .map(|version| (version.key.clone(), version.id.clone()))
        .collect();
    let Some(versions) = ctx.storage.versions(approved.root()).filter(|_| !empty.is_empty()) else { return Ok(()) };
    approved.confirm(ctx).await?;
    first_failure(
        "remove a delete marker (s3:DeleteObjectVersion)",
        versions.delete_versions(approved.root(), empty).await,
    )
}

/// Removes a record of our own with all of its versions. The current one goes last, so that a failure is tried again.
#[allow(clippy::disallowed_methods)]
pub async fn destroy_record(state: &State, key: &str) -> Result<()> {
    let (root, storage, action) = (&state.root, state.storage(), format!("destroy {}", state.root.join(key)));
    match storage.versions(root) {
        Some(versions) if versions.is_versioned(root).await? => {
            let all = versions.of(&root.join(key)).await?;
            for latest in [false, true] {
                let due = all
                    .iter()
                    .filter(|version| version.is_latest == latest)
                    .map(|version| (key.to_owned(), version.id.clone()));
                first_failure(&action, versions.delete_versions(root, due.collect()).await)?;
            }
            Ok(())
        }
        _ => first_failure(
            &action,
            storage.delete(root, vec![Target { key: key.to_owned(), unless_changed: None }]).await,
        ),
    }
}

/// Removes all but the current version of a record of our own.
#[allow(clippy::disallowed_methods)]
pub async fn destroy_earlier_versions(state: &State, key: &str) -> Result<()> {
    let Some(versions) = state.storage().versions(&state.root) else { return Ok(()) };
    if !versions.is_versioned(&state.root).await? {
        return Ok(());
    }
    let earlier = versions.of(&state.root.join(key)).await?.into_iter().filter(|version| !version.is_latest);
    let removals = versions.delete_versions(&state.root, earlier.map(|version| (key.to_owned(), version.id)).collect());
    first_failure("destroy the earlier versions of a record", removals.await)
}

pub fn first_failure(action: &str, removals: Vec<Removal>) -> Result<()> {
    removals.into_iter().try_for_each(|removal| {
        if let Removal::Failed(cause) = removal { Err(Error::request(action, cause)) } else { Ok(()) }
    })
}

/// Says so when a deletion will free nothing.
pub async fn note_versions(ctx: &Context, root: &Location, report: &mut TableReport) {
    match ctx.storage.keeps_versions(root).await {
        Ok(false) => {}
        Ok(true) => report.note(
            "the bucket is versioned and no lifecycle rule expires its noncurrent versions here, \
             so deleted bytes are only hidden, not freed",
        ),
        Err(error) => report.note(format!("if the bucket is versioned, deleted bytes are only hidden ({error})")),
    }
}

/// For files that are deleted at once, with no history to hold them: says so if nothing will bring them back.
pub async fn note_permanence(ctx: &Context, root: &Location, report: &mut TableReport) {
    let is_versioned = match ctx.storage.versions(root) {
        Some(versions) => versions.is_enabled(root).await.unwrap_or(false),
        None => false,
    };
    if !is_versioned {
        report.permanent = true;
        report.note("the files are deleted at once and no versions are known to be kept, so this cannot be undone");
    }
}
