//! Hands a large table's probes and groups out as tasks, and later takes up their answers and commits.

use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::{Deadline, Error, Result, Step};
use lakesweep_engine::Approved;
use lakesweep_engine::table::Rewritable;
use lakesweep_engine::tasks::{self, Handout, Kind, Task};
use lakesweep_rows::{Input, Layout, Replacement, Spool};
use serde::{Deserialize, Serialize};

use super::order::WorkOrder;
use super::task::{Probed, Written};
use super::{Outlook, Rewrite, id};
use crate::rewrite::groups::Group;

/// One commit takes the answers of as many tasks as have no more than these files between them.
const FILES_A_COMMIT: usize = 65_536;
const MOST_TASKS_A_COMMIT: usize = 256;
const PARALLEL_READS: usize = 64;

/// Tasks that have been handed out.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Out {
    handout: Handout,
    kind: Kind,
    premise: String,
    sequence: Option<i64>,
    outlook: Outlook,
    /// How many groups the pass has, how many the tasks have, and how many of those have landed.
    groups: usize,
    handed_out: usize,
    landed: usize,
    /// How many of the tasks have been dealt with, and how many one commit takes.
    taken_up: usize,
    tasks_a_commit: usize,
}

/// The table as it is when the answers are taken up.
struct Present<'a> {
    inputs: HashMap<&'a str, &'a Input>,
    fields: arrow_schema::Fields,
    layout: Option<Arc<Layout>>,
    /// Set if a commit can carry deletes over.
    spool: Option<Arc<Spool>>,
}

