//! The first step of a deployed run: finds the tables, and writes them to `state` in batches.

use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use lakesweep_core::report::Cost;
use lakesweep_core::{Error, Result};
use lakesweep_engine::erasure_request::{attach, follow_renames};
use lakesweep_engine::state::{digest, encode, run_id, run_key};
use lakesweep_engine::{Context, State};
use lakesweep_jobs::discover::{Discovery, for_run};
use lakesweep_jobs::stage::{Stage, Target};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::VariantArray;

use super::batch::{Batch, batch_key};
use super::deployed::{Deployment, Run, follow, neighbours_key, parse_event};
use super::heavy::Heavy;
use super::input::Input;

/// Enough batches to keep a Map busy, and few enough that their overhead stays small beside their tables.
const BATCHES: usize = 20;
const LARGEST_BATCH: usize = 25;
/// An execution's history holds 25,000 events, and a table on Athena takes some fifteen.
const MOST_SEQUENTIAL_ATHENA_TABLES: usize = 1000;

/// The states that a run and a batch pass through, besides those that work on tables.
const RUN_TRANSITIONS: u64 = 6;
const BATCH_TRANSITIONS: u64 = 2;
/// A child execution also starts, ends, and has a last state of its own.
pub(super) const CHILD_TRANSITIONS: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Sequential,
    Concurrent,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    #[serde(default)]
    input: Value,
    execution: String,
    started: Timestamp,
    mode: Mode,
}

pub async fn list_tables(deployment: &Deployment, event: Value) -> Result<Value> {
    let began = Instant::now();
    let event: Event = parse_event("the event", event)?;
    let input = Input::parse(event.input)?;
    let selection = input.selection()?;
    let (state, run) = (&deployment.state, run_id(event.started, &event.execution));
    if !claim(state, &input, &event.execution).await? {
        return Ok(json!({"duplicate": true, "run": null, "first": null, "items": null}));
    }
    if input.undo.is_some() {
        return Ok(json!({"duplicate": false, "undo": true, "run": run, "first": null, "items": null}));
    }

    let dry_run = deployment.dry_run || input.dry_run;
    let ctx = follow_renames(attach(deployment.context_for(input.selftest.as_ref()).await?).await?, !dry_run).await?;
    let ctx = follow(Context { dry_run, now: event.started, ..ctx }, input.plan.as_deref()).await?;
    let Discovery { targets, neighbours, mut report } = for_run(&ctx, &selection).await?;
    let batches = split(targets, event.mode, &Heavy::load(state).await?)?;
    let saves = batches.iter().enumerate().map(|(index, targets)| {
        let (key, batch) = (batch_key(&run, index), Batch { targets: targets.clone() });
        async move { state.save(&key, &batch).await }
    });
    stream::iter(saves.collect::<Vec<_>>()).buffer_unordered(16).try_collect::<()>().await?;
    let items: Vec<_> =
        batches.iter().enumerate().map(|(index, targets)| item(&run, index, targets, Stage::VARIANTS)).collect();
    let items_at = state.root.join(&format!("work/{run}/items.json"));
    state.storage().write(&items_at, encode(&items)?).await?;
    state.save(&neighbours_key(&run), &neighbours).await?;
    let per_batch = BATCH_TRANSITIONS + if event.mode == Mode::Concurrent { CHILD_TRANSITIONS } else { 0 };
    report.cost = Cost::of_invocation(began, RUN_TRANSITIONS + per_batch * batches.len() as u64);
    state
        .save(
            &run_key(&run),
            &Run {
                started: event.started,
                dry_run,
                batches: batches.len(),
                runs_tasks: event.mode == Mode::Concurrent,
                report,
                erasures: ctx.erasure_ids(),
                plan: input.plan,
                selftest: input.selftest,
            },
        )
        .await?;
    let first = items.into_iter().next().unwrap_or_else(|| item(&run, 0, &[], &[]));
    Ok(
        json!({"duplicate": false, "run": run, "first": first, "items": {"bucket": items_at.bucket(), "key": items_at.key()}}),
    )
}

/// Whether this execution is the first for its scheduled time. The scheduler may deliver twice.
async fn claim(state: &State, input: &Input, execution: &str) -> Result<bool> {
    #[derive(Serialize, Deserialize)]
    struct Claim {
        execution: String,
    }
    // The schedule's stored input, started by hand, still has its placeholder.
    if input.scheduled_time.as_ref().is_none_or(|time| time.starts_with('<')) {
        return Ok(true);
    }
    let machine = execution.rsplit_once(':').map_or("", |(machine, _)| machine);
    let key = format!("schedules/{}.json", digest(&[machine, &String::from_utf8_lossy(&encode(input)?)]));
    Ok(state.create(&key, &Claim { execution: execution.to_owned() }).await?
        || state.require::<Claim>(&key).await?.execution == execution)
}

fn split(targets: Vec<Target>, mode: Mode, heavy: &Heavy) -> Result<Vec<Vec<Target>>> {
    if mode == Mode::Concurrent {
        // The large tables start first, so that the run does not end on one.
        let (large, small): (Vec<_>, Vec<_>) =
            targets.into_iter().partition(|target| heavy.tables.contains(&target.table.name));
        let shared = small.chunks(small.len().div_ceil(BATCHES).clamp(1, LARGEST_BATCH));
        return Ok(large.chunks(1).chain(shared).map(<[_]>::to_vec).collect());
    }
    let on_athena = targets.iter().filter(|target| target.stages.contains(&Stage::Athena)).count();
    if on_athena > MOST_SEQUENTIAL_ATHENA_TABLES {
        return Err(Error::Usage(format!(
            "{on_athena} tables use Athena, and the sequential state machine holds {MOST_SEQUENTIAL_ATHENA_TABLES}; \
             deploy the concurrent one, with a concurrency of 1 to keep one query in flight"
        )));
    }
    Ok(vec![targets])
}

/// What a child execution starts from. Of the batch's stages it takes those that are `due`.
pub(super) fn item(run: &str, index: usize, targets: &[Target], due: &[Stage]) -> Value {
    let mut item = json!({"run": run, "batch": index});
    for &stage in Stage::VARIANTS {
        item[stage.to_string()] =
            (due.contains(&stage) && targets.iter().any(|target| target.stages.contains(&stage))).into();
    }
    item
}

#[cfg(test)]
mod tests {
    use super::*;
    use lakesweep_core::catalog::{Kind, Table};

    #[test]
    fn small_tables_share_a_batch_and_a_large_one_gets_its_own() {
        let target = |n: usize| Target {
            table: Table::in_catalog("db", &format!("t{n}"), Kind::Iceberg),
            stages: vec![Stage::Native],
        };
        let heavy = Heavy { tables: ["db.t7".to_owned()].into() };
        let batches = split((0..1001).map(target).collect(), Mode::Concurrent, &heavy).unwrap();
        assert_eq!(batches[0][0].table.name, "db.t7");
        assert_eq!(batches.iter().map(Vec::len).collect::<Vec<_>>(), [vec![1], vec![25; 40]].concat());
    }
}
