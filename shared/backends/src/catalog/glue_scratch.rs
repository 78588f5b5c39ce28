//! The self-test's tables in Glue. No job creates or drops a table.

use aws_sdk_glue::Client;
use aws_sdk_glue::error::{BuildError, ProvideErrorMetadata};
use aws_sdk_glue::types::{Column, StorageDescriptor, TableInput};
use lakesweep_core::catalog::Entry;
use lakesweep_core::{Cause, Error, Location, Result};

use super::glue_table::METADATA_LOCATION;
use crate::aws::describe;

fn definition(name: &str, root: &Location, metadata_file: Option<&str>) -> Result<TableInput, BuildError> {
    let column = |name, kind| Column::builder().name(name).r#type(kind).build();
    let storage = StorageDescriptor::builder().location(root.to_string());
    let storage = storage.columns(column("id", "bigint")?).columns(column("cents", "bigint")?);
    let (table, day) = (TableInput::builder().name(name).table_type("EXTERNAL_TABLE"), column("day", "date")?);
    match metadata_file {
        Some(file) => table
            .parameters("table_type", "ICEBERG")
            .parameters(METADATA_LOCATION, file)
            .storage_descriptor(storage.columns(day).build())
            .build(),
        None => table.partition_keys(day).storage_descriptor(storage.build()).build(),
    }
}

pub async fn create(client: &Client, entry: &Entry, root: &Location, metadata_file: Option<&str>) -> Result<()> {
    let failed = |cause: Cause| Error::request(format!("create {} (glue:CreateTable)", entry.table), cause);
    let input = definition(&entry.table, root, metadata_file).map_err(|error| failed(error.to_string().into()))?;
    let request = client.create_table().database_name(&entry.database).table_input(input);
    request.send().await.map(drop).map_err(|error| failed(describe(&error)))
}

pub async fn remove(client: &Client, entry: &Entry) -> Result<()> {
    match client.delete_table().database_name(&entry.database).name(&entry.table).send().await {
        Err(error) if error.code() != Some("EntityNotFoundException") => {
            Err(Error::request(format!("drop {} (glue:DeleteTable)", entry.table), describe(&error)))
        }
        _ => Ok(()),
    }
}
