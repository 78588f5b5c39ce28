//! The policy file: its keys, its checks, and what it asks for one table. No I/O happens here.

mod address;
mod age;
mod archive;
mod catalog;
mod compact;
mod describe;
mod engine;
mod leftovers;
mod parse;
mod pattern;
mod ranking;
mod retention;
mod secret;
mod terms;
#[cfg(test)]
mod tests;
mod validate;

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;

pub use self::address::check_private;
pub use self::age::{Age, DAY_MS, DayEdge, Moment, OlderThan};
use self::archive::Price;
pub use self::archive::{Archive, Class, View};
use self::catalog::CatalogKeys;
pub use self::catalog::{Account, CatalogChoice, Login, PostgresSettings, RestSettings, Server};
pub use self::compact::{Bytes, Compact};
pub use self::engine::check_vacuum;
pub use self::leftovers::Leftovers;
pub use self::parse::{LARGEST_POLICY, Source, decode_text};
use self::parse::{at_least_one, one_or_many, section, time_zone};
pub use self::pattern::{FileGlob, Pattern};
pub use self::retention::Retention;
pub use self::secret::{Secret, Setting};
pub use self::terms::{DropLimit, Section, Terms};
use crate::catalog::{Kind, Table};
use crate::storage::Location;

/// A policy that has passed every check.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The default catalog, whose tables go by `database.table`.
    pub catalog: Option<CatalogChoice>,
    /// The others, whose tables go by `catalog.database.table`.
    pub catalogs: BTreeMap<String, CatalogChoice>,
    pub state: Location,
    pub timezone: TimeZone,
    pub limits: Limits,
    pub athena: AthenaSettings,
    pub prices: BTreeMap<Class, Price>,
    pub rules: Vec<Rule>,
    pub holds: Vec<Hold>,
    pub leftovers: Option<Leftovers>,
}

impl Policy {
    /// Each with its name, which the default catalog lacks.
    pub fn all_catalogs(&self) -> impl Iterator<Item = (Option<&str>, &CatalogChoice)> {
        let named = self.catalogs.iter().map(|(name, choice)| (Some(name.as_str()), choice));
        self.catalog.iter().map(|choice| (None, choice)).chain(named)
    }

    pub fn catalog_named(&self, name: Option<&str>) -> Option<&CatalogChoice> {
        name.map_or(self.catalog.as_ref(), |name| self.catalogs.get(name))
    }

    pub fn catalog_of(&self, table: &Table) -> Option<&CatalogChoice> {
        self.catalog_named(table.entry.as_ref()?.catalog.as_deref())
    }

    /// The catalog whose name a pattern starts with. `None` for the default one.
    pub fn catalog_in(&self, pattern: &Pattern) -> Option<&str> {
        self.catalogs.keys().map(String::as_str).find(|name| pattern.starts_with(name))
    }
}

/// The file as written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "version")]
    _version: u32,
    catalog: Option<Spanned<CatalogKeys>>,
    catalogs: Option<BTreeMap<String, Spanned<CatalogKeys>>>,
    state: Option<Spanned<String>>,
    #[serde(default = "utc", deserialize_with = "time_zone")]
    timezone: TimeZone,
    limits: Option<Spanned<Limits>>,
    athena: Option<AthenaSettings>,
    prices: Option<Spanned<BTreeMap<Class, Price>>>,
    rules: Option<Vec<Spanned<Rule>>>,
    holds: Option<Vec<Spanned<Hold>>>,
    #[serde(default, deserialize_with = "section")]
    leftovers: Option<Spanned<Leftovers>>,
}

fn utc() -> TimeZone {
    TimeZone::UTC
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    pub max_drop_percent: f64,
    pub allow_short_ages: bool,
    /// How much of a large table's files one function is given.
    pub task_size: Bytes,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_drop_percent: 50.0, allow_short_ages: false, task_size: Bytes(512 << 20) }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct AthenaSettings {
    pub workgroup: String,
    /// Where results go, for a workgroup that does not say.
    pub output_location: Option<String>,
    /// How often one statement is sent while Athena asks for more runs.
    pub max_rounds: u32,
}

impl Default for AthenaSettings {
    fn default() -> Self {
        Self { workgroup: "primary".to_owned(), output_location: None, max_rounds: 50 }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(default)]
    pub name: String,
    #[serde(default, deserialize_with = "one_or_many")]
    pub tables: Vec<Pattern>,
    /// Absolute once the policy is loaded.
    #[serde(default, deserialize_with = "one_or_many")]
    pub paths: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub except: Vec<Pattern>,
    /// Empty means every format.
    #[serde(default, deserialize_with = "one_or_many")]
    pub formats: Vec<Kind>,
    pub engine: Option<Engine>,
    /// In place of that of `limits`.
    #[serde(default, deserialize_with = "section")]
    pub max_drop_percent: Option<f64>,
    #[serde(default, deserialize_with = "section")]
    pub snapshots: Option<Snapshots>,
    #[serde(default, deserialize_with = "section")]
    pub orphans: Option<Orphans>,
    #[serde(default, deserialize_with = "section")]
    pub keep_at_least: Option<Age>,
    #[serde(default, deserialize_with = "section")]
    pub retention: Option<Retention>,
    #[serde(default, deserialize_with = "section")]
    pub archive: Option<Archive>,
    #[serde(default, deserialize_with = "section")]
    pub compact: Option<Compact>,
    #[serde(default, deserialize_with = "section")]
    pub delta: Option<DeltaSettings>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct DeltaSettings {
    /// The author's word that no other writer can overwrite a commit on S3.
    pub safe_writers: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    #[default]
    Native,
    Athena,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Snapshots {
    pub older_than: Option<Spanned<OlderThan>>,
    #[serde(deserialize_with = "at_least_one")]
    pub keep_last: Option<u32>,
    pub delete_files: bool,
    pub override_table: bool,
    /// Set by an erasure: a Delta log whose owner has not said otherwise is kept only as long as the data.
    #[serde(skip)]
    pub log_follows_data: bool,
}

impl Default for Snapshots {
    fn default() -> Self {
        Self { older_than: None, keep_last: None, delete_files: true, override_table: false, log_follows_data: false }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Orphans {
    pub older_than: Option<Spanned<OlderThan>>,
    /// The least time between two listings of a table.
    pub every: Option<Age>,
}

impl Orphans {
    pub fn cutoff(&self, now: Timestamp, zone: &TimeZone) -> Timestamp {
        self.older_than.as_ref().map_or_else(|| Age::days(3).before(now, zone), |age| age.value.cutoff(now, zone))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hold {
    pub name: String,
    #[serde(default, deserialize_with = "one_or_many")]
    pub tables: Vec<Pattern>,
    /// Absolute once the policy is loaded.
    #[serde(default, deserialize_with = "one_or_many")]
    pub paths: Vec<String>,
}
