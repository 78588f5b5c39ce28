//! The Athena engine: `VACUUM`, with our guard before it and our own check after it.

mod rewrite;
mod statement;
mod vacuum;

use lakesweep_backends::Athena;
use lakesweep_core::Result;
use lakesweep_core::catalog::Table;
use lakesweep_engine::context::Context;
use lakesweep_engine::state::digest;

pub use self::vacuum::{Job, Turn};

/// `ended` is how many of the table's queries have ended in this run. It tells a statement that is meant to run again
/// from one that is only sent again.
async fn send(ctx: &Context, table: &Table, ended: u32, sql: &str) -> Result<String> {
    let token =
        format!("lakesweep-{}", digest(&[&ctx.state.root.to_string(), &ctx.run, &table.name, &ended.to_string(), sql]));
    let id = Athena::connect().await.start(&ctx.policy.athena, &table.entry()?.database, sql, &token).await?;
    tracing::info!(table = table.name, query = id, sql, "started a query");
    Ok(id)
}
