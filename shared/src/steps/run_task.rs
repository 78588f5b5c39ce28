//! One task of a large table, in a child execution of its own.

use std::time::Instant;

use futures::future::LocalBoxFuture;
use lakesweep_core::report::Cost;
use lakesweep_core::{Deadline, Error, Result};
use lakesweep_engine::Context;
use lakesweep_engine::tasks::Task;
use lakesweep_jobs::erasure;
use lakesweep_jobs::rewrite::{self, Goal};
use serde::Deserialize;
use serde_json::{Value, json};

use super::deployed::{Deployment, parse_event};
use super::list_tables::CHILD_TRANSITIONS;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    run: String,
    task: String,
}

/// Boxed so that it is compiled once, here.
#[inline(never)]
fn work<'a>(ctx: &'a Context, task: &'a Task, deadline: Deadline) -> LocalBoxFuture<'a, Result<Value>> {
    Box::pin(async move {
        ctx.admit(&task.table).await?;
        match &task.request {
            Some(request) => erasure::run_task(ctx, task, request, deadline).await,
            None => rewrite::run_task(ctx, task, &Goal::of_policy(ctx, &task.table), deadline).await,
        }
    })
}

/// An error asks for another try. A task that cannot succeed leaves no answer, and its table's step finds out why.
pub async fn run_task(deployment: &Deployment, event: Value, deadline: Deadline) -> Result<Value> {
    let began = Instant::now();
    let event: Event = parse_event("the event", event)?;
    let ctx = deployment.context_of(&event.run).await?;
    if ctx.dry_run || Task::is_answered(&ctx, &event.task).await? {
        return Ok(json!({"state": "done"}));
    }
    let task = Task::load(&ctx, &event.task).await?;
    match work(&ctx, &task, deadline).await {
        Ok(found) => Task::answer(&ctx, &event.task, found, Cost::of_invocation(began, CHILD_TRANSITIONS + 1)).await?,
        Err(error) => {
            let reason = ctx.state.veil(&error.to_string()).into_owned();
            if matches!(error, Error::Request { .. }) && !error.is_lasting() {
                return Err(Error::request("run a task", reason));
            }
            tracing::warn!(run = ctx.run, table = task.table.name, task = event.task, reason, "a task has no answer");
        }
    }
    Ok(json!({"state": "done"}))
}
