//! Takes one table to a goal: look into the files, group them, rewrite, commit, and look again.

mod choice;
mod landing;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::groups::{Group, Packing};
use super::job::Probe;
use super::{Budget, Filter, Input, Job, Purpose, Replacement, Rewritable, Shape, Wanted};
use crate::catalog::Table;
use crate::clock::{Deadline, Step};
use crate::context::Context;
use crate::dating::{Dated, Question};
use crate::policy::Compact;
use crate::report::TableReport;
use crate::storage::Location;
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

#[derive(Default)]
pub struct Goal {
    /// Files that are wholly past this are left to the retention stage.
    pub retention: Option<Question>,
    pub aged_rows: bool,
    pub compact: Option<Compact>,
    /// A column, and the values whose rows are to be erased.
    pub subjects: Option<(String, Arc<Wanted>)>,
    /// Delete files that must not outlive the erasure.
    pub doomed_masks: HashSet<Location>,
    /// Whether `keep_at_least` binds the erasure, and what tells that a file is past it, if anything can.
    pub floor: Option<Option<Question>>,
}

/// What one invocation hands to the next. Files are known by hashes.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    probes: HashMap<u64, Probe>,
    is_archived: HashMap<u64, bool>,
    written: HashSet<u64>,
    folded: HashSet<u64>,
    /// Partitions that need no more merging.
    merged: HashSet<u64>,
    conflicts: u32,
    passes: u32,
    pub commits: u32,
    pub deleted_rows: u64,
    /// Files that hold, or may hold, rows that are to go, and that stay as they are.
    pub left_archived: Vec<String>,
    pub left_too_young: u64,
    /// Replaced files that held such rows and lie outside the table's location.
    pub left_outside: Vec<String>,
    /// Where in `state` those files are recorded ahead of each commit.
    #[serde(skip)]
    pub(crate) outside_key: Option<String>,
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
    filter: Option<Arc<Filter>>,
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
                Step::Done(()) => return Ok(Step::Done(())),
                Step::Continue if deadline.passed() => return Ok(Step::Continue),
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

    fn tools(&self, table: &dyn Rewritable) -> Result<Tools> {
        let shape = Arc::new(table.shape()?);
        let filter = match (&self.goal.subjects, self.goal.retention.as_ref().filter(|_| self.goal.aged_rows)) {
            (Some((column, wanted)), _) => Some(Filter::among(&shape, column, wanted.clone())?),
            (None, question) => question.map(|question| Filter::aged(table, &shape, question)).transpose()?,
        };
        Ok(Tools { shape, filter: filter.map(Arc::new) })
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

        let zorder = goal.compact.as_ref().map_or(&[][..], |compact| &compact.zorder_by);
        if !zorder.is_empty() && !table.takes_zorder() {
            self.report.note("`zorder_by` is for Delta tables; this one is compacted without it");
        }
        let ordered_by = Some(zorder.join(",")).filter(|_| !zorder.is_empty() && table.takes_zorder());
        let wanted = goal.compact.as_ref().and_then(|compact| compact.target_size).map(|size| size.0);
        let budget = Budget::new(wanted.or(table.target_size()), ordered_by.is_some());
        let min_files = goal.compact.as_ref().map_or(2, |compact| compact.min_files as usize);
        let packing = Packing { target: budget.target, min_files, ordered_by: ordered_by.as_deref() };
        let Step::Done(groups) = self.group(&inputs, window.is_some(), &packing, deadline).await? else {
            return Ok(Step::Continue);
        };
        let unread = suspects.iter().filter(|input| self.found(input).is_none_or(|probe| probe.matching > 0));
        self.progress.left_archived =
            unread.filter(|input| self.is_archived(input)).map(|input| input.uri.clone()).collect();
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
        let order = zorder.iter().filter(|_| ordered_by.is_some()).map(|name| match tools.shape.path(name)? {
            path if path[0] < tools.shape.data_columns => Ok(path),
            _ => Err(Refusal::Forbidden(format!("`zorder_by` names `{name}`, which is a partition column"))),
        });
        let order = order.collect::<Result<Vec<_>, _>>()?;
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
        let mut groups = VecDeque::from(groups);
        while !groups.is_empty() {
            approved.confirm(ctx).await?;
            let job = |group: Group| {
                let mut job =
                    Job::new(ctx, table, tools.shape.clone(), group.inputs, tools.filter.clone(), budget.target);
                let ordered_by = ordered_by.clone().filter(|_| group.merges);
                job.zorder = if group.merges { order.clone() } else { Vec::new() };
                async move { compute(job.run()).await.map(|done| Replacement { ordered_by, ..done }) }
            };
            let (done, error) = wave(&mut groups, budget.workers, deadline, job).await;
            if !done.is_empty() && !self.commit(table, &approved, &done).await? {
                return Ok(Step::Continue);
            }
            error.map_or(Ok(()), Err)?;
            let partitions = done.iter().map(|done| done.inputs[0].partition as u64);
            self.progress.merged.extend(partitions.filter(|partition| pieces.get(partition) == Some(&1)));
            if deadline.passed() && !groups.is_empty() {
                return Ok(Step::Continue);
            }
        }
        self.progress.passes += 1;
        let settled = pieces.values().all(|pieces| *pieces == 1) || self.progress.passes >= PASSES;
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
            bytes += group.inputs.iter().map(|input| input.size).sum::<u64>();
            running.push(job(group));
        }
        match running.next().await {
            Some(Ok(replacement)) => done.push(replacement),
            Some(Err(cause)) => error = error.or(Some(cause)),
            None => return (done, error),
        }
    }
}
