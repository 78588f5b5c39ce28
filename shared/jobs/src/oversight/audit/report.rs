//! What an audit tells people and programs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use jiff::civil::Date;
use lakesweep_core::report::{ErasureState, Ignored};
use lakesweep_core::{Kind, Tally, count};
use lakesweep_engine::table::holdings::Pin;
use serde::{Deserialize, Serialize};
use strum::Display;

/// Ordered as a report lists them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    Overdue,
    #[default]
    Unaudited,
    Held,
    /// Its storage cannot be listed, and is not ours to delete from.
    Skipped,
    Ok,
}

/// The oldest data of a table or of a holding. Dates are in the policy's zone.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Oldest {
    pub oldest: Option<Date>,
    /// Whether `oldest` is only the day on which the object was written.
    pub oldest_is_write_time: bool,
    pub pin: Option<Pin>,
    /// The name of the tag, branch or hold.
    pub pinned_by: Option<String>,
    /// The first day on which the policy and the grace run out for any of it.
    pub due_by: Option<Date>,
    /// The day by which the oldest data, and all that is overdue, will be gone if a run is made every day.
    pub gone_by: Option<Date>,
    /// Why there is no such day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stays_because: Option<&'static str>,
}

/// The files that one thing pins.
#[derive(Clone, Debug, Serialize)]
pub struct Holding {
    #[serde(flatten)]
    pub oldest: Oldest,
    #[serde(flatten)]
    pub tally: Tally,
    pub overdue: Tally,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TableAudit {
    pub name: String,
    pub format: Kind,
    pub status: Standing,
    /// Why the table could not be audited, or not all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub rules: Vec<String>,
    pub delete_after: Option<String>,
    #[serde(flatten)]
    pub oldest: Oldest,
    pub overdue: Tally,
    /// Live files with null or unknown dates, which retention never takes.
    pub undated: Tally,
    /// Oldest first.
    pub holdings: Vec<Holding>,
    pub notes: Vec<String>,
}

impl TableAudit {
    /// A table is unaudited until its files have been looked at.
    pub fn new(name: &str, format: Kind) -> Self {
        Self { name: name.to_owned(), format, ..Self::default() }
    }
}

/// A table in which an open erasure request is past its date, or has none because something is in its way.
#[derive(Clone, Debug, Serialize)]
pub struct LateErasure {
    pub request: String,
    pub table: String,
    pub state: ErasureState,
    pub complete_by: Option<Timestamp>,
    pub blockers: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Audit {
    pub time: Timestamp,
    pub grace: String,
    /// Those in trouble first.
    pub tables: Vec<TableAudit>,
    pub uncovered: Vec<Ignored>,
    pub overdue_erasures: Vec<LateErasure>,
}

/// What an audit comes to, however many invocations it takes.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    tables: BTreeMap<Standing, u64>,
    /// The overdue tables in which an erasure is late too.
    doubly_overdue: u64,
    pub uncovered: u64,
    late_erasures: u64,
    erasing_tables: u64,
}

impl Totals {
    pub fn of(audit: &Audit) -> Self {
        let mut totals = Self::default();
        totals.add(audit);
        totals
    }

    /// Each part of an audit has tables of its own, but all the uncovered ones and all the late erasures.
    pub fn add(&mut self, part: &Audit) {
        let erasing: BTreeSet<_> = part.overdue_erasures.iter().map(|late| &late.table).collect();
        for table in &part.tables {
            *self.tables.entry(table.status).or_default() += 1;
            self.doubly_overdue += u64::from(table.status == Standing::Overdue && erasing.contains(&table.name));
        }
        (self.uncovered, self.late_erasures, self.erasing_tables) =
            (part.uncovered.len() as u64, part.overdue_erasures.len() as u64, erasing.len() as u64);
    }

    pub fn standing(&self, status: Standing) -> u64 {
        self.tables.get(&status).copied().unwrap_or(0)
    }

    /// The tables that hold data, or people, past their date.
    pub fn overdue(&self) -> u64 {
        self.standing(Standing::Overdue) + self.erasing_tables.saturating_sub(self.doubly_overdue)
    }

    pub fn is_ok(&self) -> bool {
        self.late_erasures == 0 && self.tables.keys().all(|status| *status >= Standing::Held)
    }

    pub fn summary(&self) -> String {
        let tally = |status: Standing| self.tables.get(&status).map(|tables| format!("{tables} {status}"));
        let parts = [Standing::Overdue, Standing::Unaudited, Standing::Held, Standing::Ok].map(tally);
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        let mut line = count(self.tables.values().sum(), "table");
        line.extend((!parts.is_empty()).then(|| format!(" ({})", parts.join(", "))));
        line.extend((self.uncovered > 0).then(|| format!("; {} under no rule", count(self.uncovered, "table"))));
        line.extend((self.late_erasures > 0).then(|| format!("; {} overdue", count(self.late_erasures, "erasure"))));
        line
    }
}
