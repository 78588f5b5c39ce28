//! `lakesweep start`.

use lakesweep_shared::Result;
use lakesweep_shared::backends::AnyStorage;
use lakesweep_shared::steps::execution::Execution;
use lakesweep_shared::steps::input::Input;
use lakesweep_shared::sweep::review::Plan;
use serde_json::json;

use crate::args::Start;
use crate::output::Answer;
use crate::progress::Progress;

pub async fn run(args: Start) -> Result<Answer> {
    let given = |names: Vec<String>| Some(names).filter(|names| !names.is_empty());
    let tables = given(args.tables.iter().map(ToString::to_string).collect());
    let mut plan = None;
    if let Some(file) = &args.plan {
        let state = super::state(&args.place).await?;
        let saved = Plan::parse(&super::read_file("plan", file, super::LARGEST_PLAN_MIB).await?, file, &state)?;
        saved.save(&state).await?;
        plan = Some(saved.id);
    }
    let input = Input {
        plan,
        databases: given(args.database),
        tables,
        dry_run: args.dry_run,
        undo: args.undo,
        partial: args.partial,
        force: args.force,
        ..Input::default()
    };
    let execution = Execution::start(&args.state_machine, &input).await?;
    let started = format!("Started {}", execution.arn);
    if args.no_wait {
        return Ok(Answer::plain(started, json!({"execution": execution.arn})));
    }
    eprintln!("{started}");
    let _progress = Progress::start("running; Ctrl-C stops following, not the run");
    let mut answer = Answer::of(&execution.follow(&AnyStorage::default()).await?);
    answer.json["execution"] = execution.arn.into();
    Ok(answer)
}
