//! The `compact` section.

use std::fmt;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::parse::one_or_many;
use super::{Age, Archive, DayEdge};
use crate::dating::{Basis, Cutoff, Format, Question};
use crate::report::size;

const MOST_ZORDER_COLUMNS: usize = 8;

/// A number of bytes as people type it. A megabyte is 2^20 bytes, as it is to Spark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Bytes(pub u64);

impl TryFrom<String> for Bytes {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let plain = text.trim().to_lowercase();
        let (number, unit) = plain.split_at(plain.find(|c: char| !c.is_ascii_digit()).unwrap_or(plain.len()));
        let unit = unit.trim().trim_end_matches('b').trim_end_matches('i');
        let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
        let bytes = power.zip(number.parse::<u64>().ok()).and_then(|(power, n)| n.checked_mul(1 << (10 * power)));
        bytes.map(Self).ok_or_else(|| {
            format!("`{text}` is not a size; write a `target_size`, `max_bytes` or `task_size` like 128MB or 1GB")
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Compact {
    #[serde(deserialize_with = "one_or_many")]
    column: Vec<String>,
    format: Option<Format>,
    /// Only files whose rows are all this recent are rewritten.
    within: Option<Age>,
    #[serde(deserialize_with = "one_or_many")]
    pub zorder_by: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub sort_by: Vec<String>,
    pub target_size: Option<Bytes>,
    /// Younger files may be a part of what is still being written, and are left alone.
    pub min_age: Option<Age>,
    /// The most that one run compacts of one table.
    pub max_bytes: Option<Bytes>,
    /// The fewest small files of a partition that are worth a rewrite.
    pub min_files: u32,
}

impl Default for Compact {
    fn default() -> Self {
        Self {
            column: Vec::new(),
            format: None,
            within: None,
            zorder_by: Vec::new(),
            sort_by: Vec::new(),
            target_size: None,
            min_age: None,
            max_bytes: None,
            min_files: 2,
        }
    }
}

impl Compact {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        if self.within.is_some() && self.column.is_empty() {
            Err("`compact.within` needs the `column` that dates a row")
        } else if self.within.is_none() && (!self.column.is_empty() || self.format.is_some()) {
            Err("`compact.column` serves only `within`; add that, or remove `column` and `format`")
        } else if self.min_files < 2 {
            Err("`compact.min_files` must be at least 2")
        } else if self.target_size.is_some_and(|Bytes(bytes)| !(1 << 20..=1 << 30).contains(&bytes)) {
            Err("`compact.target_size` must be from 1MB to 1GB")
        } else if self.max_bytes.is_some_and(|Bytes(bytes)| bytes < 1 << 20) {
            Err("`compact.max_bytes` must be 1MB or more")
        } else if !self.zorder_by.is_empty() && !self.sort_by.is_empty() {
            Err("`compact` takes `sort_by` or `zorder_by`, and not both")
        } else if self.zorder_by.len() > MOST_ZORDER_COLUMNS {
            Err("`compact.zorder_by` takes 8 columns at most")
        } else {
            Ok(())
        }
    }

    /// Whether it asks for something that only the native engine does.
    pub fn is_native_only(&self) -> bool {
        !self.sort_by.is_empty() || self.min_age.is_some() || self.max_bytes.is_some()
    }

    /// Whether a file is too old to compact, if any is.
    pub fn question(&self, now: Timestamp, zone: &TimeZone) -> Option<Question> {
        let cutoff = Cutoff::new(self.within.as_ref()?.cutoff(now, zone, DayEdge::StartOfDay), zone);
        Some(Question { basis: Basis::of(&self.column, self.format.as_ref(), None), cutoff })
    }

    pub fn warning(&self, archive: &Archive) -> Option<String> {
        let after = &archive.tiers.first()?.after;
        self.within.as_ref().is_none_or(|within| within.may_exceed(after)).then(|| {
            format!("it may compact data older than {after}, and a rewritten file is archived later; set a shorter `compact.within`")
        })
    }
}

impl fmt::Display for Compact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("compact small files")?;
        self.within.iter().try_for_each(|within| write!(f, " of the last {within} by {}", self.column.join(", ")))?;
        self.target_size.iter().try_for_each(|Bytes(bytes)| write!(f, " to {}", size(*bytes)))?;
        self.min_age.iter().try_for_each(|age| write!(f, ", once they are {age} old"))?;
        self.max_bytes.iter().try_for_each(|Bytes(bytes)| write!(f, ", up to {} a run", size(*bytes)))?;
        if !self.sort_by.is_empty() {
            write!(f, ", sorted by {}", self.sort_by.join(", "))?;
        }
        if self.zorder_by.is_empty() { Ok(()) } else { write!(f, ", in Z-order of {}", self.zorder_by.join(", ")) }
    }
}
