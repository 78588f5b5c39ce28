//! Saving and rebuilding Glue's partition definitions.

use aws_sdk_glue::error::BuildError;
use aws_sdk_glue::types::{Column, Partition, PartitionInput, SerDeInfo, StorageDescriptor};
use lakesweep_core::catalog::PartitionDefinition;

fn columns(storage: &StorageDescriptor) -> Vec<(String, Option<String>)> {
    storage.columns().iter().map(|column| (column.name.clone(), column.r#type.clone())).collect()
}

pub fn saved(partition: Partition, table: &StorageDescriptor) -> PartitionDefinition {
    let storage = partition.storage_descriptor.unwrap_or_else(|| StorageDescriptor::builder().build());
    let own_columns = Some(columns(&storage)).filter(|own| *own != columns(table));
    let (serde_library, serde_parameters) =
        storage.serde_info.map(|serde| (serde.serialization_library, serde.parameters)).unwrap_or_default();
    PartitionDefinition {
        values: partition.values.unwrap_or_default(),
        location: storage.location,
        parameters: partition.parameters,
        columns: own_columns,
        input_format: storage.input_format,
        output_format: storage.output_format,
        serde_library,
        serde_parameters,
        storage_parameters: storage.parameters,
        compressed: storage.compressed,
        buckets: storage.number_of_buckets,
        bucket_columns: storage.bucket_columns,
    }
}

pub fn as_input(saved: PartitionDefinition, table: &StorageDescriptor) -> Result<PartitionInput, BuildError> {
    let column = |(name, kind)| Column::builder().name(name).set_type(kind).build();
    let columns = saved.columns.unwrap_or_else(|| columns(table)).into_iter().map(column).collect::<Result<_, _>>()?;
    let serde =
        SerDeInfo::builder().set_serialization_library(saved.serde_library).set_parameters(saved.serde_parameters);
    let storage = StorageDescriptor::builder()
        .set_location(saved.location)
        .set_columns(Some(columns))
        .set_input_format(saved.input_format)
        .set_output_format(saved.output_format)
        .serde_info(serde.build())
        .set_parameters(saved.storage_parameters)
        .compressed(saved.compressed)
        .number_of_buckets(saved.buckets)
        .set_bucket_columns(saved.bucket_columns)
        .set_sort_columns(table.sort_columns.clone());
    Ok(PartitionInput::builder()
        .set_values(Some(saved.values))
        .set_parameters(saved.parameters)
        .storage_descriptor(storage.build())
        .build())
}
