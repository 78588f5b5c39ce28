//! What a repair must not bring back into a table, for its erasures' sake.

use std::collections::HashSet;

use super::standing::Standing;
use super::{Summary, request_ids};
use crate::Result;
use crate::catalog::Table;
use crate::context::Context;
use crate::rewrite::ledger::Ledger;
use crate::state::digest;

#[derive(Default)]
pub struct Bar {
    /// A request that is under way. Until it ends, the table's history and versions hold its people.
    pub open: Option<String>,
    /// The digests of the files that any erasure has replaced.
    replaced: HashSet<String>,
}

impl Bar {
    pub async fn of(ctx: &Context, table: &Table) -> Result<Self> {
        let mut bar = Self::default();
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

    /// `is_current` says that the table's current state needs the file, and not only its history.
    pub fn allows(&self, uri: &str, is_current: bool) -> bool {
        !self.replaced.contains(&digest(&[uri])) && (is_current || self.open.is_none())
    }
}
