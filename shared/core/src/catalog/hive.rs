//! What a catalog knows of a Hive table.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::storage::Location;

#[derive(Clone, Debug)]
pub struct HiveTable {
    pub root: Location,
    /// The name and type of each column, and then of each partition key.
    pub columns: Vec<(String, String)>,
    pub keys: Vec<(String, String)>,
    pub parameters: HashMap<String, String>,
    /// The Java class that reads its rows, and that class's settings.
    pub serde_library: String,
    pub serde_parameters: HashMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Partition {
    pub values: Vec<String>,
    pub location: Option<String>,
}

impl Partition {
    /// Its folder below the table, with the closing slash. `None` if it lies elsewhere.
    pub fn folder_in(&self, root: &Location) -> Option<String> {
        let place = Location::parse(self.location.as_deref()?)?;
        Some(format!("{}/", root.relative(&place.to_string())?))
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.values.join(", "))
    }
}

/// A partition as far as it can differ from its table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionDefinition {
    pub values: Vec<String>,
    pub location: Option<String>,
    pub parameters: Option<HashMap<String, String>>,
    /// Names and types. `None` where they are the table's.
    pub columns: Option<Vec<(String, Option<String>)>>,
    pub input_format: Option<String>,
    pub output_format: Option<String>,
    pub serde_library: Option<String>,
    pub serde_parameters: Option<HashMap<String, String>>,
    pub storage_parameters: Option<HashMap<String, String>>,
    pub compressed: bool,
    pub buckets: i32,
    pub bucket_columns: Option<Vec<String>>,
}
