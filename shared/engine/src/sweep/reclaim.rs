//! Frees the space of expired history and orphans, for any format, in phases that can stop at a deadline and resume.

use async_trait::async_trait;
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use lakesweep_core::report::{Kept, Reason};
use lakesweep_core::storage::Part;
use lakesweep_core::{Deadline, Error, Refusal, Result, Step, Table, TableReport, Terms};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::apply::{Deletion, Judge, Progress, Verdict, note_versions};
use super::census::{Mark, hash};
use super::guard::{self, Approved, Proposal};
use super::history::History;
use super::journal::{Doomed, Intent, Outcome, Rules, Spool};
use super::listing::Listing;
use super::record::Record;
use super::survey::Survey;
use crate::{Context, Runner};

/// After a repair, what a lost file named looks like orphans, and is all that an undo would have.
const ORPHANS_WAIT: jiff::SignedDuration = jiff::SignedDuration::from_hours(30 * 24);

const PARALLEL_INSPECTIONS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// Commit and delete.
    Apply,
    /// Journal what Athena is expected to delete.
    Foresee,
    /// Record which of the foreseen files Athena did delete.
    Verify,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub mode: Mode,
    pub orphans_before: Option<Timestamp>,
    /// `orphans.every` says that the table was listed recently enough.
    pub skip_listing: bool,
    pub delete_expired: bool,
    pub rules: Rules,
}

impl Orders {
    pub fn new(ctx: &Context, terms: &Terms, record: &Record) -> Self {
        let (now, zone) = (ctx.now, &ctx.policy.timezone);
        let orphans = terms.orphans.as_ref();
        let recent =
            orphans.and_then(|orphans| orphans.every.as_ref()).zip(record.listed).is_some_and(|(every, last)| {
                // A nightly run that starts a little early must not put the listing off by a whole day.
                let interval = now.duration_since(every.before(now, zone));
                now.duration_since(last) < interval - (interval / 20).min(SignedDuration::from_hours(1))
            });
        let skip_listing = recent && record.pending.is_none();
        let orphans_before = orphans.filter(|_| !skip_listing).map(|orphans| orphans.cutoff(now, zone));
        let rules = Rules {
            orphans: orphans.map(|section| section.rule.clone()),
            others: terms.snapshots.as_ref().map(|section| section.rule.clone()),
        };
        let delete_expired = terms.snapshots.as_ref().is_some_and(|snapshots| snapshots.delete_files);
        Self { mode: Mode::Apply, orphans_before, skip_listing, delete_expired, rules }
    }

    /// What a repair has given up is no longer referred to, and an undo may yet need it. An erasure does not wait.
    pub fn after_repair(self, ctx: &Context, table: &Table, record: &Record, report: &mut TableReport) -> Self {
        let is_waiting = |until: &Timestamp| ctx.now < *until && ctx.erasures_in(&table.name).next().is_none();
        let Some(until) = record
            .repaired
            .map(|time| time + ORPHANS_WAIT)
            .filter(is_waiting)
            .filter(|_| self.orphans_before.is_some())
        else {
            return self;
        };
        report.note(format!("orphans stay until {until:.0}, so that a repair can be undone"));
        Self { orphans_before: None, ..self }
    }
}

#[derive(Serialize, Deserialize)]
enum Phase {
    Trace,
    Carry { chunk: u32 },
    List { parts: Vec<Part> },
    Inspect,
    Delete { intent: Intent, progress: Progress },
}

/// Everything that one invocation hands to the next.
#[derive(Serialize, Deserialize)]
struct Work {
    orders: Orders,
    phase: Phase,
    survey: Survey,
    suspects: Vec<String>,
    history: serde_json::Value,
}

pub struct Reclaim<'a> {
    pub ctx: &'a Context,
    pub table: &'a Table,
    pub history: &'a mut dyn History,
    pub record: &'a mut Record,
    pub report: &'a mut TableReport,
    pub orders: Orders,
}

