//! Brings back what the retention steps of a run took, and keeps what has been written since.

mod clashes;
mod doubts;
mod files;
mod hidden;
mod objects;

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use jiff::Timestamp;
use lakesweep_core::report::{Cost, RunReport, Status, UndoReport};
use lakesweep_core::{Deadline, Error, Refusal, Result, Step, TableReport, clock, count};
use lakesweep_engine::erasure_request::attach;
use lakesweep_engine::state::check_id;
use lakesweep_engine::sweep::drops::{Dropped, Fate};
use lakesweep_engine::sweep::guard::{self, Proposal};
use lakesweep_engine::{Approved, Context};
use serde::{Deserialize, Serialize};

pub use self::hidden::Revival;
use crate::discover::{Selection, inventory, neighbours};
use crate::erasure;
use crate::run::{announce, conclude};

#[derive(Default)]
pub struct Options {
    pub selection: Selection,
    /// Restore what is left, even if some files are gone.
    pub partial: bool,
    /// Restore in spite of a doubt about duplicates, or about rows that were deleted since.
    pub force: bool,
    pub revival: Revival,
}

/// What one invocation hands to the next. Every table is rehearsed before any is changed.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    started: Option<Timestamp>,
    is_acting: bool,
    /// The tables that the rehearsal, or the act, has dealt with.
    tables: Vec<TableReport>,
    /// Of the table under way: the labels of the drops that have been dealt with, and what they came to.
    drops: HashSet<String>,
    undo: UndoReport,
    pub cost: Cost,
}

/// Holds do not apply, since nothing is deleted.
fn review(ctx: &Context, record: &Dropped) -> Result<Option<Approved>> {
    guard::review(ctx, &Proposal { deletes: false, ..Proposal::new(&record.table, &record.root) })
}

/// An erasure has read every version under the table's location. A file that lies elsewhere may have been out of its
/// sight, and so may one that was lost.
async fn check_not_erased_since(ctx: &Context, record: &Dropped) -> Result<()> {
    let file = match record.files.iter().find(|file| record.root.relative(file).is_none()) {
        _ if record.is_of_repair() => "a file that was lost".to_owned(),
        Some(file) => format!("{file}, outside the table's location,"),
        None => return Ok(()),
    };
    match erasure::certified_since(&ctx.state, &record.root, record.time.unwrap_or(Timestamp::MIN)).await? {
        Some(request) => Err(Refusal::Forbidden(format!(
            "the erasure {request} has been certified since, and {file} could bring its people back"
        ))
        .into()),
        None => Ok(()),
    }
}

async fn restore(
    ctx: &Context,
    mut records: Vec<Dropped>,
    (options, deadline): (&Options, Deadline),
    Progress { drops, undo, .. }: &mut Progress,
) -> Result<Step> {
    records.retain(|record| matches!(record.fate, Fate::Landed | Fate::Announced) && !drops.contains(record.label()));
    // The last drop is undone first, so that each finds the table as it left it. Rows go after whole files.
    records.sort_by_key(|record| Reverse((record.rows.is_some(), record.time)));
    for (index, mut record) in records.into_iter().enumerate() {
        if index > 0 && deadline.passed() {
            return Ok(Step::Continue);
        }
        if let Some(request) = ctx.erasures_in(&record.table.name).next() {
            return Err(Refusal::Forbidden(format!(
                "the erasure {} is open, and an undo could bring its rows back",
                request.summary.id
            ))
            .into());
        }
        check_not_erased_since(ctx, &record).await?;
        if let Some(intent) = record.intent.clone() {
            if objects::restore(ctx, &mut record, &intent, (options, deadline), undo).await? == Step::Continue {
                return Ok(Step::Continue);
            }
        } else {
            undo.absorb(files::restore(ctx, &mut record, options).await?);
        }
        drops.insert(record.label().to_owned());
    }
    Ok(Step::Done(()))
}

