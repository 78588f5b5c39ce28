//! Reading and rebuilding Glue's table definitions.

use aws_sdk_glue::error::BuildError;
use aws_sdk_glue::types::builders::TableInputBuilder;
use aws_sdk_glue::types::{Table as Definition, TableInput};
use lakesweep_core::catalog::{DATA_PATHS, FileIndex, METADATA_PATH};
use lakesweep_core::{Kind, Location, Table};

pub const METADATA_LOCATION: &str = "metadata_location";

pub fn parameter<'a>(definition: &'a Definition, key: &str) -> Option<&'a str> {
    let found = definition.parameters()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
    found.map(|(_, value)| value.as_str())
}

pub fn kind(definition: &Definition) -> Kind {
    let says = |key, value| parameter(definition, key).is_some_and(|found| found.eq_ignore_ascii_case(value));
    let input_format = definition.storage_descriptor().and_then(|storage| storage.input_format()).unwrap_or_default();
    let indirect = ["hudi", "hoodie", "symlink", "iceberg", "paimon"]
        .iter()
        .any(|word| input_format.to_lowercase().contains(word));
    let table_type = definition.table_type().unwrap_or("EXTERNAL_TABLE");
    if definition.target_table().is_some() {
        Kind::ResourceLink
    } else if table_type.ends_with("_VIEW") {
        Kind::View
    } else if definition.federated_table().is_some() {
        Kind::Unknown
    } else if says("table_type", "iceberg") {
        Kind::Iceberg
    } else if indirect {
        Kind::Unknown
    } else if ["table_type", "spark.sql.sources.provider", "classification"].into_iter().any(|key| says(key, "delta")) {
        Kind::Delta
    } else if says("spark.sql.sources.provider", "hudi") || says("transactional", "true") {
        Kind::Unknown
    } else if table_type.eq_ignore_ascii_case("EXTERNAL_TABLE") && parameter(definition, METADATA_LOCATION).is_none() {
        Kind::Hive
    } else {
        Kind::Unknown
    }
}

fn file_index(definition: &Definition) -> Option<FileIndex> {
    let input_format = definition.storage_descriptor().and_then(|storage| storage.input_format()).unwrap_or_default();
    let is_projected =
        parameter(definition, "projection.enabled").is_some_and(|on| on.trim().eq_ignore_ascii_case("true"));
    if let Some(metadata) = parameter(definition, METADATA_LOCATION) {
        Some(FileIndex::Metadata(metadata.to_owned()))
    } else if input_format.to_lowercase().contains("symlink") {
        Some(FileIndex::Symlinks)
    } else if is_projected && let Some(template) = parameter(definition, "storage.location.template") {
        let (folder, _) = template.trim().split("${").next()?.rsplit_once('/')?;
        Location::parse(folder).map(FileIndex::Template)
    } else {
        (!definition.partition_keys().is_empty()).then_some(FileIndex::Partitions)
    }
}

pub fn describe(database: &str, definition: &Definition) -> Table {
    let mut table = Table::in_catalog(database, definition.name(), kind(definition));
    // A link repeats the location of its target, which is no second table.
    if table.kind == Kind::ResourceLink {
        return table;
    }
    if let Some(storage) = definition.storage_descriptor() {
        // Spark keeps a Delta table's true location here, and a placeholder in the usual field.
        let path = storage.serde_info().and_then(|serde| serde.parameters()?.get("path")).map(String::as_str);
        let usual = storage.location().filter(|uri| !uri.trim_end_matches('/').ends_with("__PLACEHOLDER__"));
        let ranked = if table.kind == Kind::Delta { [path, usual] } else { [usual, path] };
        for uri in ranked.into_iter().flatten().chain(storage.additional_locations().iter().map(String::as_str)) {
            table.claim(Location::parse(uri));
        }
    }
    table.file_index = file_index(definition);
    if let Some(metadata) = parameter(definition, METADATA_LOCATION) {
        table.claim_around(metadata);
        for key in DATA_PATHS.into_iter().chain([METADATA_PATH]) {
            table.claim(parameter(definition, key).and_then(Location::parse));
        }
    }
    table
}

/// `UpdateTable` replaces the whole definition, so every attribute that it accepts is carried over.
pub fn as_input(definition: Definition) -> TableInputBuilder {
    TableInput::builder()
        .name(definition.name)
        .set_description(definition.description)
        .set_owner(definition.owner)
        .set_last_access_time(definition.last_access_time)
        .set_last_analyzed_time(definition.last_analyzed_time)
        .retention(definition.retention)
        .set_storage_descriptor(definition.storage_descriptor)
        .set_partition_keys(definition.partition_keys)
        .set_view_original_text(definition.view_original_text)
        .set_view_expanded_text(definition.view_expanded_text)
        .set_table_type(definition.table_type)
        .set_parameters(definition.parameters)
        .set_target_table(definition.target_table)
}

pub fn pointing_at(definition: Definition, from: &str, to: &str) -> Result<TableInput, BuildError> {
    as_input(definition).parameters(METADATA_LOCATION, to).parameters("previous_metadata_location", from).build()
}

#[cfg(test)]
mod tests {
    use aws_sdk_glue::types::{SerDeInfo, StorageDescriptor, TableIdentifier};

    use super::*;

    #[test]
    fn each_writers_spelling_is_recognised() {
        let base = || Definition::builder().name("t").table_type("EXTERNAL_TABLE");
        let input = |format| StorageDescriptor::builder().input_format(format).build();
        let cases = [
            (base().parameters("table_type", "ICEBERG"), Kind::Iceberg),
            (base().parameters("table_type", "iceberg"), Kind::Iceberg),
            (base().parameters("table_type", "DELTA"), Kind::Delta),
            (base().parameters("spark.sql.sources.provider", "Delta"), Kind::Delta),
            (base().parameters("classification", "delta"), Kind::Delta),
            (
                base().parameters("classification", "delta").storage_descriptor(input("x.SymlinkTextInputFormat")),
                Kind::Unknown,
            ),
            (base().storage_descriptor(input("org.apache.hudi.hadoop.HoodieParquetInputFormat")), Kind::Unknown),
            (base().table_type("VIRTUAL_VIEW"), Kind::View),
            (
                base().parameters("table_type", "ICEBERG").target_table(TableIdentifier::builder().build()),
                Kind::ResourceLink,
            ),
            (base(), Kind::Hive),
        ];
        for (definition, expected) in cases {
            let definition = definition.build().unwrap();
            assert_eq!(kind(&definition), expected, "{definition:?}");
        }
    }

    #[test]
    fn a_placeholder_location_is_never_trusted() {
        let serde = SerDeInfo::builder().parameters("path", "s3a://b/real").build();
        let storage = StorageDescriptor::builder().location("s3://b/db/t-__PLACEHOLDER__").serde_info(serde).build();
        let definition = Definition::builder().name("t").parameters("spark.sql.sources.provider", "delta");
        let table = describe("db", &definition.storage_descriptor(storage).build().unwrap());
        assert_eq!(table.locations, [Location::parse("s3://b/real").unwrap()]);
    }
}
