//! The oldest data that each table still physically holds, against the policy. An audit changes nothing.

mod ledger;
mod report;
mod schedule;
mod source;
mod table;
mod versions;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use lakesweep_core::policy::Age;
use lakesweep_core::report::{ErasureReport, Ignored};
use lakesweep_core::{Deadline, Error, Refusal, Result, Table};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::switch::Switch;
use serde::{Deserialize, Serialize};

pub use self::report::{Audit, Holding, LateErasure, Oldest, Standing, TableAudit, Totals};
use super::bucket::Buckets;
use super::scope::Scope;
use crate::discover::Selection;
use crate::erasure;

/// Enough for a nightly run to drop a file, another to expire it, and one to fail.
pub const GRACE: Age = Age::days(3);
const PARALLEL_TABLES: usize = 8;
/// The first tables get this long, even if finding them has taken all the time.
const LEAST_TIME: Duration = Duration::from_secs(5);
const DEADLINE_POLL: Duration = Duration::from_millis(200);

/// The tables that an audit has yet to look at.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Remaining {
    /// Those that the deadline cut short, which begin afresh.
    again: Vec<String>,
    /// The first, by name, that has not been begun.
    from: Option<String>,
    /// What could not be found or listed so far. Each counts as unaudited once, whichever invocation meets it.
    missing: BTreeSet<String>,
}

impl Remaining {
    fn has(&self, table: &Table) -> bool {
        self.again.contains(&table.name) || self.from.as_ref().is_some_and(|from| *from <= table.name)
    }
}

pub async fn run(ctx: &Context, selection: &Selection, grace: &Age) -> Result<Audit> {
    part(ctx, selection, grace, None, Deadline::NEVER).await.map(|(audit, _)| audit)
}

/// Audits as many of the `remaining` tables, or of all, as there is time for. Answers with those that then remain.
pub async fn part(
    ctx: &Context,
    selection: &Selection,
    grace: &Age,
    remaining: Option<Remaining>,
    deadline: Deadline,
) -> Result<(Audit, Option<Remaining>)> {
    let Scope { ctx, mut covered, uncovered, missing, .. } = Scope::find(ctx, selection).await?;
    covered.retain(|table| remaining.as_ref().is_none_or(|remaining| remaining.has(table)));
    let overdue_erasures = late_erasures(&ctx, selection, grace).await?;
    let (buckets, stopped) = (Buckets::new(&ctx), Switch::read(&ctx.state).await?.notice());
    let least = Deadline::after(LEAST_TIME);
    let one = async |position: usize| {
        let result = tokio::select! {
            biased;
            () = async { tokio::join!(passing(deadline), passing(least)); } => None,
            result = Box::pin(table::audit(&ctx, &buckets, &covered[position], grace, stopped.clone())) => Some(result),
        };
        (position, result)
    };
    let begun = (0..covered.len()).take_while(|position| *position < PARALLEL_TABLES || !deadline.passed());
    let results: Vec<_> = stream::iter(begun.fuse()).map(one).buffer_unordered(PARALLEL_TABLES).collect().await;

    let from = covered.get(results.len()).map(|table| table.name.clone());
    let mut left = Remaining { again: Vec::new(), from, ..remaining.unwrap_or_default() };
    let mut tables = Vec::new();
    for (position, mut result) in results {
        if matches!(result, Some(Err(Error::Refused(Refusal::TooLarge { .. })))) {
            // It may fit, now that it has the memory to itself.
            result = one(position).await.1;
        }
        let table = &covered[position];
        let unaudited = |reason| TableAudit { reason: Some(reason), ..table::unaudited(&ctx, table) };
        match result {
            Some(result) => tables.push(result.unwrap_or_else(|error| unaudited(error.to_string()))),
            // The first tables have had all the time that there ever is.
            None if position < PARALLEL_TABLES => tables.push(unaudited("the audit ran out of time".into())),
            None => left.again.push(table.name.clone()),
        }
    }
    let absent = missing.into_iter().filter(|table| left.missing.insert(table.name.clone()));
    tables
        .extend(absent.map(|table| TableAudit { reason: table.reason, ..TableAudit::new(&table.name, table.format) }));
    tables.sort_by(|a, b| (a.status, &a.name).cmp(&(b.status, &b.name)));
    let uncovered = uncovered.into_iter().map(|table| Ignored { name: table.name, format: table.kind }).collect();
    let audit = Audit { time: ctx.now, grace: grace.to_string(), tables, uncovered, overdue_erasures };
    Ok((audit, Some(left).filter(|left| left.from.is_some() || !left.again.is_empty())))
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
