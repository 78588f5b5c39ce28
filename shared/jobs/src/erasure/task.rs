//! An erasure's task: a share of its scan, or of its rewrite.

use std::sync::Arc;

use lakesweep_core::{Deadline, Error, Result};
use lakesweep_engine::Context;
use lakesweep_engine::state::digest;
use lakesweep_engine::tasks::{Kind, Task};
use lakesweep_people::{Finder, Lookout};
use lakesweep_rows::{Filter, Shape};
use serde_json::{Value, json};

use super::scan::{self, Unseen};
use crate::opened::Opened;
use crate::rewrite::{self, Goal};

/// The rewrite that removes people's rows.
pub(super) fn goal_of(lookout: &Lookout, request: &str) -> Goal {
    let subject = lookout.subject.clone();
    let wanted = Some(subject.sought());
    let filter = move |shape: &Shape| Arc::new(Finder::new(subject.clone(), &shape.fields, |_| None)) as Filter;
    Goal { subjects: Some(Box::new(filter)), request: Some(request.to_owned()), wanted, ..Goal::default() }
}

pub async fn run_task(ctx: &Context, task: &Task, request: &str, deadline: Deadline) -> Result<Value> {
    let open = ctx.erasures.iter().find(|own| own.summary.id == request);
    let Some((request, position)) = open.and_then(|own| Some((own, own.summary.position_of(&task.table.name)?))) else {
        return Err(Error::Skipped("the erasure is no longer open".into()));
    };
    let binding = request.summary.binding(position);
    let (opened, _) = Opened::bound(ctx, &task.table, &binding).await?;
    let lookout = opened.lookout(ctx, &task.table, request, &binding).await?;
    drop(opened);
    if task.kind != Kind::Scan {
        return rewrite::run_task(ctx, task, &goal_of(&lookout, &request.summary.id), deadline).await;
    }
    task.check_premise(&digest(&[&lookout.subject.sought()]))?;
    let findings = scan::look_into(ctx, &lookout, &task.work::<Vec<Unseen>>()?, deadline).await;
    Ok(json!(Vec::from_iter(findings.into_iter().filter_map(|(id, finding)| Some((id, finding.ok()?))))))
}
