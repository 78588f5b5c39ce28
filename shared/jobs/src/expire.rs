//! The native engine: expires one table's history and removes its orphans.

use lakesweep_core::Result;
use lakesweep_core::catalog::Table;
use lakesweep_core::clock::{Deadline, Step};
use lakesweep_core::report::TableReport;
use lakesweep_engine::context::Context;
use lakesweep_engine::sweep::guard;

pub async fn run(
    ctx: &Context,
    table: &Table,
    report: &mut TableReport,
    resume: bool,
    deadline: Deadline,
) -> Result<Step> {
    guard::check_hold(ctx, table, None)?;
    ctx.formats.of(table.kind)?.expire(ctx, table, report, resume, deadline).await
}
