//! The native engine: expires one table's history and removes its orphans.

use crate::Result;
use crate::catalog::{Kind, Table};
use crate::clock::{Deadline, Step};
use crate::context::Context;
use crate::formats::delta::{DeltaHistory, DeltaTable, is_quiet};
use crate::formats::iceberg::{IcebergHistory, IcebergTable, Owner, Window};
use crate::report::TableReport;
use crate::state::digest;
use crate::sweep::guard::{self, Proposal};
use crate::sweep::reclaim::{Orders, Reclaim};
use crate::sweep::record::Record;

pub async fn run(
    ctx: &Context,
    table: &Table,
    report: &mut TableReport,
    resume: bool,
    deadline: Deadline,
) -> Result<Step> {
    guard::check_hold(ctx, table, None)?;
    let terms = ctx.policy.terms(table);
    if table.kind == Kind::Delta {
        let (root, wanted) = (table.location()?, terms.snapshots.as_deref());
        let mut record = Record::load(&ctx.state, root, "delta").await?;
        let orders = Orders::new(ctx, &terms, &record).after_repair(ctx, table, &record, report);
        if orders.skip_listing && !resume && is_quiet(ctx, root, &record, wanted).await? {
            return guard::review(ctx, &Proposal::new(table, root)).map(|_| Step::Done(()));
        }
        // Before the log is listed, since another run may be cleaning it.
        if guard::review(ctx, &Proposal::new(table, root))?.is_some() {
            ctx.leases.hold(ctx, table).await?;
        }
        let key = format!("work/{}/{}/delta.json", ctx.run, digest(&[&table.name]));
        let opened = DeltaTable::reopen(ctx, table, if resume { ctx.state.load(&key).await? } else { None }).await?;
        let bookmark = opened.bookmark();
        let mut history = DeltaHistory::new(ctx, opened, wanted, &record, report).await?;
        let reclaim = Reclaim { ctx, table, history: &mut history, record: &mut record, report, orders };
        let step = reclaim.run(resume, deadline).await?;
        if step == Step::Continue {
            ctx.state.save(&key, &bookmark).await?;
        }
        return Ok(step);
    }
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
    Reclaim { ctx, table, history: &mut history, record: &mut record, report, orders }.run(resume, deadline).await
}
