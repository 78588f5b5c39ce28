//! The result of one check.

use std::collections::BTreeSet;

use lakesweep_core::Result;
use lakesweep_jobs::oversight::doctor::{is_denial, rights_named};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// Every job works, with one safeguard fewer.
    Warning,
    Skipped,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub status: Verdict,
    pub detail: Option<String>,
    pub missing_rights: BTreeSet<String>,
}

impl Check {
    pub fn new(name: &str, status: Verdict, detail: &str) -> Self {
        Self { name: name.to_owned(), status, detail: Some(detail.to_owned()), missing_rights: BTreeSet::new() }
    }

    /// A denial that names no right itself is put down to `right`.
    pub fn of(name: &str, right: Option<&str>, result: Result<()>) -> Self {
        let Err(error) = result else { return Self { detail: None, ..Self::new(name, Verdict::Ok, "") } };
        let said = error.to_string();
        let mut check = Self::new(name, Verdict::Failed, &said);
        if is_denial(&said) {
            check.missing_rights.extend(rights_named(&said).next().or(right).map(str::to_owned));
        }
        check
    }

    pub fn has_failed(&self) -> bool {
        self.status == Verdict::Failed
    }
}
