//! A table's metadata file. We read the few fields that we need, and a commit patches the original JSON, so fields
//! and types that we do not know survive byte for byte.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use lakesweep_core::catalog::inflate;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

pub const MAIN: &str = "main";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub format_version: u32,
    #[serde(default, deserialize_with = "or_default")]
    pub table_uuid: String,
    pub location: String,
    pub last_updated_ms: i64,
    #[serde(default, deserialize_with = "or_default")]
    pub last_sequence_number: i64,
    pub next_row_id: Option<i64>,
    pub default_spec_id: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    pub properties: HashMap<String, Value>,
    current_snapshot_id: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    pub snapshots: Vec<Snapshot>,
    #[serde(default, deserialize_with = "or_default")]
    pub refs: BTreeMap<String, Ref>,
    #[serde(default, deserialize_with = "or_default")]
    pub metadata_log: Vec<LogEntry>,
    #[serde(default, deserialize_with = "or_default")]
    snapshot_log: Vec<Promotion>,
    #[serde(default, deserialize_with = "or_default")]
    pub statistics: Vec<Statistics>,
    #[serde(default, deserialize_with = "or_default")]
    pub partition_statistics: Vec<Statistics>,
    #[serde(default, deserialize_with = "or_default")]
    pub partition_specs: Vec<Spec>,
    /// Version 1 may have only this.
    #[serde(default, deserialize_with = "or_default")]
    partition_spec: Vec<SpecField>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: i64,
    pub parent_snapshot_id: Option<i64>,
    pub timestamp_ms: i64,
    pub manifest_list: Option<String>,
    /// Version 1 may list its manifests here.
    pub manifests: Option<Vec<String>>,
    #[serde(default, deserialize_with = "or_default")]
    pub summary: Summary,
    #[serde(default, deserialize_with = "or_default")]
    pub sequence_number: i64,
    pub schema_id: Option<i64>,
    pub first_row_id: Option<i64>,
    /// When it stopped being current, which is what its age counts from. For a head, when it was made.
    #[serde(skip)]
    pub superseded_ms: i64,
    /// When the log last shows another taking its place on `main`.
    #[serde(skip)]
    pub left_main_ms: Option<i64>,
}

/// An entry of the snapshot log: a snapshot became the head of `main`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Promotion {
    snapshot_id: i64,
    timestamp_ms: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Summary {
    total_data_files: Option<Value>,
    total_delete_files: Option<Value>,
    /// Our snapshots say it, since no total misses a manifest that holds only deletions.
    #[serde(rename = "lakesweep.manifests")]
    manifests: Option<Value>,
    /// Present if we made the snapshot only to hold a streaming writer's checkpoint mark.
    #[serde(rename = "lakesweep.marks-only")]
    marks_only: Option<IgnoredAny>,
}

impl Summary {
    pub fn is_marks_only(&self) -> bool {
        self.marks_only.is_some()
    }

    /// How many manifests the snapshot has at least.
    pub fn manifests(&self) -> usize {
        self.manifests.as_ref().and_then(|number| text(number).parse().ok()).unwrap_or(0)
    }

