//! Brings back what the retention steps of a run took, and keeps what has been written since.

mod clashes;
mod doubts;
mod files;
mod hidden;
mod objects;

use std::cmp::Reverse;
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use lakesweep_core::report::{RunReport, Status, UndoReport};
use lakesweep_core::{Error, Refusal, Result, TableReport, clock, count};
use lakesweep_engine::erasure_request::attach;
use lakesweep_engine::state::check_id;
use lakesweep_engine::sweep::drops::{Dropped, Fate};
use lakesweep_engine::sweep::guard::{self, Proposal};
use lakesweep_engine::{Approved, Context};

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
    match erasure::certified_since(&ctx.state, &record.root, record.time.unwrap_or(jiff::Timestamp::MIN)).await? {
        Some(request) => Err(Refusal::Forbidden(format!(
            "the erasure {request} has been certified since, and {file} could bring its people back"
        ))
        .into()),
        None => Ok(()),
    }
}

async fn restore(ctx: &Context, mut records: Vec<Dropped>, options: &Options, undo: &mut UndoReport) -> Result<()> {
    records.retain(|record| matches!(record.fate, Fate::Landed | Fate::Announced));
    // The last drop is undone first, so that each finds the table as it left it. Rows go after whole files.
    records.sort_by_key(|record| Reverse((record.rows.is_some(), record.time)));
    for mut record in records {
        if let Some(request) = ctx.erasures_in(&record.table.name).next() {
            return Err(Refusal::Forbidden(format!(
                "the erasure {} is open, and an undo could bring its rows back",
                request.summary.id
            ))
            .into());
        }
        check_not_erased_since(ctx, &record).await?;
        match record.intent.clone() {
            Some(intent) => objects::restore(ctx, &mut record, &intent, options, undo).await?,
            None => undo.absorb(files::restore(ctx, &mut record, options).await?),
        }
    }
    Ok(())
}

/// With `rehearse`, it takes each table's lease as `ctx` allows, and changes nothing.
async fn pass(ctx: &Context, tables: Vec<Vec<Dropped>>, options: &Options, rehearse: bool) -> RunReport {
    let (mut report, partial) = (RunReport::default(), options.partial);
    let acting = &Context { dry_run: ctx.dry_run || rehearse, ..ctx.clone() };
    for records in tables {
        let Some(table) = records.first().map(|record| record.table.clone()) else { continue };
        let (mut own, mut undo) = (TableReport::new(&table.name, table.kind), UndoReport::default());
        let work = async {
            ctx.leases.hold(ctx, &table).await?;
            // Another undo may have had the lease.
            restore(acting, Dropped::reload(&ctx.state, records).await?, options, &mut undo).await
        };
        match work.await {
            // Whoever asks for an undo must not take it for done.
            Err(Error::Skipped(why)) => own.stop(&Refusal::Forbidden(why).into()),
            other => other.unwrap_or_else(|error| own.stop(&error)),
        }
        ctx.leases.release(&table.name).await;
        if undo.restored_files + undo.restored_partitions > 0 {
            own.changed();
        }
        if undo.lost_files > 0 {
            let advice = if partial { "" } else { "; nothing was changed, and --partial restores the rest" };
            own.stop(&Error::Failed(format!("{} cannot be restored{advice}", count(undo.lost_files, "file"))));
        }
        report.tables.push(TableReport { undo: Some(undo), ..own });
    }
    report
}

async fn undo(ctx: &Context, run: &str, options: &Options) -> Result<RunReport> {
    let Options { selection, partial, .. } = options;
    let mut tables = Dropped::of_run(&ctx.state, run).await?;
    tables.retain(|records| records.iter().any(|record| selection.covers(&record.table.name)));
    if tables.is_empty() {
        let warning = format!(
            "run {run} has no record of a retention drop or a repair's; expired history, orphans and Athena's DELETE cannot be undone"
        );
        return Ok(RunReport { warnings: vec![warning], ..RunReport::default() });
    }
    let (inventory, _) = inventory(ctx, selection).await?;
    let ctx = Context { neighbours: Arc::new(neighbours(&ctx.policy, &inventory)), ..ctx.clone() };
    let mut report = pass(&ctx, tables.clone(), options, true).await;
    if !ctx.dry_run && !partial && !report.is_ok() {
        for table in report.tables.iter_mut() {
            table.undo = table.undo.take().map(|undo| UndoReport {
                lost_files: undo.lost_files,
                lost: undo.lost,
                ..UndoReport::default()
            });
            if table.status == Status::Ok {
                (table.status, table.reason) = (
                    Status::Skipped,
                    Some("another table cannot be restored in full; --partial or --tables goes on without it".into()),
                );
            }
        }
    } else if !ctx.dry_run {
        report = pass(&ctx, tables, options, false).await;
    }
    if report.tables.iter().any(|table| table.status == Status::Ok) {
        report.warnings.push("correct the policy before the next run, or it will drop the same data again".into());
    }
    Ok(report)
}

/// Unless `partial`, nothing is changed if anything of `run` cannot be restored. The stop switch does not apply.
pub fn run<'a>(ctx: &'a Context, run: &'a str, options: &'a Options) -> LocalBoxFuture<'a, Result<RunReport>> {
    Box::pin(async move {
        check_id("run", run)?;
        if !ctx.state.runs().await?.iter().any(|known| known == run) {
            return Err(Error::Usage(format!(
                "there is no run `{run}` in {}; `lakesweep status` lists them",
                ctx.state.root
            )));
        }
        let (started, ctx) =
            (clock::now(), attach(Context { state: ctx.state.clone().ignoring_switch(), ..ctx.clone() }).await?);
        announce(&ctx, started).await?;
        Ok(conclude(&ctx, started, undo(&ctx, run, options).await).await)
    })
}
