//! What another engine does to an Iceberg table.

use serde_json::{Value, json};

use super::manifests::{ADDED, DELETED, EXISTING, File, Manifest, write_list};
use super::{Iceberg, Snapshot};
use crate::data::Content;
use crate::lake::{Claim, Lake, now_ms};
use crate::terms::{GUEST_ROOT, ROOT};

const LOGGED_VERSIONS: usize = 3;

fn list<'a>(metadata: &'a mut Value, key: &str) -> &'a mut Vec<Value> {
    metadata[key].as_array_mut().expect("a list")
}

fn empty_metadata(lake: &Lake, root: &str, serial: i64) -> Value {
    let day = json!({"name": "day", "transform": "identity", "source-id": 2, "field-id": 1000});
    json!({
        "format-version": 2, "table-uuid": format!("00000000-0000-4000-8000-{serial:012}"), "location": root,
        "last-sequence-number": 0, "last-updated-ms": now_ms(), "last-column-id": 2, "current-schema-id": 0,
        "schemas": [{"type": "struct", "schema-id": 0, "fields": [
            {"id": 1, "name": "id", "required": true, "type": "long"},
            {"id": 2, "name": "day", "required": false, "type": "date"},
        ]}],
        "default-spec-id": 0, "last-partition-id": 1000,
        "partition-specs": [{"spec-id": 0, "fields": Vec::from_iter(lake.terms.partitioned.then_some(day))}],
        "default-sort-order-id": 0, "sort-orders": [{"order-id": 0, "fields": []}],
        "properties": {"write.metadata.previous-versions-max": LOGGED_VERSIONS.to_string()},
        "refs": {}, "snapshots": [], "snapshot-log": [], "statistics": [], "metadata-log": [],
    })
}

/// Writes the guest's next metadata file, whose one snapshot holds `files`. The last of them is new.
pub fn write_guest(lake: &mut Lake, files: &[String]) -> String {
    let (id, sequence) = (lake.serial(), files.len() as i64);
    let mut metadata = match lake.read(&lake.guest.pointer) {
        Ok(earlier) => serde_json::from_slice(earlier).unwrap(),
        Err(_) => empty_metadata(lake, GUEST_ROOT, id),
    };
    if sequence > 1 {
        list(&mut metadata, "metadata-log")
            .push(json!({"timestamp-ms": now_ms(), "metadata-file": lake.guest.pointer}));
    }
    let mut entries = Vec::new();
    for (own, uri) in (1..).zip(files) {
        lake.contents.entry(uri.clone()).or_insert(Content::Rows(Vec::new()));
        let file = File { uri: uri.clone(), is_data: true, partition: None, sequence: own, size: 1 };
        entries.push((if own == sequence { ADDED } else { EXISTING }, file));
    }
    let manifest = Manifest::write(lake, GUEST_ROOT, id, sequence, &entries);
    metadata["snapshots"] = json!([{
        "snapshot-id": id, "sequence-number": sequence, "timestamp-ms": now_ms(), "summary": {"operation": "append"},
        "manifest-list": write_list(lake, GUEST_ROOT, &[manifest]),
    }]);
    (metadata["current-snapshot-id"], metadata["last-sequence-number"]) = (id.into(), sequence.into());
    let uri = format!("{GUEST_ROOT}/metadata/{sequence:05}-w{id}.metadata.json");
    lake.put(&uri, metadata.to_string(), Claim::Bystander);
    uri
}

impl Iceberg {
    pub fn new(lake: &mut Lake) -> Self {
        let (pointer, snapshots, left_ms, expired, deleted_after, owed) = Default::default();
        let mut table =
            Self { pointer, metadata: empty_metadata(lake, ROOT, 0), snapshots, left_ms, expired, deleted_after, owed };
        table.publish(lake);
        table
    }