impl Reclaim<'_> {
    pub async fn run(mut self, runner: Runner<'_>) -> Result<Step> {
        let cutoffs = self.history.cutoff().into_iter().chain(self.orders.orphans_before).collect();
        let approved =
            guard::review(self.ctx, &Proposal { cutoffs, ..Proposal::new(self.table, self.history.root()) })?;
        let folder = self.ctx.work_folder(&self.table.name);
        let place = runner.place(self.ctx, self.table, "sweep", &self.history.root().to_string());
        let saved = self.restore(place.load().await?, &folder).await?;
        let due = self.history.has_work() || self.orders.orphans_before.is_some() || self.record.pending.is_some();
        if saved.is_none() && !due && !self.history.has_unchecked_commit().await? {
            self.history.describe(self.report);
            return Ok(Step::Done(()));
        }
        if let Some(approved) = &approved {
            approved.hold_lease(self.ctx).await?;
            // Another run may have finished with the table between its opening and the lease.
            let (record, ()) =
                tokio::try_join!(self.record.reload(&self.ctx.state), self.history.catch_up(approved, self.report))?;
            *self.record = record;
        }
        let mut work = saved.unwrap_or_else(|| self.begin(approved.is_some()));
        let step = self.advance(&mut work, approved.as_ref(), runner.deadline).await;
        // After an error too, since another attempt may write the same chunk.
        let flushed = work.survey.spool.end_flush().await;
        let step = step.and_then(|step| flushed.map(|()| step))?;
        if step == Step::Continue {
            work.history = self.history.save()?;
            work.survey.save_census(&self.ctx.state, &folder).await?;
        }
        place.leave(step, &work).await
    }

    fn begin(&self, approved: bool) -> Work {
        let spool = Spool::for_run(self.ctx, approved && self.orders.mode != Mode::Verify);
        let mut survey = Survey::new(self.history.root().clone(), spool, !self.orders.delete_expired);
        survey.journals_lent = approved && self.orders.rules.orphans.is_none() && self.orders.mode == Mode::Apply;
        let history = serde_json::Value::Null;
        Work { orders: self.orders.clone(), phase: Phase::Trace, survey, suspects: Vec::new(), history }
    }

    /// `None` if the policy has changed meanwhile, so that the work must start afresh.
    async fn restore(&mut self, saved: Option<Work>, folder: &str) -> Result<Option<Work>> {
        let Some(mut work) = saved else { return Ok(None) };
        // Our own pending intent must not be taken for a reason to list.
        if work.orders.skip_listing && matches!(work.phase, Phase::Delete { .. }) {
            (self.orders.skip_listing, self.orders.orphans_before) = (true, None);
        }
        if work.orders != self.orders {
            return Ok(None);
        }
        work.survey.load_census(&self.ctx.state, folder).await?;
        self.history.restore(work.history.take())?;
        Ok(Some(work))
    }

    async fn advance(&mut self, work: &mut Work, approved: Option<&Approved>, deadline: Deadline) -> Result<Step> {
        if self.orders.mode != Mode::Verify && !matches!(work.phase, Phase::Delete { .. }) {
            match self.ctx.sharing.survey(self.ctx, &self.table.name, &work.survey.root, deadline).await? {
                Step::Done(lent) => work.survey.lent = lent,
                Step::Continue => return Ok(Step::Continue),
            }
        }
        loop {
            let survey = &mut work.survey;
            match &mut work.phase {
                Phase::Trace => {
                    if self.history.trace(survey, deadline).await? == Step::Continue {
                        return Ok(Step::Continue);
                    }
                    survey.closed = true;
                    work.phase = Phase::Carry { chunk: 0 };
                }
                Phase::Carry { chunk } => {
                    match self.record.pending.as_ref().filter(|pending| *chunk < pending.chunks) {
                        Some(pending) => {
                            for file in pending.unfinished(&self.ctx.state, *chunk).await? {
                                survey.condemn(file, Mark::CARRIED);
                            }
                            survey.flush(&self.ctx.state).await?;
                            *chunk += 1;
                        }
                        None if self.orders.skip_listing => work.phase = Phase::Inspect,
                        None => work.phase = Phase::List { parts: survey.begin_listing() },
                    }
                }
                Phase::List { parts } => {
                    if self.list(survey, parts, &mut work.suspects, deadline).await? == Step::Continue {
                        return Ok(Step::Continue);
                    }
                    work.phase = Phase::Inspect;
                }
                Phase::Inspect => {
                    if self.inspect(survey, &mut work.suspects, deadline).await? == Step::Continue {
                        return Ok(Step::Continue);
                    }
                    match self.decide(survey, approved).await? {
                        Some(intent) => work.phase = Phase::Delete { intent, progress: Progress::default() },
                        None => return Ok(Step::Done(())),
                    }
                }
                Phase::Delete { intent, progress } => {
                    let approved = approved.ok_or_else(guard::became_dry_run)?;
                    // After a pause the table has been opened afresh, and commits made meanwhile are traced here.
                    if self.history.trace(survey, deadline).await? == Step::Continue {
                        return Ok(Step::Continue);
                    }
                    return self.delete(survey, approved, intent, progress, deadline).await;
                }
            }
            if deadline.passed() {
                return Ok(Step::Continue);
            }
        }
    }

    async fn list(
        &self,
        survey: &mut Survey,
        parts: &mut Vec<Part>,
        suspects: &mut Vec<String>,
        deadline: Deadline,
    ) -> Result<Step> {
        let carried = self.record.pending.as_ref().filter(|_| self.orders.mode != Mode::Verify);
        let mut listing = Listing {
            state: &self.ctx.state,
            history: self.history,
            survey,
            suspects,
            orphans_before_ms: self.orders.orphans_before.map(Timestamp::as_millisecond),
            carried_at_ms: carried.map(|pending| pending.time.as_millisecond()),
        };
        self.ctx.storage.walk(self.history.root(), parts, deadline, &mut listing).await
    }

    /// The metadata is read again after the listing: a file committed during it was listed, and is not an orphan.
    async fn inspect(&mut self, survey: &mut Survey, suspects: &mut Vec<String>, deadline: Deadline) -> Result<Step> {
        self.history.refresh().await?;
        if self.history.trace(survey, deadline).await? == Step::Continue {
            return Ok(Step::Continue);
        }
        if survey.listing_began && survey.outside.look(&*self.ctx.storage, deadline).await? == Step::Continue {
            return Ok(Step::Continue);
        }
        survey.outside.note().into_iter().for_each(|note| self.report.note(note));
        let missing = survey.unseen + survey.outside.missing();
        if survey.listing_began && missing > 0 {
            let example = self.history.find_missing(survey).await?.unwrap_or_else(|| "a file since replaced".into());
            return Err(Refusal::LiveFilesMissing { count: missing, example }.into());
        }
        suspects.retain(|key| !survey.census.get(hash(key)).is_some_and(|mark| mark.has(Mark::LIVE)));
        while !suspects.is_empty() {
            let wave = suspects.split_off(suspects.len().saturating_sub(PARALLEL_INSPECTIONS));
            try_join_all(wave.iter().map(|key| self.history.inspect(key))).await?;
            if deadline.passed() && !suspects.is_empty() {
                return Ok(Step::Continue);
            }
        }
        Ok(Step::Done(()))
    }

    /// Reports the plan or commits it. Answers with the files that are then to be deleted.
    async fn decide(&mut self, survey: &mut Survey, approved: Option<&Approved>) -> Result<Option<Intent>> {
        let mode = self.orders.mode;
        if mode == Mode::Verify {
            return Ok(self.record.pending.clone());
        }
        if mode == Mode::Foresee && survey.kept.contains_key(&Kept::OutsideTable) {
            return Err(Refusal::NotForAthena("VACUUM would delete files outside the table's location".into()).into());
        }
        if mode == Mode::Foresee
            && let Some(borrower) = survey.kept_for.keys().next()
        {
            return Err(Refusal::NotForAthena(format!("VACUUM would delete files that {borrower} needs")).into());
        }
        if survey.planned.contains_key(&Reason::Orphan) {
            self.ctx.sharing.check_no_writer(self.ctx, &self.table.name, &survey.root).await?;
        }
        if !survey.planned.is_empty() || self.history.commits() {
            self.history.inspect_unlisted(survey.listing_began).await?;
        }
        self.report.kept = survey.kept.clone();
        self.report.count_kept_for(survey.kept_for.clone());
        if !survey.planned.is_empty() {
            note_versions(self.ctx, &survey.root, self.report).await;
        }
        let Some(approved) = approved else {
            survey.spool.record(self.ctx, &self.table.name, &survey.root, |file| {
                verdict(survey, Mode::Apply, file, survey.census.get(hash(&file.key))) == Verdict::Delete
            });
            for (reason, tally) in &survey.planned {
                self.report.count_deleted(*reason, *tally);
            }
            self.history.describe(self.report);
            return Ok(None);
        };
        if mode == Mode::Apply && survey.spool.is_empty() && !self.history.commits() {
            self.history.describe(self.report);
            return self.close(None).await.map(|()| None);
        }
        let intent = self.intend(survey, approved).await?;
        if mode == Mode::Foresee {
            return self.history.carry_marks(&intent).await.map(|()| None);
        }
        self.history.commit(survey, &intent, self.report).await?;
        self.history.describe(self.report);
        // Commits that lost a race have left files of their own.
        if survey.spool.is_sealed() { Ok(Some(intent)) } else { self.intend(survey, approved).await.map(Some) }
    }

    /// From here on, a later run finishes the deletions if this one does not.
    async fn intend(&mut self, survey: &mut Survey, approved: &Approved) -> Result<Intent> {
        let intent = survey.spool.seal(self.ctx, approved).await?;
        self.record.pending = Some(intent.clone());
        self.record.save(&self.ctx.state).await?;
        Ok(intent)
    }

    async fn delete(
        &mut self,
        survey: &mut Survey,
        approved: &Approved,
        intent: &Intent,
        progress: &mut Progress,
        deadline: Deadline,
    ) -> Result<Step> {
        let mode = self.orders.mode;
        let journals_lent = survey.journals_lent;
        let judge = LatestState { mode, table: Mutex::new((&mut *self.history, survey)) };
        let deletion = Deletion { ctx: self.ctx, approved, intent, rules: &self.orders.rules, judge: &judge };
        let result = deletion.run(progress, self.report, deadline).await;
        // What Athena has left is an orphan to it from now on, so a failure is not carried to the next run.
        if matches!(result, Ok(Step::Done(()))) || (mode == Mode::Verify && matches!(result, Err(Error::Failed(_)))) {
            // A later run asks again whether the other table still needs its files.
            let unfinished = journals_lent && progress.has_kept_for_others();
            self.close(unfinished.then(|| intent.clone())).await?;
        }
        result
    }

    async fn close(&mut self, unfinished: Option<Intent>) -> Result<()> {
        self.record.pending = unfinished;
        // A reviewed plan may have left files that were due.
        if !self.ctx.review.is_off() {
            self.record.quiet = None;
            return self.record.save(&self.ctx.state).await;
        }
        if self.orders.delete_expired && self.orders.mode == Mode::Apply {
            self.record.expired_before = self.record.expired_before.max(self.history.cutoff());
            self.record.quiet = self.history.quiet();
        }
        if self.orders.orphans_before.is_some() {
            self.record.listed = Some(self.ctx.now);
        }
        self.record.save(&self.ctx.state).await
    }
}

