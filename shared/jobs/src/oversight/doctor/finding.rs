//! What the doctor reports. A problem that many tables share is one finding.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use serde::Serialize;
use strum::{Display, VariantArray, VariantNames};

/// Ordered by the harm that it can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display, VariantArray, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Check {
    Damage,
    Lifecycle,
    Optimizer,
    Overlap,
    Permission,
    Versioning,
    LakeFormation,
    StopSwitch,
    /// Something could not be looked at, for another cause than a denial.
    Unchecked,
}

impl FromStr for Check {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let name = typed.trim().to_lowercase().replace('-', "_");
        let found = <Self as VariantArray>::VARIANTS.iter().copied().find(|check| check.to_string() == name);
        found.ok_or_else(|| format!("the checks are {}", <Self as VariantNames>::VARIANTS.join(", ")))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    check: Check,
    what: String,
    fix: String,
    /// A service's own words, which may differ from table to table.
    cause: Option<String>,
}

impl Problem {
    pub fn new(check: Check, what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { check, what: what.into(), fix: fix.into(), cause: None }
    }

    pub fn is_failed_request(&self) -> bool {
        matches!(self.check, Check::Permission | Check::Unchecked)
    }

    pub fn because(self, cause: impl ToString) -> Self {
        Self { cause: Some(cause.to_string()), ..self }
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: Check,
    pub problem: String,
    pub fix: String,
    pub tables: BTreeSet<String>,
    /// The first error that showed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

#[derive(Default)]
pub struct Findings(BTreeMap<(Check, String), Finding>);

impl Findings {
    pub fn add(&mut self, table: Option<&str>, problems: impl IntoIterator<Item = Problem>) {
        for Problem { check, what, fix, cause } in problems {
            let first = Finding { check, problem: what.clone(), fix, tables: BTreeSet::new(), cause };
            self.0.entry((check, what)).or_insert(first).tables.extend(table.map(str::to_owned));
        }
    }

    pub fn finish(self) -> Vec<Finding> {
        self.0.into_values().collect()
    }
}
