//! Deletes aged files that no metadata lists, as in folders and Hive tables. It can stop at a deadline and resume.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use lakesweep_core::catalog::PartitionDefinition;
use lakesweep_core::dating::Cutoff;
use lakesweep_core::report::{Kept, Reason};
use lakesweep_core::storage::{Object, Page, Part, Visitor};
use lakesweep_core::{Deadline, Location, Refusal, Result, Step, Table, TableReport, Tally};
use serde::{Deserialize, Serialize};

use super::apply::{self, Deletion, Judge, Progress, Verdict};
use super::drops::Dropped;
use super::guard::{self, Approved};
use super::journal::{Doomed, Intent, Outcome, Rules, Spool};
use super::sharing::Lent;
use crate::keys::is_table_metadata;
use crate::{Context, Runner, State};

/// Where to look, as far as names alone can tell.
#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    /// Parts that may hold old files.
    pub suspect: Vec<Part>,
    /// Parts that hold none. They are listed only as far as the size limit needs.
    pub young: Vec<Part>,
    /// Files and folders met on the way.
    #[serde(skip)]
    pub loose: Page,
    /// Whatever [`Aged::finish`] needs. It is journalled before anything is deleted.
    pub change: serde_json::Value,
}

#[async_trait]
pub trait Aged: Send + Sync {
    async fn find(&self, report: &mut TableReport) -> Result<Found>;

    /// Why a file in a suspect part stays, if it does.
    fn keeps(&self, object: &Object) -> Option<Kept>;

    /// Whether a folder is to go once it is empty.
    fn is_spent(&self, folder: &str) -> bool;

    /// For [`Dropped::layout`].
    fn layout(&self) -> Option<String> {
        None
    }

    /// Takes out of the change whatever has one of these folders, which hold files that another table needs.
    fn spare(&self, _change: &mut serde_json::Value, _folders: &BTreeSet<String>) {}

    /// The folders in which nothing may be deleted, as things are now.
    async fn folders_in_use(&self) -> Result<BTreeSet<String>> {
        Ok(BTreeSet::new())
    }

    /// The partitions that are to go, with all that is needed to create them again.
    async fn definitions(&self, _change: &serde_json::Value) -> Result<Vec<PartitionDefinition>> {
        Ok(Vec::new())
    }

    /// What follows the deletion of the files. In a plan there is no approval, and it only reports.
    async fn finish(
        &self,
        change: &serde_json::Value,
        approved: Option<&Approved>,
        report: &mut TableReport,
    ) -> Result<()>;
}

/// Spares what the table has come to use since it was listed.
struct InUse<'a>(&'a dyn Aged);

#[async_trait(?Send)]
impl Judge for InUse<'_> {
    async fn verdicts(&self, files: &[Doomed]) -> Result<Vec<Verdict>> {
        let used = self.0.folders_in_use().await?;
        let is_used = |key: &str| key.match_indices('/').any(|(end, _)| used.contains(&key[..=end]));
        Ok(files
            .iter()
            .map(|file| if is_used(&file.key) { Verdict::Settled(Outcome::Kept) } else { Verdict::Delete })
            .collect())
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Count {
    spool: Spool,
    old: Tally,
    kept: BTreeMap<Kept, Tally>,
    young_bytes: u64,
    spent_folders: Vec<String>,
    kept_for: BTreeMap<String, Tally>,
    lent_folders: BTreeSet<String>,
}

impl Count {
    fn known_bytes(&self) -> u64 {
        self.kept
            .values()
            .chain(self.kept_for.values())
            .fold(self.old.bytes + self.young_bytes, |sum, tally| sum + tally.bytes)
    }
}

#[derive(Serialize, Deserialize)]
struct Work {
    found: Found,
    count: Count,
    deleting: Option<(Intent, Progress)>,
}

struct Sorter<'a> {
    root: &'a Location,
    state: &'a State,
    aged: &'a dyn Aged,
    lent: &'a Lent,
    count: &'a mut Count,
}

#[async_trait]
impl Visitor for Sorter<'_> {
    async fn visit(&mut self, page: Page) -> Result<()> {
        self.count.spent_folders.extend(page.markers.into_iter().filter(|folder| self.aged.is_spent(folder)));
        for object in page.objects {
            if is_table_metadata(&object.key) {
                return Err(Refusal::ForeignTable(self.root.join(&object.key)).into());
            }
            match self.aged.keeps(&object).or(object.link.then_some(Kept::Link)) {
                Some(why) => *self.count.kept.entry(why).or_default() += Tally::one(object.size),
                None if let Some(borrower) = self.lent.borrower_of(&object.key) => {
                    *self.count.kept_for.entry(borrower.to_owned()).or_default() += Tally::one(object.size);
                    self.count.lent_folders.extend(object.key.rsplit_once('/').map(|(folder, _)| format!("{folder}/")));
                }
                None => {
                    self.count.old += Tally::one(object.size);
                    // Unlike a table's files, these may be written again under the same name.
                    let unless_changed = Some(object.version());
                    self.count
                        .spool
                        .push(Doomed { unless_changed, ..Doomed::new(object.key, object.size, Reason::Aged) });
                }
            }
        }
        self.count.spool.flush_full(self.state).await
    }
}

