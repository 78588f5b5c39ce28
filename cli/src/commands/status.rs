//! `lakesweep status`.

use lakesweep_shared::report::{RunReport, size};
use lakesweep_shared::sweep::journal::{Line, outcome_files, read_lines};
use lakesweep_shared::{Error, Result, State};
use serde_json::{Value, json};

use crate::args::Status;
use crate::output::Answer;
use crate::render::{columns, heading};

const UNFINISHED: &str = "under way, or stopped before its report";

pub async fn run(args: Status) -> Result<Answer> {
    let state = super::state(&args.place).await?;
    let runs = state.runs().await?;
    if let Some(run) = args.run.as_ref().filter(|run| !runs.contains(run)) {
        return Err(Error::Usage(format!("there is no run `{run}` in {}; `lakesweep status` lists them", state.root)));
    }
    let Some(run) = args.run.as_ref().or(runs.first()) else {
        return Ok(Answer::plain(format!("No runs yet in {}", state.root), json!({"runs": []})));
    };
    let mut answer = match state.report(run).await? {
        Some(report) => super::sweep::answer(&state, &report, args.html.as_deref()).await,
        None => Answer { ok: false, ..Answer::plain(format!("Run {run} is {UNFINISHED}"), json!({"run": run})) },
    };
    if args.deleted {
        add_log(&mut answer, &state, run).await?;
    }
    if args.run.is_none() {
        add_runs(&mut answer, &state, &runs[..args.last.min(runs.len())]).await?;
    }
    Ok(answer)
}

async fn add_runs(answer: &mut Answer, state: &State, runs: &[String]) -> Result<()> {
    let (mut rows, mut listed) = (vec![heading(&["RUN", "RESULT", "SUMMARY"])], Vec::new());
    for run in runs {
        let report = state.report(run).await?;
        let result = report.as_ref().map_or("unfinished", |report| if report.is_ok() { "ok" } else { "failed" });
        let summary = report.as_ref().map_or(UNFINISHED.to_owned(), RunReport::summary);
        listed.push(
            json!({"run": run, "result": result, "dry_run": report.map(|report| report.dry_run), "summary": summary}),
        );
        rows.push(vec![run.clone(), result.to_owned(), summary]);
    }
    answer.text = format!("{}\n\n{}", columns(rows, 0..0), answer.text);
    answer.json["runs"] = listed.into();
    Ok(())
}

async fn add_log(answer: &mut Answer, state: &State, run: &str) -> Result<()> {
    let mut lines = Vec::new();
    for file in outcome_files(state, run).await? {
        lines.extend(read_lines(state, &file).await?);
    }
    let name = |value: Value| value.as_str().unwrap_or_default().to_owned();
    let row = |line: &Line| {
        let (outcome, reason) = (name(json!(line.outcome)), name(json!(line.reason)));
        vec![
            line.time.to_string(),
            line.table.to_string(),
            line.rule.to_string(),
            reason,
            outcome,
            size(line.size),
            line.key.clone(),
        ]
    };
    let heading = heading(&["TIME", "TABLE", "RULE", "REASON", "OUTCOME", "SIZE", "KEY"]);
    answer.text = format!("{}\n\n{}", answer.text, columns([heading].into_iter().chain(lines.iter().map(row)), 5..6));
    answer.json["objects"] = json!(lines);
    Ok(())
}
