//! What retention took out of each table, so that it can be undone. A record is written before its change.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use lakesweep_core::catalog::PartitionDefinition;
use lakesweep_core::dating::{Basis, Cutoff, Format};
use lakesweep_core::storage::file_name;
use lakesweep_core::{Error, Location, Question, Result, Table, clock};
use serde::{Deserialize, Serialize};

use super::journal::Intent;
use crate::state::digest;
use crate::{Context, State};

/// The keys under which a commit of ours names its run and, if it is a drop or an undo, its record.
pub const RUN: &str = "lakesweep.run";
pub const LABEL: &str = "lakesweep.label";

/// Where the table's own history tells what a commit of ours removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Iceberg { table_uuid: String, snapshot: i64, parent_list: Option<String> },
    Delta { table_id: String, version: i64 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgedRows {
    columns: Vec<String>,
    format: Option<String>,
    cutoff: Timestamp,
    zone: Option<String>,
}

impl AgedRows {
    fn of(question: &Question) -> Result<Self> {
        let (columns, format) = question.columns()?;
        Ok(Self {
            columns: columns.to_vec(),
            format: format.map(ToString::to_string),
            cutoff: question.cutoff.instant,
            zone: None,
        })
    }

    pub fn question(&self) -> Result<Question> {
        let format = self.format.clone().map(Format::try_from).transpose().map_err(Error::Failed)?;
        let zone = jiff::tz::TimeZone::get(self.zone.as_deref().unwrap_or("UTC"))
            .map_err(|error| Error::Failed(error.to_string()))?;
        Ok(Question { basis: Basis::Columns(self.columns.clone(), format), cutoff: Cutoff::new(self.cutoff, &zone) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// It is not known whether the commit landed.
    Announced,
    Landed,
    Abandoned,
    Undone,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dropped {
    #[serde(skip)]
    key: String,
    pub table: Table,
    pub root: Location,
    pub fate: Fate,
    /// Of whole files.
    pub bytes: u64,
    pub files: Vec<String>,
    /// Set if the files lost only these rows.
    pub rows: Option<AgedRows>,
    pub origin: Option<Origin>,
    /// What dated the files that went whole, where columns did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<AgedRows>,
    /// When it was announced. The commit of a record that has no time bears no label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    /// For a folder: the pattern that dated its paths, or `*` if their times did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<String>,
    /// For a folder or a Hive table, whose objects are deleted at once.
    pub intent: Option<Intent>,
    pub partitions: Vec<PartitionDefinition>,
    /// Set by a repair, whose files were gone already: the Iceberg manifests that were gone too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_manifests: Option<Vec<String>>,
}

/// The `layout` of a folder whose files were dated by when they were modified.
pub const BY_MODIFIED: &str = "*";

fn folder(run: &str, table: &str) -> String {
    format!("journal/drops/{run}/{}", digest(&[table]))
}

impl Dropped {
    fn new(table: &Table, root: &Location, files: Vec<String>, bytes: u64) -> Self {
        Self {
            key: String::new(),
            table: table.clone(),
            root: root.clone(),
            fate: Fate::Announced,
            bytes,
            files,
            rows: None,
            origin: None,
            whole: None,
            time: None,
            layout: None,
            intent: None,
            partitions: Vec::new(),
            lost_manifests: None,
        }
    }

    pub fn of_files(
        table: &Table,
        root: &Location,
        files: Vec<String>,
        bytes: u64,
        question: &Question,
    ) -> Result<Self> {
        Ok(Self { whole: Some(AgedRows::of(question)?), ..Self::new(table, root, files, bytes) })
    }

    pub fn of_rows(table: &Table, root: &Location, files: Vec<String>, question: &Question) -> Result<Self> {
        Ok(Self { rows: Some(AgedRows::of(question)?), ..Self::new(table, root, files, 0) })
    }

    pub fn of_repair(table: &Table, root: &Location, files: Vec<String>, manifests: Vec<String>) -> Self {
        Self { lost_manifests: Some(manifests), ..Self::new(table, root, files, 0) }
    }

    pub fn is_of_repair(&self) -> bool {
        self.lost_manifests.is_some()
    }

    pub fn of_objects(table: &Table, intent: Intent, bytes: u64, partitions: Vec<PartitionDefinition>) -> Self {
        let record = Self::new(table, &intent.root, Vec::new(), bytes);
        Self { fate: Fate::Landed, intent: Some(intent), partitions, ..record }
    }

    /// What its commit is labelled with, so that it can be found if the run dies before it has noted where that is.
    pub fn label(&self) -> &str {
        file_name(&self.key).trim_end_matches(".json")
    }

    pub async fn announce(mut self, ctx: &Context) -> Result<Self> {
        super::switch::check(&ctx.state).await?;
        self.key = format!("{}/{}.json", folder(&ctx.run, &self.table.name), clock::new_id());
        self.time = Some(clock::now());
        super::left::LeftOutside::note(&ctx.state, &self.root, &self.files).await?;
        self.rows
            .iter_mut()
            .chain(&mut self.whole)
            .for_each(|rows| rows.zone = ctx.policy.timezone.iana_name().map(str::to_owned));
        ctx.state.save(&self.key, &self).await.map(|()| self)
    }

    /// With no origin, the commit was not made.
    pub async fn settle(mut self, ctx: &Context, origin: Option<Origin>) -> Result<()> {
        let fate = if origin.is_some() { Fate::Landed } else { Fate::Abandoned };
        self.origin = origin;
        self.mark(&ctx.state, fate).await
    }

    pub async fn mark(&mut self, state: &State, fate: Fate) -> Result<()> {
        self.fate = fate;
        state.save(&self.key, self).await
    }

    async fn all_in(state: &State, folder: &str) -> Result<Vec<Self>> {
        let objects = state.storage().children(&state.root.join(folder), "").await?.objects;
        let keys = objects
            .into_iter()
            .filter(|object| object.key.ends_with(".json"))
            .map(|object| format!("{folder}/{}", object.key));
        Self::load_all(state, keys).await
    }

    pub async fn reload(state: &State, records: Vec<Self>) -> Result<Vec<Self>> {
        Self::load_all(state, records.into_iter().map(|record| record.key)).await
    }

    async fn load_all(state: &State, keys: impl Iterator<Item = String>) -> Result<Vec<Self>> {
        let load = |key: String| async move { state.require::<Self>(&key).await.map(|record| Self { key, ..record }) };
        stream::iter(keys).map(load).buffered(16).try_collect().await
    }

    /// The records of a run, table by table.
    pub async fn of_run(state: &State, run: &str) -> Result<Vec<Vec<Self>>> {
        let (top, mut tables) = (format!("journal/drops/{run}"), Vec::new());
        for folder in state.storage().children(&state.root.join(&top), "").await?.folders {
            tables.push(Self::all_in(state, &format!("{top}/{}", folder.trim_end_matches('/'))).await?);
        }
        Ok(tables)
    }
}

/// What this run has dropped from the table as whole files, or may have.
pub async fn bytes_dropped(ctx: &Context, table: &Table) -> Result<u64> {
    let records = Dropped::all_in(&ctx.state, &folder(&ctx.run, &table.name)).await?;
    Ok(records.iter().filter(|record| record.fate != Fate::Abandoned).map(|record| record.bytes).sum())
}
