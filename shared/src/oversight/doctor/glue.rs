//! What Glue and Lake Formation do to a table besides listing it.

use aws_sdk_glue::Client;
use aws_sdk_glue::error::ProvideErrorMetadata;
use aws_sdk_glue::types::TableOptimizerType;

use super::access;
use super::finding::{Check, Problem};
use crate::aws::{self, Meter, describe};
use crate::catalog::{Entry, Kind, Table};
use crate::context::Context;
use crate::policy::{Account, Engine};
use crate::report::Request;
use crate::sweep::guard;

const OPTIMIZERS: [(TableOptimizerType, &str); 3] = [
    (TableOptimizerType::Retention, "expires snapshots of"),
    (TableOptimizerType::OrphanFileDeletion, "deletes files of"),
    (TableOptimizerType::Compaction, "replaces the files of"),
];

pub struct Glue(Client);

impl Glue {
    pub async fn connect(account: &Account) -> Self {
        let config = aws_sdk_glue::config::Builder::from(&aws::config_for(account).await);
        Self(Client::from_conf(config.interceptor(Meter::Of(Request::Glue)).build()))
    }

    pub async fn table(&self, ctx: &Context, table: &Table) -> Vec<Problem> {
        let Some(entry @ Entry { database, table: name, .. }) = &table.entry else { return Vec::new() };
        let failed = |right, cause: crate::Cause| access::problem(right, &format!("database {database}"), &cause);
        let definition = match self.0.get_table().database_name(database).name(name).send().await {
            Ok(reply) => reply.table,
            Err(error) => return vec![failed("glue:GetTable", describe(&error))],
        };
        let mut problems = Vec::new();
        if definition.as_ref().is_some_and(|definition| definition.is_registered_with_lake_formation) {
            problems.push(registered(table.kind == Kind::Iceberg && ctx.policy.terms(table).engine == Engine::Athena));
        }
        if table.kind == Kind::Hive {
            let probe = self.0.get_partitions().database_name(database).table_name(name).max_results(1).send().await;
            problems.extend(probe.err().map(|error| failed("glue:GetPartitions", describe(&error))));
        }
        if table.kind == Kind::Iceberg && guard::check_hold(ctx, table, None).is_err() {
            let catalog = definition.and_then(|definition| definition.catalog_id).unwrap_or_default();
            for (kind, does) in OPTIMIZERS {
                match self.is_enabled(&catalog, entry, kind.clone()).await {
                    Ok(enabled) => problems.extend(enabled.then(|| competing(kind.as_str(), does))),
                    Err(cause) => problems.push(failed("glue:GetTableOptimizer", cause)),
                }
            }
        }
        problems
    }

    async fn is_enabled(&self, catalog: &str, entry: &Entry, kind: TableOptimizerType) -> Result<bool, crate::Cause> {
        let request = self.0.get_table_optimizer().catalog_id(catalog).r#type(kind);
        match request.database_name(&entry.database).table_name(&entry.table).send().await {
            Ok(reply) => Ok(reply.table_optimizer.and_then(|found| found.configuration?.enabled).unwrap_or(false)),
            Err(error) if error.code() == Some("EntityNotFoundException") => Ok(false),
            Err(error) => Err(describe(&error)),
        }
    }
}

fn competing(kind: &str, does: &str) -> Problem {
    Problem::new(
        Check::Optimizer,
        format!("Glue's `{kind}` optimizer {does} a table that is under a hold, of which it knows nothing."),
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