impl Rewrite<'_> {
    /// Whether it has handed any out.
    async fn hand_out(
        &mut self,
        table: &dyn Rewritable,
        kind: Kind,
        (groups, target): (&[Group], u64),
        outlook: &Outlook,
    ) -> Result<bool> {
        let load = |group: &Group| group.inputs.iter().map(|input| tasks::load_of(input.size)).sum();
        let Some(shares) = tasks::divide(self.ctx, self.progress.setbacks, groups, load) else { return Ok(false) };
        let (premise, orders) = (self.goal.premise(table)?, shares.iter().map(|share| WorkOrder::of(share, target)));
        let files = |share: &&[Group]| share.iter().map(|group| group.inputs.len()).sum();
        let most_files = shares.iter().map(files).fold(1, usize::max);
        let about = (self.table, kind.clone(), self.goal.request.as_deref());
        self.progress.out = Some(Out {
            handout: Handout::of(self.ctx, about, &premise, orders).await?,
            kind,
            premise,
            sequence: table.sequence(),
            outlook: outlook.clone(),
            groups: groups.len(),
            handed_out: shares.iter().map(|share| share.len()).sum(),
            landed: 0,
            taken_up: 0,
            tasks_a_commit: (FILES_A_COMMIT / most_files).clamp(1, MOST_TASKS_A_COMMIT),
        });
        Ok(true)
    }

    pub(super) async fn hand_out_probes(
        &mut self,
        table: &dyn Rewritable,
        due: &VecDeque<&Arc<Input>>,
    ) -> Result<bool> {
        let sound = due.iter().filter(|input| input.flaw.is_none());
        let files: Vec<_> = sound.map(|input| Group::of(vec![Arc::clone(input)], false)).collect();
        self.hand_out(table, Kind::Probe, (&files, 0), &Outlook::default()).await
    }

    pub(super) async fn hand_out_groups(
        &mut self,
        table: &dyn Rewritable,
        groups: &[Group],
        target: u64,
        outlook: &Outlook,
    ) -> Result<bool> {
        self.hand_out(table, Kind::Rewrite, (groups, target), outlook).await
    }

    /// `None` if the pass is to go on with the same `inputs`.
    pub(super) async fn take_up_answers(
        &mut self,
        table: &mut dyn Rewritable,
        approved: &Approved,
        inputs: &[Arc<Input>],
        deadline: Deadline,
    ) -> Result<Option<Step>> {
        let Some(mut out) = self.progress.out.take() else { return Ok(None) };
        if out.premise != self.goal.premise(table)? {
            self.progress.setbacks.note(0, out.handed_out);
            return Ok(None);
        }
        if out.kind == Kind::Probe {
            let mut answers = pin!(out.handout.answers::<Vec<Probed>>(self.ctx, 0));
            while let Some((_, answer)) = answers.try_next().await? {
                for Probed { file, masks, probe } in answer.into_iter().flatten() {
                    self.progress.probed.insert(file, (masks, probe));
                    out.landed += 1;
                }
            }
            self.progress.setbacks.note(out.landed, out.handed_out);
            return Ok(None);
        }
        if self.commit_answers(table, approved, inputs, &mut out, deadline).await? == Step::Continue {
            self.progress.out = Some(out);
            return Ok(Some(Step::Continue));
        }
        self.progress.setbacks.note(out.landed, out.handed_out);
        Ok(Some(if out.landed == out.groups { self.progress.end_pass(&out.outlook) } else { Step::Continue }))
    }

    async fn commit_answers(
        &mut self,
        table: &mut dyn Rewritable,
        approved: &Approved,
        inputs: &[Arc<Input>],
        out: &mut Out,
        deadline: Deadline,
    ) -> Result<Step> {
        self.check(table, out.outlook.merges).await?;
        let shape = table.shape()?;
        let mut present = Present {
            inputs: inputs.iter().map(|input| (input.uri.as_str(), &**input)).collect(),
            fields: shape.fields[..shape.written_columns()].into(),
            layout: self.goal.layout(table)?.filter(|_| out.outlook.merges),
            spool: None,
        };
        loop {
            // The lease comes first: without it, another run's sweep could take the new files for orphans.
            approved.confirm(self.ctx).await?;
            present.spool = (out.outlook.merges && table.carries_deletes()).then(Arc::default);
            let answers = out.handout.answers(self.ctx, out.taken_up).take(out.tasks_a_commit);
            let read = answers.map_ok(|(task, answer)| self.replacements(&present, task, answer.unwrap_or_default()));
            let mut done: Vec<_> = read.try_buffered(PARALLEL_READS).try_concat().await?;
            done.iter_mut().for_each(|done| done.read_at = out.sequence);
            if !done.is_empty() && !self.commit(table, approved, &done).await? {
                // After a second conflict the work is done afresh.
                out.taken_up += if self.progress.conflicts > 1 { out.tasks_a_commit } else { 0 };
                return Ok(if out.taken_up < out.handout.count { Step::Continue } else { Step::Done(()) });
            }
            self.progress.note_landed(&out.outlook, &done);
            (out.taken_up, out.landed) = (out.taken_up + out.tasks_a_commit, out.landed + done.len());
            if out.taken_up >= out.handout.count {
                return Ok(Step::Done(()));
            }
            if deadline.passed() {
                return Ok(Step::Continue);
            }
        }
    }

    /// Those of a task's groups that can still be committed.
    async fn replacements(
        &self,
        present: &Present<'_>,
        task: String,
        answer: Vec<Written>,
    ) -> Result<Vec<Replacement>> {
        let groups = Task::load(self.ctx, &task).await?.work::<WorkOrder>()?.groups()?;
        let mut answer: HashMap<_, _> = answer.into_iter().map(|written| (written.file, written)).collect();
        let done = groups.into_iter().filter_map(|group| Some((answer.remove(&id(&group.inputs[0].uri))?, group)));
        let read = async |(written, group): (Written, Group)| match self.replacement(present, group, written).await {
            Err(Error::Unreadable { .. }) => Ok(Vec::new()),
            other => other.map(Vec::from_iter),
        };
        stream::iter(done).map(read).buffered(4).try_concat().await
    }

    /// `None` if another writer has changed what a reader sees of one of its files. Equality deletes are left to the commit.
    async fn replacement(&self, present: &Present<'_>, group: Group, written: Written) -> Result<Option<Replacement>> {
        let mut has_new_deletes = false;
        for then in &group.inputs {
            let rows = |input: &Input| (input.size, input.partition, input.first_row_id, input.row_version, input.flaw);
            let Some(now) = present.inputs.get(then.uri.as_str()).filter(|now| rows(now) == rows(then)) else {
                return Ok(None);
            };
            has_new_deletes |= !now.masks.has_positions_of(&then.masks);
        }
        if has_new_deletes && (present.spool.is_none() || written.deleted_rows > 0) {
            return Ok(None);
        }
        let (layout, deleted_rows) = (present.layout.clone(), written.deleted_rows);
        let mut done = Replacement { inputs: group.inputs, deleted_rows, layout, ..Replacement::default() };
        for receipt in &written.outputs {
            let mut output = receipt.output(self.ctx, Some(&present.fields)).await?;
            if let Some(spool) = &present.spool {
                output.trail = receipt.trail(self.ctx, spool, has_new_deletes).await?;
            }
            done.outputs.push(output);
        }
        for receipt in &written.changes {
            done.changes.push(receipt.output(self.ctx, None).await?);
        }
        Ok(Some(done))
    }
}
