//! A whole run in this process, as the command line does it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::LocalBoxFuture;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use lakesweep_backends::{AnyStorage, Catalogs, Routes};
use lakesweep_core::catalog::Catalog;
use lakesweep_core::clock::{self, new_id};
use lakesweep_core::policy::{LARGEST_POLICY, Policy, Source};
use lakesweep_core::report::RunReport;
use lakesweep_core::workers::memory_mb;
use lakesweep_core::{Deadline, Error, Location, Result, Storage, Table, TableReport};
use lakesweep_delta::Delta;
use lakesweep_engine::erasure_request::{attach, follow_renames};
use lakesweep_engine::state::run_id;
use lakesweep_engine::sweep::review::Review;
use lakesweep_engine::table::Formats;
use lakesweep_engine::{Context, State};
use lakesweep_iceberg::Iceberg;
use lakesweep_jobs::discover::{Discovery, Selection, for_run};
use lakesweep_jobs::run::{announce, conclude};
use lakesweep_jobs::stage::{Stage, Target};
use tokio::sync::Semaphore;

use super::stage::Task;
use crate::athena::Turn;

const PARALLEL_TABLES: usize = 4;
/// With pauses that grow to a minute or two, this is well over an hour.
const ATHENA_RETRIES: usize = 70;
const LONGEST_POLL: Duration = Duration::from_secs(5);

/// Reads a policy from a local path or from S3. `state` is the deployment's, if there is one.
pub async fn load_policy(storage: &dyn Storage, file: &str, state: Option<&Location>) -> Result<Policy> {
    let at = Location::resolve(file, Some(Path::new("."))).map_err(Error::Usage)?;
    let bytes = match storage.get(&at, Some(0..LARGEST_POLICY as u64 + 1)).await {
        Ok(Some(bytes)) => bytes,
        Ok(None) => {
            return Err(Error::Policy(format!("the policy {file} does not exist; `lakesweep init` writes one")));
        }
        Err(error) if at.is_local() => return Err(Error::Policy(error.to_string())),
        Err(error) => return Err(error),
    };
    let folder = at.parent().filter(Location::is_local).map(|folder| folder.to_string());
    Policy::parse(&bytes, &Source { name: file, folder: folder.as_deref().map(Path::new), state }, clock::now())
}

/// A context for a new dry run at the present time, with no neighbours known yet.
pub async fn context(policy: Policy) -> Result<Context> {
    context_with_only(policy, None).await
}

/// With `only`, a database and the start of some names, the catalogs show no other table.
pub async fn context_with_only(policy: Policy, only: Option<(String, String)>) -> Result<Context> {
    let routes = Arc::new(Routes::default());
    let storage: Arc<dyn Storage> = Arc::new(AnyStorage::with_routes(routes.clone()));
    let mut catalog = None;
    if policy.all_catalogs().next().is_some() {
        catalog = Some(Arc::new(Catalogs::open(policy.all_catalogs(), only, &routes).await?) as Arc<dyn Catalog>);
    }
    // These are reached with our own keys, even in a bucket that holds another account's tables.
    let paths = policy.rules.iter().flat_map(|rule| &rule.paths).filter_map(|path| Location::parse(path));
    paths.chain([policy.state.clone()]).for_each(|place| routes.set_account(&place, None));
    let now = clock::now();
    Ok(Context {
        state: State::new(policy.state.clone(), storage.clone()),
        policy: Arc::new(policy),
        storage,
        catalog,
        formats: Formats { iceberg: &Iceberg, delta: &Delta },
        neighbours: Arc::default(),
        sharing: Arc::default(),
        leases: Arc::default(),
        tasks: Arc::default(),
        run: run_id(now, &new_id().to_string()),
        now,
        dry_run: true,
        review: Review::Off,
        erasures: Arc::default(),
    })
}

#[derive(Default)]
pub struct Options {
    pub selection: Selection,
    /// The plan that was agreed to. A table that it does not show is not touched, nor a stage that it shows as stopped.
    pub agreed: Option<RunReport>,
    /// Stop and resume after this long, as a function does before its time-out.
    pub step: Option<Duration>,
}

