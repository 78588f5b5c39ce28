//! The `retention` section.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::parse::one_or_many;
use super::{Age, DayEdge, FileGlob};
use crate::dating::{Basis, Cutoff, Format, Layout, Question};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    pub delete_after: Age,
    #[serde(default)]
    pub cutoff: DayEdge,
    /// For tables: the column that dates a row, or several partition keys, from the year down.
    #[serde(default, deserialize_with = "one_or_many")]
    pub column: Vec<String>,
    pub format: Option<Format>,
    /// For folders: where a path has its date.
    pub layout: Option<Layout>,
    pub by: Option<By>,
    pub files: Option<FileGlob>,
    pub recursive: Option<bool>,
    /// Whether files that straddle the cutoff are rewritten without their aged rows.
    #[serde(default)]
    pub rows: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum By {
    Modified,
}

impl Retention {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let by_column = !self.column.is_empty();
        match [by_column, self.layout.is_some(), self.by.is_some()].into_iter().filter(|given| *given).count() {
            0 => {
                Err("`retention` needs a date to go by: `column` for a table, `layout` or `by: modified` for a folder")
            }
            2.. => Err("`retention` takes only one of `column`, `layout` and `by`"),
            _ if by_column && (self.files.is_some() || self.recursive.is_some()) => {
                Err("`files` and `recursive` are for folders, and do not go with `column`")
            }
            _ if !by_column && self.rows => Err("`rows` needs the `column` that dates a row"),
            _ if !by_column && self.format.is_some() => Err("`format` describes a `column`; a folder has a `layout`"),
            _ if self.cutoff == DayEdge::EndOfDay && !self.delete_after.is_calendar() => {
                Err("`cutoff: end_of_day` needs a `delete_after` of whole days, weeks, months or years")
            }
            _ => Ok(()),
        }
    }

    pub fn basis(&self) -> Basis {
        Basis::of(&self.column, self.format.as_ref(), self.layout.as_ref())
    }

    /// Whether a file is past its retention at the time `now`.
    pub fn question(&self, now: Timestamp, zone: &TimeZone) -> Question {
        Question { basis: self.basis(), cutoff: Cutoff::new(self.delete_after.cutoff(now, zone, self.cutoff), zone) }
    }
}
