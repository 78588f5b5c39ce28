//! What Glue and Lake Formation do to a table besides listing it.

use aws_sdk_glue::Client;
use aws_sdk_glue::error::ProvideErrorMetadata;
use aws_sdk_glue::types::TableOptimizerType;
use lakesweep_core::catalog::{Checkup, Entry, Optimizer};
use lakesweep_core::{Kind, Table};

use crate::aws::describe;

const OPTIMIZERS: [(TableOptimizerType, &str); 3] = [
    (TableOptimizerType::Retention, "expires snapshots of"),
    (TableOptimizerType::OrphanFileDeletion, "deletes files of"),
    (TableOptimizerType::Compaction, "replaces the files of"),
];

pub async fn run(client: &Client, table: &Table, with_optimizers: bool) -> Checkup {
    let Some(Entry { database, table: name, .. }) = &table.entry else { return Checkup::default() };
    let definition = match client.get_table().database_name(database).name(name).send().await {
        Ok(reply) => reply.table,
        Err(error) => return Checkup { failures: vec![("glue:GetTable", describe(&error))], ..Checkup::default() },
    };
    let is_governed = definition.as_ref().is_some_and(|definition| definition.is_registered_with_lake_formation);
    let mut checkup = Checkup { is_governed, ..Checkup::default() };
    if table.kind == Kind::Hive {
        let probe = client.get_partitions().database_name(database).table_name(name).max_results(1).send().await;
        checkup.failures.extend(probe.err().map(|error| ("glue:GetPartitions", describe(&error))));
    }
    if table.kind != Kind::Iceberg || !with_optimizers {
        return checkup;
    }
    let catalog = definition.and_then(|definition| definition.catalog_id).unwrap_or_default();
    for (kind, effect) in OPTIMIZERS {
        let request = client.get_table_optimizer().catalog_id(&catalog).r#type(kind.clone());
        match request.database_name(database).table_name(name).send().await {
            Ok(reply) => {
                if reply.table_optimizer.and_then(|found| found.configuration?.enabled) == Some(true) {
                    checkup.optimizers.push(Optimizer { name: kind.to_string(), effect });
                }
            }
            Err(error) if error.code() == Some("EntityNotFoundException") => {}
            Err(error) => checkup.failures.push(("glue:GetTableOptimizer", describe(&error))),
        }
    }
    checkup
}
