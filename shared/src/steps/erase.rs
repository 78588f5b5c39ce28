//! An erasure in this process, as the command line does it.

use std::sync::Arc;

use futures::future::LocalBoxFuture;

use super::discover::{Selection, inventory, missing, neighbours};
use super::local::{Watcher, announce, conclude};
use super::stage::Task;
use crate::catalog::Kind;
use crate::clock::{self, Deadline};
use crate::context::Context;
use crate::erasure::{self, Identifier, Mode, Request, Summary, check_fit, standing_of};
use crate::policy::Engine;
use crate::report::{ErasureState, RunReport, TableReport};
use crate::state::State;
use crate::{Error, Result};

/// Finds the tables and checks the identifiers against each, before anything is stored or changed. An open request
/// that asks the same is taken up again.
pub async fn prepare(
    ctx: Context,
    selection: &Selection,
    column: &str,
    identifiers: Vec<Identifier>,
) -> Result<(Context, Request)> {
    let (inventory, unusable) = inventory(&ctx.policy, &*ctx.storage, ctx.catalog.as_deref(), selection).await?;
    if let Some(TableReport { name, reason, .. }) =
        missing(&ctx.policy, &inventory, selection).into_iter().chain(unusable).next()
    {
        return Err(Error::Usage(format!("{name}: {}", reason.unwrap_or_default())));
    }
    let ctx = erasure::attach(Context { neighbours: Arc::new(neighbours(&ctx.policy, &inventory)), ..ctx }).await?;
    let mut tables = inventory.tables;
    tables.retain(|table| selection.covers(&table.name) && !matches!(table.kind, Kind::View | Kind::ResourceLink));
    if tables.is_empty() {
        return Err(Error::Usage("no table matches".into()));
    }
    let (request, mut open) = (Request::new(column, tables, identifiers), Vec::clone(&ctx.erasures));
    for table in &request.summary.tables {
        // Any other trouble is the table's own, and the erasure will report it.
        if let Err(error @ Error::Usage(_)) = check_fit(&ctx, table, &request).await {
            return Err(error);
        }
    }
    let earlier = open.iter().find(|other| other.asks_the_same(&request)).cloned();
    open.extend(earlier.is_none().then(|| request.clone()));
    Ok((ctx.with_erasures(open), earlier.unwrap_or(request)))
}

/// Takes a stored request as far as it goes now. In a dry run it need not be stored.
pub fn run<'a>(
    ctx: &'a Context,
    request: &'a Request,
    mode: Mode,
    watcher: &'a dyn Watcher,
) -> LocalBoxFuture<'a, RunReport> {
    let work = async move |started| {
        announce(ctx, started).await?;
        let mut report = RunReport::default();
        watcher.found(request.summary.tables.len());
        for table in &request.summary.tables {
            watcher.began(&table.name);
            let mut own = TableReport { engine: Engine::Native, ..Task::new(ctx, table).report };
            if let Err(error) = erasure::advance(ctx, table, (request, mode), &mut own, false, Deadline::NEVER).await {
                own.stop(&error);
            }
            ctx.leases.release(&table.name).await;
            watcher.finished(&own);
            report.tables.push(own);
        }
        Ok(report)
    };
    Box::pin(async move {
        let started = clock::now();
        conclude(ctx, started, work(started).await).await
    })
}

/// Where a request stands in each of its tables, as the last run left it.
pub async fn status(state: &State, request: &Summary) -> Result<Vec<TableReport>> {
    let tables = request.tables.iter().zip(standing_of(state, request).await?);
    Ok(tables
        .map(|(table, own)| TableReport { erasures: vec![own], ..TableReport::new(&table.name, table.kind) })
        .collect())
}

pub fn is_complete(tables: &[TableReport]) -> bool {
    tables
        .iter()
        .all(|table| !table.erasures.is_empty() && table.erasures.iter().all(|own| own.state == ErasureState::Complete))
}
