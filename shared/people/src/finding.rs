//! What one object holds of a request's people.

use std::collections::{BTreeMap, BTreeSet};

use lakesweep_rows::Touched;
use serde::{Deserialize, Serialize};

use crate::people::Person;
use crate::subject::{Hit, Verdict};

/// Why an object cannot be shown to be clean.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unread {
    Archived,
    Because(String),
}

impl std::fmt::Display for Unread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Archived => "it is archived, and cannot be read",
            Self::Because(why) => why,
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    /// The people whom it certainly holds, each with a number of rows.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub people: BTreeMap<Person, u64>,
    /// The row groups that have those rows, in a Parquet file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row_groups: Option<Touched>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub near: BTreeSet<Person>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub disputed: BTreeSet<Person>,
    /// It has the bounds of a file that held somebody. Those of any column may be that person's values.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_bounds: bool,
    /// It has the bounds of a file that was gone before it could be read, and that may have held somebody.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_have_bounds: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread: Option<Unread>,
}

impl Finding {
    pub fn unread(why: impl Into<String>) -> Self {
        Self { unread: Some(Unread::Because(why.into())), ..Self::default() }
    }

    pub fn add_rows(&mut self, Hit { verdict, person }: Hit, rows: u64) {
        match verdict {
            Verdict::Certain => *self.people.entry(person).or_default() += rows,
            Verdict::Near => drop(self.near.insert(person)),
            Verdict::Disputed => drop(self.disputed.insert(person)),
        }
    }

    pub fn add_row(&mut self, hit: Hit) {
        self.add_rows(hit, 1);
    }

    /// For a hit that is no row.
    pub fn add(&mut self, hit: impl Into<Option<Hit>>) {
        hit.into().into_iter().for_each(|hit| self.add_rows(hit, 0));
    }

    pub fn holds(&self) -> bool {
        !self.people.is_empty() || self.has_bounds
    }

    /// Whether only the user can say if it holds somebody.
    pub fn is_in_question(&self) -> bool {
        !self.near.is_empty() || !self.disputed.is_empty()
    }

    pub fn is_clean(&self) -> bool {
        !self.holds() && !self.is_in_question() && !self.may_have_bounds && self.unread.is_none()
    }
}
