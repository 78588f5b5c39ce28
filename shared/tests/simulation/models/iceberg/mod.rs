//! An Iceberg table, as its current metadata and what each of its snapshots holds.

pub mod avro;
mod manifests;
mod writer;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use self::manifests::{File, Manifest};
pub use self::writer::write_guest;
use super::{Model, garbage};
use crate::data::{Content, Row};
use crate::lake::Lake;

#[derive(Clone, Default)]
struct Snapshot {
    parent: Option<i64>,
    time_ms: i64,
    list: String,
    manifests: Vec<Manifest>,
}

pub struct Iceberg {
    pointer: String,
    metadata: Value,
    /// Those that the metadata has now.
    snapshots: BTreeMap<i64, Snapshot>,
    /// When the writer last moved main away from a snapshot.
    left_ms: BTreeMap<i64, i64>,
    /// The objects of the snapshots that it had once.
    expired: BTreeSet<String>,
    /// The once dropped rows that the writer has deleted, each with the sequence number before that.
    deleted_after: Vec<(i64, Row)>,
    /// The refs that a REST catalog has dropped with their snapshots, and that the product must put back.
    owed: BTreeMap<String, (Value, Snapshot)>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Snapshot {
    fn files(&self) -> impl Iterator<Item = &File> {
        self.manifests.iter().flat_map(|manifest| &manifest.files)
    }

    fn data_files(&self) -> impl Iterator<Item = &File> {
        self.files().filter(|file| file.is_data)
    }

    fn objects(&self) -> impl Iterator<Item = &String> {
        let manifests = self.manifests.iter().map(|manifest| &manifest.uri);
        [&self.list].into_iter().chain(manifests).chain(self.files().map(|file| &file.uri))
    }

    /// Each row of a data file that a reader sees, with its place.
    fn visible(&self, lake: &Lake, data: &File) -> Vec<(usize, Row)> {
        let mut rows: Vec<_> = lake.rows(&data.uri).iter().copied().enumerate().collect();
        for delete in self.files().filter(|file| !file.is_data && file.partition == data.partition) {
            rows.retain(|(place, row)| match &lake.contents[&delete.uri] {
                Content::Positions(rows) => {
                    !(data.sequence <= delete.sequence && rows.contains(&(data.uri.clone(), *place)))
                }
                Content::Id(id) => !(data.sequence < delete.sequence && *id == row.id),
                Content::Rows(_) => panic!("{} is listed as deletes, but holds data", delete.uri),
            });
        }
        rows
    }

    fn rows_of(&self, lake: &Lake, data: &File) -> Vec<Row> {
        self.visible(lake, data).into_iter().map(|(_, row)| row).collect()
    }

    fn rows(&self, lake: &Lake) -> Vec<Row> {
        self.data_files().flat_map(|file| self.rows_of(lake, file)).collect()
    }
}

impl Iceberg {
    fn head_id(&self) -> Option<i64> {
        self.metadata["refs"]["main"]["snapshot-id"].as_i64()
    }

    /// Empty before the first commit.
    fn head(&self) -> Snapshot {
        self.head_id().map(|id| self.snapshots[&id].clone()).unwrap_or_default()
    }

    /// The snapshots that the policy protects: the young, the tagged, the last few of each branch, and those that
    /// stopped being the head of one lately.
    fn protected(&self, lake: &Lake) -> BTreeSet<i64> {
        let young = self.snapshots.iter().filter(|(_, snapshot)| !lake.is_past_history(snapshot.time_ms));
        let mut ids: BTreeSet<_> = young.flat_map(|(id, snapshot)| [Some(*id), snapshot.parent]).flatten().collect();
        ids.extend(self.left_ms.iter().filter(|(_, time)| !lake.is_past_history(**time)).map(|(id, _)| id));
        ids.retain(|id| self.snapshots.contains_key(id));
        for reference in self.metadata["refs"].as_object().into_iter().flat_map(|refs| refs.values()) {
            let parent = |id: &i64| self.snapshots[id].parent.filter(|parent| self.snapshots.contains_key(parent));
            let depth = if reference["type"] == "tag" { 1 } else { lake.terms.keep_last };
            ids.extend(std::iter::successors(reference["snapshot-id"].as_i64(), parent).take(depth));
        }
        ids
    }

    fn needed(&self) -> BTreeSet<String> {
        let logged = items(&self.metadata["metadata-log"]).map(|entry| &entry["metadata-file"]);
        let statistics = items(&self.metadata["statistics"]).map(|entry| &entry["statistics-path"]);
        let named = logged.chain(statistics).filter_map(Value::as_str).chain([self.pointer.as_str()]);
        let snapshots = self.snapshots.values().chain(self.owed.values().map(|(_, snapshot)| snapshot));
        named.chain(snapshots.flat_map(Snapshot::objects).map(String::as_str)).map(Into::into).collect()
    }