/// Is told of a run's progress.
pub trait Watcher: Sync {
    fn found(&self, _tables: usize) {}
    fn began(&self, _table: &str) {}
    fn finished(&self, _table: &TableReport) {}
}

impl Watcher for () {}

/// Plans or applies, as the context says. A dry run writes nothing, not even to `state`.
pub async fn run(ctx: &Context, options: &Options, watcher: &dyn Watcher) -> RunReport {
    run_boxed(ctx, options, watcher).await
}

/// Boxed so that it is compiled once, here, and not again in each caller's crate.
#[inline(never)]
fn run_boxed<'a>(ctx: &'a Context, options: &'a Options, watcher: &'a dyn Watcher) -> LocalBoxFuture<'a, RunReport> {
    Box::pin(async move {
        let started = clock::now();
        // What a plan has learnt of the other tables is out of date by the time that somebody has agreed to it.
        let fresh = Context { sharing: Arc::default(), ..ctx.clone() };
        match async { follow_renames(attach(fresh).await?, !ctx.dry_run).await }.await {
            Ok(ctx) => conclude(&ctx, started, sweep(&ctx, options, watcher, started).await).await,
            Err(error) => conclude(ctx, started, Err(error)).await,
        }
    })
}

async fn sweep(ctx: &Context, options: &Options, watcher: &dyn Watcher, started: Timestamp) -> Result<RunReport> {
    let Discovery { mut targets, neighbours, mut report } = for_run(ctx, &options.selection).await?;
    announce(ctx, started).await?;
    let ctx = &Context { neighbours: Arc::new(neighbours), ..ctx.clone() };
    let shown: HashMap<_, _> =
        options.agreed.iter().flat_map(|plan| &plan.tables).map(|own| (&own.name, own)).collect();
    targets.retain(|target| options.agreed.is_none() || shown.contains_key(&target.table.name));
    watcher.found(targets.len());
    let one_query = Semaphore::new(1);
    let tables = stream::iter(&targets).map(|target| async {
        let Target { table, stages } = target;
        watcher.began(&table.name);
        let mut report = Task::new(ctx, table).report;
        for stage in stages {
            if let Some((status, reason)) =
                shown.get(&table.name).and_then(|plan| plan.idle_stages.get(&stage.to_string()))
            {
                report.absorb(TableReport { status: *status, reason: Some(reason.clone()), ..TableReport::default() });
                continue;
            }
            let _turn = if *stage == Stage::Athena && !ctx.dry_run { one_query.acquire().await.ok() } else { None };
            let own = finish(*stage, ctx, table, options.step.filter(|_| !ctx.dry_run)).await;
            if let (Some(reason), false) = (&own.reason, own.is_changed) {
                report.idle_stages.insert(stage.to_string(), (own.status, reason.clone()));
            }
            report.absorb(own);
        }
        ctx.leases.release(&table.name).await;
        watcher.finished(&report);
        report
    });
    // Any one table may need all of a memory that is limited.
    let at_once = if memory_mb().is_some() { 1 } else { PARALLEL_TABLES };
    report.tables.extend(tables.buffer_unordered(at_once).collect::<Vec<_>>().await);
    Ok(report)
}

/// Loops where a state machine would, and sleeps where it would wait.
async fn finish(stage: Stage, ctx: &Context, table: &Table, step: Option<Duration>) -> TableReport {
    let retries = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(500))
        .with_max_times(ATHENA_RETRIES)
        .with_jitter();
    let (mut task, mut pauses, mut poll) = (Task::new(ctx, table), retries.build(), Duration::ZERO);
    loop {
        match task.advance(stage, ctx, table, step.map_or(Deadline::NEVER, Deadline::after)).await {
            Ok(Turn::Done) => return task.report,
            Ok(Turn::Again | Turn::HandedOut) => poll = Duration::ZERO,
            Ok(Turn::Wait(_)) => {
                (pauses, poll) = (retries.build(), (poll * 3 / 2).clamp(Duration::from_millis(200), LONGEST_POLL));
                tokio::time::sleep(poll).await;
            }
            Err(error) => {
                let Some(pause) = pauses.next() else {
                    task.report.stop(&error);
                    return task.report;
                };
                tracing::warn!(table = table.name, %error, ?pause, "will try again");
                tokio::time::sleep(pause).await;
            }
        }
    }
}
