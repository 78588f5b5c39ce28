//! The scratch lake in the user's bucket and catalog: made, and removed again.

use std::sync::Arc;
use std::time::Duration;

use lakesweep_shared::catalog::{Entry, PartitionDefinition};
use lakesweep_shared::policy::Server;
use lakesweep_shared::selftest::{Check, Job, Scratch, catalog_contract, objects_under, remove_all};
use lakesweep_shared::steps::local;
use lakesweep_shared::{Context, Error, Location, Result, Storage, clock};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::tables::{self, Days, partition};
use crate::sample::sqlite;

/// S3 gives times in whole seconds, and `VACUUM` takes no age below one.
const AGE_MS: i64 = 3000;
const LONGEST_WAIT_MS: i64 = 60_000;

pub struct Lake {
    pub scratch: Scratch,
    pub days: Days,
    pub storage: Arc<dyn Storage>,
    /// As a policy would have it.
    catalog: Value,
    /// For making and dropping the tables.
    maker: Context,
    /// Where tables are written before they are uploaded.
    staging: TempDir,
    created: Vec<Entry>,
}

fn unbuilt(error: impl std::fmt::Display) -> Error {
    Error::request("write a scratch table", error.to_string())
}

/// For a run that sees the scratch tables and no other.
async fn context(scratch: &Scratch, catalog: &Value, state: &Location) -> Result<Context> {
    let only = (scratch.database.clone(), scratch.start_of_names());
    local::context_with_only(scratch.policy(catalog.clone(), state)?, Some(only)).await
}

impl Lake {
    /// With no `catalog`, the tables are entered in one on local disk.
    pub async fn new(scratch: Scratch, catalog: Option<Value>) -> Result<Self> {
        let staging = tempfile::tempdir().map_err(unbuilt)?;
        let file = staging.path().join("catalog.db");
        sqlite::Catalog::create(&file).map_err(unbuilt)?;
        let catalog = catalog.unwrap_or_else(|| json!({"type": "sqlite", "path": file}));
        let maker =
            context(&Scratch { jobs: Vec::new(), ..scratch.clone() }, &catalog, &scratch.root().join("state")).await?;
        let (days, storage) = (Days::before(clock::now()), maker.storage.clone());
        Ok(Self { scratch, days, storage, catalog, maker, staging, created: Vec::new() })
    }

    pub async fn context(&self, scratch: &Scratch, state: &Location) -> Result<Context> {
        context(scratch, &self.catalog, state).await
    }

    pub fn server(&self) -> Option<&Server> {
        self.maker.policy.catalog_named(None).map(|catalog| &catalog.server)
    }

    /// Whether AWS keeps the job's table where nobody can list it.
    pub fn is_in_table_bucket(&self, job: Job) -> bool {
        job.is_in_catalog() && matches!(self.server(), Some(Server::S3Tables { .. }))
    }

    pub async fn check_catalog(&self) -> Option<Check> {
        let (of_databases, of_tables) = match self.server()? {
            Server::Sqlite { .. } => return None,
            Server::Glue => (Some("glue:GetDatabases"), Some("glue:GetTables")),
            Server::S3Tables { .. } => (Some("s3tables:ListNamespaces"), Some("s3tables:ListTables")),
            Server::Postgres(_) | Server::Rest(_) => (None, None),
        };
        let database = &self.scratch.database;
        let (right, result) = match self.maker.catalog().ok()?.inventory().await {
            Err(error) => (of_databases, Err(error)),
            Ok(inventory) if inventory.databases.is_empty() => {
                (of_databases, Err(Error::Failed(format!("the database `{database}` does not exist"))))
            }
            Ok(inventory) => {
                let unlisted =
                    |(_, cause): &(_, String)| Err(Error::request(format!("list `{database}`"), cause.as_str()));
                (of_tables, inventory.unreadable.first().map_or(Ok(()), unlisted))
            }
        };
        Some(Check::of("list the catalog", right, result))
    }

    pub async fn make(&mut self, job: Job) -> Result<()> {
        let (catalog, entry) = (self.maker.catalog()?, self.scratch.entry(job));
        let mut root = self.scratch.location(job);
        if self.is_in_table_bucket(job) {
            self.created.push(entry.clone());
            root = catalog.reserve_scratch(&entry).await?.unwrap_or(root);
        }
        let folder = self.staging.path().join(job.table());
        let metadata_file = tables::build(&root, job, self.days, &folder).await.map_err(unbuilt)?;
        let staged = Location::resolve(&folder.to_string_lossy(), None).map_err(unbuilt)?;
        for object in objects_under(&*self.storage, &staged).await? {
            self.storage.write(&root.join(&object.key), self.storage.read(&staged.join(&object.key)).await?).await?;
        }
        if !job.is_in_catalog() {
            return Ok(());
        }
        let created = catalog.create_scratch(&entry, &root, metadata_file.as_deref()).await;
        // A request with no clear answer may have made it.
        if !created.as_ref().is_err_and(Error::is_lasting) && !self.created.contains(&entry) {
            self.created.push(entry.clone());
        }
        if created.is_err() || job != Job::Partitions {
            return created;
        }
        let partitions = [self.days.old, self.days.recent].map(|day| PartitionDefinition {
            values: vec![day.format("%F")],
            location: Some(root.join(&partition(day)).to_string()),
            ..PartitionDefinition::default()
        });
        catalog.create_partitions(&entry, &partitions).await
    }

    pub async fn try_catalog(&mut self) -> Result<()> {
        self.make(Job::Contract).await?;
        catalog_contract::run(self.maker.catalog()?, &*self.storage, &self.scratch.entry(Job::Contract)).await
    }

    /// By the server's clock, which may be ahead of ours.
    pub async fn wait_until_files_have_an_age(&self) -> Result<()> {
        let objects = objects_under(&*self.storage, &self.scratch.root()).await?;
        let newest_ms = objects.iter().map(|object| object.modified_ms).max().unwrap_or(0);
        let wait_ms = newest_ms.saturating_add(AGE_MS) - clock::now().as_millisecond();
        tokio::time::sleep(Duration::from_millis(wait_ms.clamp(0, LONGEST_WAIT_MS).unsigned_abs())).await;
        Ok(())
    }

    pub async fn remove(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        if let Ok(catalog) = self.maker.catalog()
            && !self.created.is_empty()
            && !matches!(self.server(), Some(Server::Sqlite { .. }))
        {
            let mut dropped = Ok(());
            for entry in &self.created {
                dropped = dropped.and(catalog.drop_scratch(entry).await);
            }
            checks.push(Check::of("remove the tables", None, dropped));
        }
        checks.push(Check::of("remove the files", None, remove_all(&*self.storage, &self.scratch).await));
        checks
    }
}
