//! The actions of a Delta log, as commits and checkpoints hold them.

use std::borrow::Cow;
use std::collections::HashMap;

use lakesweep_core::{Error, Location, Result};
use lakesweep_rows::Mask;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use crate::metrics::check_whole;
use crate::skim::without_statistics;

/// An `add`, a `remove` or a `cdc`, with as much as a vacuum needs.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct File {
    /// As the log spells it.
    pub path: String,
    pub size: Option<i64>,
    pub deletion_timestamp: Option<i64>,
    pub deletion_vector: Option<Box<Vector>>,
}

/// An `add`, with its partition values and statistics.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    pub path: String,
    pub size: i64,
    pub deletion_vector: Option<Vector>,
    pub partition_values: Option<HashMap<String, Option<String>>>,
    pub stats: Option<String>,
    #[serde(rename = "stats_parsed")]
    pub stats_parsed: Option<Value>,
    pub tags: Option<Value>,
    pub base_row_id: Option<i64>,
    pub default_row_commit_version: Option<i64>,
    pub modification_time: Option<i64>,
    pub clustering_provider: Option<String>,
}

/// How much is read of an `add`.
pub trait Detail: DeserializeOwned + Send + 'static {
    const STATISTICS: bool;
    /// Whether a replay takes the memory to tell of a file only once, however often it was added.
    const IS_TOLD_ONCE: bool = Self::STATISTICS;

    fn path(&self) -> &str;

    fn vector(&self) -> Option<&Vector>;
}

impl Detail for File {
    const STATISTICS: bool = false;

    fn path(&self) -> &str {
        &self.path
    }

    fn vector(&self) -> Option<&Vector> {
        self.deletion_vector.as_deref()
    }
}

impl Detail for Add {
    const STATISTICS: bool = true;

    fn path(&self) -> &str {
        &self.path
    }

    fn vector(&self) -> Option<&Vector> {
        self.deletion_vector.as_ref()
    }
}

impl File {
    /// Its own URI, and that of its deletion vector's file.
    pub fn uris(&self, root: &str) -> Result<impl Iterator<Item = String> + use<>> {
        Ok([resolve(root, &self.path)?].into_iter().chain(self.vector_file(root)?))
    }

    pub fn vector_file(&self, root: &str) -> Result<Option<String>> {
        Ok(self.deletion_vector.as_ref().map(|vector| vector.file(root)).transpose()?.flatten())
    }
}

