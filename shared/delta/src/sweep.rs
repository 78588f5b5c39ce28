//! Opens a Delta table for a sweep, unless it has been quiet since the last.

use lakesweep_core::{Result, Step, Table, TableReport};
use lakesweep_engine::sweep::guard::{self, Proposal};
use lakesweep_engine::sweep::reclaim::{Orders, Reclaim};
use lakesweep_engine::sweep::record::Record;
use lakesweep_engine::{Context, Runner};

use crate::history::DeltaHistory;
use crate::quiet::is_quiet;
use crate::table::DeltaTable;

pub async fn expire(ctx: &Context, table: &Table, report: &mut TableReport, runner: Runner<'_>) -> Result<Step> {
    let terms = ctx.policy.terms(table);
    let (root, wanted) = (table.location()?, terms.snapshots.as_deref());
    let mut record = Record::load(&ctx.state, root, "delta").await?;
    let orders = Orders::new(ctx, &terms, &record).after_repair(ctx, table, &record, report);
    let place = runner.place(ctx, table, "delta", "");
    if orders.skip_listing && !place.is_saved() && is_quiet(ctx, root, &record, wanted).await? {
        return guard::review(ctx, &Proposal::new(table, root)).map(|_| Step::Done(()));
    }
    // Before the log is listed, since another run may be cleaning it.
    if guard::review(ctx, &Proposal::new(table, root))?.is_some() {
        ctx.leases.hold(ctx, table).await?;
    }
    let opened = DeltaTable::reopen(ctx, table, place.load().await?).await?;
    let bookmark = opened.bookmark();
    let mut history = DeltaHistory::new(ctx, opened, wanted, &record, report).await?;
    let reclaim = Reclaim { ctx, table, history: &mut history, record: &mut record, report, orders };
    place.leave(reclaim.run(runner).await?, &bookmark).await
}