/// The rehearsal takes each table's lease as `ctx` allows, and changes nothing. A pause keeps the lease.
async fn pass(
    ctx: &Context,
    mut tables: Vec<Vec<Dropped>>,
    (options, deadline): (&Options, Deadline),
    progress: &mut Progress,
) -> Step<RunReport> {
    let acting = &Context { dry_run: ctx.dry_run || !progress.is_acting, ..ctx.clone() };
    let finished: HashSet<_> = progress.tables.iter().map(|table| &table.name).collect();
    tables.retain(|records| records.first().is_some_and(|record| !finished.contains(&record.table.name)));
    for (index, records) in tables.into_iter().enumerate() {
        if index > 0 && deadline.passed() {
            return Step::Continue;
        }
        let table = records[0].table.clone();
        let mut own = TableReport::new(&table.name, table.kind);
        let work = async {
            ctx.leases.hold(ctx, &table).await?;
            // Another undo may have had the lease.
            restore(acting, Dropped::reload(&ctx.state, records).await?, (options, deadline), progress).await
        };
        match work.await {
            Ok(Step::Continue) => return Step::Continue,
            Ok(Step::Done(())) => {}
            // Whoever asks for an undo must not take it for done.
            Err(Error::Skipped(why)) => own.stop(&Refusal::Forbidden(why).into()),
            Err(error) => own.stop(&error),
        }
        ctx.leases.release(&table.name).await;
        progress.drops.clear();
        let undo = std::mem::take(&mut progress.undo);
        if undo.restored_files + undo.restored_partitions > 0 {
            own.changed();
        }
        if undo.lost_files > 0 {
            let advice = if options.partial { "" } else { "; nothing was changed, and --partial restores the rest" };
            own.stop(&Error::Failed(format!("{} cannot be restored{advice}", count(undo.lost_files, "file"))));
        }
        progress.tables.push(TableReport { undo: Some(undo), ..own });
    }
    Step::Done(RunReport { tables: std::mem::take(&mut progress.tables), ..RunReport::default() })
}

/// Turns a rehearsal that has failed into the report of an undo that did nothing.
fn call_off(rehearsal: &mut RunReport) {
    for table in &mut rehearsal.tables {
        let losses =
            |undo: UndoReport| UndoReport { lost_files: undo.lost_files, lost: undo.lost, ..Default::default() };
        table.undo = table.undo.take().map(losses);
        if table.status == Status::Ok {
            table.status = Status::Skipped;
            table.reason =
                Some("another table cannot be restored in full; --partial or --tables goes on without it".into());
        }
    }
}

async fn undo(
    ctx: &Context,
    run: &str,
    (options, deadline): (&Options, Deadline),
    progress: &mut Progress,
) -> Result<Step<RunReport>> {
    let Options { selection, partial, .. } = options;
    let mut tables = Dropped::of_run(&ctx.state, run).await?;
    tables.retain(|records| records.iter().any(|record| selection.covers(&record.table.name)));
    if tables.is_empty() {
        let warning = format!(
            "run {run} has no record of a retention drop or a repair's; expired history, orphans and Athena's DELETE cannot be undone"
        );
        return Ok(Step::Done(RunReport { warnings: vec![warning], ..RunReport::default() }));
    }
    let (inventory, _) = inventory(ctx, selection).await?;
    let ctx = Context { neighbours: Arc::new(neighbours(&ctx.policy, &inventory)), ..ctx.clone() };
    let mut report = loop {
        let Step::Done(mut report) = pass(&ctx, tables.clone(), (options, deadline), progress).await else {
            return Ok(Step::Continue);
        };
        if ctx.dry_run || progress.is_acting {
            break report;
        }
        if !partial && !report.is_ok() {
            call_off(&mut report);
            break report;
        }
        progress.is_acting = true;
        if deadline.passed() {
            return Ok(Step::Continue);
        }
    };
    if report.tables.iter().any(|table| table.status == Status::Ok) {
        report.warnings.push("correct the policy before the next run, or it will drop the same data again".into());
    }
    Ok(Step::Done(report))
}

/// Unless `partial`, nothing is changed if anything of `run` cannot be restored. The stop switch does not apply.
pub fn step<'a>(
    ctx: &'a Context,
    run: &'a str,
    (options, deadline): (&'a Options, Deadline),
    progress: &'a mut Progress,
) -> LocalBoxFuture<'a, Result<Step<RunReport>>> {
    Box::pin(async move {
        check_id("run", run)?;
        if !ctx.state.runs().await?.iter().any(|known| known == run) {
            return Err(Error::Usage(format!(
                "there is no run `{run}` in {}; `lakesweep status` lists them",
                ctx.state.root
            )));
        }
        let started = *progress.started.get_or_insert_with(clock::now);
        let ctx = attach(Context { state: ctx.state.clone().ignoring_switch(), ..ctx.clone() }).await?;
        announce(&ctx, started).await?;
        let report = match undo(&ctx, run, (options, deadline), progress).await {
            Ok(Step::Continue) => return Ok(Step::Continue),
            Ok(Step::Done(report)) => report,
            Err(error) => {
                // Earlier invocations may have restored some tables.
                let tables = if progress.is_acting { std::mem::take(&mut progress.tables) } else { Vec::new() };
                RunReport { error: Some(error.to_string()), tables, ..RunReport::default() }
            }
        };
        let cost = std::mem::take(&mut progress.cost);
        Ok(Step::Done(conclude(&ctx, started, Ok(RunReport { cost, ..report })).await))
    })
}

/// [`step`], however long it takes.
pub async fn run(ctx: &Context, run: &str, options: &Options) -> Result<RunReport> {
    let mut progress = Progress::default();
    loop {
        if let Step::Done(report) = step(ctx, run, (options, Deadline::NEVER), &mut progress).await? {
            return Ok(report);
        }
    }
}
