//! What a table format must tell a sweep.

use async_trait::async_trait;
use jiff::Timestamp;
use lakesweep_core::{Deadline, Location, Result, Step, TableReport};

use super::guard::Approved;
use super::journal::Intent;
use super::survey::Survey;

/// What a listed file that no metadata refers to may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stray {
    Plain,
    /// Never an orphan.
    Hidden,
    /// Proof that another table lives here.
    Foreign,
    /// An orphan, unless [`History::inspect`] finds that it is another table's.
    Suspect,
}

#[async_trait(?Send)]
pub trait History: Send + Sync {
    fn root(&self) -> &Location;

    /// The time before which history expires, if any does.
    fn cutoff(&self) -> Option<Timestamp>;

    /// Whether there may be expired history. If not, and no orphan pass is due, nothing more is read.
    fn has_work(&self) -> bool;

    /// Whether a commit of an earlier run has landed unseen, and [`History::catch_up`] must look at what it did.
    async fn has_unchecked_commit(&self) -> Result<bool> {
        Ok(false)
    }

    /// Whether the table is to be changed even if no file is to go.
    fn commits(&self) -> bool;

    /// Tells the survey of every live file, then of the expired ones. A later call adds what it has not yet told.
    async fn trace(&mut self, survey: &mut Survey, deadline: Deadline) -> Result<Step>;

    /// Learns of commits made since the table was opened. What is to expire can only shrink.
    async fn refresh(&mut self) -> Result<()>;

    /// [`History::refresh`] before the trace, for a format that is opened before its lease is taken.
    async fn catch_up(&mut self, _: &Approved, _: &mut TableReport) -> Result<()> {
        Ok(())
    }

    fn classify(&self, key: &str) -> Stray;

    /// Refuses if the file at `key` shows that someone else uses this location.
    async fn inspect(&self, key: &str) -> Result<()>;

    /// The same for the places that the listing, if there was one, did not show.
    async fn inspect_unlisted(&self, _root_was_listed: bool) -> Result<()> {
        Ok(())
    }

    /// Finds the name of a file for which [`Survey::is_missing`] holds.
    async fn find_missing(&self, survey: &Survey) -> Result<Option<String>>;

    /// Removes the expired history from the table's metadata. When this returns, the survey knows every live file.
    async fn commit(&mut self, survey: &mut Survey, intent: &Intent, report: &mut TableReport) -> Result<()>;

    /// The part of [`History::commit`] that keeps streaming writers' checkpoint marks, for when Athena does the rest.
    async fn carry_marks(&mut self, _intent: &Intent) -> Result<()> {
        Ok(())
    }

    /// Says what expires and what stays.
    fn describe(&self, report: &mut TableReport);

    /// For [`super::record::Record::quiet`], once everything that was due is gone.
    fn quiet(&self) -> Option<serde_json::Value> {
        None
    }

    /// The progress of [`History::trace`], for [`History::restore`] in another invocation.
    fn save(&self) -> Result<serde_json::Value>;

    fn restore(&mut self, saved: serde_json::Value) -> Result<()>;
}
