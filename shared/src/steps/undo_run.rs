//! The one step of an execution that undoes a run.

use jiff::Timestamp;
use lakesweep_core::{Error, Result};
use lakesweep_engine::Context;
use lakesweep_engine::state::{report_key, run_id};
use lakesweep_jobs::undo::{self, Options, Revival};
use serde::Deserialize;
use serde_json::Value;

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

pub async fn undo_run(deployment: &Deployment, event: Value) -> Result<Ending> {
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
    let report = undo::run(&ctx, undone, &options).await?;
    if ctx.dry_run {
        ctx.state.save(&report_key(&ctx.run), &report).await?;
    }
    Ok(Ending::of(&ctx.state, ctx.run.clone(), &report))
}
