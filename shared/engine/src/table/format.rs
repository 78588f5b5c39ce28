//! The formats whose tables have a history.

use async_trait::async_trait;
use futures::future::BoxFuture;
use lakesweep_core::dating::Basis;
use lakesweep_core::{Error, Kind, Location, Refusal, Result, Step, Storage, Table, TableReport, Terms};
use lakesweep_people::{Finding, Lookout};
use serde_json::Value;

use super::holdings::Holdings;
use super::rewritable::Rewritable;
use super::text_dates::{Aging, Dropping};
use super::{Archivable, Erasable};
use crate::repair::{Examination, Repairable};
use crate::sweep::sharing::{Inquiry, Reading};
use crate::{Context, Runner};

#[async_trait(?Send)]
pub trait TableFormat: Send + Sync {
    /// What a folder holds, if it has this format's log or metadata.
    async fn recognise(&self, storage: &dyn Storage, folder: &Location) -> Result<Option<Kind>>;

    /// The table as it is now.
    async fn open(&self, ctx: &Context, table: &Table) -> Result<Box<dyn VersionedTable>>;

    async fn rewritable(&self, ctx: &Context, table: &Table) -> Result<Box<dyn Rewritable>>;

    /// Gives the table's history to a sweep, which expires it and removes orphans as the policy says.
    async fn expire(&self, ctx: &Context, table: &Table, report: &mut TableReport, runner: Runner<'_>) -> Result<Step>;

    /// Takes the files whose rows are all old out of the table's current state.
    async fn drop_aged(&self, ctx: &Context, table: &Table, age: Aging<'_>) -> Result<Dropping>;

    /// Every data file that the table's history reaches. `basis` names the columns that date the rows, if any do.
    async fn holdings(&self, ctx: &Context, table: &Table, terms: &Terms, basis: Option<&Basis>) -> Result<Holdings>;

    /// Tells `exam` what is damaged. `None` if too little is left to read the table.
    async fn examine(&self, exam: &Examination, table: &Table) -> Result<Option<Box<dyn Repairable>>>;

    /// Visits every file that the table needs.
    fn references<'a>(&self, ctx: &'a Context, asked: Inquiry<'a>) -> BoxFuture<'a, Result<Reading<Value>>>;

    /// Looks for people in a file that only this format can read. `None` for any other file.
    fn inspect(&self, _lookout: &Lookout, _bytes: &[u8]) -> Option<Result<Finding, String>> {
        None
    }
}

/// A table as its catalog or its log shows it at one moment.
pub trait VersionedTable: Archivable + Erasable + Send + Sync {
    fn root(&self) -> &Location;

    /// Differs for another table that has taken its name or its place. `None` if the table is too old to have one.
    fn uuid(&self) -> Option<&str>;

    /// Refuses if a commit of ours might overwrite another writer's.
    fn check_writers(&self, _ctx: &Context, _table: &Table) -> Result<(), Refusal> {
        Ok(())
    }

    /// Tags, and branches other than the main one.
    fn extra_refs(&self) -> Vec<&str> {
        Vec::new()
    }

    /// A folder outside its location that the table writes to.
    fn external_path(&self) -> Option<String> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct Formats {
    pub iceberg: &'static dyn TableFormat,
    pub delta: &'static dyn TableFormat,
}

impl Formats {
    pub fn of(self, kind: Kind) -> Result<&'static dyn TableFormat> {
        match kind {
            Kind::Iceberg => Ok(self.iceberg),
            Kind::Delta => Ok(self.delta),
            other => Err(Error::Failed(format!("a {other} has no history"))),
        }
    }

    /// Delta comes first, since its tables may keep Iceberg metadata for other readers.
    pub fn all(self) -> [&'static dyn TableFormat; 2] {
        [self.delta, self.iceberg]
    }
}
