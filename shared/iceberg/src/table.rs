//! An Iceberg table as its catalog shows it at one moment.

use std::borrow::Cow;
use std::collections::HashMap;

use bytes::Bytes;
use lakesweep_core::catalog::{DATA_PATHS, DELETE_ENABLED, Entry, METADATA_PATH, Pointer, inflate};
use lakesweep_core::storage::Protection;
use lakesweep_core::{Error, Location, Refusal, Result, Table, locate};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::record::Record;
use lakesweep_engine::table::VersionedTable;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::OnceCell;

use crate::metadata::{MAIN, Metadata, Patch};

pub struct IcebergTable {
    pub(crate) entry: Entry,
    pub(crate) pointer: Pointer,
    pub(crate) json: Bytes,
    pub(crate) metadata: Metadata,
    pub root: Location,
    /// That of its metadata file, once a commit has asked.
    pub(crate) protection: OnceCell<Protection>,
}

impl IcebergTable {
    pub async fn open(ctx: &Context, table: &Table) -> Result<Self> {
        let entry = table.entry()?;
        let table = Self::read(ctx, entry, ctx.catalog()?.pointer(entry).await?).await?;
        table.check()?;
        Ok(table)
    }

    /// The table as it is now, if it has changed.
    pub(crate) async fn newer(&self, ctx: &Context) -> Result<Option<Self>> {
        let pointer = ctx.catalog()?.pointer(&self.entry).await?;
        if pointer.metadata == self.pointer.metadata {
            return Ok(None);
        }
        let newer = Self::read(ctx, &self.entry, pointer).await?;
        let same = self.metadata.table_uuid.is_empty() || newer.metadata.table_uuid == self.metadata.table_uuid;
        if newer.root != self.root || !same {
            return Err(Error::Failed("the table was moved or replaced during the run".into()));
        }
        Ok(Some(newer))
    }

    pub(crate) async fn refresh(&mut self, ctx: &Context) -> Result<()> {
        self.newer(ctx).await?.into_iter().for_each(|newer| *self = newer);
        Ok(())
    }

    pub(crate) async fn read(ctx: &Context, entry: &Entry, mut pointer: Pointer) -> Result<Self> {
        if let Some(json) = pointer.json.take() {
            return Self::from_json(entry.clone(), pointer, json);
        }
        let bytes = ctx.storage.read(&locate(&pointer.metadata)?).await?;
        let json = match inflate(&bytes).map_err(|cause| Error::unreadable(&pointer.metadata, cause))? {
            Cow::Owned(json) => json.into(),
            Cow::Borrowed(_) => bytes.clone(),
        };
        Self::from_json(entry.clone(), pointer, json)
    }

