//! What each kind of catalog does to a table besides listing it.

use std::collections::HashMap;

use super::access;
use super::finding::{Check, Problem};
use super::glue::Glue;
use crate::Error;
use crate::catalog::Table;
use crate::context::Context;
use crate::policy::Server;
use crate::sweep::guard;

/// A client for each Glue catalog, by its name.
pub struct Catalogs(HashMap<Option<String>, Glue>);

/// The policy's only catalog could not be listed.
pub fn unlisted(ctx: &Context, error: &Error) -> Problem {
    let right = match ctx.policy.all_catalogs().next().map(|(_, choice)| &choice.server) {
        Some(Server::Glue) => "glue:GetDatabases",
        Some(Server::S3Tables { .. }) => "s3tables:ListNamespaces and s3tables:ListTables",
        _ => "the right to list tables",
    };
    access::problem(right, "the catalog", error)
}

async fn s3_tables(ctx: &Context, table: &Table) -> Option<Problem> {
    let upkeep = match ctx.catalog().ok()?.upkeep(table.entry.as_ref()?).await {
        Ok(upkeep) => upkeep?,
        Err(error) => return Some(access::problem("the right to read maintenance settings", "S3 Tables", &error)),
    };
    let is_held = guard::check_hold(ctx, table, None).is_err();
    let frees_files = upkeep.expires_snapshots_after.and(upkeep.deletes_files_after).is_some();
    if is_held && upkeep.expires_snapshots_after.is_some() {
        Some(Problem::new(
            Check::Optimizer,
            "S3 Tables expires snapshots of a table that is under a hold, of which it knows nothing.",
            "Turn the table's icebergSnapshotManagement off while the hold lasts.",
        ))
    } else if !is_held && !frees_files && ctx.policy.terms(table).retention.is_some() {
        Some(Problem::new(
            Check::Optimizer,
            "The maintenance of S3 Tables is off, so the files that retention drops are never deleted.",
            "Turn on the table's icebergSnapshotManagement and the table bucket's icebergUnreferencedFileRemoval.",
        ))
    } else {
        None
    }
}

impl Catalogs {
    pub async fn connect(ctx: &Context) -> Self {
        let mut clients = HashMap::new();
        for (name, choice) in ctx.policy.all_catalogs().filter(|(_, choice)| matches!(choice.server, Server::Glue)) {
            clients.insert(name.map(str::to_owned), Glue::connect(&choice.account).await);
        }
        Self(clients)
    }

    pub async fn table(&self, ctx: &Context, table: &Table) -> Vec<Problem> {
        match table.entry.as_ref().and_then(|entry| self.0.get(&entry.catalog)) {
            Some(glue) => glue.table(ctx, table).await,
            None => Vec::from_iter(s3_tables(ctx, table).await),
        }
    }
}
