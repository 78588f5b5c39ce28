//! A new SQLite catalog, with the schema of Iceberg's JDBC catalog.

use std::path::Path;

use rusqlite::Connection;

use super::Built;

const SCHEMA: &str = "
    CREATE TABLE iceberg_tables (
        catalog_name TEXT, table_namespace TEXT, table_name TEXT,
        metadata_location TEXT, previous_metadata_location TEXT, iceberg_type TEXT,
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE iceberg_namespace_properties (
        catalog_name TEXT, namespace TEXT, property_key TEXT, property_value TEXT,
        PRIMARY KEY (catalog_name, namespace, property_key));";

pub struct Catalog(Connection);

impl Catalog {
    pub fn create(file: &Path) -> Built<Self> {
        let connection = Connection::open(file)?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self(connection))
    }

    pub fn register(&self, database: &str, table: &str, metadata_file: &str) -> Built {
        let insert = "INSERT INTO iceberg_tables VALUES ('default', ?, ?, ?, NULL, 'TABLE')";
        self.0.execute(insert, (database, table, metadata_file))?;
        Ok(())
    }
}
