//! Puts the tags on, and takes them off.

use futures::{StreamExt, stream};
use lakesweep_core::policy::Class;
use lakesweep_core::storage::Tiers;
use lakesweep_core::{Deadline, Error, Location, Result, Step, Table, TableReport, count};
use lakesweep_engine::{Approved, Context};
use serde::{Deserialize, Serialize};

use super::ledger::{Ledger, UNCERTAIN};

/// The lifecycle rules filter on this tag. Its value is the name of a class.
pub const TAG: &str = "lakesweep-tier";
const MOST_TAGS: usize = 10;
const PARALLEL_FILES: usize = 64;
/// The stop switch and the lease are looked at after so many.
const FILES_BETWEEN_CHECKS: usize = 1000;
/// A larger backlog is tagged in several passes, so that its keys need not all be in memory.
const MOST_AT_ONCE: usize = 1_000_000;
/// So many failures with no success between them mean a missing permission, not bad luck.
const HOPELESS: u64 = 200;

/// A tag to put on, change or, with no class, take off.
#[derive(Clone, Serialize, Deserialize)]
pub struct Retag {
    pub key: String,
    pub id: u64,
    pub class: Option<Class>,
}

/// Whether the tags changed. The owner's tags are kept.
async fn retag(tiers: &dyn Tiers, at: &Location, class: Option<Class>) -> Result<bool> {
    let Some(mut tags) = tiers.tags(at).await? else { return Ok(false) };
    let before = match class {
        Some(class) => tags.insert(TAG.to_owned(), class.to_string()),
        None => tags.remove(TAG),
    };
    if before == class.map(|class| class.to_string()) {
        return Ok(false);
    }
    if tags.len() > MOST_TAGS {
        return Err(Error::Failed(format!("{at} already has the {MOST_TAGS} tags that S3 allows")));
    }
    tiers.set_tags(at, tags).await
}

/// The tags of one table that are to change.
#[derive(Default, Serialize, Deserialize)]
pub struct Retagging {
    /// What the objects have now.
    pub ledger: Ledger,
    due: Vec<Retag>,
    /// Whether another pass is needed for the rest.
    is_partial: bool,
}

#[derive(Default)]
struct Failures {
    total: u64,
    in_a_row: u64,
    first: Option<Error>,
}

impl Retagging {
    pub fn add(&mut self, file: Retag) {
        self.is_partial |= self.due.len() == MOST_AT_ONCE;
        if !self.is_partial {
            self.due.push(file);
        }
    }

    /// Changes the tags or, with no approval, counts them. `saved` is the ledger that `state` has.
    pub async fn apply(
        mut self,
        ctx: &Context,
        (table, approved): (&Table, Option<&Approved>),
        saved: &Ledger,
        report: &mut TableReport,
        deadline: Deadline,
    ) -> Result<Step> {
        let Some(approved) = approved else {
            self.due.iter().for_each(|file| count_one(report, file));
            return Ok(Step::Done(()));
        };
        if self.due.is_empty() && self.ledger == *saved {
            return saved.note_owner(&ctx.state, table, approved.root()).await.map(Step::Done);
        }
        if !self.due.is_empty() {
            approved.confirm(ctx).await?;
            // Written first, so that the tags of a run that is killed can be found and taken back.
            let mut ahead = self.ledger.clone();
            self.due.iter().for_each(|file| ahead.set(file.id, Some(UNCERTAIN)));
            ahead.save(&ctx.state, table, approved.root()).await?;
        }
        let step = self.send(ctx, approved, report, deadline).await;
        self.ledger.save(&ctx.state, table, approved.root()).await?;
        step.map(|step| if self.is_partial { Step::Continue } else { step })
    }

    async fn send(
        &mut self,
        ctx: &Context,
        approved: &Approved,
        report: &mut TableReport,
        deadline: Deadline,
    ) -> Result<Step> {
        let tiers = ctx.storage.tiers().ok_or_else(|| Error::Failed("this storage has no archive".into()))?;
        let (mut done, mut failures) = (0, Failures::default());
        for wave in self.due.chunks(FILES_BETWEEN_CHECKS) {
            if done > 0 {
                if deadline.passed() || failures.in_a_row >= HOPELESS {
                    break;
                }
                approved.confirm(ctx).await?;
            }
            wave.iter().for_each(|file| self.ledger.set(file.id, Some(UNCERTAIN)));
            let started =
                wave.iter().enumerate().take_while(|(index, _)| *index < PARALLEL_FILES || !deadline.passed());
            let send = async |(_, file): (usize, &Retag)| {
                (retag(tiers, &approved.root().join(&file.key), file.class).await, file.clone())
            };
            let mut results = stream::iter(started.fuse()).map(send).buffer_unordered(PARALLEL_FILES).boxed_local();
            while failures.in_a_row < HOPELESS
                && let Some((result, file)) = results.next().await
            {
                done += 1;
                match result {
                    Ok(changed) => {
                        self.ledger.set(file.id, file.class);
                        failures.in_a_row = 0;
                        if changed {
                            count_one(report, &file);
                        }
                    }
                    Err(error) => {
                        failures.total += 1;
                        failures.in_a_row += 1;
                        failures.first.get_or_insert(error);
                    }
                }
            }
        }
        let is_finished = done == self.due.len();
        match failures.first {
            // Going on is of use only while some files succeed.
            Some(error) if is_finished || failures.total == done as u64 || failures.in_a_row >= HOPELESS => {
                Err(Error::Failed(format!("{} could not be tagged: {error}", count(failures.total, "file"))))
            }
            _ => Ok(if is_finished { Step::Done(()) } else { Step::Continue }),
        }
    }
}

fn count_one(report: &mut TableReport, file: &Retag) {
    let archive = report.archive.get_or_insert_default();
    if file.class.is_some() {
        archive.tagged_files += 1;
    } else {
        archive.untagged_files += 1;
    }
    report.changed();
}