/// Judges by what the table needs now. No commit guards a deletion, so it is read again before each chunk.
struct LatestState<'a> {
    mode: Mode,
    table: Mutex<(&'a mut dyn History, &'a mut Survey)>,
}

#[async_trait(?Send)]
impl Judge for LatestState<'_> {
    async fn verdicts(&self, files: &[Doomed]) -> Result<Vec<Verdict>> {
        let (history, survey) = &mut *self.table.lock().await;
        history.refresh().await?;
        let _ = history.trace(survey, Deadline::NEVER).await?;
        // Lookups that follow one another closely wait for memory together.
        let hashes: Vec<_> = files.iter().map(|file| hash(&file.key)).collect();
        let marks: Vec<_> = hashes.into_iter().map(|id| survey.census.get(id)).collect();
        Ok(files.iter().zip(marks).map(|(file, mark)| verdict(survey, self.mode, file, mark)).collect())
    }
}

fn verdict(survey: &Survey, mode: Mode, file: &Doomed, mark: Option<Mark>) -> Verdict {
    let gone = survey.listing_began && mark.is_some_and(|mark| !mark.has(Mark::SEEN));
    if mark.is_some_and(|mark| mark.has(Mark::LIVE)) {
        return Verdict::Settled(Outcome::Kept);
    }
    if mode != Mode::Verify {
        return if gone { Verdict::Settled(Outcome::Absent) } else { Verdict::Delete };
    }
    let promised = match file.reason {
        Reason::ExpiredData | Reason::ExpiredDeletes | Reason::ExpiredManifest | Reason::ExpiredManifestList => true,
        Reason::Orphan => file.key.starts_with("data/"),
        _ => false,
    };
    match (gone, promised) {
        (true, _) => Verdict::Settled(Outcome::Deleted),
        (false, true) => Verdict::Denied("VACUUM left it, as it does when access is denied"),
        (false, false) => Verdict::Settled(Outcome::Kept),
    }
}
