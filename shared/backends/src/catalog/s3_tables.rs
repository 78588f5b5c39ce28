//! A table bucket of Amazon S3 Tables. Its own API has a true compare-and-swap, which its REST endpoint lacks.

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_s3tables::Client;
use aws_sdk_s3tables::config::retry::RetryConfig;
use aws_sdk_s3tables::error::ProvideErrorMetadata;
use aws_sdk_s3tables::operation::get_table_metadata_location::GetTableMetadataLocationOutput as Place;
use aws_sdk_s3tables::types::{MaintenanceStatus, OpenTableFormat, TableBucketMaintenanceType, TableMaintenanceType};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::SignedDuration;
use lakesweep_core::catalog::{Catalog, Entry, FileIndex, Inventory, Pointer, Swap, Upkeep};
use lakesweep_core::report::Request;
use lakesweep_core::{Error, Kind, Location, Result, Table, locate};

use super::sight::Sight;
use crate::aws::{Meter, Patience, describe, unrationed};

const PARALLEL_TABLES: usize = 16;
/// AWS's defaults, for settings that a reply leaves out.
const SNAPSHOT_HOURS: i32 = 120;
const UNREFERENCED_DAYS: i32 = 3;
const NONCURRENT_DAYS: i32 = 10;

pub struct S3Tables {
    client: Client,
    arn: String,
    sight: Sight,
}

fn failed<E: ProvideErrorMetadata + std::error::Error>(right: &str, error: &E) -> Error {
    Error::request(format!("ask S3 Tables (s3tables:{right})"), describe(error))
}

impl S3Tables {
    pub fn connect(shared: &SdkConfig, arn: &str, sight: Sight) -> Self {
        let config = aws_sdk_s3tables::config::Builder::from(shared).interceptor(Meter::Of(Request::S3Tables));
        let config = config.interceptor(Patience).retry_classifier(Patience).retry_partition(unrationed());
        Self { client: Client::from_conf(config.build()), arn: arn.to_owned(), sight }
    }

    /// `None` if there is no such table.
    async fn find(&self, entry: &Entry) -> Result<Option<Place>> {
        let request = self.client.get_table_metadata_location().table_bucket_arn(&self.arn);
        match request.namespace(&entry.database).name(&entry.table).send().await {
            Err(error) if error.code() == Some("NotFoundException") => Ok(None),
            reply => reply.map(Some).map_err(|error| failed("GetTableMetadataLocation", &error)),
        }
    }

    async fn place(&self, entry: &Entry) -> Result<Place> {
        self.find(entry).await?.ok_or_else(|| Error::Failed("the table has left the catalog".into()))
    }

    /// A table that nobody has written metadata for has no files, and is left out.
    async fn describe(&self, mut table: Table) -> Result<Option<Table>> {
        let place = match self.find(table.entry()?).await {
            Err(error) if error.is_denied() => return Ok(Some(table)),
            place => place?,
        };
        let Some(Place { metadata_location: Some(file), warehouse_location, .. }) = place else { return Ok(None) };
        table.claim(Location::parse(&warehouse_location));
        table.file_index = Some(FileIndex::Metadata(file));
        Ok(Some(table))
    }

    async fn point(&self, entry: &Entry, token: String, to: &str) -> Result<Swap> {
        let request = self.client.update_table_metadata_location().table_bucket_arn(&self.arn);
        let request = request.namespace(&entry.database).name(&entry.table).version_token(token).metadata_location(to);
        // A retry by the SDK would turn our own success into a conflict.
        let once = aws_sdk_s3tables::Config::builder().retry_config(RetryConfig::disabled());
        let Err(error) = request.customize().config_override(once).send().await else { return Ok(Swap::Done) };
        match error.raw_response().map(|reply| reply.status().as_u16()) {
            Some(409) => Ok(Swap::Rejected),
            Some(429) => Ok(Swap::Throttled),
            Some(400 | 403 | 404) => Err(failed("UpdateTableMetadataLocation", &error)),
            _ => Ok(Swap::Unknown(describe(&error).said)),
        }
    }

    async fn snapshot_age(&self, entry: &Entry) -> Result<Option<SignedDuration>> {
        let request = self.client.get_table_maintenance_configuration().table_bucket_arn(&self.arn);
        let reply = request.namespace(&entry.database).name(&entry.table).send().await;
        let reply = reply.map_err(|error| failed("GetTableMaintenanceConfiguration", &error))?;
        let own = reply.configuration.get(&TableMaintenanceType::IcebergSnapshotManagement);
        let settings = own.and_then(|own| own.settings()?.as_iceberg_snapshot_management().ok());
        let hours = settings.and_then(|own| own.max_snapshot_age_hours).unwrap_or(SNAPSHOT_HOURS);
        let is_off = own.is_some_and(|own| own.status == Some(MaintenanceStatus::Disabled));
        Ok((!is_off).then(|| SignedDuration::from_hours(hours.into())))
    }

