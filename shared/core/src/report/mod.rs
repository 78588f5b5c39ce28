//! What a run tells people and programs. Plan and apply give the same shape.

mod archive;
mod cost;
mod leftover;
mod reason;
mod repair;
mod rewrite;

use std::collections::BTreeMap;
use std::ops::AddAssign;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::Display;

pub use self::archive::{ArchiveReport, Money};
pub use self::cost::{Cost, Request};
pub use self::leftover::LeftoverReport;
pub use self::reason::{Kept, Reason, SnapshotKept};
pub use self::repair::{Damage, FileKind, Harm, Loss, Remedy, RepairReport};
pub use self::rewrite::{ErasureReport, ErasureState, RewriteReport, Stock, UndoReport};
use crate::Error;
use crate::catalog::Kind;
use crate::policy::Engine;

/// S3 Standard in us-east-1.
const DOLLARS_PER_GIB_MONTH: f64 = 0.023;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub files: u64,
    pub bytes: u64,
}

impl Tally {
    pub fn one(bytes: u64) -> Self {
        Self { files: 1, bytes }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.files += other.files;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

pub fn add_all<K: Ord, V: AddAssign + Default>(into: &mut BTreeMap<K, V>, from: impl IntoIterator<Item = (K, V)>) {
    for (key, value) in from {
        *into.entry(key).or_default() += value;
    }
}

/// Ordered so that the worst of a table's steps is the greatest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    #[default]
    Unchanged,
    Skipped,
    Ok,
    Refused,
    Failed,
}

impl Status {
    pub fn is_trouble(self) -> bool {
        self >= Self::Refused
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TableReport {
    pub name: String,
    pub format: Kind,
    pub status: Status,
    /// Why the table was skipped or refused, or how it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub engine: Engine,
    pub rules: Vec<String>,
    pub deleted_files: u64,
    pub deleted_bytes: u64,
    pub dollars_per_month: f64,
    pub expired_snapshots: u64,
    /// Data before this is past its retention.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cutoff: Option<Timestamp>,
    /// What a commit took out of the table. The files are deleted when the history that holds them expires.
    pub dropped_files: u64,
    pub dropped_bytes: u64,
    pub dropped_partitions: u64,
    pub deleted: BTreeMap<Reason, Tally>,
    pub kept: BTreeMap<Kept, Tally>,
    pub kept_snapshots: BTreeMap<SnapshotKept, u64>,
    /// Files that would have gone, by the other table that needs them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kept_for: BTreeMap<String, Tally>,
    /// Live data is deleted with no history or version from which `undo` could bring it back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub permanent: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewrite: Option<RewriteReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub erasures: Vec<ErasureReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<UndoReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<RepairReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leftover: Option<LeftoverReport>,
    pub notes: Vec<String>,
    /// Unlike the status, it is not hidden by a refusal or a failure.
    #[serde(skip)]
    pub is_changed: bool,
    /// The stages that were stopped before they had shown any work, by name.
    #[serde(skip)]
    pub idle_stages: BTreeMap<String, (Status, String)>,
}

impl TableReport {
    pub fn new(name: &str, format: Kind) -> Self {
        Self { name: name.to_owned(), format, ..Self::default() }
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn count_deleted(&mut self, reason: Reason, tally: Tally) {
        *self.deleted.entry(reason).or_default() += tally;
        self.deleted_files += tally.files;
        self.deleted_bytes = self.deleted_bytes.saturating_add(tally.bytes);
        self.dollars_per_month = storage_cost(self.deleted_bytes);
        self.changed();
    }

    pub fn count_kept_for(&mut self, tallies: impl IntoIterator<Item = (String, Tally)>) {
        add_all(&mut self.kept_for, tallies);
    }

    pub fn count_expired(&mut self, snapshots: usize) {
        self.expired_snapshots += snapshots as u64;
        self.changed();
    }

    pub fn count_dropped(&mut self, tally: Tally) {
        self.dropped_files += tally.files;
        self.dropped_bytes = self.dropped_bytes.saturating_add(tally.bytes);
        if tally.files > 0 {
            self.changed();
        }
    }

    pub fn count_partitions(&mut self, partitions: usize) {
        self.dropped_partitions += partitions as u64;
        if partitions > 0 {
            self.changed();
        }
    }

    pub fn count_rewrite(&mut self, done: RewriteReport) {
        *self.rewrite.get_or_insert_default() += done;
        self.changed();
    }

    pub fn changed(&mut self) {
        self.status = self.status.max(Status::Ok);
        self.is_changed = true;
    }

    /// Records what stopped the table. What was done until then stays counted.
    pub fn stop(&mut self, error: &Error) {
        let status = match error {
            Error::Skipped(_) => Status::Skipped,
            Error::Refused(_) => Status::Refused,
            _ => Status::Failed,
        };
        self.settle(status, Some(error.to_string()));
    }

    fn settle(&mut self, status: Status, reason: Option<String>) {
        self.status = self.status.max(status);
        self.reason = match (self.reason.take(), reason) {
            (Some(first), Some(second)) if !first.contains(&second) => Some(format!("{first}; {second}")),
            (first, second) => first.or(second),
        };
    }

    /// Adds what a later step did to the same table.
    pub fn absorb(&mut self, later: Self) {
        self.settle(later.status, later.reason);
        self.expired_snapshots += later.expired_snapshots;
        self.archive = later.archive.or(self.archive.take());
        self.leftover = later.leftover.or(self.leftover.take());
        self.cutoff = later.cutoff.or(self.cutoff);
        later.rewrite.into_iter().for_each(|done| self.count_rewrite(done));
        self.erasures.extend(later.erasures);
        self.dropped_partitions += later.dropped_partitions;
        self.count_dropped(Tally { files: later.dropped_files, bytes: later.dropped_bytes });
        for (reason, tally) in later.deleted {
            self.count_deleted(reason, tally);
        }
        add_all(&mut self.kept, later.kept);
        add_all(&mut self.kept_snapshots, later.kept_snapshots);
        self.count_kept_for(later.kept_for);
        self.permanent |= later.permanent;
        self.is_changed |= later.is_changed;
        for note in later.notes {
            self.note(note);
        }
    }
}

/// A table that a rule matches but that none of its sections applies to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ignored {
    pub name: String,
    pub format: Kind,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunReport {
    pub run: String,
    pub dry_run: bool,
    pub started: Timestamp,
    pub finished: Timestamp,
    /// The time that a plan looked ahead to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_of: Option<Timestamp>,
    /// What stopped the run as a whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub tables: Vec<TableReport>,
    pub ignored: Vec<Ignored>,
    pub warnings: Vec<String>,
    /// Whether the stop switch was on when the run began.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stop_switch: bool,
    pub cost: Cost,
}

impl RunReport {
    pub fn close(&mut self, run: &str, dry_run: bool, started: Timestamp) {
        (self.run, self.dry_run, self.started, self.finished) = (run.to_owned(), dry_run, started, crate::clock::now());
        self.tables.sort_by(|a, b| a.name.cmp(&b.name));
    }

    pub fn is_ok(&self) -> bool {
        self.error.is_none() && !self.tables.iter().any(|table| table.status.is_trouble())
    }

    pub fn deleted(&self) -> Tally {
        let mut total = Tally::default();
        for table in &self.tables {
            total += Tally { files: table.deleted_files, bytes: table.deleted_bytes };
        }
        total
    }

    pub fn dollars_per_month(&self) -> f64 {
        self.tables.iter().fold(0.0, |sum, table| sum + table.dollars_per_month)
    }

    pub fn summary(&self) -> String {
        let mut statuses = BTreeMap::new();
        add_all(&mut statuses, self.tables.iter().map(|table| (table.status, 1)));
        let statuses = statuses.iter().rev().map(|(status, count)| format!("{count} {status}"));
        let statuses = statuses.collect::<Vec<_>>().join(", ");
        let tables = count(self.tables.len() as u64, "table");
        let tables = if statuses.is_empty() { tables } else { format!("{tables} ({statuses})") };
        let (deleted, verb) = (self.deleted(), if self.dry_run { "would delete" } else { "deleted" });
        let line = format!("{tables}: {verb} {}, {}", count(deleted.files, "file"), size(deleted.bytes));
        let dropped: u64 = self.tables.iter().map(|table| table.dropped_files).sum();
        let verb = if self.dry_run { "would drop" } else { "dropped" };
        let line =
            if dropped > 0 { format!("{line}; {verb} {} from tables", count(dropped, "aged file")) } else { line };
        let restored: u64 =
            self.tables.iter().filter_map(|table| table.undo.as_ref()).map(|undo| undo.restored_files).sum();
        let verb = if self.dry_run { "would restore" } else { "restored" };
        let line = if restored > 0 { format!("{tables}: {verb} {}", count(restored, "file")) } else { line };
        let damaged: usize =
            self.tables.iter().filter_map(|table| table.repair.as_ref()).map(|own| own.damage.len()).sum();
        let is_repair = self.tables.iter().any(|table| table.repair.is_some());
        let line = if is_repair { format!("{tables}: found {}", count(damaged as u64, "damaged file")) } else { line };
        let mut rewrite = RewriteReport::default();
        self.tables.iter().filter_map(|table| table.rewrite).for_each(|done| rewrite += done);
        let verb = if self.dry_run { "would rewrite" } else { "rewrote" };
        let line = match (rewrite.rewritten_files, rewrite.deleted_rows) {
            (0, 0) => line,
            (files, 0) => format!("{line}; {verb} {}", count(files, "file")),
            (files, rows) => format!("{line}; {verb} {} to delete {}", count(files, "file"), count(rows, "row")),
        };
        let tagged: u64 =
            self.tables.iter().filter_map(|table| table.archive.as_ref()).map(|archive| archive.tagged_files).sum();
        let verb = if self.dry_run { "would tag" } else { "tagged" };
        let line = if tagged > 0 { format!("{line}; {verb} {} for archiving", count(tagged, "file")) } else { line };
        let line = if self.stop_switch { format!("{line}; the stop switch is on") } else { line };
        self.error.as_ref().map_or_else(|| line.clone(), |error| format!("{line}; the run stopped: {error}"))
    }
}

/// `1 file`, `12,000 files`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

pub fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

pub fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(5);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power as usize];
    if power == 0 {
        format!("{bytes} B")
    } else {
        format!("{:.1} {unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
    }
}

/// In dollars a month.
pub fn storage_cost(bytes: u64) -> f64 {
    rounded(bytes as f64 / f64::from(1 << 30) * DOLLARS_PER_GIB_MONTH)
}

/// Few enough digits to read back from JSON unchanged.
pub fn rounded(amount: f64) -> f64 {
    (amount * 1e9).round() / 1e9
}

pub fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.005 { "<$0.01".to_owned() } else { format!("${amount:.2}") }
}
