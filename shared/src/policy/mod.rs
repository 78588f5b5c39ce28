//! The policy file: its keys, its checks, and what it asks for one table. No I/O happens here.

mod age;
mod archive;
mod compact;
mod describe;
mod parse;
mod pattern;
mod ranking;
mod retention;
mod terms;
mod validate;

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;

pub use self::age::{Age, DAY_MS, DayEdge, Moment, OlderThan};
pub use self::archive::{Archive, Class, Price, View};
pub use self::compact::{Bytes, Compact};
pub use self::parse::{Source, decode_text};
use self::parse::{at_least_one, one_or_many, section, time_zone};
pub use self::pattern::{FileGlob, Pattern};
pub use self::retention::Retention;
pub use self::terms::{DropLimit, Section, Terms};
use crate::catalog::Kind;
use crate::storage::Location;

/// A policy that has passed every check.
#[derive(Clone, Debug)]
pub struct Policy {
    pub catalog: Option<CatalogChoice>,
    pub state: Location,
    pub timezone: TimeZone,
    pub limits: Limits,
    pub athena: AthenaSettings,
    pub prices: BTreeMap<Class, Price>,
    pub rules: Vec<Rule>,
    pub holds: Vec<Hold>,
}

#[derive(Clone, Debug)]
pub enum CatalogChoice {
    Glue { ignore_databases: Vec<Pattern> },
    Sqlite { path: Location, name: Option<String> },
}

/// The file as written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "version")]
    _version: u32,
    catalog: Option<Spanned<CatalogKeys>>,
    state: Option<Spanned<String>>,
    #[serde(default = "utc", deserialize_with = "time_zone")]
    timezone: TimeZone,
    limits: Option<Spanned<Limits>>,
    athena: Option<AthenaSettings>,
    prices: Option<Spanned<BTreeMap<Class, Price>>>,
    rules: Option<Vec<Spanned<Rule>>>,
    holds: Option<Vec<Spanned<Hold>>>,
}

fn utc() -> TimeZone {
    TimeZone::UTC
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CatalogKeys {
    r#type: CatalogType,
    path: Option<String>,
    name: Option<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    ignore_databases: Vec<Pattern>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum CatalogType {
    Glue,
    Sqlite,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    pub max_drop_percent: f64,
    pub allow_short_ages: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_drop_percent: 50.0, allow_short_ages: false }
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

#[cfg(test)]
mod tests;