    pub(super) fn write(&mut self, lake: &mut Lake) -> Option<&'static str> {
        let head = self.head();
        let file = lake.pick(&head.data_files().collect::<Vec<_>>());
        let snapshot = lake.rng.choice(self.snapshots.keys()).copied();
        let choice = if lake.writer_only_deletes { 8 } else { lake.rng.u8(..22) };
        let act = match (choice, file, snapshot) {
            (0..3, ..) => {
                lake.stage_new_rows();
                return Some("writer: stage a file");
            }
            (3..5, ..) => {
                // A run with nothing to expire makes no commit, so it is as blind to this as a vacuum of Delta is.
                let uri = lake.pick(&lake.committable())?;
                self.add_snapshot(lake, Some((uri, None)), &[]);
                "writer: commit a staged file"
            }
            (5..8, Some(file), _) => {
                let merged: Vec<_> = head.data_files().filter(|own| own.partition == file.partition).take(3).collect();
                let rows: Vec<_> = merged.iter().flat_map(|file| head.rows_of(lake, file)).collect();
                let added = (!rows.is_empty()).then(|| (lake.stage(Content::Rows(rows), file.partition), None));
                self.add_snapshot(lake, added, &merged);
                "writer: compact"
            }
            (8..11, Some(file), _) => {
                let (place, row) = lake.pick(&head.visible(lake, file))?;
                if lake.dropped.remove(&row) {
                    self.deleted_after.push((self.metadata["last-sequence-number"].as_i64().unwrap(), row));
                }
                let delete = if !lake.writer_only_deletes && lake.rng.bool() {
                    Content::Id(row.id)
                } else {
                    Content::Positions(vec![(file.uri.clone(), place)])
                };
                let uri = lake.stage(delete, file.partition);
                self.add_snapshot(lake, Some((uri, Some(file))), &[]);
                "writer: delete a row"
            }
            (11..13, _, Some(id)) => {
                let kind = lake.pick(&["tag", "tag", "branch"])?;
                let name = format!("{kind}-{}", lake.rng.u8(..2));
                self.owed.remove(&name);
                self.metadata["refs"][name] = json!({"snapshot-id": id, "type": kind});
                "writer: tag"
            }
            (13, _, Some(id)) if !lake.writer_is_tame => {
                // The deletes that came after that snapshot are abandoned, and no longer stand against an undo.
                let target = list(&mut self.metadata, "snapshots").iter().find(|own| own["snapshot-id"] == id);
                let sequence = target.and_then(|own| own["sequence-number"].as_i64()).unwrap();
                let abandoned = self.deleted_after.extract_if(.., |(after, _)| *after >= sequence);
                lake.dropped.extend(abandoned.map(|(_, row)| row));
                self.move_main(id);
                "writer: go back"
            }
            (14, _, Some(id)) => {
                let uri = format!("{ROOT}/metadata/{}.stats", lake.serial());
                lake.put(&uri, "sketches", Claim::Table);
                let statistics = list(&mut self.metadata, "statistics");
                statistics.retain(|earlier| earlier["snapshot-id"] != id);
                statistics.push(json!({"snapshot-id": id, "statistics-path": uri, "file-size-in-bytes": 8}));
                "writer: analyse"
            }
            (15..17, ..) => {
                let uri = lake.stage_dropped_rows(&head.rows(lake))?;
                self.add_snapshot(lake, Some((uri, None)), &[]);
                "writer: backfill"
            }
            (17..19, Some(file), _) if lake.terms.compact && !lake.terms.undoes && !lake.terms.erases => {
                // The second key's delete applies to the file that has the first row again.
                for (_, row) in head.visible(lake, file).into_iter().take(2) {
                    let delete = lake.stage(Content::Id(row.id), file.partition);
                    self.add_snapshot(lake, Some((delete, Some(file))), &[]);
                    let again = lake.stage(Content::Rows(vec![row]), file.partition);
                    self.add_snapshot(lake, Some((again, None)), &[]);
                }
                "writer: upsert"
            }
            _ => {
                let uri = lake.stage_new_rows();
                self.add_snapshot(lake, Some((uri, None)), &[]);
                "writer: append"
            }
        };
        self.publish(lake);
        Some(act)
    }

    /// `added` is a staged file and, if it is a delete file, the data file that it is aimed at.
    fn add_snapshot(&mut self, lake: &mut Lake, added: Option<(String, Option<&File>)>, removed: &[&File]) {
        let (id, sequence) = (lake.serial(), self.metadata["last-sequence-number"].as_i64().unwrap() + 1);
        let mut manifests = self.head().manifests;
        manifests.retain(|manifest| !manifest.files.is_empty());
        let touched = manifests.extract_if(.., |manifest| manifest.files.iter().any(|file| removed.contains(&file)));
        let status = |file: File| (if removed.contains(&&file) { DELETED } else { EXISTING }, file);
        let mut entries: Vec<_> = touched.flat_map(|manifest| manifest.files).map(status).collect();
        if let Some((uri, target)) = added {
            lake.claim(&uri);
            let partition = target.map_or_else(|| lake.rows(&uri)[0].day, |file| file.partition);
            let (partition, size) =
                (partition.filter(|_| lake.terms.partitioned), lake.objects[&uri].body.len() as i64);
            entries.push((ADDED, File { uri, is_data: target.is_none(), partition, sequence, size }));
        }
        manifests.push(Manifest::write(lake, ROOT, id, sequence, &entries));
        let snapshot =
            Snapshot { parent: self.head_id(), time_ms: now_ms(), list: write_list(lake, ROOT, &manifests), manifests };
        let data_files = snapshot.data_files().count();
        let operation = if !removed.is_empty() {
            "replace"
        } else if entries[0].1.is_data {
            "append"
        } else {
            "delete"
        };
        list(&mut self.metadata, "snapshots").push(json!({
            "snapshot-id": id, "parent-snapshot-id": snapshot.parent, "sequence-number": sequence,
            "timestamp-ms": snapshot.time_ms, "manifest-list": snapshot.list,
            "summary": {
                "operation": operation, "total-data-files": data_files.to_string(),
                "total-delete-files": (snapshot.files().count() - data_files).to_string(),
            },
        }));
        self.snapshots.insert(id, snapshot);
        self.metadata["last-sequence-number"] = sequence.into();
        self.move_main(id);
    }

    fn move_main(&mut self, id: i64) {
        self.left_ms.extend(self.head_id().map(|head| (head, now_ms())));
        list(&mut self.metadata, "snapshot-log").push(json!({"snapshot-id": id, "timestamp-ms": now_ms()}));
        self.metadata["current-snapshot-id"] = id.into();
        self.metadata["refs"]["main"] = json!({"snapshot-id": id, "type": "branch"});
    }

    pub(super) fn publish(&mut self, lake: &mut Lake) {
        let version = self.pointer.rsplit('/').next().and_then(|name| name.get(..5)?.parse::<u32>().ok());
        if version.is_some() {
            let entry = json!({"timestamp-ms": self.metadata["last-updated-ms"], "metadata-file": self.pointer});
            let log = list(&mut self.metadata, "metadata-log");
            log.push(entry);
            log.drain(..log.len().saturating_sub(LOGGED_VERSIONS));
        }
        self.metadata["last-updated-ms"] = now_ms().into();
        let version = version.map_or(0, |version| version + 1);
        self.pointer = format!("{ROOT}/metadata/{version:05}-w{}.metadata.json", lake.serial());
        lake.put(&self.pointer, serde_json::to_vec(&self.metadata).unwrap(), Claim::Table);
        lake.pointer = self.pointer.clone();
    }
}
