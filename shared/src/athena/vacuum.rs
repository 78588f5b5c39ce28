//! One table's way through Athena: foresee what will go, set the properties, `VACUUM` in rounds, verify.

use jiff::Timestamp;
use lakesweep_core::policy::{Age, check_vacuum};
use lakesweep_core::{Error, Result, Step, Table, TableReport, Terms, clock};
use lakesweep_engine::sweep::guard::{self, Proposal};
use lakesweep_engine::sweep::reclaim::{Mode, Orders, Reclaim};
use lakesweep_engine::sweep::record::Record;
use lakesweep_engine::table::VersionedTable;
use lakesweep_engine::{Context, Runner};
use lakesweep_iceberg::{IcebergHistory, IcebergTable, Owner, VACUUM_AGE, VACUUM_KEEP, Window};
use serde::{Deserialize, Serialize};

use super::queries::{Ending, Queries};
use super::rewrite::Rewriting;
use super::statement::Name;
use super::{Sitting, open, refuse};

const OVERTAKEN: &str = "VACUUM expired a snapshot that the window keeps, as it can when a commit lands while it is queued; \
                         `engine: native` has no such gap";
const LONGEST_QUEUE_MS: i64 = 3_600_000;
/// A busy table keeps one more snapshot for each so many in its window.
const COMMITS_PER_SPARE: i64 = 50;

#[derive(Debug, PartialEq, Eq)]
pub enum Turn {
    Done,
    /// Save the job, and call again.
    Again,
    /// Save the job, and call again once this query has ended.
    Wait(String),
    /// Call again once the tasks that have been handed out have run.
    HandedOut,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
enum Phase {
    #[default]
    Foresee,
    Query,
    Verify,
}

/// The values of Athena's two properties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Settings {
    age_seconds: i64,
    keep_last: i64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    /// Row retention and compaction, which come first.
    rewriting: Rewriting,
    phase: Phase,
    queries: Queries,
    /// What the latest query sets. `None` for `VACUUM`.
    sets: Option<Settings>,
    set: Option<Settings>,
    snapshots_before: Vec<i64>,
    expects_expiry: bool,
    /// The snapshots that the window keeps.
    must_stay: Vec<i64>,
    /// Why `VACUUM` stopped short after deleting some files.
    failure: Option<String>,
}

/// The table as it is now, checked for everything that `VACUUM` would get wrong.
struct Target {
    table: IcebergTable,
    record: Record,
    name: Name,
    settings: Settings,
    /// The least `keep_last` that will do now. That of the settings leaves room for commits that are made meanwhile.
    needed: i64,
    window: Window,
    cutoff: Timestamp,
}

impl Target {
    async fn open(ctx: &Context, table: &Table, terms: &Terms, report: &mut TableReport) -> Result<Self> {
        let (snapshots, orphans) = (terms.snapshots.as_deref(), terms.orphans.as_deref());
        let checked = check_vacuum(snapshots, orphans);
        let (Some(snapshots), Some(orphans), Ok(())) = (snapshots, orphans, checked) else {
            return refuse(checked.err().unwrap_or_default());
        };
        let (name, table) = (&table.entry()?.table, open(ctx, table).await?);
        let name = Name::new(name)?;
        if let refs @ [_, ..] = table.extra_refs().as_slice() {
            return refuse(format!("Athena is not known to respect its tags and branches ({})", refs.join(", ")));
        }
        if let Some(path) = table.external_path() {
            return refuse(format!("VACUUM would look for orphans in {path}, outside the table's location"));
        }
        let record = table.record(ctx).await?;
        let (window, notes) = Owner::of(&table, &record)?.window(ctx, snapshots);
        notes.into_iter().for_each(|note| report.note(note));
        let oldest_ms = window.cutoff_ms.min(orphans.cutoff(ctx.now, &ctx.policy.timezone).as_millisecond());
        let age_seconds = (window.now_ms.saturating_sub(oldest_ms).saturating_add(999) / 1000).max(1);
        let cutoff_ms = window.now_ms.saturating_sub(age_seconds.saturating_mul(1000));
        let window = Window { cutoff_ms, ..window };
        // VACUUM counts a snapshot's age from when it was made, so the one that was current at the cutoff needs a count.
        let delay_ms = (clock::now().as_millisecond() - window.now_ms).max(0) + LONGEST_QUEUE_MS;
        let Some(needed) = table.count_that_keeps(&window, cutoff_ms.saturating_add(delay_ms)) else {
            return refuse("VACUUM would expire a snapshot that was rolled back inside the window");
        };
        let spare = if needed > window.keep_last { needed / COMMITS_PER_SPARE } else { 0 };
        let target = Self {
            table,
            record,
            name,
            settings: Settings { age_seconds, keep_last: needed + spare },
            needed,
            window,
            cutoff: Timestamp::from_millisecond(cutoff_ms).unwrap_or(Timestamp::MIN),
        };
        if !target.is_set()? {
            target.table.check_athena_can_alter()?;
        }
        Ok(target)
    }

