//! What each kind of catalog does to a table besides listing it.

use lakesweep_core::catalog::Optimizer;
use lakesweep_core::policy::{Engine, Server};
use lakesweep_core::{Error, Kind, Table};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::guard;

use super::access;
use super::finding::{Check, Problem};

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
    let is_held = guard::is_held(ctx, table, None);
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

fn competing(Optimizer { name: kind, effect }: &Optimizer) -> Problem {
    Problem::new(
        Check::Optimizer,
        format!("Glue's `{kind}` optimizer {effect} a table that is under a hold, of which it knows nothing."),
        format!(
            "Turn it off while the hold lasts: aws glue delete-table-optimizer --type {kind} --catalog-id ACCOUNT \
             --database-name DATABASE --table-name TABLE"
        ),
    )
}

fn registered(on_athena: bool) -> Problem {
    if on_athena {
        return Problem::new(
            Check::LakeFormation,
            "The location is registered with Lake Formation, where Athena does not support our ALTER TABLE.",
            "Use `engine: native` for these tables.",
        );
    }
    Problem::new(
        Check::LakeFormation,
        "The location is registered with Lake Formation, which can deny a commit and hide tables from the guard.",
        "Set `lake_formation` in the Terraform module, name every other governed database in its `other_databases`, \
         and let the bucket's policy admit `role_arns`. Once that is done, pass `--skip lake_formation`.",
    )
}

pub async fn table(ctx: &Context, table: &Table) -> Vec<Problem> {
    let (Some(catalog), Some(entry)) = (&ctx.catalog, &table.entry) else { return Vec::new() };
    let checkup = catalog.checkup(table, guard::is_held(ctx, table, None)).await;
    let mut problems = Vec::from_iter(s3_tables(ctx, table).await);
    if checkup.is_governed {
        problems.push(registered(table.kind == Kind::Iceberg && ctx.policy.terms(table).engine == Engine::Athena));
    }
    problems.extend(checkup.optimizers.iter().map(competing));
    let database = format!("database {}", entry.database);
    problems.extend(checkup.failures.iter().map(|(right, cause)| access::problem(right, &database, cause)));
    problems
}