    async fn file_age(&self) -> Result<Option<SignedDuration>> {
        let reply = self.client.get_table_bucket_maintenance_configuration().table_bucket_arn(&self.arn).send().await;
        let reply = reply.map_err(|error| failed("GetTableBucketMaintenanceConfiguration", &error))?;
        let own = reply.configuration.get(&TableBucketMaintenanceType::IcebergUnreferencedFileRemoval);
        let settings = own.and_then(|own| own.settings()?.as_iceberg_unreferenced_file_removal().ok());
        let unreferenced = settings.and_then(|own| own.unreferenced_days).unwrap_or(UNREFERENCED_DAYS);
        let noncurrent = settings.and_then(|own| own.non_current_days).unwrap_or(NONCURRENT_DAYS);
        let is_off = own.is_some_and(|own| own.status == Some(MaintenanceStatus::Disabled));
        Ok((!is_off).then(|| SignedDuration::from_hours(24 * (i64::from(unreferenced) + i64::from(noncurrent)))))
    }
}

#[async_trait]
impl Catalog for S3Tables {
    async fn inventory(&self) -> Result<Inventory> {
        let (mut inventory, mut named) = (Inventory::default(), Vec::new());
        let mut pages = self.client.list_namespaces().table_bucket_arn(&self.arn).into_paginator().send();
        while let Some(page) = pages.next().await {
            let page = page.map_err(|error| failed("ListNamespaces", &error))?;
            inventory.databases.extend(page.namespaces.iter().map(|own| own.namespace.join(".")));
        }
        inventory.databases.retain(|name| self.sight.has_database(name));
        let mut pages = self.client.list_tables().table_bucket_arn(&self.arn).into_paginator().send();
        while let Some(page) = pages.next().await {
            for table in page.map_err(|error| failed("ListTables", &error))?.tables {
                let database = table.namespace.join(".");
                if self.sight.has_database(&database) && self.sight.has_table(&table.name) {
                    named.push(Table::in_catalog(&database, &table.name, Kind::Iceberg));
                }
            }
        }
        let described = stream::iter(named).map(|table| self.describe(table)).buffered(PARALLEL_TABLES);
        inventory.tables = described.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        Ok(inventory)
    }

    async fn pointer(&self, entry: &Entry) -> Result<Pointer> {
        let metadata = self.place(entry).await?.metadata_location;
        let metadata = metadata.ok_or_else(|| Error::Failed("S3 Tables has no metadata file for the table".into()))?;
        Ok(Pointer { metadata, ..Pointer::default() })
    }

    async fn swap(&self, entry: &Entry, from: &str, to: &str) -> Result<Swap> {
        let place = self.place(entry).await?;
        if place.metadata_location.as_deref() != Some(from) {
            return Ok(Swap::Rejected);
        }
        self.point(entry, place.version_token, to).await
    }

    async fn upkeep(&self, entry: &Entry) -> Result<Option<Upkeep>> {
        let (snapshots, files) = tokio::try_join!(self.snapshot_age(entry), self.file_age())?;
        Ok(Some(Upkeep { expires_snapshots_after: snapshots, deletes_files_after: files }))
    }

    async fn reserve_scratch(&self, entry: &Entry) -> Result<Option<Location>> {
        let request = self.client.create_table().table_bucket_arn(&self.arn).format(OpenTableFormat::Iceberg);
        let reply = request.namespace(&entry.database).name(&entry.table).send().await;
        reply.map_err(|error| failed("CreateTable", &error))?;
        locate(&self.place(entry).await?.warehouse_location).map(Some)
    }

    async fn create_scratch(&self, entry: &Entry, _: &Location, metadata_file: Option<&str>) -> Result<()> {
        match self.point(entry, self.place(entry).await?.version_token, metadata_file.unwrap_or_default()).await? {
            Swap::Done => Ok(()),
            other => Err(Error::request(format!("create {}", entry.table), format!("{other:?}"))),
        }
    }

    async fn drop_scratch(&self, entry: &Entry) -> Result<()> {
        let request = self.client.delete_table().table_bucket_arn(&self.arn);
        match request.namespace(&entry.database).name(&entry.table).send().await {
            Err(error) if error.code() != Some("NotFoundException") => Err(failed("DeleteTable", &error)),
            _ => Ok(()),
        }
    }
}
