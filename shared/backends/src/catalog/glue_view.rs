//! Athena views, which are Glue tables of a particular shape.

use aws_sdk_glue::error::BuildError;
use aws_sdk_glue::types::{Column, SerDeInfo, StorageDescriptor, Table as Definition, TableInput};
use lakesweep_core::catalog::{ExistingView, ViewDefinition};

use super::glue_table::parameter;

/// Marks a view as ours, and names the table that it shows.
const OWNER: &str = "lakesweep.view_of";

pub fn existing(definition: Definition) -> ExistingView {
    let of =
        parameter(&definition, OWNER).filter(|_| definition.table_type() == Some("VIRTUAL_VIEW")).map(str::to_owned);
    ExistingView { of, text: definition.view_original_text.unwrap_or_default(), version: definition.version_id }
}

pub fn input(view: &ViewDefinition, name: &str) -> Result<TableInput, BuildError> {
    let columns = view
        .columns
        .iter()
        .map(|(name, kind)| Column::builder().name(name).r#type(kind).build())
        .collect::<Result<_, _>>()?;
    let storage = StorageDescriptor::builder().set_columns(Some(columns)).serde_info(SerDeInfo::builder().build());
    TableInput::builder()
        .name(name)
        .table_type("VIRTUAL_VIEW")
        .view_original_text(&view.text)
        .view_expanded_text("/* Presto View */")
        .parameters("presto_view", "true")
        .parameters("comment", "Presto View")
        .parameters(OWNER, &view.of)
        .storage_descriptor(storage.build())
        .set_partition_keys(Some(Vec::new()))
        .build()
}
