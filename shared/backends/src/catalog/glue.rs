//! The AWS Glue Data Catalog.

use std::collections::HashSet;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_glue::Client;
use aws_sdk_glue::config::retry::RetryConfig;
use aws_sdk_glue::error::ProvideErrorMetadata;
use aws_sdk_glue::types::{Column, PartitionValueList, StorageDescriptor, Table as Definition};
use futures::{StreamExt, stream};
use lakesweep_core::catalog::{
    Catalog, Checkup, Entry, ExistingView, HiveTable, Inventory, Partition, PartitionDefinition, Pointer, Swap,
    ViewDefinition,
};
use lakesweep_core::report::Request;
use lakesweep_core::room;
use lakesweep_core::{Cause, Error, Kind, Location, Refusal, Result, Table};

use super::glue_table::{self, METADATA_LOCATION};
use super::sight::Sight;
use super::{glue_checkup, glue_partition, glue_scratch, glue_view};
use crate::aws::{Meter, Patience, describe, unrationed};

const PARALLEL_DATABASES: usize = 8;
const PARTITIONS_PER_DELETE: usize = 25;
const PARTITIONS_PER_CREATE: usize = 100;

pub struct Glue {
    client: Client,
    sight: Sight,
}

impl Glue {
    pub fn connect(shared: &SdkConfig, sight: Sight) -> Self {
        let config = aws_sdk_glue::config::Builder::from(shared).interceptor(Meter::Of(Request::Glue));
        let config = config.interceptor(Patience).retry_classifier(Patience).retry_partition(unrationed());
        Self { client: Client::from_conf(config.build()), sight }
    }

    /// The databases that hold tables of their own. A linked database shows another one's.
    async fn databases(&self) -> Result<Inventory> {
        let mut found = Inventory::default();
        let mut pages = self.client.get_databases().into_paginator().send();
        while let Some(page) = pages.next().await {
            let page = page.map_err(|error| Error::request("list the Glue databases", describe(&error)))?;
            let own = page.database_list.into_iter().filter(|database| database.target_database.is_none());
            for database in own.filter(|database| self.sight.has_database(&database.name)) {
                let folder = database.location_uri.as_deref().and_then(Location::parse);
                found.folders.extend(folder.map(|folder| (database.name.clone(), folder)));
                found.databases.push(database.name);
            }
        }
        Ok(found)
    }

    async fn tables(&self, database: String) -> (String, Result<Vec<Table>, String>) {
        let mut tables = Vec::new();
        let mut pages = self.client.get_tables().database_name(&database).max_results(100).into_paginator().send();
        while let Some(page) = pages.next().await {
            match page {
                Ok(page) => tables.extend(page.table_list().iter().map(|table| glue_table::describe(&database, table))),
                // It has been dropped since the databases were listed, and its tables with it.
                Err(error) if error.code() == Some("EntityNotFoundException") => return (database, Ok(Vec::new())),
                Err(error) => return (database, Err(describe(&error).said)),
            }
        }
        tables.retain(|table: &Table| table.entry.as_ref().is_some_and(|entry| self.sight.has_table(&entry.table)));
        (database, Ok(tables))
    }

    async fn storage_of(&self, entry: &Entry) -> Result<StorageDescriptor> {
        Ok(self.definition(entry).await?.storage_descriptor.unwrap_or_else(|| StorageDescriptor::builder().build()))
    }

    async fn definition(&self, entry: &Entry) -> Result<Definition> {
        let failed = |cause| Error::request(format!("read {}.{} from Glue", entry.database, entry.table), cause);
        let reply = self.client.get_table().database_name(&entry.database).name(&entry.table).send().await;
        reply.map_err(|error| failed(describe(&error)))?.table.ok_or_else(|| failed("the reply is empty".into()))
    }
}

#[async_trait]
impl Catalog for Glue {
    async fn inventory(&self) -> Result<Inventory> {
        let mut inventory = self.databases().await?;
        let listings = stream::iter(inventory.databases.clone()).map(|database| self.tables(database));
        let mut listings = listings.buffered(PARALLEL_DATABASES);
        while let Some((database, listing)) = listings.next().await {
            match listing {
                Ok(tables) => inventory.tables.extend(tables),
                Err(cause) => inventory.unreadable.push((database, cause)),
            }
        }
        Ok(inventory)
    }

