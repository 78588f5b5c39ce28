//! Finds the files that a table needs and lacks, and gets it going again. No object is deleted.

mod table;

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use lakesweep_core::report::{Damage, RunReport};
use lakesweep_core::{Error, Kind, Refusal, Result, Table, TableReport, clock};
use lakesweep_engine::Context;
use lakesweep_engine::erasure_request::attach;
use lakesweep_engine::repair::Examination;

use crate::discover::{Selection, inventory, missing, neighbours};
use crate::run::{announce, conclude};

#[derive(Default)]
pub struct Options {
    pub selection: Selection,
    pub accept_loss: bool,
    /// The plan that was agreed to. Nothing is given up that it does not show as lost.
    pub agreed: Option<RunReport>,
}

fn can_be_examined(table: &Table) -> bool {
    table.kind.has_history() && !table.is_in_table_bucket()
}

/// Names `repair` where a job has stumbled on a file of the table.
pub fn advise(ctx: &Context, table: &TableReport, error: Error) -> Error {
    match error {
        Error::Unreadable { file, cause } if table.format.has_history() && ctx.state.root.relative(&file).is_none() => {
            Error::Unreadable { file, cause: format!("{cause}; see `lakesweep repair`") }
        }
        other => other,
    }
}

/// Looks at no old version, and so needs no right beyond a plan's.
pub async fn find_damage(ctx: &Context, table: &Table) -> Result<Vec<Damage>> {
    if !can_be_examined(table) {
        return Ok(Vec::new());
    }
    let look = async || Ok::<_, Error>(Examination::of(ctx, table, None).await?.0.report().damage);
    let mut damage = look().await?;
    // Another engine's clean-up may have taken files as we read.
    if !damage.is_empty() {
        let again: HashSet<_> = look().await?.into_iter().map(|damage| damage.file).collect();
        damage.retain(|damage| again.contains(&damage.file));
    }
    Ok(damage)
}

/// A `paths` entry whose whole log is gone passes for a plain folder.
async fn as_it_was(ctx: &Context, table: &Table) -> Result<Table> {
    if table.kind == Kind::Folder
        && let Some(versions) = ctx.storage.versions(table.location()?)
        && !versions.list_versions(table.location()?, "_delta_log/", None).await?.versions.is_empty()
    {
        return Ok(Table { kind: Kind::Delta, ..table.clone() });
    }
    Ok(table.clone())
}

async fn repair_all(ctx: &Context, options: &Options) -> Result<RunReport> {
    let (inventory, unusable) = inventory(ctx, &options.selection).await?;
    let ctx = &Context { neighbours: Arc::new(neighbours(&ctx.policy, &inventory)), ..ctx.clone() };
    let mut report = RunReport { tables: missing(&ctx.policy, &inventory, &options.selection), ..RunReport::default() };
    report.tables.extend(unusable);
    for table in inventory.tables.iter().filter(|table| options.selection.covers(&table.name)) {
        let table = &as_it_was(ctx, table).await?;
        let mut own = TableReport::new(&table.name, table.kind);
        if can_be_examined(table) {
            match Box::pin(table::repair(ctx, table, options, &mut own)).await {
                // A table that stays broken is no success.
                Err(Error::Skipped(why)) => own.stop(&Refusal::Forbidden(why).into()),
                other => other.unwrap_or_else(|error| own.stop(&error)),
            }
            ctx.leases.release(&table.name).await;
        } else {
            own.stop(&Error::Skipped("`repair` is for Iceberg and Delta tables outside S3 Tables".into()));
        }
        report.tables.push(own);
    }
    Ok(report)
}

/// Plans or repairs, as the context says.
pub fn run<'a>(ctx: &'a Context, options: &'a Options) -> LocalBoxFuture<'a, Result<RunReport>> {
    Box::pin(async move {
        let (started, ctx) = (clock::now(), attach(ctx.clone()).await?);
        announce(&ctx, started).await?;
        Ok(conclude(&ctx, started, repair_all(&ctx, options).await).await)
    })
}
