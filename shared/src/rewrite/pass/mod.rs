//! Takes one table to a goal: look into the files, group them, rewrite, commit, and look again.

mod choice;
mod landing;
mod tidy;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use futures::{StreamExt, stream};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

pub use self::choice::protection_of;
use self::tidy::{Foreseen, stock_of};
use super::groups::{Group, Packing};
use super::job::Probe;
use super::ledger::Ledger;
use super::trail::Spool;
use super::{Budget, Filter, Input, Job, Layout, Purpose, Replacement, Rewritable, Shape, aged_rows};
use crate::catalog::Table;
use crate::clock::{Deadline, Step};
use crate::context::Context;
use crate::dating::{Dated, Question};
use crate::policy::Compact;
use crate::report::{Stock, TableReport};
use crate::storage::{Location, Protection};
use crate::sweep::drops;
use crate::sweep::guard::{self, Approved, Proposal};
use crate::sweep::refusal::Refusal;
use crate::sweep::review::Act;
use crate::workers::compute;
use crate::{Error, Result};

/// A commit takes groups until it has this many files or bytes. Losing it to a writer wastes no more.
const COMMIT_FILES: usize = 2000;
const COMMIT_BYTES: u64 = 4 << 30;
/// Each pass merges what the groups of the last left over. A table that is written to all the time never runs out of that.
const PASSES: u32 = 12;

type MakeFilter = Box<dyn Fn(&Shape) -> Filter>;

#[derive(Default)]
pub struct Goal {
    /// Files that are wholly past this are left to the retention stage.
    pub retention: Option<Question>,
    pub aged_rows: bool,
    pub compact: Option<Compact>,
    /// The rows that are to be erased.
    pub subjects: Option<MakeFilter>,
    /// Data and delete files that must not outlive the erasure, whether or not a reader sees anybody in them.
    pub doomed: HashSet<Location>,
    /// Where in `state` the erasure's [`Ledger`] is.
    pub ledger_key: Option<String>,
    /// Whether `keep_at_least` binds the erasure, and what tells that a file is past it, if anything can.
    pub floor: Option<Option<Question>>,
}

/// What one invocation hands to the next. Files are known by hashes.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    probed: HashMap<u64, (u64, Probe)>,
    /// For each file that has been looked at, a position among the protections.
    looks: HashMap<u64, usize>,
    protections: IndexSet<Protection>,
    /// Files that turned out to need a restore.
    unreadable: HashSet<u64>,
    /// The bytes that compaction has read, which `max_bytes` limits.
    compacted_bytes: u64,
    written: HashSet<u64>,
    folded: HashSet<u64>,
    /// Partitions that need no more merging.
    merged: HashSet<u64>,
    conflicts: u32,
    passes: u32,
    /// What the table had at first.
    before: Option<Stock>,
    #[serde(skip)]
    foreseen: Foreseen,
    pub commits: u32,
    pub deleted_rows: u64,
    /// Files that hold, or may hold, rows that are to go, and that stay as they are.
    pub left_archived: Vec<String>,
    pub left_too_young: u64,
}

pub struct Rewrite<'a> {
    pub ctx: &'a Context,
    pub table: &'a Table,
    pub goal: &'a Goal,
    pub progress: &'a mut Progress,
    pub report: &'a mut TableReport,
}

/// What every job of a pass shares.
struct Tools {
    shape: Arc<Shape>,
    filter: Option<Filter>,
}

fn id(uri: &str) -> u64 {
    xxh3_64(uri.as_bytes())
}

