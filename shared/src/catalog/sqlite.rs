//! The SQLite catalog of PyIceberg's `SqlCatalog` and Iceberg's JDBC catalog.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use tokio::task::spawn_blocking;

use super::{Catalog, Entry, FileIndex, Inventory, Kind, Pointer, Swap, Table};
use crate::formats::iceberg::declared_locations;
use crate::storage::Location;
use crate::{Error, Result};

const THE_TABLE: &str = "catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3";

pub struct Sqlite {
    connection: Arc<Mutex<Connection>>,
    /// One file can hold several catalogs. This is ours.
    name: String,
}

impl Sqlite {
    pub fn open(path: &Location, name: Option<&str>) -> Result<Self> {
        let unusable =
            |cause| Error::Policy(format!("the catalog {path} is not a readable Iceberg SQLite catalog: {cause}"));
        let connection =
            Connection::open_with_flags(path.to_string(), OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(unusable)?;
        connection.busy_timeout(Duration::from_secs(30)).map_err(unusable)?;
        let names =
            column(&connection, "SELECT DISTINCT catalog_name FROM iceberg_tables ORDER BY 1").map_err(unusable)?;
        let name = match (name, names.as_slice()) {
            (name, []) => name.unwrap_or_default().to_owned(),
            (Some(name), names) if names.iter().any(|known| known == name) => name.to_owned(),
            (None, [only]) => only.clone(),
            _ => {
                let names = names.join(", ");
                return Err(Error::Policy(format!("set `catalog.name` to one of the catalogs in {path}: {names}")));
            }
        };
        Ok(Self { connection: Arc::new(Mutex::new(connection)), name })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (connection, name) = (self.connection.clone(), self.name.clone());
        let result = spawn_blocking(move || work(&connection.lock().unwrap_or_else(PoisonError::into_inner), &name));
        result.await?.map_err(|error| Error::request("use the SQLite catalog", error))
    }
}

fn column(connection: &Connection, query: &str) -> rusqlite::Result<Vec<String>> {
    connection.prepare(query)?.query_map([], |row| row.get(0))?.collect()
}

fn inventory(connection: &Connection, ours: &str) -> rusqlite::Result<Inventory> {
    let mut inventory = Inventory::default();
    let mut statement = connection.prepare("SELECT * FROM iceberg_tables ORDER BY table_namespace, table_name")?;
    let typed = statement.column_index("iceberg_type").is_ok();
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let (catalog, database): (String, String) = (row.get("catalog_name")?, row.get("table_namespace")?);
        let view = typed && row.get::<_, Option<String>>("iceberg_type")?.as_deref() == Some("VIEW");
        let kind = if view { Kind::View } else { Kind::Iceberg };
        let mut table = Table::in_catalog(&database, &row.get::<_, String>("table_name")?, kind);
        if catalog == ours {
            inventory.databases.push(database);
        } else {
            // Another catalog's table is not ours to sweep, but its files must be respected.
            (table.name, table.entry) = (format!("{catalog}.{}", table.name), None);
        }
        if let Some(metadata) = row.get::<_, Option<String>>("metadata_location")? {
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
    // An empty namespace is known only from this table, which older catalogs lack.
    inventory
        .databases
        .extend(column(connection, "SELECT namespace FROM iceberg_namespace_properties").unwrap_or_default());
    inventory.databases.sort();
    inventory.databases.dedup();
    Ok(inventory)
}

#[async_trait]
impl Catalog for Sqlite {
    async fn inventory(&self) -> Result<Inventory> {
        self.run(inventory).await
    }

    async fn pointer(&self, entry: &Entry) -> Result<Pointer> {
        let entry = entry.clone();
        let read = move |connection: &Connection, name: &str| {
            let query = format!("SELECT metadata_location FROM iceberg_tables WHERE {THE_TABLE}");
            connection.query_row(&query, (name, entry.database, entry.table), |row| row.get(0)).optional()
        };
        let metadata = self.run(read).await?.ok_or_else(|| Error::Failed("the table has left the catalog".into()))?;
        Ok(Pointer { metadata, ..Pointer::default() })
    }

    async fn swap(&self, entry: &Entry, from: &str, to: &str) -> Result<Swap> {
        let (entry, from, to) = (entry.clone(), from.to_owned(), to.to_owned());
        let update = move |connection: &Connection, name: &str| {
            let statement = format!(
                "UPDATE iceberg_tables SET previous_metadata_location = ?4, metadata_location = ?5 \
                 WHERE {THE_TABLE} AND metadata_location = ?4"
            );
            connection.execute(&statement, (name, entry.database, entry.table, from, to))
        };
        Ok(if self.run(update).await? == 1 { Swap::Done } else { Swap::Rejected })
    }
}
