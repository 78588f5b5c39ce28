//! The `leftovers` section: where the folders of dropped tables are deleted, and after how long.

use std::fmt;

use serde::Deserialize;

use super::parse::{Source, one_or_many};
use super::{Age, DAY_MS, Policy};
use crate::storage::Location;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leftovers {
    /// Absolute once the policy is loaded.
    #[serde(deserialize_with = "one_or_many")]
    pub under: Vec<String>,
    pub older_than: Age,
}

impl Leftovers {
    pub fn folders(&self) -> impl Iterator<Item = Location> {
        self.under.iter().filter_map(|folder| Location::parse(folder))
    }

    pub(super) fn check(&mut self, policy: &Policy, source: &Source) -> Result<(), String> {
        if policy.all_catalogs().next().is_none() {
            return Err("it needs a `catalog`, which says what is no leftover".into());
        }
        if policy.all_catalogs().any(|(_, catalog)| !catalog.ignore_databases.is_empty()) {
            return Err("it needs every catalog to be read whole, so remove `ignore_databases`".into());
        }
        if self.older_than.shortest_ms() < DAY_MS && !policy.limits.allow_short_ages {
            return Err("`older_than` is under 24 hours, which can delete a table that is being created".into());
        }
        if self.under.is_empty() || self.under.iter().any(|folder| folder.contains('*')) {
            return Err("`under` takes one folder or a list of them, with no wildcard".into());
        }
        for folder in &mut self.under {
            *folder = Location::resolve(folder, source.folder)?.to_string();
        }
        Ok(())
    }
}

impl fmt::Display for Leftovers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "under {}: delete the folders of dropped tables after {}", self.under.join(", "), self.older_than)
    }
}
