//! A rewrite's task: it probes files, or writes their replacements. It commits nothing.

use std::collections::VecDeque;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use lakesweep_core::workers::{compute, cores};
use lakesweep_core::{Deadline, Result};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::guard::{self, Proposal};
use lakesweep_engine::tasks::{Kind, Task};
use lakesweep_rows::{Budget, Probe, Replacement};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::choice::masks_id;
use super::order::WorkOrder;
use super::receipt::Receipt;
use super::{Goal, id, wave};

#[derive(Serialize, Deserialize)]
pub(super) struct Probed {
    pub file: u64,
    pub masks: u64,
    pub probe: Probe,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Written {
    /// The first of the group's files.
    pub file: u64,
    pub outputs: Vec<Receipt>,
    pub changes: Vec<Receipt>,
    pub deleted_rows: u64,
}

impl Written {
    async fn of(ctx: &Context, done: &Replacement) -> Result<Self> {
        let mut outputs = Vec::new();
        for output in &done.outputs {
            outputs.push(Receipt::of(ctx, output).await?);
        }
        let changes = try_join_all(done.changes.iter().map(|output| Receipt::of(ctx, output))).await?;
        Ok(Self { file: id(&done.inputs[0].uri), outputs, changes, deleted_rows: done.deleted_rows })
    }
}

/// Answers with what it has done when its time is up, or when a file fails after others have been done.
pub async fn run_task(ctx: &Context, task: &Task, goal: &Goal, deadline: Deadline) -> Result<Value> {
    let order: WorkOrder = task.work()?;
    let (target, groups) = (order.target, order.groups()?);
    let inputs: Vec<_> = groups.iter().flat_map(|group| group.inputs.clone()).collect();
    let mut table = ctx.rewritable(&task.table).await?;
    table.adopt(ctx, &inputs).await?;
    let (table, tools) = (&*table, goal.tools(&*table)?);
    task.check_premise(&goal.premise(table)?)?;

    if task.kind == Kind::Probe {
        let started = inputs.into_iter().enumerate().take_while(|(index, _)| *index == 0 || !deadline.passed());
        let probes = started.map(|(_, input)| {
            let (file, masks, job) = (id(&input.uri), masks_id(&input), tools.probe(ctx, table, input));
            async move { compute(job.probe()).await.ok().map(|probe| Probed { file, masks, probe }) }
        });
        let probed: Vec<_> = stream::iter(probes.fuse()).buffer_unordered(2 * cores()).collect().await;
        return Ok(json!(Vec::from_iter(probed.into_iter().flatten())));
    }

    let layout = goal.layout(table)?;
    let (budget, mut groups, mut written) =
        (Budget::new(Some(target), layout.is_some()), VecDeque::from(groups), vec![]);
    while let Some(approved) = guard::review(ctx, &Proposal::new(&task.table, table.root()))? {
        approved.confirm(ctx).await?;
        let (done, error) =
            wave(&mut groups, (budget, &tools.shape), deadline, tools.jobs(ctx, table, layout.clone(), budget)).await;
        for done in &done {
            written.push(Written::of(ctx, done).await?);
        }
        match error {
            Some(error) if written.is_empty() => return Err(error),
            None if !groups.is_empty() && !deadline.passed() => {}
            _ => break,
        }
    }
    Ok(json!(written))
}