impl Add {
    pub fn rows(&self) -> Option<u64> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Stats {
            num_records: Option<u64>,
        }
        let stats = self.stats.as_deref().and_then(|text| serde_json::from_str::<Stats>(text).ok());
        stats.and_then(|stats| stats.num_records).or_else(|| self.stats_parsed.as_ref()?["numRecords"].as_u64())
    }

    /// Keeps, of its statistics, only the number of rows.
    pub fn without_bounds(self) -> Self {
        Self { stats: self.rows().map(|rows| json!({"numRecords": rows}).to_string()), stats_parsed: None, ..self }
    }

    /// The fields that an `add` and a `remove` share.
    pub fn action(&self, data_change: bool) -> Value {
        json!({
            "path": self.path,
            "dataChange": data_change,
            "partitionValues": self.partition_values.clone().unwrap_or_default(),
            "size": self.size,
            "stats": self.stats,
            "tags": self.tags,
            "deletionVector": self.deletion_vector,
            "baseRowId": self.base_row_id,
            "defaultRowCommitVersion": self.default_row_commit_version,
        })
    }

    /// It repeats its `add` exactly: another spelling of the path, or no vector, would leave the file live.
    pub fn removal(&self, data_change: bool, time_ms: i64) -> (&'static str, Value) {
        let mut action = self.action(data_change);
        (action["deletionTimestamp"], action["extendedFileMetadata"]) = (time_ms.into(), true.into());
        ("remove", action)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vector {
    storage_type: String,
    path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<i64>,
    size_in_bytes: i64,
    cardinality: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: i64,
    pub min_writer_version: i64,
    pub reader_features: Option<Vec<String>>,
    pub writer_features: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: String,
    pub schema_string: Option<String>,
    pub partition_columns: Option<Vec<String>>,
    configuration: Option<HashMap<String, Option<String>>>,
    #[serde(flatten)]
    rest: serde_json::Map<String, Value>,
}

impl Metadata {
    pub fn property(&self, key: &str) -> Option<&str> {
        let found = self.configuration.as_ref()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        found?.1.as_deref().map(str::trim)
    }

    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.configuration.iter().flatten().filter_map(|(key, value)| Some((key.as_str(), value.as_deref()?)))
    }

    /// Only Delta's own properties. The schema can be large, and other properties can hold anything.
    pub fn settings(&self) -> Self {
        let mut configuration = self.configuration.clone();
        configuration.iter_mut().for_each(|all| all.retain(|key, _| key.to_lowercase().starts_with("delta.")));
        Self {
            id: self.id.clone(),
            schema_string: None,
            partition_columns: None,
            configuration,
            rest: serde_json::Map::new(),
        }
    }

    /// [`Metadata::settings`], and the partition columns.
    pub fn for_sweeping(&self) -> Self {
        Self { partition_columns: self.partition_columns.clone(), ..self.settings() }
    }

    pub fn with_property(&self, key: &str, value: &str) -> Self {
        let mut configuration = self.configuration.clone().unwrap_or_default();
        configuration.retain(|name, _| !name.eq_ignore_ascii_case(key));
        configuration.insert(key.to_owned(), Some(value.to_owned()));
        Self { configuration: Some(configuration), ..self.clone() }
    }

    pub fn schema(&self) -> Value {
        serde_json::from_str(self.schema_string.as_deref().unwrap_or_default()).unwrap_or(Value::Null)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.property(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sidecar {
    pub path: String,
}

/// Any JSON may be in a `commitInfo`, so nothing is assumed of its types.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CommitInfo {
    operation: Option<Value>,
    timestamp: Option<Value>,
    in_commit_timestamp: Option<Value>,
    operation_metrics: Option<Value>,
}

/// A line of a commit, or a row of a checkpoint. `A` is how much is read of an `add`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Action<A> {
    pub add: Option<A>,
    pub remove: Option<File>,
    pub cdc: Option<File>,
    /// The rare ones are boxed, so that the line of a file stays small.
    pub protocol: Option<Box<Protocol>>,
    pub meta_data: Option<Box<Metadata>>,
    pub sidecar: Option<Box<Sidecar>>,
    pub domain_metadata: Option<Box<Domain>>,
    commit_info: Option<Box<CommitInfo>>,
}

#[derive(Debug, Deserialize)]
pub struct Domain {
    pub domain: String,
    configuration: Option<Value>,
    removed: Option<bool>,
}

pub const ROW_TRACKING: &str = "delta.rowTracking";

impl Domain {
    /// Null once the domain has been removed.
    pub fn configuration(&self) -> Value {
        let text = self.configuration.as_ref().and_then(Value::as_str).filter(|_| self.removed != Some(true));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

impl<A> Commit<A> {
    /// The highest row id that it has given out.
    pub fn row_watermark(&self) -> Option<i64> {
        self.domains.iter().find(|own| own.domain == ROW_TRACKING)?.configuration()["rowIdHighWaterMark"].as_i64()
    }
}

#[derive(Debug)]
pub struct Commit<A> {
    pub adds: Vec<A>,
    pub removes: Vec<File>,
    pub changes: Vec<File>,
    pub protocol: Option<Protocol>,
    pub metadata: Option<Metadata>,
    pub operation: Option<String>,
    pub in_commit_ms: Option<i64>,
    pub domains: Vec<Domain>,
    /// The time that the commit gives itself, or else that of its file.
    pub time_ms: i64,
}

pub fn lines<A: DeserializeOwned>(bytes: &[u8]) -> impl Iterator<Item = Result<Action<A>, String>> {
    serde_json::Deserializer::from_slice(bytes).into_iter().map(|line| line.map_err(|error| error.to_string()))
}

impl<A: Detail> Commit<A> {
    pub fn parse(bytes: &[u8], modified_ms: i64) -> Result<Self, String> {
        let skimmed = (!A::STATISTICS).then(|| Self::parse_all(&without_statistics(bytes), bytes, modified_ms));
        // An error names its place in the file as it is stored.
        skimmed.and_then(Result::ok).map_or_else(|| Self::parse_all(bytes, bytes, modified_ms), Ok)
    }

    fn parse_all(bytes: &[u8], stored: &[u8], modified_ms: i64) -> Result<Self, String> {
        if bytes.trim_ascii().is_empty() {
            return Err("it is empty, or still being written".to_owned());
        }
        let (adds, removes, changes) = (Vec::new(), Vec::new(), Vec::new());
        let mut commit = Self {
            adds,
            removes,
            changes,
            protocol: None,
            metadata: None,
            operation: None,
            in_commit_ms: None,
            domains: Vec::new(),
            time_ms: modified_ms,
        };
        let mut metrics = None;
        for action in lines(bytes) {
            let action = action?;
            commit.adds.extend(action.add);
            commit.removes.extend(action.remove);
            commit.changes.extend(action.cdc);
            if let Some(protocol) = action.protocol {
                commit.protocol = Some(*protocol);
            }
            if let Some(metadata) = action.meta_data {
                commit.metadata = Some(*metadata);
            }
            commit.domains.extend(action.domain_metadata.map(|domain| *domain));
            if let Some(info) = action.commit_info {
                commit.operation = info.operation.as_ref().and_then(Value::as_str).map(str::to_owned);
                metrics = info.operation_metrics;
                commit.in_commit_ms = info.in_commit_timestamp.and_then(|time| time.as_i64());
                commit.time_ms =
                    commit.in_commit_ms.or(info.timestamp.and_then(|time| time.as_i64())).unwrap_or(modified_ms);
            }
        }
        let (operation, files) = (commit.operation.as_deref(), commit.adds.len() + commit.changes.len());
        metrics.map_or(Ok(()), |metrics| check_whole(operation, &metrics, files as u64, stored))?;
        Ok(commit)
    }
}

/// A path in the log is a URI: it is decoded exactly once, and `+` stays `+`.
pub fn resolve(root: &str, path: &str) -> Result<String> {
    if memchr::memchr2(b'%', b':', path.as_bytes()).is_none() && !path.starts_with('/') {
        return Ok([root, "/", path].concat());
    }
    let decoded =
        percent_decode_str(path).decode_utf8().map_err(|error| Error::unreadable(format!("the path {path}"), error))?;
    let scheme = path
        .split_once(":/")
        .is_some_and(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c)));
    Ok(if scheme || path.starts_with('/') { decoded.into_owned() } else { [root, "/", &decoded].concat() })
}

/// A file with one deletion vector and the same file with another are two files to the log.
pub type Identity = (u64, u64);

pub fn identity(root: &Location, uri: &str, vector: Option<&Vector>) -> Identity {
    let key = root.relative(uri).unwrap_or(uri.into());
    let text = match vector {
        Some(vector) => {
            Cow::Owned(format!("{key}\n{}{}@{:?}", vector.storage_type, vector.path_or_inline_dv, vector.offset))
        }
        None => key,
    };
    let hash = xxh3_128(text.as_bytes());
    ((hash >> 64) as u64, hash as u64)
}

impl Vector {
    /// The only one in the file of this name, which lies directly in the table's folder. `length` includes its frame.
    pub fn alone_in(name: uuid::Uuid, length: usize, rows: u64) -> Self {
        Self {
            storage_type: "u".into(),
            path_or_inline_dv: z85::encode(name.as_bytes()),
            offset: Some(1),
            size_in_bytes: length as i64 - 8,
            cardinality: rows.cast_signed(),
        }
    }

    /// The file that holds it, unless it is inline.
    pub fn file(&self, root: &str) -> Result<Option<String>> {
        const ENCODED_UUID: usize = 20;
        let text = &self.path_or_inline_dv;
        let by_uuid = || {
            let (prefix, encoded) = text.split_at_checked(text.len().checked_sub(ENCODED_UUID)?)?;
            let uuid = uuid::Uuid::from_slice(&z85::decode(encoded).ok()?).ok()?;
            Some(format!("{root}/{prefix}{}deletion_vector_{uuid}.bin", if prefix.is_empty() { "" } else { "/" }))
        };
        match self.storage_type.as_str() {
            "i" => Ok(None),
            "p" => resolve(root, text).map(Some),
            "u" if let Some(file) = by_uuid() => Ok(Some(file)),
            kind => Err(Error::unreadable(format!("the deletion vector {kind}{text}"), "it does not name a file")),
        }
    }

    pub fn mask(&self, root: &str) -> Result<Mask> {
        let rows = self.cardinality.unsigned_abs();
        if let Some(uri) = self.file(root)? {
            // The stored form has a length before it and a checksum after it, and the file starts with a version.
            return Ok(Mask::Vector {
                uri,
                offset: self.offset.unwrap_or(1).unsigned_abs(),
                length: self.size() + 8,
                rows,
            });
        }
        let mut bytes = z85::decode(&self.path_or_inline_dv)
            .map_err(|error| Error::unreadable("an inline deletion vector", error))?;
        bytes.truncate(self.size() as usize);
        Ok(Mask::Inline { bytes, rows })
    }

    /// Where it ends in that file, with its length before it and its checksum after it.
    pub fn end(&self) -> u64 {
        self.offset.unwrap_or(1).unsigned_abs().saturating_add(self.size()).saturating_add(8)
    }

    pub fn rows(&self) -> u64 {
        self.cardinality.unsigned_abs()
    }

    /// Its share of that file.
    pub fn size(&self) -> u64 {
        self.size_in_bytes.unsigned_abs()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_decoded_exactly_once() {
        let cases = [
            ("p=a%2520b/f+1", "s3://b/t/p=a%20b/f+1"),
            ("t=00:00:00/f", "s3://b/t/t=00:00:00/f"),
            ("/elsewhere/f", "/elsewhere/f"),
            ("p=é/f", "s3://b/t/p=é/f"),
            ("s3a://b/t/p=a%20b/f", "s3a://b/t/p=a b/f"),
        ];
        for (path, uri) in cases {
            assert_eq!(resolve("s3://b/t", path).unwrap(), uri);
        }
    }

    #[test]
    fn a_vector_is_found_under_its_prefix() {
        let uuid = uuid::Uuid::from_u128(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef);
        let text = format!("xy{}", z85::encode(uuid.as_bytes()));
        let vector = Vector {
            storage_type: "u".into(),
            path_or_inline_dv: text,
            offset: None,
            size_in_bytes: 1,
            cardinality: 1,
        };
        assert_eq!(vector.file("/t").unwrap(), Some(format!("/t/xy/deletion_vector_{uuid}.bin")));
    }
}
