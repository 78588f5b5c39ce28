//! The Athena engine: `VACUUM`, with our guard before it and our own check after it.

mod queries;
mod rewrite;
mod statement;
mod vacuum;

use lakesweep_core::{Refusal, Result, Table, TableReport, Terms};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::guard;
use lakesweep_iceberg::IcebergTable;

pub use self::vacuum::{Job, Turn};

/// What every phase of a table's turn works with.
struct Sitting<'a> {
    ctx: &'a Context,
    table: &'a Table,
    terms: &'a Terms,
    report: &'a mut TableReport,
}

fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(Refusal::NotForAthena(why.into()).into())
}

/// It comes before every statement, since a hold may be placed between two.
async fn open(ctx: &Context, table: &Table) -> Result<IcebergTable> {
    guard::check_hold(ctx, table, None)?;
    let table = IcebergTable::open(ctx, table).await?;
    match table.format_version() {
        2 => Ok(table),
        version => refuse(format!("Athena maintains only Iceberg version 2, and this is version {version}")),
    }
}
