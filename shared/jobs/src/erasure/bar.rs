//! Works out from a table's erasures what a repair must not bring back.

use lakesweep_core::{Result, Table};
use lakesweep_engine::Context;
use lakesweep_engine::erasure_request::{Summary, request_ids};
use lakesweep_engine::repair::Bar;

use super::standing::Standing;
use crate::rewrite::ledger::Ledger;

pub async fn bar_of(ctx: &Context, table: &Table) -> Result<Bar> {
    let mut bar = Bar::default();
    for id in request_ids(&ctx.state).await? {
        let Some(summary) = Summary::load(&ctx.state, &id).await? else { continue };
        let is_it = |own: &Table| own.name == table.name || own.locations.first() == table.locations.first();
        let Some(position) = summary.tables.iter().position(is_it) else { continue };
        let standing = Standing::load(&ctx.state, &summary, position).await?;
        bar.replaced.extend(Ledger::load(&ctx.state, &standing.ledger_key()).await?.replaced());
        bar.open = bar.open.or(ctx.erasures.iter().any(|request| request.summary.id == id).then_some(id));
    }
    Ok(bar)
}
