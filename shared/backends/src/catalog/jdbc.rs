//! The schema of Iceberg's JDBC catalog and PyIceberg's `SqlCatalog`, in whichever database. SQLite numbers its
//! parameters by where they first stand, so each statement has them in order.

use lakesweep_core::catalog::{FileIndex, Inventory, declared_locations};
use lakesweep_core::{Error, Kind, Location, Result, Table};

pub const NAMES: &str = "SELECT DISTINCT catalog_name FROM iceberg_tables ORDER BY 1";
/// Older catalogs lack the column `iceberg_type`.
pub const TABLES: &str = "SELECT * FROM iceberg_tables ORDER BY table_namespace, table_name";
/// An empty namespace is known only from this table, which older catalogs lack.
pub const NAMESPACES: &str = "SELECT namespace FROM iceberg_namespace_properties";
pub const POINTER: &str = "SELECT metadata_location, previous_metadata_location FROM iceberg_tables \
                           WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";
pub const SWAP: &str = "UPDATE iceberg_tables SET previous_metadata_location = metadata_location, metadata_location = $1 \
                        WHERE catalog_name = $2 AND table_namespace = $3 AND table_name = $4 AND metadata_location = $5";
pub const CREATE: &str = "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location) \
                          VALUES ($1, $2, $3, $4)";
pub const DROP: &str =
    "DELETE FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";

pub struct Row {
    pub catalog: String,
    pub namespace: String,
    pub table: String,
    pub metadata: Option<String>,
    pub kind: Option<String>,
}

/// One database can hold several catalogs, which have these `names`. `place` is what messages call it.
pub fn choose(wanted: Option<&str>, names: &[String], place: &dyn std::fmt::Display) -> Result<String> {
    match (wanted, names) {
        (name, []) => Ok(name.unwrap_or_default().to_owned()),
        (Some(name), names) if names.iter().any(|known| known == name) => Ok(name.to_owned()),
        (None, [only]) => Ok(only.clone()),
        _ => Err(Error::Policy(format!("set `catalog.name` to one of the catalogs in {place}: {}", names.join(", ")))),
    }
}

pub fn left_the_catalog() -> Error {
    Error::Failed("the table has left the catalog".into())
}

pub fn inventory(ours: &str, rows: Vec<Row>, namespaces: Vec<String>) -> Inventory {
    let mut inventory = Inventory { databases: namespaces, ..Inventory::default() };
    for row in rows {
        let kind = if row.kind.as_deref() == Some("VIEW") { Kind::View } else { Kind::Iceberg };
        let mut table = Table::in_catalog(&row.namespace, &row.table, kind);
        if row.catalog == ours {
            inventory.databases.push(row.namespace);
        } else {
            // Another catalog's table is not ours to sweep, but its files must be respected.
            (table.name, table.entry) = (format!("{}.{}", row.catalog, table.name), None);
        }
        if let Some(metadata) = row.metadata {
            let file = Location::parse(&metadata).filter(Location::is_local);
            let bytes = file.and_then(|file| std::fs::read(file.to_string()).ok());
            for place in bytes.map(|bytes| declared_locations(&bytes)).unwrap_or_default() {
                table.claim(Some(place));
            }
            table.claim_around(&metadata);
            table.file_index = Some(FileIndex::Metadata(metadata));
        }
        inventory.tables.push(table);
    }
    inventory.databases.sort();
    inventory.databases.dedup();
    inventory
}