    /// How many files the snapshot has at least.
    pub fn files(&self) -> i64 {
        let totals = self.total_data_files.iter().chain(&self.total_delete_files);
        totals.filter_map(|total| text(total).parse().ok()).fold(0, i64::saturating_add)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Ref {
    pub snapshot_id: i64,
    pub r#type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_snapshots_to_keep: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_snapshot_age_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ref_age_ms: Option<i64>,
}

impl Ref {
    pub fn branch(snapshot_id: i64) -> Self {
        Self { snapshot_id, r#type: "branch".to_owned(), ..Self::default() }
    }

    pub fn is_tag(&self) -> bool {
        self.r#type.eq_ignore_ascii_case("tag")
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct LogEntry {
    pub timestamp_ms: i64,
    pub metadata_file: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Statistics {
    pub snapshot_id: i64,
    pub statistics_path: String,
    #[serde(default)]
    pub file_size_in_bytes: u64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Spec {
    #[serde(default)]
    pub spec_id: i64,
    pub fields: Vec<SpecField>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SpecField {
    pub name: String,
    pub field_id: Option<i64>,
    pub source_id: Option<i64>,
    #[serde(default)]
    pub transform: String,
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

fn text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

/// A view's metadata files are named as a table's are.
pub fn is_view(bytes: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct View {
        #[serde(rename = "view-uuid")]
        _uuid: IgnoredAny,
    }
    inflate(bytes).is_ok_and(|json| serde_json::from_slice::<View>(&json).is_ok())
}

/// A snapshot is current until its child is made, or until the log shows another in its place, as after a rollback.
fn date_snapshots(snapshots: &mut [Snapshot], log: &[Promotion]) {
    fn latest(times: impl Iterator<Item = (i64, i64)>) -> HashMap<i64, i64> {
        let mut latest = HashMap::new();
        for (id, time_ms) in times {
            latest.entry(id).and_modify(|known| *known = time_ms.max(*known)).or_insert(time_ms);
        }
        latest
    }
    let by_child = latest(snapshots.iter().filter_map(|child| Some((child.parent_snapshot_id?, child.timestamp_ms))));
    let by_log = latest(log.windows(2).map(|pair| (pair[0].snapshot_id, pair[1].timestamp_ms)));
    for snapshot in snapshots {
        snapshot.left_main_ms = by_log.get(&snapshot.snapshot_id).copied();
        let followed_ms = by_child.get(&snapshot.snapshot_id).copied().max(snapshot.left_main_ms);
        snapshot.superseded_ms = followed_ms.unwrap_or(i64::MIN).max(snapshot.timestamp_ms);
    }
}

impl Metadata {
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let mut metadata: Self = serde_json::from_slice(json)?;
        if let Some(current) = metadata.current_snapshot_id() {
            metadata.refs.entry(MAIN.to_owned()).or_insert_with(|| Ref::branch(current));
        }
        if metadata.partition_specs.is_empty() {
            metadata.partition_specs.push(Spec { spec_id: 0, fields: std::mem::take(&mut metadata.partition_spec) });
        }
        date_snapshots(&mut metadata.snapshots, &metadata.snapshot_log);
        Ok(metadata)
    }

    /// A snapshot and its ancestors, newest first. The bound ends the walk if broken metadata has a cycle of parents.
    pub fn ancestry(&self, head: i64) -> Vec<&Snapshot> {
        let by_id: HashMap<_, _> = self.snapshots.iter().map(|snapshot| (snapshot.snapshot_id, snapshot)).collect();
        let parent = |child: &&Snapshot| by_id.get(&child.parent_snapshot_id?).copied();
        std::iter::successors(by_id.get(&head).copied(), parent).take(by_id.len()).collect()
    }

    pub fn current_snapshot_id(&self) -> Option<i64> {
        self.current_snapshot_id.filter(|id| *id != -1)
    }

    /// The head of `main`.
    pub fn head(&self) -> Option<&Snapshot> {
        self.head_of(MAIN)
    }

    pub fn head_of(&self, branch: &str) -> Option<&Snapshot> {
        self.snapshot(self.refs.get(branch)?.snapshot_id)
    }

    pub fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().find(|snapshot| snapshot.snapshot_id == id)
    }

    pub fn property(&self, key: &str) -> Option<Cow<'_, str>> {
        self.properties.get(key).map(text)
    }

    pub fn all_statistics(&self) -> impl Iterator<Item = &Statistics> {
        self.statistics.iter().chain(&self.partition_statistics)
    }

    /// Why the current state of the table cannot be told from this file, if it cannot.
    pub fn contradiction(&self) -> Option<String> {
        let main = self.refs.get(MAIN)?.snapshot_id;
        if self.current_snapshot_id().is_some_and(|current| current != main) {
            return Some("its current snapshot is not the head of `main`".to_owned());
        }
        self.head().is_none().then(|| format!("its current snapshot {main} is not among its snapshots"))
    }
}

/// A metadata file being changed, field by field.
pub struct Patch(IndexMap<String, Box<RawValue>>);

impl Patch {
    pub fn new(json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json).map(Self)
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> serde_json::Result<Option<T>> {
        self.0.get(key).map_or(Ok(None), |raw| serde_json::from_str(raw.get()))
    }

    pub fn set(&mut self, key: &str, value: &impl Serialize) -> serde_json::Result<()> {
        self.0.insert(key.to_owned(), to_raw_value(value)?);
        Ok(())
    }

    pub fn push(&mut self, key: &str, item: &impl Serialize) -> serde_json::Result<()> {
        let mut items: Vec<Box<RawValue>> = self.get(key)?.unwrap_or_default();
        items.push(to_raw_value(item)?);
        self.set(key, &items)
    }

    /// Edits a map such as `refs` or `properties`. With no value, the entry goes.
    pub fn set_entry(&mut self, key: &str, name: &str, value: Option<&impl Serialize>) -> serde_json::Result<()> {
        let mut entries: IndexMap<String, Box<RawValue>> = self.get(key)?.unwrap_or_default();
        match value {
            Some(value) => entries.insert(name.to_owned(), to_raw_value(value)?),
            None => entries.shift_remove(name),
        };
        self.set(key, &entries)
    }

    /// Edits a list whose items each name a snapshot. The items that stay are untouched.
    pub fn edit_by_snapshot(
        &mut self,
        key: &str,
        edit: impl FnOnce(&mut Vec<(i64, Box<RawValue>)>),
    ) -> serde_json::Result<()> {
        #[derive(Deserialize)]
        struct Item {
            #[serde(rename = "snapshot-id")]
            id: i64,
        }
        let Some(items) = self.get::<Vec<Box<RawValue>>>(key)? else { return Ok(()) };
        let items = items.into_iter().map(|raw| Ok((serde_json::from_str::<Item>(raw.get())?.id, raw)));
        let mut items = items.collect::<serde_json::Result<Vec<_>>>()?;
        edit(&mut items);
        self.set(key, &items.into_iter().map(|(_, raw)| raw).collect::<Vec<_>>())
    }

    pub fn finish(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&self.0)
    }
}