pub struct Purge<'a> {
    pub ctx: &'a Context,
    pub table: &'a Table,
    pub root: &'a Location,
    pub cutoff: Cutoff,
    pub aged: &'a dyn Aged,
    pub report: &'a mut TableReport,
}

impl Purge<'_> {
    pub async fn run(mut self, runner: Runner<'_>) -> Result<Step> {
        if let Some(approved) = self.review(0, 0)? {
            approved.hold_lease(self.ctx).await?;
        }
        let Step::Done(lent) = self.ctx.sharing.survey(self.ctx, &self.table.name, self.root, runner.deadline).await?
        else {
            return Ok(Step::Continue);
        };
        let section = self.ctx.policy.terms(self.table).retention;
        let rules = Rules { others: section.as_ref().map(|section| section.rule.clone()), orphans: None };
        let premise = format!("{} {}", self.root, section.map(|section| section.value.to_string()).unwrap_or_default());
        let place = runner.place(self.ctx, self.table, "purge", &premise);
        let mut work = match place.load().await? {
            Some(work) => work,
            None => self.begin(&lent).await?,
        };
        let step = self.advance(&mut work, &rules, &lent, runner.deadline).await?;
        place.leave(step, &work).await
    }

    fn review(&self, bytes: u64, of_bytes: u64) -> Result<Option<Approved>> {
        guard::review_drop(self.ctx, self.table, self.root, self.cutoff, bytes, of_bytes)
    }

    fn sorter<'s>(&'s self, lent: &'s Lent, count: &'s mut Count) -> Sorter<'s> {
        Sorter { root: self.root, state: &self.ctx.state, aged: self.aged, lent, count }
    }

    async fn begin(&mut self, lent: &Lent) -> Result<Work> {
        guard::check_not_in_table(self.ctx, self.root).await?;
        let mut found = self.aged.find(self.report).await?;
        let mut count = Count { spool: Spool::for_run(self.ctx, !self.ctx.dry_run), ..Count::default() };
        self.sorter(lent, &mut count).visit(std::mem::take(&mut found.loose)).await?;
        Ok(Work { found, count, deleting: None })
    }

    async fn advance(&mut self, work: &mut Work, rules: &Rules, lent: &Lent, deadline: Deadline) -> Result<Step> {
        let Work { found, count, deleting } = work;
        if self.ctx.storage.walk(self.root, &mut found.suspect, deadline, &mut self.sorter(lent, count)).await?
            == Step::Continue
        {
            return Ok(Step::Continue);
        }
        while !guard::within_limit(self.ctx, self.table, count.old.bytes, count.known_bytes())
            && !found.young.is_empty()
        {
            let wave = found.young.split_off(found.young.len().saturating_sub(4));
            for page in
                futures::future::try_join_all(wave.into_iter().map(|part| self.ctx.storage.list(self.root, part)))
                    .await?
            {
                count.young_bytes += page.objects.iter().map(|object| object.size).sum::<u64>();
                found.young.extend(page.rest);
            }
            if deadline.passed() {
                return Ok(Step::Continue);
            }
        }
        if deleting.is_none() {
            self.report.kept = count.kept.clone();
            self.report.count_kept_for(count.kept_for.clone());
            self.aged.spare(&mut found.change, &count.lent_folders);
        }
        let approved = self.review(count.old.bytes, count.known_bytes())?;
        if count.old.files > 0 && deleting.is_none() {
            self.ctx.sharing.check_no_writer(self.ctx, &self.table.name, self.root).await?;
            apply::note_versions(self.ctx, self.root, self.report).await;
            apply::note_permanence(self.ctx, self.root, self.report).await;
        }
        let Some(approved) = approved else {
            if deleting.is_some() {
                return Err(guard::became_dry_run());
            }
            count.spool.record(self.ctx, &self.table.name, self.root, |_| true);
            if count.old.files > 0 {
                self.report.count_deleted(Reason::Aged, count.old);
            }
            return self.aged.finish(&found.change, None, self.report).await.map(Step::Done);
        };
        if deleting.is_none() && (count.old.files > 0 || !found.change.is_null()) {
            let intent = count.spool.seal(self.ctx, &approved).await?;
            let partitions = self.aged.definitions(&found.change).await?;
            let mut record = Dropped::of_objects(self.table, intent.clone(), count.old.bytes, partitions);
            record.layout = self.aged.layout();
            record.announce(self.ctx).await?;
            if !found.change.is_null() {
                intent.announce_commit(&self.ctx.state, &serde_json::json!({"change": found.change})).await?;
            }
            *deleting = Some((intent, Progress::default()));
        }
        if let Some((intent, progress)) = deleting {
            let deletion = Deletion { ctx: self.ctx, approved: &approved, intent, rules, judge: &InUse(self.aged) };
            if deletion.run(progress, self.report, deadline).await? == Step::Continue {
                return Ok(Step::Continue);
            }
        }
        apply::remove_empty_folders(self.ctx, &approved, std::mem::take(&mut count.spent_folders)).await?;
        self.aged.finish(&found.change, Some(&approved), self.report).await.map(Step::Done)
    }
}
