//! What is asked of a file: by which date, and against which cutoff.

use std::fmt;

use super::{Clock, Cutoff, Dated, Format, Layout, Period, Unit};
use crate::refusal::Refusal;
use crate::storage::Object;

/// Where a file's date comes from.
#[derive(Clone, Debug)]
pub enum Basis {
    Columns(Vec<String>, Option<Format>),
    Path(Layout),
    Modified,
}

#[derive(Clone, Debug)]
pub struct Question {
    pub basis: Basis,
    pub cutoff: Cutoff,
}

impl Basis {
    pub fn of(columns: &[String], format: Option<&Format>, layout: Option<&Layout>) -> Self {
        match layout {
            Some(layout) => Self::Path(layout.clone()),
            None if columns.is_empty() => Self::Modified,
            None => Self::Columns(columns.to_vec(), format.cloned()),
        }
    }
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Columns(names, None) => f.write_str(&names.join(", ")),
            Self::Columns(names, Some(format)) => write!(f, "{} as {format}", names.join(", ")),
            Self::Path(layout) => write!(f, "the date in {layout}"),
            Self::Modified => f.write_str("modification time"),
        }
    }
}

impl Question {
    /// The columns and their format, for something that only a column can date.
    pub fn columns(&self) -> Result<(&[String], Option<&Format>), Refusal> {
        match &self.basis {
            Basis::Columns(names, format) => Ok((names, format.as_ref())),
            _ => Err(Refusal::Undatable(
                "it is a table, and deleting its files by path or by age would break it; use `column`".into(),
            )),
        }
    }

    pub fn is_by_column(&self) -> bool {
        matches!(self.basis, Basis::Columns(..))
    }

    /// The answer, if the object's key or time gives it.
    pub fn of_object(&self, object: &Object) -> Option<Dated> {
        let period = match &self.basis {
            Basis::Columns(..) => return None,
            Basis::Path(layout) => layout.read_path(&object.key).map(|(period, _)| period),
            Basis::Modified => Period::nth(object.modified_ms, Unit::Milli, Clock::Utc),
        };
        Some(period.map_or(Dated::Unreadable, |period| self.cutoff.judge(period)))
    }
}
