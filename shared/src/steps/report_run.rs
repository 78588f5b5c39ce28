//! The last step of a deployed run: gathers every table's result into the report, unless some still wait for tasks.

use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use jiff::Timestamp;
use lakesweep_core::report::{Cost, RunReport, Status};
use lakesweep_core::{Deadline, Error, Location, Result, TableReport};
use lakesweep_engine::State;
use lakesweep_engine::state::{report_key, run_id, run_key};
use lakesweep_engine::sweep::sharing::Sharing;
use lakesweep_jobs::stage::Stage;
use lakesweep_jobs::{erasure, oversight};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::VariantArray;

use super::batch::{Batch, Cursor, batch_key, tables_in};
use super::deployed::{Caught, Deployment, Run, parse_event};
use super::heavy::Heavy;
use super::round::{Items, Round, Waiting};

/// A failed execution's cause holds 32,768 characters.
const TABLES_NAMED: usize = 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    execution: String,
    started: Timestamp,
    error: Option<Caught>,
    /// The batches that have just been run.
    items: Option<Items>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Answer {
    Ending(Ending),
    Round(Round),
}

/// The output of an execution that succeeded, and the cause of one that failed.
#[derive(Serialize, Deserialize)]
pub struct Ending {
    pub run: String,
    pub ok: bool,
    pub report: Location,
    pub summary: String,
}

impl Ending {
    pub(super) fn of(state: &State, run: String, report: &RunReport) -> Self {
        let mut summary = report.summary();
        for status in [Status::Failed, Status::Refused] {
            let mut names = report.tables.iter().filter(|table| table.status == status).map(|table| &*table.name);
            let named: Vec<_> = names.by_ref().take(TABLES_NAMED).collect();
            if !named.is_empty() {
                let more = Some(names.count()).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
                summary += &format!("; {status}: {}{}", named.join(", "), more.unwrap_or_default());
            }
        }
        let ending = Self { report: state.root.join(&report_key(&run)), run, ok: report.is_ok(), summary };
        tracing::info!(run = ending.run, ok = ending.ok, ending.summary);
        ending
    }
}

pub async fn report_run(deployment: &Deployment, event: Value, deadline: Deadline) -> Result<Answer> {
    let began = Instant::now();
    let event: Event = parse_event("the event", event)?;
    let (state, id) = (&deployment.state, run_id(event.started, &event.execution));
    let mut error = event.error.map(|caught| caught.message());
    let run = state.load(&run_key(&id)).await?.unwrap_or_else(|| {
        error.get_or_insert("the tables were never listed".to_owned());
        Run { started: event.started, dry_run: deployment.dry_run, ..Run::default() }
    });
    let mut report = RunReport { error, ..run.report };
    let batches = stream::iter(0..run.batches).map(|batch| results(state, &id, batch)).buffered(16);
    let mut waiting = Vec::new();
    for (tables, cost, wait) in batches.try_collect::<Vec<_>>().await? {
        report.tables.extend(tables);
        report.cost.add(cost);
        waiting.extend(wait);
    }
    if let Some(last) = event.items.filter(|_| report.error.is_none())
        && let Some(round) = Round::after(&last, state, &id, &waiting).await?
    {
        return Ok(Answer::Round(round));
    }
    report.warnings.extend(Sharing::warnings_of_run(state, &id).await?);
    if let Err(error) = Heavy::learn(state, &report).await {
        report.warnings.push(format!("the list of large tables was not brought up to date: {error}"));
    }
    if !run.dry_run
        && let Err(error) = erasure::settle(state, &id, &run.erasures, &[], deadline).await
    {
        report.error.get_or_insert(error.to_string());
    }
    report.cost.add(Cost::of_invocation(began, 2));
    report.close(&id, run.dry_run, run.started);
    state.save(&report_key(&id), &report).await?;
    if let Err(error) = oversight::publish(state, &report).await {
        tracing::warn!(%error, "the run's page was not written");
    }
    Ok(Answer::Ending(Ending::of(state, id, &report)))
}

/// A table with no result has failed: silence is not success.
async fn results(state: &State, run: &str, index: usize) -> Result<(Vec<TableReport>, Cost, Option<Waiting>)> {
    let (mut cost, mut handout) = (Cost::default(), None);
    let batch: Batch = state.require(&batch_key(run, index)).await?;
    let mut merged: IndexMap<String, TableReport> = IndexMap::new();
    for &stage in Stage::VARIANTS {
        let tables = tables_in(&batch, stage);
        if tables.is_empty() {
            continue;
        }
        let cursor = Cursor::load(state, run, index, stage).await?;
        cost.add(cursor.cost.clone());
        handout = handout.or(cursor.handout.clone());
        let (finished, mut partial) = cursor.reports(state).await?;
        let unfinished = tables.iter().skip(finished.len()).map(|table| {
            let mut report = partial.take().unwrap_or_else(|| TableReport::new(&table.name, table.kind));
            report.stop(&Error::Failed(
                "the run ended before this table was finished; see the execution's history".into(),
            ));
            report
        });
        for report in finished.into_iter().chain(unfinished) {
            match merged.get_mut(&report.name) {
                Some(earlier) => earlier.absorb(report),
                None => drop(merged.insert(report.name.clone(), report)),
            }
        }
    }
    Ok((merged.into_values().collect(), cost, handout.map(|handout| Waiting { index, batch, handout })))
}