    fn read_snapshot(&self, lake: &mut Lake, described: &Value) -> Result<Snapshot, String> {
        let list = described["manifest-list"].as_str().ok_or("a snapshot has no manifest list")?.to_owned();
        let (head, listed) = (self.head(), avro::read(lake.read(&list)?));
        let manifest = |listed: &Value| match head.manifests.iter().find(|own| listed["manifest_path"] == own.uri) {
            Some(known) => Ok(known.clone()),
            None => Manifest::read(lake, listed),
        };
        let manifests = listed.iter().map(manifest).collect::<Result<_, _>>()?;
        let (parent, time_ms) = (described["parent-snapshot-id"].as_i64(), described["timestamp-ms"].as_i64().unwrap());
        Ok(Snapshot { parent, time_ms, list, manifests })
    }

    fn compare_refs(&mut self, lake: &Lake, metadata: &Value) -> Result<(), String> {
        let (old, new) = (&self.metadata["refs"], &metadata["refs"]);
        let names =
            [old, new].into_iter().flat_map(|refs| refs.as_object().into_iter().flatten()).map(|(name, _)| name);
        for name in names.filter(|name| *name != "main" && old[name] != new[name]).collect::<BTreeSet<_>>() {
            if let Some(id) = old[name]["snapshot-id"].as_i64().filter(|_| new[name].is_null() && lake.is_rebased) {
                self.owed.insert(name.clone(), (old[name].clone(), self.snapshots[&id].clone()));
            } else if self.owed.remove(name).is_none_or(|(owed, _)| owed != new[name]) {
                return Err(format!("a commit changed the tag or branch {name}"));
            }
        }
        Ok(())
    }

    /// Takes in a commit of the product's.
    fn take_in(&mut self, lake: &mut Lake) -> Result<(), String> {
        let metadata: Value = serde_json::from_slice(lake.read(&lake.pointer)?).map_err(|error| error.to_string())?;
        let mut snapshots = BTreeMap::new();
        for described in items(&metadata["snapshots"]) {
            let id = described["snapshot-id"].as_i64().ok_or("a snapshot has no id")?;
            let known = self.snapshots.get(&id).cloned();
            snapshots.insert(id, known.map_or_else(|| self.read_snapshot(lake, described), Ok)?);
        }
        // A REST catalog cannot be asked to notice a new ref, or a rollback that has been taken back.
        if let Some(id) = self.protected(lake).iter().find(|id| !snapshots.contains_key(id) && !lake.is_rebased) {
            return Err(format!("the snapshot {id} was expired, and the policy protects it"));
        }
        self.compare_refs(lake, &metadata)?;
        let before = self.head().rows(lake);
        let gone = self.snapshots.iter().filter(|(id, _)| !snapshots.contains_key(id));
        self.expired.extend(gone.flat_map(|(_, snapshot)| snapshot.objects()).cloned());
        (self.pointer, self.metadata, self.snapshots) = (lake.pointer.clone(), metadata, snapshots);
        lake.judge_commit(&before, &self.head().rows(lake))
    }
}

impl Model for Iceberg {
    fn act(&mut self, lake: &mut Lake) -> Option<&'static str> {
        self.write(lake)
    }

    fn tag(&mut self, lake: &mut Lake, snapshot: i64) -> bool {
        let exists = self.snapshots.contains_key(&snapshot);
        if exists {
            self.metadata["refs"][format!("late-{}", lake.serial())] =
                serde_json::json!({"snapshot-id": snapshot, "type": "tag"});
            self.publish(lake);
        }
        exists
    }

    fn drop_refs(&mut self, lake: &mut Lake) {
        self.metadata["refs"].as_object_mut().expect("a map").retain(|name, _| name == "main");
        self.publish(lake);
    }

    fn check(&mut self, lake: &mut Lake) -> Result<(), String> {
        if lake.pointer != self.pointer {
            self.take_in(lake)?;
        }
        self.needed().iter().try_for_each(|uri| lake.read(uri).map(drop))
    }

    fn rows(&self, lake: &Lake) -> Vec<Row> {
        self.head().rows(lake)
    }

    fn overdue(&self, lake: &Lake, overlapped: bool) -> Option<String> {
        let (head, protected) = (self.head(), self.protected(lake));
        let aged = head.data_files().find(|file| lake.is_overdue(&file.uri, &head.rows_of(lake, file)));
        let old = self.snapshots.keys().find(|id| !protected.contains(id));
        aged.map(|file| file.uri.clone())
            .or(self.owed.keys().next().map(|name| format!("the loss of {name}")))
            .or(old.map(|id| format!("the snapshot {id}")))
            .or_else(|| garbage(lake, &self.needed(), |uri| !overlapped && self.expired.contains(uri)))
    }
}
