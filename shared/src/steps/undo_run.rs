//! The step of an execution that undoes a run. It is called until it answers with the run's output.

use std::time::Instant;

use jiff::Timestamp;
use lakesweep_core::report::Cost;
use lakesweep_core::{Deadline, Error, Result, Step};
use lakesweep_engine::Context;
use lakesweep_engine::state::{report_key, run_id};
use lakesweep_jobs::undo::{self, Options, Progress, Revival};
use serde::Deserialize;
use serde_json::{Value, json};

use super::deployed::{Deployment, parse_event};
use super::input::Input;
use super::report_run::Ending;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    input: Value,
    execution: String,
    started: Timestamp,
}

pub async fn undo_run(deployment: &Deployment, event: Value, deadline: Deadline) -> Result<Value> {
    let began = Instant::now();
    let event: Event = parse_event("the event", event)?;
    let input = Input::parse(event.input)?;
    let undone = input.undo.as_deref().ok_or_else(|| Error::Usage("`undo` names no run".into()))?;
    let ctx = Context {
        run: run_id(event.started, &event.execution),
        dry_run: deployment.dry_run || input.dry_run,
        ..deployment.context_for(input.selftest.as_ref()).await?
    };
    let options = Options {
        selection: input.selection()?,
        partial: input.partial,
        force: input.force,
        revival: Revival::CopyVersion,
    };
    let key = format!("work/{}/undo.json", ctx.run);
    let mut progress: Progress = ctx.state.load(&key).await?.unwrap_or_default();
    let Step::Done(report) = undo::step(&ctx, undone, (&options, deadline), &mut progress).await? else {
        progress.cost.add(Cost::of_invocation(began, 2));
        ctx.state.save(&key, &progress).await?;
        return Ok(json!({"ok": false, "paused": true}));
    };
    if ctx.dry_run {
        ctx.state.save(&report_key(&ctx.run), &report).await?;
    }
    Ok(json!(Ending::of(&ctx.state, ctx.run.clone(), &report)))
}
