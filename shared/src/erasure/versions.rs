//! Deletes the noncurrent versions in which a scan found an identifier. All others stay, so that undo keeps working.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Subject;
use super::scan::Trace;
use crate::catalog::Table;
use crate::clock::{Deadline, Step};
use crate::context::Context;
use crate::report::{Reason, TableReport};
use crate::storage::Location;
use crate::sweep::apply::{self, Deletion, Progress};
use crate::sweep::guard::{self, Approved, Proposal};
use crate::sweep::journal::{Doomed, Intent, Rules, Spool};
use crate::{Error, Result};

const LOCKS_LOOKED_AT: usize = 50;

#[derive(Serialize, Deserialize)]
pub struct Purge {
    intent: Intent,
    progress: Progress,
    rule: String,
    /// Folders, and the keys of delete markers, that are named for an identifier.
    folders: Vec<String>,
    marked: HashSet<String>,
}

fn approve(ctx: &Context, table: &Table, root: &Location) -> Result<Approved> {
    guard::review(ctx, &Proposal::new(table, root))?.ok_or_else(guard::became_dry_run)
}

impl Purge {
    /// `None` if there is nothing to do. A version that merely cannot be read is not deleted: doubt keeps data.
    pub async fn of(
        ctx: &Context,
        table: &Table,
        root: &Location,
        subject: &Subject,
        traces: &[Trace],
        request: &str,
    ) -> Result<Option<Self>> {
        let (mut spool, mut folders, mut marked) = (Spool::new(true), Vec::new(), HashSet::new());
        for Trace { version, .. } in traces.iter().filter(|trace| trace.doubt.is_none()) {
            if version.is_marker {
                marked.insert(version.key.clone());
            } else if !version.is_latest {
                spool.push(Doomed {
                    version_id: Some(version.id.clone()),
                    ..Doomed::new(version.key.clone(), version.size, Reason::ErasedVersion)
                });
            } else if version.key.ends_with('/') && subject.is_in_path(&version.key) {
                folders.push(version.key.clone());
            }
        }
        if spool.is_empty() && folders.is_empty() && marked.is_empty() {
            return Ok(None);
        }
        let approved = approve(ctx, table, root)?;
        ctx.sharing.check_no_writer(ctx, &table.name, root).await?;
        let intent = spool.seal(ctx, &approved).await?;
        Ok(Some(Self { intent, progress: Progress::default(), rule: format!("erasure {request}"), folders, marked }))
    }

    /// Versions that stay are the next scan's to report, if a lock explains them.
    pub async fn run(
        &mut self,
        ctx: &Context,
        table: &Table,
        root: &Location,
        report: &mut TableReport,
        deadline: Deadline,
    ) -> Result<Step> {
        let (approved, rules) = (approve(ctx, table, root)?, Rules { others: Some(self.rule.clone()), orphans: None });
        let deletion = Deletion { ctx, approved: &approved, intent: &self.intent, rules: &rules, judge: &() };
        match deletion.run(&mut self.progress, report, deadline).await {
            Ok(Step::Continue) => return Ok(Step::Continue),
            Err(Error::Failed(why)) => report.note(why.replace("s3:DeleteObject ", "s3:DeleteObjectVersion ")),
            other => other.map(drop)?,
        }
        apply::remove_empty_folders(ctx, &approved, self.folders.clone()).await?;
        let Some(versions) = ctx.storage.versions(root).filter(|_| !self.marked.is_empty() || !self.folders.is_empty())
        else {
            return Ok(Step::Done(()));
        };
        // Taking a marker away while a version is left behind it would bring that version back.
        let mut left = versions.all(root, "").await?;
        left.retain(|version| self.marked.contains(&version.key) || self.folders.contains(&version.key));
        let holding: HashSet<_> =
            left.iter().filter(|version| version.size > 0).map(|version| version.key.clone()).collect();
        left.retain(|version| !holding.contains(&version.key));
        apply::remove_markers(ctx, &approved, &left).await.map(Step::Done)
    }
}

/// The Object Locks on the first few noncurrent traces.
pub async fn locks(ctx: &Context, root: &Location, traces: &[Trace]) -> Vec<String> {
    let (Some(versions), mut found) = (ctx.storage.versions(root), Vec::new()) else { return Vec::new() };
    for Trace { version, .. } in
        traces.iter().filter(|trace| !trace.version.is_latest && !trace.version.is_marker).take(LOCKS_LOOKED_AT)
    {
        let at = root.join(&version.key);
        found.extend(versions.lock(&at, &version.id).await.map(|lock| format!("{at} is under {lock}")));
    }
    found
}

pub async fn out_of_reach(ctx: &Context, root: &Location) -> Vec<String> {
    let Some(versions) = ctx.storage.versions(root) else { return Vec::new() };
    match versions.replicas(root).await {
        Ok(buckets) => buckets
            .into_iter()
            .map(|bucket| format!("the bucket is replicated to {bucket}, where deleted versions stay"))
            .collect(),
        Err(error) => vec![format!("it is not known whether the bucket is replicated ({error})")],
    }
}