    async fn pointer(&self, entry: &Entry) -> Result<Pointer> {
        let definition = self.definition(entry).await?;
        let parameters = definition.parameters.unwrap_or_default();
        let metadata = parameters.get(METADATA_LOCATION).cloned();
        let metadata =
            metadata.ok_or_else(|| Error::Failed(format!("Glue has no `{METADATA_LOCATION}` for the table")))?;
        let (previous, is_governed) =
            (parameters.get("previous_metadata_location").cloned(), definition.is_registered_with_lake_formation);
        Ok(Pointer { metadata, parameters, is_governed, previous, ..Pointer::default() })
    }

    async fn swap(&self, entry: &Entry, from: &str, to: &str) -> Result<Swap> {
        let definition = self.definition(entry).await?;
        if glue_table::parameter(&definition, METADATA_LOCATION) != Some(from) {
            return Ok(Swap::Rejected);
        }
        let failed = |cause: Cause| Error::request("commit to Glue (glue:UpdateTable)", cause);
        // Without a version, the update could undo a commit made since the read above.
        let version = definition.version_id.clone().ok_or_else(|| failed("the table has no VersionId".into()))?;
        let input = glue_table::pointing_at(definition, from, to).map_err(|error| failed(error.to_string().into()))?;
        let update = self.client.update_table().database_name(&entry.database).table_input(input);
        // A retry by the SDK would turn our own success into a conflict.
        let once = aws_sdk_glue::Config::builder().retry_config(RetryConfig::disabled());
        let Err(error) = update.version_id(version).skip_archive(true).customize().config_override(once).send().await
        else {
            return Ok(Swap::Done);
        };
        match error.code() {
            Some("ConcurrentModificationException") => Ok(Swap::Rejected),
            Some("ThrottlingException") => Ok(Swap::Throttled),
            Some(
                "AccessDeniedException"
                | "EntityNotFoundException"
                | "InvalidInputException"
                | "ValidationException"
                | "ResourceNumberLimitExceededException",
            ) => Err(failed(describe(&error))),
            _ => Ok(Swap::Unknown(describe(&error).said)),
        }
    }

    async fn create_scratch(&self, entry: &Entry, root: &Location, metadata_file: Option<&str>) -> Result<()> {
        glue_scratch::create(&self.client, entry, root, metadata_file).await
    }

    async fn drop_scratch(&self, entry: &Entry) -> Result<()> {
        glue_scratch::remove(&self.client, entry).await
    }