    pub(crate) fn from_json(entry: Entry, pointer: Pointer, json: Bytes) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            #[serde(rename = "format-version")]
            version: u32,
        }
        let metadata = Metadata::parse(&json);
        let head = || serde_json::from_slice::<Head>(&json).ok().map(|head| head.version);
        let version = metadata.as_ref().map_or_else(|_| head(), |metadata| Some(metadata.format_version));
        if let Some(version) = version.filter(|version| !(1..=3).contains(version)) {
            return Err(Refusal::Unsupported(format!("Iceberg format version {version}")).into());
        }
        let metadata = metadata.map_err(|error| Error::unreadable(&pointer.metadata, error))?;
        if let Some(cause) = metadata.contradiction() {
            return Err(Error::unreadable(&pointer.metadata, cause));
        }
        Ok(Self { entry, pointer, json, root: locate(&metadata.location)?, metadata, protection: OnceCell::new() })
    }

    pub(crate) fn check(&self) -> Result<()> {
        // Java reads anything but `true` as false.
        if self.values("gc.enabled").any(|value| !value.trim().eq_ignore_ascii_case("true")) {
            return Err(Error::Skipped("its owner has set gc.enabled=false".into()));
        }
        let file = locate(&self.pointer.metadata)?;
        if !self.root.contains(&file) && !locate(&self.metadata_folder())?.contains(&file) {
            return Err(Refusal::MetadataElsewhere { metadata: file, root: self.root.clone() }.into());
        }
        Ok(())
    }

    /// A catalog that keeps dropped tables for a while may ask its clients to delete nothing.
    pub fn check_may_delete(&self) -> Result<()> {
        if self.pointer.parameters.get(DELETE_ENABLED).is_some_and(|value| !value.eq_ignore_ascii_case("true")) {
            return Err(Error::Skipped(format!(
                "`snapshots` and `orphans` are skipped: its catalog says {DELETE_ENABLED}=false"
            )));
        }
        Ok(())
    }

    pub async fn record(&self, ctx: &Context) -> Result<Record> {
        Record::load(&ctx.state, &self.root, &self.metadata.table_uuid).await
    }

    /// A property as the table's metadata has it, then as the catalog has it.
    pub(crate) fn values(&self, key: &str) -> impl Iterator<Item = Cow<'_, str>> {
        self.metadata.property(key).into_iter().chain(self.pointer.parameters.get(key).map(Cow::from))
    }

    pub fn numbers(&self, key: &str) -> Result<Vec<i64>, Refusal> {
        let parse = |value: Cow<str>| {
            let number = value.trim().parse().ok().filter(|number| *number >= 0);
            number.ok_or_else(|| Refusal::BadProperty {
                key: key.into(),
                value: value.into(),
                expected: "a whole number",
            })
        };
        self.values(key).map(parse).collect()
    }

    /// Where new metadata goes, spelled as the table spells it.
    pub(crate) fn metadata_folder(&self) -> String {
        match self.metadata.property(METADATA_PATH) {
            Some(path) => path.trim_end_matches('/').to_owned(),
            None => format!("{}/metadata", self.metadata.location.trim_end_matches('/')),
        }
    }

    pub fn check_athena_can_alter(&self) -> Result<(), Refusal> {
        if !self.pointer.is_governed {
            return Ok(());
        }
        Err(Refusal::NotForAthena(
            "its location is registered with Lake Formation, where Athena has no ALTER TABLE to set its properties"
                .into(),
        ))
    }

    pub fn format_version(&self) -> u32 {
        self.metadata.format_version
    }

    pub fn snapshot_ids(&self) -> impl Iterator<Item = i64> {
        self.metadata.snapshots.iter().map(|snapshot| snapshot.snapshot_id)
    }

    /// Each snapshot's whole summary, by its id. Opening a table reads only what a sweep needs of them.
    pub(crate) fn summaries(&self) -> Result<HashMap<i64, Map<String, Value>>> {
        #[derive(Deserialize)]
        struct Snapshots {
            snapshots: Option<Vec<Snapshot>>,
        }
        #[derive(Deserialize)]
        struct Snapshot {
            #[serde(rename = "snapshot-id")]
            id: i64,
            summary: Option<Map<String, Value>>,
        }
        let found: Snapshots =
            serde_json::from_slice(&self.json).map_err(|error| Error::unreadable(&self.pointer.metadata, error))?;
        Ok(found.snapshots.into_iter().flatten().map(|own| (own.id, own.summary.unwrap_or_default())).collect())
    }

    /// These snapshots as the metadata spells them.
    pub(crate) fn snapshot_texts(&self, is_wanted: impl Fn(i64) -> bool) -> Result<Vec<Value>> {
        let mut found = Vec::new();
        let read = Patch::new(&self.json)
            .and_then(|mut patch| patch.edit_by_snapshot("snapshots", |all| found = std::mem::take(all)));
        let wanted = found.iter().filter(|(id, _)| is_wanted(*id)).map(|(_, raw)| serde_json::from_str(raw.get()));
        read.and_then(|()| wanted.collect()).map_err(|error| Error::unreadable(&self.pointer.metadata, error))
    }
}

impl VersionedTable for IcebergTable {
    fn root(&self) -> &Location {
        &self.root
    }

    fn uuid(&self) -> Option<&str> {
        Some(self.metadata.table_uuid.as_str()).filter(|uuid| !uuid.is_empty())
    }

    fn extra_refs(&self) -> Vec<&str> {
        self.metadata.refs.keys().map(String::as_str).filter(|name| *name != MAIN).collect()
    }

    fn external_path(&self) -> Option<String> {
        let paths = DATA_PATHS.iter().chain([&METADATA_PATH]).filter_map(|key| self.metadata.property(key));
        paths.map(Cow::into_owned).find(|path| !Location::parse(path).is_some_and(|path| self.root.contains(&path)))
    }
}
