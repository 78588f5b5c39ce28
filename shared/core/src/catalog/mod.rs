//! Catalogs: which tables exist, and how an Iceberg table's commit becomes its current state.

mod hive;
mod metadata_file;
mod upkeep;
mod view;

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::Display;

pub use self::hive::{HiveTable, Partition, PartitionDefinition};
pub use self::metadata_file::{DATA_PATHS, METADATA_PATH, declared_locations, inflate};
pub use self::upkeep::{Checkup, Optimizer, Upkeep};
pub use self::view::{ExistingView, ViewDefinition};
use crate::refusal::Refusal;
use crate::storage::Location;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Iceberg,
    Delta,
    Hive,
    Folder,
    View,
    ResourceLink,
    #[default]
    Unknown,
}

impl Kind {
    /// Whether its rows change by commits, and earlier states can still be read.
    pub fn has_history(self) -> bool {
        matches!(self, Self::Iceberg | Self::Delta)
    }
}

/// A table's name in its catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// `None` for the default catalog.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<String>,
    /// The levels of a nested namespace are joined by dots.
    pub database: String,
    /// Those levels, where a dot may also be part of one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<String>,
    pub table: String,
}

/// What a database or a table is called across catalogs.
pub fn qualified(catalog: Option<&str>, name: &str) -> String {
    catalog.map_or_else(|| name.to_owned(), |catalog| format!("{catalog}.{name}"))
}

/// A table of the catalog, or a `paths` entry of the policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    /// `database.table`, `catalog.database.table`, or the path.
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
    /// Set for a folder that looks like a table and belongs to none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leftover: Option<Sighting>,
}

/// What a run knows of a leftover before it looks inside.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub first_reported: Timestamp,
    pub is_new: bool,
    /// The bytes of all the leftovers that are due, and of all that lies under the section's folders, as far as counted.
    pub due_bytes: u64,
    pub of_bytes: u64,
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
    fn named(name: String, kind: Kind) -> Self {
        Self { name, kind, entry: None, locations: Vec::new(), file_index: None, only_scanned: false, leftover: None }
    }

    pub fn in_catalog(database: &str, table: &str, kind: Kind) -> Self {
        let entry = Entry { database: database.to_owned(), table: table.to_owned(), ..Entry::default() };
        Self { entry: Some(entry), ..Self::named(format!("{database}.{table}"), kind) }
    }

    /// What lies at a path of the policy.
    pub fn at_path(path: &str, kind: Kind) -> Self {
        Self { locations: Vec::from_iter(Location::parse(path)), ..Self::named(path.to_owned(), kind) }
    }

    pub fn is_in_table_bucket(&self) -> bool {
        self.locations.first().is_some_and(Location::is_table_bucket)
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

    pub fn claim(&mut self, place: Option<Location>) {
        self.locations.extend(place.filter(|place| !self.locations.contains(place)));
    }

    /// An Iceberg table lies around its metadata file, whatever else the catalog says.
    pub fn claim_around(&mut self, metadata_file: &str) {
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
    /// Where a catalog puts each database's new tables, if it says.
    pub folders: Vec<(String, Location)>,
    /// Those of several catalogs that could not be listed at all.
    pub outages: Vec<Outage>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outage {
    pub catalog: Option<String>,
    pub cause: String,
    /// The buckets in which its tables had files when it was last read. `None` if they may be anywhere.
    pub reach: Option<BTreeSet<String>>,
}

impl Outage {
    /// Local disk counts as one bucket, with no name.
    pub fn check(&self, root: &Location) -> Result<(), Refusal> {
        let is_clear = self.reach.as_ref().is_some_and(|all| !all.contains(root.bucket().unwrap_or_default()));
        // A table bucket holds one table, and nothing in it is ever deleted by us.
        if is_clear || root.is_table_bucket() { Ok(()) } else { Err(Refusal::CatalogDown(self.to_string())) }
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.catalog {
            Some(name) => write!(f, "the catalog `{name}` could not be listed: {}", self.cause),
            None => write!(f, "the default catalog could not be listed: {}", self.cause),
        }
    }
}

/// An Iceberg table's current metadata file.
#[derive(Clone, Debug, Default)]
pub struct Pointer {
    pub metadata: String,
    /// Properties that the catalog holds beside the table's own.
    pub parameters: HashMap<String, String>,
    /// Whether its location is registered with Lake Formation.
    pub is_governed: bool,
    /// The file before it, if the catalog remembers that.
    pub previous: Option<String>,
    /// The metadata itself, if the catalog has sent it.
    pub json: Option<Bytes>,
    pub protocol: Protocol,
}

/// How a catalog takes a commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// We write the metadata file, and [`Catalog::swap`] moves the pointer to it.
    #[default]
    Swap,
    /// The catalog writes it, from what [`Catalog::update`] sends.
    Updates,
}

/// The table property by which a catalog says that its clients are to delete no file.
pub const DELETE_ENABLED: &str = "s3.delete-enabled";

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

    /// Sends the REST protocol's requirements and updates. An error means that they certainly had no effect.
    async fn update(&self, _entry: &Entry, _commit: &serde_json::Value) -> Result<Swap> {
        Err(Error::Failed("only a REST catalog takes updates".into()))
    }

    /// Makes a table's files reachable, where that takes keys other than our own.
    async fn admit(&self, _table: &Table) -> Result<()> {
        Ok(())
    }

    /// When the catalog itself deletes what the table no longer needs. `None` if it does not say.
    async fn upkeep(&self, _entry: &Entry) -> Result<Option<Upkeep>> {
        Ok(None)
    }

    /// For the doctor. Optimizers are asked about only if that is wanted, which takes a right of its own.
    async fn checkup(&self, _table: &Table, _with_optimizers: bool) -> Checkup {
        Checkup::default()
    }

    /// For a self-test, as the next two are: the place of a new table, if the catalog chooses it.
    async fn reserve_scratch(&self, _entry: &Entry) -> Result<Option<Location>> {
        Ok(None)
    }

    /// An Iceberg table or, with no metadata file, a Hive table that is partitioned by `day`.
    async fn create_scratch(&self, _entry: &Entry, _root: &Location, _metadata_file: Option<&str>) -> Result<()> {
        Err(Error::Failed("this catalog takes no scratch table".into()))
    }

    async fn drop_scratch(&self, _entry: &Entry) -> Result<()> {
        Ok(())
    }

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