    fn is_set(&self) -> Result<bool> {
        let holds = |key, wanted| {
            Ok::<_, Error>(self.table.numbers(key)?.iter().map(|found| *found == wanted).min() == Some(true))
        };
        Ok(holds(VACUUM_AGE, self.settings.age_seconds)? && holds(VACUUM_KEEP, self.settings.keep_last)?)
    }
}

impl Job {
    pub fn query_id(&self) -> Option<&str> {
        self.queries.running.as_deref().or(self.rewriting.queries.running.as_deref())
    }

    /// After [`Error::Throttled`] or [`Error::RetryLater`], save the job and call again after a pause.
    pub async fn advance(
        &mut self,
        ctx: &Context,
        table: &Table,
        report: &mut TableReport,
        runner: Runner<'_>,
    ) -> Result<Turn> {
        let terms = ctx.policy.terms(table);
        let sitting = Sitting { ctx, table, terms: &terms, report };
        match self.phase {
            Phase::Foresee
                if self.rewriting.queries.running.is_some() || (terms.rewrites() && !self.rewriting.finished) =>
            {
                self.rewriting.advance(sitting).await
            }
            Phase::Foresee if !terms.sweeps() && self.rewriting.finished => Ok(Turn::Done),
            Phase::Foresee => self.foresee(sitting, runner).await,
            Phase::Query if self.queries.running.is_some() => self.collect(ctx).await,
            Phase::Query => match self.start(sitting).await {
                Err(error @ (Error::Refused(_) | Error::Skipped(_))) if self.queries.rounds > 0 => {
                    self.give_up(error.to_string())
                }
                other => other,
            },
            Phase::Verify => self.verify(sitting, runner).await,
        }
    }

    /// The native engine's survey, with Athena's one age. It is the guard's look at the listing, and the journal's intent.
    async fn foresee(
        &mut self,
        Sitting { ctx, table, terms, report }: Sitting<'_>,
        runner: Runner<'_>,
    ) -> Result<Turn> {
        let target = Target::open(ctx, table, terms, report).await?;
        let Target { mut window, mut record, settings, .. } = target;
        self.snapshots_before = target.table.snapshot_ids().collect();
        if settings.keep_last > target.needed {
            window.keep_last = settings.keep_last;
        }
        let mut history = IcebergHistory::new(ctx, target.table, move |_| Ok(Some(window)))?;
        let orders =
            Orders { mode: Mode::Foresee, orphans_before: Some(target.cutoff), ..Orders::new(ctx, terms, &record) };
        let reclaim = Reclaim { ctx, table, history: &mut history, record: &mut record, report, orders };
        if reclaim.run(runner).await? == Step::Continue {
            return Ok(Turn::Again);
        }
        self.expects_expiry = !history.expiring().is_empty();
        self.phase = Phase::Query;
        let age = Age::from_ms(settings.age_seconds.saturating_mul(1000));
        report.note(format!(
            "VACUUM has one age for snapshots and orphans: {age}, keeping at least {}",
            settings.keep_last
        ));
        Ok(if ctx.dry_run { Turn::Done } else { Turn::Again })
    }

