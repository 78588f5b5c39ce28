//! The scratch lake in the user's bucket and catalog: made, and removed again.

use std::sync::Arc;
use std::time::Duration;

use lakesweep_shared::catalog::{Catalog, Entry, Glue, PartitionDefinition};
use lakesweep_shared::context::Context;
use lakesweep_shared::selftest::{Check, Job, Scratch, objects_under, remove_all};
use lakesweep_shared::steps::local;
use lakesweep_shared::storage::{Location, Storage};
use lakesweep_shared::{Error, Result, clock};
use serde_json::json;
use tempfile::TempDir;

use super::tables::{self, Days, partition};
use crate::sample::sqlite;

/// S3 gives times in whole seconds, and `VACUUM` takes no age below one.
const AGE_MS: i64 = 3000;
const LONGEST_WAIT_MS: i64 = 60_000;

enum Register {
    Glue(Arc<Glue>),
    Sqlite(sqlite::Catalog),
}

pub struct Lake {
    pub scratch: Scratch,
    pub days: Days,
    pub storage: Arc<dyn Storage>,
    register: Register,
    /// Where tables are written before they are uploaded.
    staging: TempDir,
    created: Vec<Entry>,
}

fn unbuilt(error: impl std::fmt::Display) -> Error {
    Error::request("write a scratch table", error)
}

impl Lake {
    /// Without `in_glue`, the tables are entered in a catalog on local disk.
    pub async fn new(scratch: Scratch, storage: Arc<dyn Storage>, in_glue: bool) -> Result<Self> {
        let staging = tempfile::tempdir().map_err(unbuilt)?;
        let register = if in_glue {
            Register::Glue(Arc::new(Glue::of_scratch(&scratch).await))
        } else {
            Register::Sqlite(sqlite::Catalog::create(&staging.path().join("catalog.db")).map_err(unbuilt)?)
        };
        Ok(Self { scratch, days: Days::before(clock::now()), storage, register, staging, created: Vec::new() })
    }

    /// For a run that sees the scratch tables and no other.
    pub async fn context(&self, scratch: &Scratch, state: &Location) -> Result<Context> {
        Ok(match &self.register {
            Register::Glue(glue) => {
                let ctx = local::context(scratch.policy(json!({"type": "glue"}), state)?).await?;
                Context { catalog: Some(glue.clone()), ..ctx }
            }
            Register::Sqlite(_) => {
                let catalog = json!({"type": "sqlite", "path": self.staging.path().join("catalog.db")});
                local::context(scratch.policy(catalog, state)?).await?
            }
        })
    }

    pub async fn check_catalog(&self) -> Option<Check> {
        let Register::Glue(glue) = &self.register else { return None };
        let database = &self.scratch.database;
        let (right, result) = match glue.inventory().await {
            Err(error) => ("glue:GetDatabases", Err(error)),
            Ok(inventory) if inventory.databases.is_empty() => {
                ("glue:GetDatabases", Err(Error::Failed(format!("the database `{database}` does not exist"))))
            }
            Ok(inventory) => {
                let unlisted = |(_, cause): &(_, String)| Err(Error::request(format!("list `{database}`"), cause));
                ("glue:GetTables", inventory.unreadable.first().map_or(Ok(()), unlisted))
            }
        };
        Some(Check::of("list the catalog", Some(right), result))
    }

    pub async fn make(&mut self, job: Job) -> Result<()> {
        let (folder, root) = (self.staging.path().join(job.table()), self.scratch.location(job));
        let metadata_file = tables::build(&self.scratch, job, self.days, &folder).await.map_err(unbuilt)?;
        let staged = Location::resolve(&folder.to_string_lossy(), None).map_err(unbuilt)?;
        for object in objects_under(&*self.storage, &staged).await? {
            self.storage.write(&root.join(&object.key), self.storage.read(&staged.join(&object.key)).await?).await?;
        }
        let entry = self.scratch.entry(job);
        match &self.register {
            _ if !job.is_in_catalog() => Ok(()),
            Register::Sqlite(catalog) => {
                catalog.register(&entry.database, &entry.table, &metadata_file.unwrap_or_default()).map_err(unbuilt)
            }
            Register::Glue(glue) => {
                let created = glue.create_scratch(&entry, &root, metadata_file.as_deref()).await;
                // A request with no clear answer may have made it.
                self.created.extend((!created.as_ref().is_err_and(Error::is_lasting)).then(|| entry.clone()));
                created?;
                if job != Job::Partitions {
                    return Ok(());
                }
                let partitions = [self.days.old, self.days.recent].map(|day| PartitionDefinition {
                    values: vec![day.format("%F")],
                    location: Some(root.join(&partition(day)).to_string()),
                    ..PartitionDefinition::default()
                });
                glue.create_partitions(&entry, &partitions).await
            }
        }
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
        if let (Register::Glue(glue), false) = (&self.register, self.created.is_empty()) {
            let mut dropped = Ok(());
            for entry in &self.created {
                dropped = dropped.and(glue.drop_scratch(entry).await);
            }
            checks.push(Check::of("remove the tables", None, dropped));
        }
        checks.push(Check::of("remove the files", None, remove_all(&*self.storage, &self.scratch).await));
        checks
    }
}
