//! Takes one table to a goal: look into the files, group them, rewrite, commit, and look again.

mod choice;
mod goal;
mod landing;
mod order;
mod receipt;
mod spread;
mod task;
mod tidy;
mod wave;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use indexmap::IndexSet;
use lakesweep_core::report::Stock;
use lakesweep_core::room::FileList;
use lakesweep_core::storage::Protection;
use lakesweep_core::{Dated, Deadline, Refusal, Result, Step, Table, TableReport};
use lakesweep_engine::sweep::drops;
use lakesweep_engine::sweep::guard::{self, Proposal};
use lakesweep_engine::sweep::review::Act;
use lakesweep_engine::table::{Purpose, Rewritable};
use lakesweep_engine::tasks::Setbacks;
use lakesweep_engine::{Approved, Context};
use lakesweep_rows::{Budget, Input, Probe, Replacement};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

pub use self::choice::protection_of;
pub use self::goal::Goal;
use self::spread::Out;
pub use self::task::run_task;
use self::tidy::{Foreseen, stock_of};
use self::wave::wave;
use super::groups::{Group, Packing};
use super::ledger::Ledger;

/// Each pass merges what the groups of the last left over. A table that is written to all the time never runs out of that.
const PASSES: u32 = 12;

/// What one invocation hands to the next. Files are known by hashes.
#[derive(Default, Serialize, Deserialize)]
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
    /// The tasks whose answers are still to be taken up.
    out: Option<Out>,
    setbacks: Setbacks,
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

/// What holds for the table once all the groups of a pass have landed.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Outlook {
    merges: bool,
    /// The partitions that are merged by a single group.
    whole: HashSet<u64>,
    is_last_pass: bool,
}

impl Outlook {
    fn of(goal: &Goal, groups: &[Group]) -> Self {
        let mut pieces = HashMap::<u64, usize>::new();
        for group in groups.iter().filter(|group| group.merges) {
            *pieces.entry(group.inputs[0].partition as u64).or_default() += 1;
        }
        let whole: HashSet<_> = pieces.iter().filter(|(_, pieces)| **pieces == 1).map(|(own, _)| *own).collect();
        let merges_next = goal.compact.is_some() && pieces.is_empty();
        Self { merges: !pieces.is_empty(), is_last_pass: !merges_next && whole.len() == pieces.len(), whole }
    }
}

impl Progress {
    fn note_landed(&mut self, outlook: &Outlook, done: &[Replacement]) {
        let read = done.iter().filter(|_| outlook.merges).flat_map(|done| &done.inputs);
        self.compacted_bytes += read.map(|input| input.size).sum::<u64>();
        let partitions = done.iter().map(|done| done.inputs[0].partition as u64);
        self.merged.extend(partitions.filter(|partition| outlook.whole.contains(partition)));
    }

    fn end_pass(&mut self, outlook: &Outlook) -> Step {
        self.passes += 1;
        if outlook.is_last_pass || self.passes >= PASSES { Step::Done(()) } else { Step::Continue }
    }
}

fn id(uri: &str) -> u64 {
    xxh3_64(uri.as_bytes())
}

impl Rewrite<'_> {
    pub async fn run(mut self, deadline: Deadline) -> Result<Step> {
        loop {
            let mut table = self.ctx.rewritable(self.table).await?;
            match self.pass(&mut *table, deadline).await? {
                Step::Done(()) => return self.tidy(table).await.map(Step::Done),
                Step::Continue if deadline.passed() || self.ctx.tasks.are_out() => return Ok(Step::Continue),
                Step::Continue => {}
            }
        }
    }

    fn review(&self, table: &dyn Rewritable, bytes: u64, of_bytes: u64) -> Result<Option<Approved>> {
        match self.goal.retention.as_ref().filter(|_| self.goal.aged_rows) {
            Some(question) => guard::review_drop(self.ctx, self.table, table.root(), question.cutoff, bytes, of_bytes),
            None => guard::review(self.ctx, &Proposal::new(self.table, table.root())),
        }
    }

    async fn check(&self, table: &dyn Rewritable, merges: bool) -> Result<()> {
        table.check(self.ctx, self.table, self.goal.purpose()).await?;
        if merges && self.goal.purpose() != Purpose::Compaction {
            table.check(self.ctx, self.table, Purpose::Compaction).await?;
        }
        Ok(())
    }

    async fn pass(&mut self, table: &mut dyn Rewritable, deadline: Deadline) -> Result<Step> {
        let (ctx, goal) = (self.ctx, self.goal);
        let mut approved = self.review(table, 0, 0)?;
        let window = goal.compact.as_ref().and_then(|compact| compact.question(ctx.now, &ctx.policy.timezone));
        // The retention's answer comes first, and the window's or the floor's last.
        let questions: Vec<_> =
            goal.retention.iter().chain(&window).chain(goal.floor.iter().flatten()).cloned().collect();
        let inputs = table.inputs(ctx, &questions).await?;
        if let Some(approved) = &approved
            && let Some(step) = Box::pin(self.take_up_answers(table, approved, &inputs, deadline)).await?
        {
            return Ok(step);
        }
        // Where only its bounds say that a file is old, it is the probe for aged rows that finds out.
        let answer = |input: &Input| if goal.aged_rows { input.answers[0] } else { input.answers[0].trusting_bounds() };
        let (mut old, inputs): (Vec<_>, Vec<_>) =
            inputs.into_iter().partition(|input| goal.retention.is_some() && answer(input) == Dated::Old);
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
        let (layout, compact) = (goal.layout(table)?, goal.compact.clone().unwrap_or_default());
        let budget = Budget::new(compact.target_size.map(|size| size.0).or(table.target_size()), layout.is_some());
        let budget = budget.beside(FileList::Whole.bytes(old.len() + inputs.len()));
        // That is about one row group. More would save no room, and leave fewer groups for the cores and the tasks.
        let joined_load = (budget.target / 2).min(ctx.policy.limits.task_size.0);
        let packing = Packing {
            target: budget.target,
            min_files: compact.min_files as usize,
            layout: layout.as_deref(),
            has_time: deadline.is_never(),
            allowance: compact.max_bytes.map_or(u64::MAX, |most| most.0.saturating_sub(self.progress.compacted_bytes)),
            joined_load: if goal.joins(table) { joined_load } else { 0 },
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

        let outlook = Outlook::of(goal, &groups);
        self.check(table, outlook.merges).await?;
        if let Some((flaw, uri)) =
            groups.iter().flat_map(|group| &group.inputs).find_map(|input| input.flaw.zip(Some(&input.uri)))
        {
            return Err(Refusal::NotRewritable(format!("{flaw} ({uri})")).into());
        }
        let tools = goal.tools(table)?;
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

        approved.confirm(ctx).await?;
        if self.hand_out_groups(table, &groups, budget.target, &outlook).await? {
            return Ok(Step::Continue);
        }
        let mut groups = VecDeque::from(groups);
        loop {
            let jobs = tools.jobs(ctx, table, layout.clone(), budget);
            let (done, error) = wave(&mut groups, (budget, &tools.shape), deadline, jobs).await;
            if !done.is_empty() && !self.commit(table, &approved, &done).await? {
                return Ok(Step::Continue);
            }
            error.map_or(Ok(()), Err)?;
            self.progress.note_landed(&outlook, &done);
            if groups.is_empty() {
                return Ok(self.progress.end_pass(&outlook));
            }
            if deadline.passed() {
                return Ok(Step::Continue);
            }
            approved.confirm(ctx).await?;
        }
    }
}
