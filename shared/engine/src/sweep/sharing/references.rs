//! What one table, of any format, refers to outside its own locations.

use lakesweep_core::catalog::FileIndex;
use lakesweep_core::policy::Snapshots;
use lakesweep_core::{Error, Kind, Location, Refusal, Result, Table};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Context;

/// Is told of a URI, perhaps more than once.
pub type Visit<'a> = &'a mut (dyn FnMut(&str) + Send);

/// What a format is asked of one table.
pub struct Inquiry<'a> {
    pub table: &'a Table,
    /// The version of an earlier reading. Only what the table has gained since is then visited.
    pub since: Option<&'a Value>,
    /// How much of a log counts. With `None`, all of it does.
    pub history: Option<&'a Snapshots>,
    pub visit: Visit<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Extent {
    File,
    /// Everything below it.
    Folder,
}

/// The state of a table that has been read, under its format's name. A later reading need only tell what is new since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(Value);

#[derive(Debug)]
pub struct Reading<V> {
    /// `None` if the table has no versions, or could not be read whole.
    pub version: Option<V>,
    /// The folders that it writes its new files to. `None` if they are as before.
    pub writes_to: Option<Vec<Location>>,
    /// Why some or all of it could not be read.
    pub gap: Option<Error>,
}

impl<V> Default for Reading<V> {
    fn default() -> Self {
        Self { version: None, writes_to: None, gap: None }
    }
}

impl<V> Reading<V> {
    /// Notes a failure that would only happen again. Any other is passed on: it says nothing about the table.
    pub fn bear<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            // Its readers can read it, so it may need any file. More memory shows which.
            Err(error @ Error::Refused(Refusal::TooLarge { .. })) => Err(error),
            Err(error) if error.is_lasting() => {
                self.gap.get_or_insert(error);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    pub fn into_json(self) -> Reading<Value>
    where
        V: Serialize,
    {
        self.map(|version| json!(version))
    }

    fn map<T>(self, change: impl FnOnce(V) -> T) -> Reading<T> {
        let version = if self.gap.is_none() { self.version.map(change) } else { None };
        Reading { version, writes_to: self.writes_to, gap: self.gap }
    }
}

/// `history` is how much of a Delta table's log counts. With `None`, all of it does.
pub async fn read(
    ctx: &Context,
    table: &Table,
    since: Option<&Version>,
    history: Option<&Snapshots>,
    visit: &mut (dyn FnMut(Location, Extent) + Send),
) -> Result<Reading<Version>> {
    let mut outside = |uri: &str, extent| {
        let is_own = table.locations.iter().any(|home| home.relative(uri).is_some());
        if !is_own && let Some(place) = Location::parse(uri).filter(|place| !table.locations.contains(place)) {
            visit(place.canonical(), extent);
        }
    };
    let mut reading = Reading::default();
    match (table.kind, &table.file_index) {
        (Kind::View | Kind::ResourceLink, _) => {}
        (Kind::Iceberg | Kind::Delta, _) | (_, Some(FileIndex::Metadata(_))) => {
            let kind = if table.metadata_file().is_some() { Kind::Iceberg } else { table.kind };
            let (format, since) = (ctx.formats.of(kind)?, since.and_then(|version| version.0.get(kind.to_string())));
            let visit = &mut |uri: &str| outside(uri, Extent::File);
            let found = format.references(ctx, Inquiry { table, since, history, visit }).await?;
            reading = found.map(|version| Version(json!({kind.to_string(): version})));
        }
        (_, Some(FileIndex::Partitions)) => {
            let partitions = reading.bear(ctx.catalog()?.partitions(table.entry()?).await)?;
            for uri in partitions.into_iter().flatten().filter_map(|partition| partition.location) {
                outside(&uri, Extent::Folder);
            }
        }
        (_, Some(FileIndex::Template(folder))) => outside(&folder.to_string(), Extent::Folder),
        (_, Some(FileIndex::Symlinks)) => {
            reading.gap = Some(Error::Failed("it lists its files in symlink manifests".into()))
        }
        (_, None) => {}
    }
    Ok(reading)
}
