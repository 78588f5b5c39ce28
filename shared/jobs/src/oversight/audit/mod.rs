//! The oldest data that each table still physically holds, against the policy. An audit changes nothing.

mod ledger;
mod report;
mod schedule;
mod source;
mod table;
mod versions;

use std::time::Duration;

use futures::{StreamExt, stream};
use lakesweep_core::policy::Age;
use lakesweep_core::report::{ErasureReport, Ignored};
use lakesweep_core::{Deadline, Error, Result, Table};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::switch::Switch;

pub use self::report::{Audit, Holding, LateErasure, Oldest, Standing, TableAudit};
use super::bucket::Buckets;
use super::scope::Scope;
use crate::discover::Selection;
use crate::erasure;

/// Enough for a nightly run to drop a file, another to expire it, and one to fail.
pub const GRACE: Age = Age::days(3);
const PARALLEL_TABLES: usize = 8;
const DEADLINE_POLL: Duration = Duration::from_millis(200);

/// A table that is not finished by the deadline is unaudited.
pub async fn run(ctx: &Context, selection: &Selection, grace: &Age, deadline: Deadline) -> Result<Audit> {
    let Scope { ctx, covered, uncovered, missing, .. } = Scope::find(ctx, selection).await?;
    let overdue_erasures = late_erasures(&ctx, selection, grace).await?;
    let (buckets, stopped) = (Buckets::new(&ctx), Switch::read(&ctx.state).await?.notice());
    let one = async |table: &Table| {
        let result = tokio::select! {
            biased;
            () = passing(deadline) => Err(Error::Failed("the audit ran out of time".into())),
            result = Box::pin(table::audit(&ctx, &buckets, table, grace, stopped.clone())) => result,
        };
        result.unwrap_or_else(|error| TableAudit { reason: Some(error.to_string()), ..table::unaudited(&ctx, table) })
    };
    let mut tables: Vec<_> = stream::iter(&covered).map(one).buffer_unordered(PARALLEL_TABLES).collect().await;
    let absent = missing.into_iter();
    tables
        .extend(absent.map(|table| TableAudit { reason: table.reason, ..TableAudit::new(&table.name, table.format) }));
    tables.sort_by(|a, b| (a.status, &a.name).cmp(&(b.status, &b.name)));
    let uncovered = uncovered.into_iter().map(|table| Ignored { name: table.name, format: table.kind }).collect();
    Ok(Audit { time: ctx.now, grace: grace.to_string(), tables, uncovered, overdue_erasures })
}

async fn late_erasures(ctx: &Context, selection: &Selection, grace: &Age) -> Result<Vec<LateErasure>> {
    let late = erasure::overdue(&ctx.state, grace.before(ctx.now, &ctx.policy.timezone)).await?;
    let describe = |(table, ErasureReport { request, state, complete_by, blockers, .. })| LateErasure {
        request,
        table,
        state,
        complete_by,
        blockers,
    };
    Ok(late.into_iter().filter(|(table, _)| selection.covers(table)).map(describe).collect())
}

async fn passing(deadline: Deadline) {
    while !deadline.passed() {
        tokio::time::sleep(DEADLINE_POLL).await;
    }
}
