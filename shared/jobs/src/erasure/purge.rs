//! What an erasure deletes itself: the noncurrent versions in which a scan found somebody, and files that no expiry
//! would take. All other versions stay, so that undo keeps working.

use std::collections::HashSet;

use lakesweep_core::report::Reason;
use lakesweep_core::{Deadline, Error, Location, Result, Step, Table, TableReport};
use lakesweep_engine::sweep::apply::{self, Deletion, Progress};
use lakesweep_engine::sweep::guard::{self, Proposal};
use lakesweep_engine::sweep::journal::{Doomed, Intent, Rules, Spool};
use lakesweep_engine::{Approved, Context};
use serde::{Deserialize, Serialize};

use super::scan::Trace;

#[derive(Serialize, Deserialize)]
pub struct Purge {
    intent: Intent,
    progress: Progress,
    is_of_versions: bool,
    /// Folders, and the keys of delete markers, that are named for somebody.
    folders: Vec<String>,
    marked: HashSet<String>,
}

pub fn approve(ctx: &Context, table: &Table, root: &Location) -> Result<Approved> {
    guard::review(ctx, &Proposal::new(table, root))?.ok_or_else(guard::became_dry_run)
}

/// One request's deletions in one table.
#[derive(Clone, Copy)]
pub struct Purger<'a> {
    pub ctx: &'a Context,
    pub table: &'a Table,
    pub root: &'a Location,
    pub request: &'a str,
}

impl Purger<'_> {
    async fn announce(self, files: Vec<Doomed>) -> Result<Purge> {
        let (approved, mut spool) = (approve(self.ctx, self.table, self.root)?, Spool::new(true));
        self.ctx.sharing.check_no_writer(self.ctx, &self.table.name, self.root).await?;
        files.into_iter().for_each(|file| spool.push(file));
        let (progress, folders, marked) = Default::default();
        Ok(Purge { intent: spool.seal(self.ctx, &approved).await?, progress, is_of_versions: false, folders, marked })
    }

    /// `None` if there are no files.
    pub async fn of_files(self, files: Vec<Doomed>) -> Result<Option<Purge>> {
        if files.is_empty() { Ok(None) } else { self.announce(files).await.map(Some) }
    }

    /// `None` if there is nothing to do. A version that merely cannot be read is not deleted: doubt keeps data.
    pub async fn of_versions(self, traces: &[Trace]) -> Result<Option<Purge>> {
        let (mut files, mut folders, mut marked) = (Vec::new(), Vec::new(), HashSet::new());
        for Trace { version, .. } in traces.iter().filter(|trace| trace.finding.holds() || trace.is_faint()) {
            if version.is_marker {
                marked.insert(version.key.clone());
            } else if !version.is_latest {
                let file = Doomed::new(version.key.clone(), version.size, Reason::ErasedVersion);
                files.push(Doomed { version_id: Some(version.id.clone()), ..file });
            } else if version.key.ends_with('/') {
                folders.push(version.key.clone());
            }
        }
        if files.is_empty() && folders.is_empty() && marked.is_empty() {
            return Ok(None);
        }
        Ok(Some(Purge { is_of_versions: true, folders, marked, ..self.announce(files).await? }))
    }

    /// Versions that stay are the next scan's to report, if a lock explains them.
    pub async fn run(self, due: &mut Purge, report: &mut TableReport, deadline: Deadline) -> Result<Step> {
        let Self { ctx, table, root, request } = self;
        let (approved, rules) =
            (approve(ctx, table, root)?, Rules { others: Some(format!("erasure {request}")), orphans: None });
        let deletion = Deletion { ctx, approved: &approved, intent: &due.intent, rules: &rules, judge: &() };
        match deletion.run(&mut due.progress, report, deadline).await {
            Ok(Step::Continue) => return Ok(Step::Continue),
            Err(Error::Failed(why)) if due.is_of_versions => {
                report.note(why.replace("s3:DeleteObject ", "s3:DeleteObjectVersion "));
            }
            other => other.map(drop)?,
        }
        apply::remove_empty_folders(ctx, &approved, due.folders.clone()).await?;
        let Some(versions) = ctx.storage.versions(root).filter(|_| !due.marked.is_empty() || !due.folders.is_empty())
        else {
            return Ok(Step::Done(()));
        };
        // Taking a marker away while a version is left behind it would bring that version back.
        let mut left = versions.all(root, "").await?;
        left.retain(|version| due.marked.contains(&version.key) || due.folders.contains(&version.key));
        let holding: HashSet<_> =
            left.iter().filter(|version| version.size > 0).map(|version| version.key.clone()).collect();
        left.retain(|version| !holding.contains(&version.key));
        apply::remove_markers(ctx, &approved, &left).await.map(Step::Done)
    }
}
