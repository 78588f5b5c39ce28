//! Catalogs: which tables exist, and the compare-and-swap of an Iceberg table's metadata pointer.

mod glue;
mod glue_partition;
mod glue_scratch;
mod glue_table;
mod hive;
mod sqlite;
mod view;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub use self::glue::Glue;
pub use self::hive::{HiveTable, Partition, PartitionDefinition};
pub use self::view::{ExistingView, ViewDefinition};
use crate::policy::CatalogChoice;
use crate::storage::Location;
use crate::sweep::refusal::Refusal;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Iceberg,
    Delta,
    Hive,
    Folder,
    View,
    ResourceLink,
    Unknown,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Iceberg => "iceberg",
            Self::Delta => "delta",
            Self::Hive => "hive",
            Self::Folder => "folder",
            Self::View => "view",
            Self::ResourceLink => "resource_link",
            Self::Unknown => "unknown",
        })
    }
}

/// A table's name in its catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub database: String,
    pub table: String,
}

/// A table of the catalog, or a `paths` entry of the policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    /// `database.table`, or the path.
    pub name: String,
    pub kind: Kind,
    pub entry: Option<Entry>,
    /// Every folder that it is known to keep files in, its main location first.
    pub locations: Vec<Location>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file_index: Option<FileIndex>,
    /// The run does not cover it, and only reads it for the certificate of an erasure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_scanned: bool,
}

/// What, by the catalog's word, names a table's files. They may lie anywhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileIndex {
    /// An Iceberg metadata file.
    Metadata(String),
    Partitions,
    /// Partition projection, with the folder that its template starts with.
    Template(Location),
    /// Text files that each list data files.
    Symlinks,
}

impl Table {
    pub fn in_catalog(database: &str, table: &str, kind: Kind) -> Self {
        let entry = Entry { database: database.to_owned(), table: table.to_owned() };
        Self {
            name: format!("{database}.{table}"),
            kind,
            entry: Some(entry),
            locations: Vec::new(),
            file_index: None,
            only_scanned: false,
        }
    }

    /// What lies at a path of the policy.
    pub fn at_path(path: &str, kind: Kind) -> Self {
        let locations = Vec::from_iter(Location::parse(path));
        Self { name: path.to_owned(), kind, entry: None, locations, file_index: None, only_scanned: false }
    }

    /// The Iceberg metadata file that the catalog pointed at when it was listed.
    pub fn metadata_file(&self) -> Option<&str> {
        if let Some(FileIndex::Metadata(uri)) = &self.file_index { Some(uri) } else { None }
    }

    pub fn entry(&self) -> Result<&Entry> {
        self.entry.as_ref().ok_or_else(|| Error::Failed(format!("{} is in no catalog", self.name)))
    }

    pub fn location(&self) -> Result<&Location> {
        let unusable = || Refusal::Forbidden("the catalog gives it no location on S3 or local disk".into()).into();
        self.locations.first().ok_or_else(unusable)
    }

    fn claim(&mut self, place: Option<Location>) {
        self.locations.extend(place.filter(|place| !self.locations.contains(place)));
    }

    /// An Iceberg table lies around its metadata file, whatever else the catalog says.
    fn claim_around(&mut self, metadata_file: &str) {
        let folder = Location::parse(metadata_file).and_then(|file| file.parent());
        self.claim(folder.and_then(|folder| if folder.name() == "metadata" { folder.parent() } else { Some(folder) }));
    }
}

#[derive(Debug, Default)]
pub struct Inventory {
    pub databases: Vec<String>,
    pub tables: Vec<Table>,
    /// Databases whose tables could not be listed, each with the cause.
    pub unreadable: Vec<(String, String)>,
}

/// An Iceberg table's current metadata file.
#[derive(Clone, Debug, Default)]
pub struct Pointer {
    pub metadata: String,
    /// Properties that the catalog holds beside the table's own.
    pub parameters: std::collections::HashMap<String, String>,
    /// Whether its location is registered with Lake Formation.
    pub is_governed: bool,
}

#[derive(Debug)]
pub enum Swap {
    Done,
    /// The catalog said no: the pointer or the table's version had moved.
    Rejected,
    /// The catalog did not look at the request, and asks for it later.
    Throttled,
    /// The request may or may not take effect.
    Unknown(String),
}

#[async_trait]
pub trait Catalog: Send + Sync {
    /// Every table, including those that no rule names: the guard needs their locations.
    async fn inventory(&self) -> Result<Inventory>;

    async fn pointer(&self, entry: &Entry) -> Result<Pointer>;

    /// Moves the pointer from `from` to `to`. An error means that it certainly did not move.
    async fn swap(&self, entry: &Entry, from: &str, to: &str) -> Result<Swap>;

    async fn hive_table(&self, _entry: &Entry) -> Result<HiveTable> {
        Err(only_glue())
    }

    async fn partitions(&self, _entry: &Entry) -> Result<Vec<Partition>> {
        Err(only_glue())
    }

    /// Answers with a message for each partition that could not be removed.
    async fn drop_partitions(&self, _entry: &Entry, _partitions: &[Partition]) -> Result<Vec<String>> {
        Err(only_glue())
    }

    async fn partition_definitions(
        &self,
        _entry: &Entry,
        partitions: &[Partition],
    ) -> Result<Vec<PartitionDefinition>> {
        let bare = |partition: &Partition| PartitionDefinition {
            values: partition.values.clone(),
            location: partition.location.clone(),
            ..PartitionDefinition::default()
        };
        Ok(partitions.iter().map(bare).collect())
    }

    /// One that exists already stays as it is.
    async fn create_partitions(&self, _entry: &Entry, _partitions: &[PartitionDefinition]) -> Result<()> {
        Err(only_glue())
    }

    async fn view(&self, _entry: &Entry) -> Result<Option<ExistingView>> {
        Err(only_glue())
    }

    /// Creates a view, or replaces `existing` if nobody has changed it since it was read.
    async fn put_view(&self, _entry: &Entry, _view: &ViewDefinition, _existing: Option<&ExistingView>) -> Result<()> {
        Err(only_glue())
    }
}

fn only_glue() -> Error {
    Error::Failed("only a Glue catalog has Hive tables and views".into())
}

pub async fn open(choice: &CatalogChoice) -> Result<Arc<dyn Catalog>> {
    Ok(match choice {
        CatalogChoice::Glue { ignore_databases } => Arc::new(Glue::connect(ignore_databases.clone()).await),
        CatalogChoice::Sqlite { path, name } => Arc::new(sqlite::Sqlite::open(path, name.as_deref())?),
    })
}