impl Rewrite<'_> {
    fn purpose(&self) -> Purpose {
        match self.goal {
            Goal { subjects: Some(_), .. } => Purpose::Erasure,
            Goal { aged_rows: true, .. } => Purpose::Retention,
            _ => Purpose::Compaction,
        }
    }

    pub async fn run(mut self, deadline: Deadline) -> Result<Step> {
        loop {
            let mut table = super::open(self.ctx, self.table).await?;
            match self.pass(&mut *table, deadline).await? {
                Step::Done(()) => return self.tidy(table).await.map(Step::Done),
                Step::Continue if deadline.passed() => return Ok(Step::Continue),
                Step::Continue => {}
            }
        }
    }

    fn layout(&self, table: &dyn Rewritable) -> Result<Option<Arc<Layout>>> {
        // A table that cannot be rewritten is refused once there is something to rewrite.
        let Some((compact, Ok(shape))) = self.goal.compact.as_ref().map(|compact| (compact, table.shape())) else {
            return Ok(None);
        };
        let asked = Layout::of_policy(compact, &shape)?;
        Ok(if asked.is_some() { asked } else { table.layout(&shape)? }.map(Arc::new))
    }

    fn review(&self, table: &dyn Rewritable, bytes: u64, of_bytes: u64) -> Result<Option<Approved>> {
        match self.goal.retention.as_ref().filter(|_| self.goal.aged_rows) {
            Some(question) => guard::review_drop(self.ctx, self.table, table.root(), question.cutoff, bytes, of_bytes),
            None => guard::review(self.ctx, &Proposal::new(self.table, table.root())),
        }
    }

    fn tools(&self, table: &dyn Rewritable) -> Result<Tools> {
        let shape = Arc::new(table.shape()?);
        let filter = match (&self.goal.subjects, self.goal.retention.as_ref().filter(|_| self.goal.aged_rows)) {
            (Some(filter), _) => Some(filter(&shape)),
            (None, question) => question.map(|question| aged_rows(table, &shape, question)).transpose()?,
        };
        Ok(Tools { shape, filter })
    }

    async fn pass(&mut self, table: &mut dyn Rewritable, deadline: Deadline) -> Result<Step> {
        let (ctx, goal) = (self.ctx, self.goal);
        let mut approved = self.review(table, 0, 0)?;
        let window = goal.compact.as_ref().and_then(|compact| compact.question(ctx.now, &ctx.policy.timezone));
        // The retention's answer comes first, and the window's or the floor's last.
        let questions: Vec<_> =
            goal.retention.iter().chain(&window).chain(goal.floor.iter().flatten()).cloned().collect();
        let inputs = table.inputs(ctx, &questions).await?.into_iter().map(Arc::new);
        // Where only its bounds say that a file is old, it is the probe for aged rows that finds out.
        let answer = |input: &Input| if goal.aged_rows { input.answers[0] } else { input.answers[0].trusting_bounds() };
        let (mut old, inputs): (Vec<_>, Vec<_>) =
            inputs.partition(|input| goal.retention.is_some() && answer(input) == Dated::Old);
        self.progress.before.get_or_insert_with(|| stock_of(table, inputs.iter().map(|input| &**input)));
        let all_bytes: u64 = old.iter().chain(&inputs).map(|input| input.size).sum();

        let is_ours = |input: &Input| self.progress.written.contains(&id(&input.uri));
        let allowed =
            |input: &Arc<Input>| is_ours(input) || ctx.review.allows(&self.table.name, Act::Rewrite, &input.uri);
        let mut inputs: Vec<_> = inputs.into_iter().filter(allowed).collect();
        let suspect = |input: &&Arc<Input>| {
            !is_ours(input) && (goal.subjects.is_some() || (goal.aged_rows && input.answers[0] != Dated::Recent))
        };
        let mut suspects: Vec<_> = inputs.iter().filter(suspect).cloned().collect();
        if self.probe(table, &suspects, deadline).await? == Step::Continue {
            return Ok(Step::Continue);
        }
        if let Some(key) = goal.ledger_key.as_ref().filter(|_| !ctx.dry_run) {
            let has_rows = suspects.iter().filter_map(|input| self.found(input)).any(|probe| probe.visible > 0);
            Ledger::recover(ctx, key, table, inputs.iter().map(|input| input.uri.as_str()), has_rows).await?;
        }
        let is_wholly_old = |input: &Arc<Input>| {
            let is_aged = |probe: Probe| probe.matching == probe.rows;
            goal.aged_rows && input.answers[0] == Dated::OldBounds && self.found(input).is_some_and(is_aged)
        };
        suspects.retain(|input| !is_wholly_old(input));
        old.extend(inputs.extract_if(.., |input| is_wholly_old(input)));
        if goal.aged_rows && self.progress.commits == 0 {
            let dropped = if ctx.dry_run { 0 } else { drops::bytes_dropped(ctx, self.table).await? };
            let share = |input: &Arc<Input>| {
                self.found(input)
                    .map_or(0, |probe| (input.size as f64 * probe.visible as f64 / probe.rows.max(1) as f64) as u64)
            };
            let aged = old.iter().map(|input| input.size).chain(suspects.iter().map(share)).sum::<u64>();
            approved = self.review(table, dropped + aged, dropped + all_bytes)?;
        }

        let masked =
            |input: &&Arc<Input>| self.may_compact(input, window.is_some()) && Self::may_be_mostly_hidden(input);
        let masked: Vec<_> = inputs.iter().filter(masked).cloned().collect();
        if self.probe(table, &masked, deadline).await? == Step::Continue {
            return Ok(Step::Continue);
        }
        let (layout, compact) = (self.layout(table)?, goal.compact.clone().unwrap_or_default());
        let budget = Budget::new(compact.target_size.map(|size| size.0).or(table.target_size()), layout.is_some());
        let packing = Packing {
            target: budget.target,
            min_files: compact.min_files as usize,
            layout: layout.as_deref(),
            has_time: deadline.is_never(),
            allowance: compact.max_bytes.map_or(u64::MAX, |most| most.0.saturating_sub(self.progress.compacted_bytes)),
        };
        let Step::Done(groups) = self.group(&inputs, window.is_some(), &packing, deadline).await? else {
            return Ok(Step::Continue);
        };
        let unread = suspects.iter().filter(|input| self.found(input).is_none_or(|probe| probe.matching > 0));
        self.progress.left_archived =
            unread.filter(|input| self.is_offline(input)).map(|input| input.uri.clone()).collect();
        if ctx.dry_run {
            self.progress.foreseen = Foreseen::of(table, &inputs, &groups, budget.target);
        }
        if groups.is_empty() {
            return Ok(Step::Done(()));
        }

        table.check(ctx, self.table, self.purpose()).await?;
        if groups.iter().any(|group| group.merges) {
            table.check(ctx, self.table, Purpose::Compaction).await?;
        }
        if let Some((flaw, uri)) =
            groups.iter().flat_map(|group| &group.inputs).find_map(|input| input.flaw.zip(Some(&input.uri)))
        {
            return Err(Refusal::NotRewritable(format!("{flaw} ({uri})")).into());
        }
        let tools = self.tools(table)?;
        let Some(approved) = approved else {
            for inputs in groups.iter().map(|group| &group.inputs) {
                inputs.iter().for_each(|input| ctx.review.record(&self.table.name, Act::Rewrite, &input.uri));
                self.count(
                    inputs,
                    inputs.iter().filter_map(|input| self.found(input)).map(|probe| probe.visible).sum(),
                );
            }
            return Ok(Step::Done(()));
        };

        let mut pieces = HashMap::<u64, usize>::new();
        groups
            .iter()
            .filter(|group| group.merges)
            .for_each(|group| *pieces.entry(group.inputs[0].partition as u64).or_default() += 1);
        let merges_next = goal.compact.is_some() && pieces.is_empty();
        let mut groups = VecDeque::from(groups);
        while !groups.is_empty() {
            let spool = table.carries_deletes().then(Arc::<Spool>::default);
            approved.confirm(ctx).await?;
            let job = |group: Group| {
                let protection = self.protection_after(&group.inputs[0]);
                let touched = group.inputs.iter().map(|input| self.touched(input)).collect();
                let mut job =
                    Job::new(ctx, table, tools.shape.clone(), group.inputs, tools.filter.clone(), budget.target);
                (job.layout, job.protection) = (layout.clone().filter(|_| group.merges), protection);
                (job.touched, job.merges, job.spool) = (touched, group.merges, spool.clone().filter(|_| group.merges));
                job.sort_bytes = budget.sort_bytes;
                compute(job.run())
            };
            let (done, error) = wave(&mut groups, budget.workers, deadline, job).await;
            if !done.is_empty() && !self.commit(table, &approved, &done).await? {
                return Ok(Step::Continue);
            }
            error.map_or(Ok(()), Err)?;
            let read = done.iter().filter(|_| !merges_next).flat_map(|done| &done.inputs);
            self.progress.compacted_bytes += read.map(|input| input.size).sum::<u64>();
            let partitions = done.iter().map(|done| done.inputs[0].partition as u64);
            self.progress.merged.extend(partitions.filter(|partition| pieces.get(partition) == Some(&1)));
            if deadline.passed() && !groups.is_empty() {
                return Ok(Step::Continue);
            }
        }
        self.progress.passes += 1;
        let settled = (!merges_next && pieces.values().all(|pieces| *pieces == 1)) || self.progress.passes >= PASSES;
        Ok(if settled { Step::Done(()) } else { Step::Continue })
    }
}

/// Runs as many groups as one commit takes. After an error no more are begun, and those under way are finished.
async fn wave<F: Future<Output = Result<Replacement>>>(
    groups: &mut VecDeque<Group>,
    workers: usize,
    deadline: Deadline,
    job: impl Fn(Group) -> F,
) -> (Vec<Replacement>, Option<Error>) {
    let (mut running, mut done, mut error) = (stream::FuturesUnordered::new(), Vec::new(), None);
    let (mut files, mut bytes) = (0, 0);
    loop {
        while running.len() < workers
            && error.is_none()
            && (files == 0 || (files < COMMIT_FILES && bytes < COMMIT_BYTES && !deadline.passed()))
            && let Some(group) = groups.pop_front()
        {
            files += group.inputs.len();
            bytes += group.bytes();
            running.push(job(group));
        }
        match running.next().await {
            Some(Ok(replacement)) => done.push(replacement),
            Some(Err(cause)) => error = error.or(Some(cause)),
            None => return (done, error),
        }
    }
}
