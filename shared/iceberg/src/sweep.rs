//! Opens an Iceberg table for a sweep, with the window of history that it keeps.

use lakesweep_core::{Result, Step, Table, TableReport};
use lakesweep_engine::sweep::reclaim::{Orders, Reclaim};
use lakesweep_engine::{Context, Runner};

use crate::expiry::Window;
use crate::history::IcebergHistory;
use crate::retained::Owner;
use crate::table::IcebergTable;

pub async fn expire(ctx: &Context, table: &Table, report: &mut TableReport, runner: Runner<'_>) -> Result<Step> {
    let terms = ctx.policy.terms(table);
    let opened = IcebergTable::open(ctx, table).await?;
    opened.check_may_delete()?;
    let mut record = opened.record(ctx).await?;
    let written = record.clone();
    let window_of = |table: &IcebergTable| {
        let snapshots = terms.snapshots.as_ref();
        snapshots.map(|snapshots| Ok(Owner::of(table, &written)?.window(ctx, snapshots))).transpose()
    };
    let first: Result<_> = window_of(&opened);
    first?.into_iter().flat_map(|(_, notes)| notes).for_each(|note| report.note(note));
    // A repair removes snapshots, and with them what showed how lately the others were current.
    let since_repair = |(window, _): (Window, _)| {
        let is_recent = written.repaired.is_some_and(|time| time.as_millisecond() > window.cutoff_ms);
        Window { cutoff_ms: if is_recent { 0 } else { window.cutoff_ms }, ..window }
    };
    let mut history = IcebergHistory::new(ctx, opened, |table| Ok(window_of(table)?.map(since_repair)))?;
    history.review(&table.name);
    let orders = Orders::new(ctx, &terms, &record).after_repair(ctx, table, &record, report);
    Reclaim { ctx, table, history: &mut history, record: &mut record, report, orders }.run(runner).await
}