    async fn hive_table(&self, entry: &Entry) -> Result<HiveTable> {
        let definition = self.definition(entry).await?;
        if glue_table::kind(&definition) != Kind::Hive {
            return Err(Error::Failed("the table changed its format during the run".into()));
        }
        let uri = definition.storage_descriptor().and_then(|storage| storage.location()).unwrap_or_default();
        let root = Location::parse(uri).ok_or_else(|| Refusal::UnsupportedLocation(uri.to_owned()))?;
        let typed = |columns: &[Column]| {
            columns.iter().map(|own| (own.name.clone(), own.r#type.clone().unwrap_or_default())).collect()
        };
        let columns = typed(definition.storage_descriptor().map(|storage| storage.columns()).unwrap_or_default());
        let serde = definition.storage_descriptor().and_then(|storage| storage.serde_info());
        Ok(HiveTable {
            serde_library: serde.and_then(|serde| serde.serialization_library.clone()).unwrap_or_default(),
            serde_parameters: serde.and_then(|serde| serde.parameters.clone()).unwrap_or_default(),
            root,
            columns,
            keys: typed(definition.partition_keys()),
            parameters: definition.parameters.unwrap_or_default(),
        })
    }

    async fn checkup(&self, table: &Table, with_optimizers: bool) -> Checkup {
        glue_checkup::run(&self.client, table, with_optimizers).await
    }

    async fn view(&self, entry: &Entry) -> Result<Option<ExistingView>> {
        match self.client.get_table().database_name(&entry.database).name(&entry.table).send().await {
            Ok(reply) => Ok(reply.table.map(glue_view::existing)),
            Err(error) if error.code() == Some("EntityNotFoundException") => Ok(None),
            Err(error) => Err(Error::request(format!("read the view {} from Glue", entry.table), describe(&error))),
        }
    }

    async fn put_view(&self, entry: &Entry, view: &ViewDefinition, existing: Option<&ExistingView>) -> Result<()> {
        let failed = |cause: Cause| Error::request(format!("write the view {} to Glue", entry.table), cause);
        let input = glue_view::input(view, &entry.table).map_err(|error| failed(error.to_string().into()))?;
        let Some(existing) = existing else {
            let request = self.client.create_table().database_name(&entry.database).table_input(input);
            return request.send().await.map(drop).map_err(|error| failed(describe(&error)));
        };
        let request = self.client.update_table().database_name(&entry.database).table_input(input).skip_archive(true);
        request
            .set_version_id(existing.version.clone())
            .send()
            .await
            .map(drop)
            .map_err(|error| failed(describe(&error)))
    }

    async fn partitions(&self, entry: &Entry) -> Result<Vec<Partition>> {
        let request = self.client.get_partitions().database_name(&entry.database).table_name(&entry.table);
        let mut pages = request.exclude_column_schema(true).max_results(1000).into_paginator().send();
        let mut partitions = Vec::new();
        while let Some(page) = pages.next().await {
            let page = page.map_err(|error| Error::request("list the partitions", describe(&error)))?;
            partitions.extend(page.partitions.into_iter().flatten().map(|partition| Partition {
                values: partition.values.unwrap_or_default(),
                location: partition.storage_descriptor.and_then(|storage| storage.location),
            }));
            room::check_partitions(partitions.len())?;
        }
        Ok(partitions)
    }

    async fn partition_definitions(&self, entry: &Entry, partitions: &[Partition]) -> Result<Vec<PartitionDefinition>> {
        let (table, wanted): (_, HashSet<_>) =
            (self.storage_of(entry).await?, partitions.iter().map(|own| &own.values[..]).collect());
        let request = self.client.get_partitions().database_name(&entry.database).table_name(&entry.table);
        let (mut pages, mut found) = (request.max_results(1000).into_paginator().send(), Vec::new());
        while let Some(page) = pages.next().await {
            let page = page.map_err(|error| Error::request("list the partitions", describe(&error)))?;
            let own = page.partitions.into_iter().flatten().filter(|partition| wanted.contains(partition.values()));
            found.extend(own.map(|partition| glue_partition::saved(partition, &table)));
        }
        Ok(found)
    }

    async fn create_partitions(&self, entry: &Entry, partitions: &[PartitionDefinition]) -> Result<()> {
        let failed = |cause: Cause| Error::request("create partitions (glue:BatchCreatePartition)", cause);
        let table = self.storage_of(entry).await?;
        for batch in partitions.chunks(PARTITIONS_PER_CREATE) {
            let inputs =
                batch.iter().map(|saved| glue_partition::as_input(saved.clone(), &table)).collect::<Result<_, _>>();
            let request = self.client.batch_create_partition().database_name(&entry.database).table_name(&entry.table);
            let request =
                request.set_partition_input_list(Some(inputs.map_err(|error| failed(error.to_string().into()))?));
            for error in request.send().await.map_err(|error| failed(describe(&error)))?.errors() {
                let code = error.error_detail().and_then(|detail| detail.error_code()).unwrap_or("Error");
                if code != "AlreadyExistsException" {
                    return Err(failed(format!("[{}] ({code})", error.partition_values().join(", ")).into()));
                }
            }
        }
        Ok(())
    }

    async fn drop_partitions(&self, entry: &Entry, partitions: &[Partition]) -> Result<Vec<String>> {
        let failed = |cause: Cause| Error::request("remove partitions (glue:BatchDeletePartition)", cause);
        let mut failures = Vec::new();
        for batch in partitions.chunks(PARTITIONS_PER_DELETE) {
            let values = batch
                .iter()
                .map(|partition| PartitionValueList::builder().set_values(Some(partition.values.clone())).build());
            let values = values.collect::<Result<_, _>>().map_err(|error| failed(error.to_string().into()))?;
            let request = self.client.batch_delete_partition().database_name(&entry.database).table_name(&entry.table);
            let reply = request
                .set_partitions_to_delete(Some(values))
                .send()
                .await
                .map_err(|error| failed(describe(&error)))?;
            for error in reply.errors() {
                let code = error.error_detail().and_then(|detail| detail.error_code()).unwrap_or("Error");
                if code != "EntityNotFoundException" {
                    failures.push(format!("[{}] ({code})", error.partition_values().join(", ")));
                }
            }
        }
        Ok(failures)
    }
}