    /// Every statement passes the guard anew: an hour may have gone by since the last.
    async fn start(&mut self, Sitting { ctx, table, terms, report }: Sitting<'_>) -> Result<Turn> {
        let mut target = Target::open(ctx, table, terms, report).await?;
        let proposal = Proposal { cutoffs: vec![target.cutoff], ..Proposal::new(table, &target.table.root) };
        guard::review(ctx, &proposal)?.ok_or_else(guard::became_dry_run)?.confirm(ctx).await?;
        let Settings { age_seconds, keep_last } = target.settings;
        let suffices = |set: Settings| set.age_seconds == age_seconds && set.keep_last >= target.needed;
        let sets = (!self.set.is_some_and(suffices) && !target.is_set()?).then_some(target.settings);
        self.must_stay = target.table.kept_snapshots(&target.window);
        let sql = if sets.is_some() {
            Owner::remember(&target.table, &mut target.record, age_seconds, keep_last)?;
            target.record.save(&ctx.state).await?;
            target.name.set_properties(age_seconds, keep_last)
        } else {
            target.name.vacuum()
        };
        self.sets = sets;
        self.queries.send(ctx, table, &sql).await
    }

    async fn collect(&mut self, ctx: &Context) -> Result<Turn> {
        match self.queries.collect(ctx, "VACUUM").await? {
            Ending::NotYet(id) => return Ok(Turn::Wait(id)),
            Ending::Succeeded if self.sets.is_some() => self.set = self.sets,
            Ending::Succeeded => self.phase = Phase::Verify,
            Ending::RoundOver => {}
            Ending::Failed(why) => return self.give_up(why),
        }
        Ok(Turn::Again)
    }

    /// What earlier rounds deleted still has to reach the journal.
    fn give_up(&mut self, why: String) -> Result<Turn> {
        if self.queries.rounds == 0 {
            return Err(Error::Failed(why));
        }
        (self.phase, self.failure) = (Phase::Verify, Some(why));
        Ok(Turn::Again)
    }

    /// Without `s3:DeleteObject`, `VACUUM` succeeds and deletes nothing, so only a listing can tell.
    async fn verify(&mut self, Sitting { ctx, table, terms, report }: Sitting<'_>, runner: Runner<'_>) -> Result<Turn> {
        let current = IcebergTable::open(ctx, table).await?;
        let mut record = current.record(ctx).await?;
        let remaining: std::collections::HashSet<_> = current.snapshot_ids().collect();
        let expired = self.snapshots_before.iter().filter(|id| !remaining.contains(id)).count();
        if expired > 0 && report.expired_snapshots == 0 {
            report.count_expired(expired);
        }
        if self.must_stay.iter().any(|id| !remaining.contains(id)) {
            self.failure.get_or_insert_with(|| OVERTAKEN.to_owned());
        }
        let mut history = IcebergHistory::new(ctx, current, |_| Ok(None))?;
        let orders = Orders { mode: Mode::Verify, orphans_before: None, ..Orders::new(ctx, terms, &record) };
        let reclaim = Reclaim { ctx, table, history: &mut history, record: &mut record, report, orders };
        match (reclaim.run(runner).await, &self.failure) {
            (Ok(Step::Continue), _) => Ok(Turn::Again),
            (Ok(_), Some(failure)) => Err(Error::Failed(failure.clone())),
            (Err(error), Some(failure)) => Err(Error::Failed(format!("{failure}; {error}"))),
            (Err(error), None) => Err(Error::Failed(format!("after VACUUM, {error}"))),
            (Ok(_), None) if self.expects_expiry && expired == 0 => {
                Err(Error::Failed("VACUUM succeeded, but every snapshot that was due is still there".into()))
            }
            (Ok(_), None) => Ok(Turn::Done),
        }
    }
}
