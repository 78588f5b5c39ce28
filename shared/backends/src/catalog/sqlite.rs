//! The SQLite catalog of PyIceberg's `SqlCatalog` and Iceberg's JDBC catalog.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lakesweep_core::catalog::{Catalog, Entry, Inventory, Pointer, Swap};
use lakesweep_core::{Error, Location, Result};
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use tokio::task::spawn_blocking;

use super::jdbc;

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
        let name = jdbc::choose(name, &column(&connection, jdbc::NAMES).map_err(unusable)?, path)?;
        Ok(Self { connection: Arc::new(Mutex::new(connection)), name })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (connection, name) = (self.connection.clone(), self.name.clone());
        let result = spawn_blocking(move || work(&connection.lock(), &name));
        result.await?.map_err(|error| Error::request("use the SQLite catalog", error.to_string()))
    }
}

fn column(connection: &Connection, query: &str) -> rusqlite::Result<Vec<String>> {
    connection.prepare(query)?.query_map([], |row| row.get(0))?.collect()
}

fn inventory(connection: &Connection, ours: &str) -> rusqlite::Result<Inventory> {
    let read = |row: &rusqlite::Row| {
        Ok(jdbc::Row {
            catalog: row.get("catalog_name")?,
            namespace: row.get("table_namespace")?,
            table: row.get("table_name")?,
            metadata: row.get("metadata_location")?,
            kind: row.get("iceberg_type").ok(),
        })
    };
    let rows = connection.prepare(jdbc::TABLES)?.query_map([], read)?.collect::<Result<_, _>>()?;
    Ok(jdbc::inventory(ours, rows, column(connection, jdbc::NAMESPACES).unwrap_or_default()))
}

#[async_trait]
impl Catalog for Sqlite {
    async fn inventory(&self) -> Result<Inventory> {
        self.run(inventory).await
    }

    async fn pointer(&self, entry: &Entry) -> Result<Pointer> {
        let entry = entry.clone();
        let read = move |connection: &Connection, name: &str| {
            let pointer = |row: &rusqlite::Row| {
                Ok(Pointer { metadata: row.get(0)?, previous: row.get(1)?, ..Pointer::default() })
            };
            connection.query_row(jdbc::POINTER, (name, entry.database, entry.table), pointer).optional()
        };
        self.run(read).await?.ok_or_else(jdbc::left_the_catalog)
    }

    async fn swap(&self, entry: &Entry, from: &str, to: &str) -> Result<Swap> {
        let (entry, from, to) = (entry.clone(), from.to_owned(), to.to_owned());
        let update = move |connection: &Connection, name: &str| {
            connection.execute(jdbc::SWAP, (to, name, entry.database, entry.table, from))
        };
        Ok(if self.run(update).await? == 1 { Swap::Done } else { Swap::Rejected })
    }

    async fn create_scratch(&self, entry: &Entry, _: &Location, metadata_file: Option<&str>) -> Result<()> {
        let (entry, file) = (entry.clone(), metadata_file.map(str::to_owned));
        self.run(move |connection, name| {
            connection.execute(jdbc::CREATE, (name, entry.database, entry.table, file)).map(drop)
        })
        .await
    }

    async fn drop_scratch(&self, entry: &Entry) -> Result<()> {
        let entry = entry.clone();
        self.run(move |connection, name| connection.execute(jdbc::DROP, (name, entry.database, entry.table)).map(drop))
            .await
    }
}
