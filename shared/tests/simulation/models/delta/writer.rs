//! What another engine does to a Delta table.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Delta, File, Version, checkpoint_uri, commit_uri};
use crate::data::{Content, statistics};
use crate::lake::{Claim, Lake, date, now_ms};
use crate::terms::{DAY_MS, GUEST_ROOT, ROOT};

/// Delta's default for how long checkpoints remember a removal.
const TOMBSTONE_MS: i64 = 7 * DAY_MS;
const VECTOR_MAGIC: u32 = 1_681_511_377;

fn lines(actions: impl IntoIterator<Item = Value>) -> String {
    actions.into_iter().map(|action| format!("{action}\n")).collect()
}

fn definition(lake: &Lake) -> [Value; 2] {
    let column = |name, kind| json!({"name": name, "type": kind, "nullable": true, "metadata": {}});
    let schema = json!({"type": "struct", "fields": [column("id", "long"), column("day", "date")]});
    let features = ["deletionVectors", "v2Checkpoint"];
    [
        json!({"protocol": {
            "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features,
        }}),
        json!({"metaData": {
            "id": "t", "format": {"provider": "parquet", "options": {}}, "schemaString": schema.to_string(),
            "partitionColumns": Vec::from_iter(lake.terms.partitioned.then_some("day")),
            "configuration": {"delta.enableDeletionVectors": "true"},
        }}),
    ]
}

/// Commits one action to the guest's log.
pub fn write_guest(lake: &mut Lake, version: usize, action: Value) {
    let created = definition(lake).into_iter().filter(|_| version == 0);
    lake.put(&commit_uri(version).replace(ROOT, GUEST_ROOT), lines(created.chain([action])), Claim::Bystander);
}

fn describe(lake: &Lake, uri: &str) -> File {
    let rows = lake.rows(uri);
    let (least, greatest, nulls) = statistics(rows);
    let stats = json!({
        "numRecords": rows.len(), "minValues": {"day": least.map(date)}, "maxValues": {"day": greatest.map(date)},
        "nullCount": {"day": nulls},
    });
    let add = json!({
        "path": uri[ROOT.len() + 1..], "size": lake.objects[uri].body.len(), "modificationTime": now_ms(),
        "partitionValues": if lake.terms.partitioned { json!({"day": least.map(date)}) } else { json!({}) },
        "dataChange": true, "stats": stats.to_string(),
    });
    File { add, vector: None }
}

fn hide(lake: &mut Lake, file: &mut File, place: u64) {
    let mut places = file.vector.take().map_or_else(BTreeSet::new, |(_, places)| places);
    places.insert(place);
    let mut data = VECTOR_MAGIC.to_le_bytes().to_vec();
    roaring::RoaringTreemap::from_iter(&places).serialize_into(&mut data).unwrap();
    let (size, checksum) = (data.len() as u32, crc32fast::hash(&data));
    let uri = format!("{ROOT}/deletion_vector_{}.bin", lake.serial());
    lake.put(&uri, [&[1][..], &size.to_be_bytes(), &data, &checksum.to_be_bytes()].concat(), Claim::Table);
    file.add["deletionVector"] = json!({
        "storageType": "p", "pathOrInlineDv": uri, "offset": 1, "sizeInBytes": size, "cardinality": places.len(),
    });
    file.vector = Some((uri, places));
}

impl Delta {
    pub fn new(lake: &mut Lake) -> Self {
        lake.put(&commit_uri(0), lines(definition(lake)), Claim::Table);
        Self { versions: vec![Version { time_ms: now_ms(), ..Version::default() }], checkpoints: Vec::new() }
    }

    pub(super) fn write(&mut self, lake: &mut Lake) -> Option<&'static str> {
        let mut files = self.latest().files.clone();
        let chosen = lake.rng.choice(files.keys()).cloned();
        let choice = if lake.writer_only_deletes { 11 } else { lake.rng.u8(..22) };
        let (act, operation) = match (choice, chosen) {
            (0..3, _) => {
                lake.stage_new_rows();
                return Some("writer: stage a file");
            }
            (3..5, _) => {
                let uri = lake.pick(&lake.committable())?;
                files.insert(uri.clone(), describe(lake, &uri));
                ("writer: commit a staged file", "WRITE")
            }
            (5..8, _) => return self.checkpoint(lake),
            (8..11, Some(chosen)) => {
                let partition = files[&chosen].add["partitionValues"].clone();
                let merged = files.extract_if(.., |_, file| file.add["partitionValues"] == partition).take(3);
                let rows: Vec<_> = merged.flat_map(|(uri, file)| file.rows(lake, &uri)).collect();
                if let Some(first) = rows.first().copied() {
                    let uri = lake.stage(Content::Rows(rows), first.day);
                    files.insert(uri.clone(), describe(lake, &uri));
                }
                ("writer: compact", "OPTIMIZE")
            }
            (11..14, Some(chosen)) => {
                let (place, row) = lake.pick(&files[&chosen].visible(lake, &chosen))?;
                lake.dropped.remove(&row);
                hide(lake, files.get_mut(&chosen)?, place);
                ("writer: delete a row", "DELETE")
            }
            (14..16, _) if !lake.writer_is_tame => {
                // A vacuum commits nothing, so it cannot see a RESTORE from outside the window once it has sealed.
                let first = if lake.sealed_ms.is_some() { self.first_retained(lake) } else { 0 };
                let version = &self.versions[lake.rng.usize(first..self.versions.len())];
                files = version.objects().all(|uri| lake.has(uri)).then(|| version.files.clone())?;
                ("writer: go back", "RESTORE")
            }
            (16..18, _) => {
                let uri = lake.stage_dropped_rows(&self.latest().rows(lake))?;
                files.insert(uri.clone(), describe(lake, &uri));
                ("writer: backfill", "WRITE")
            }
            _ => {
                let uri = lake.stage_new_rows();
                files.insert(uri.clone(), describe(lake, &uri));
                ("writer: append", "WRITE")
            }
        };
        self.commit(lake, files, operation);
        Some(act)
    }

    fn commit(&mut self, lake: &mut Lake, files: BTreeMap<String, File>, operation: &str) {
        let only_in = |these: &BTreeMap<String, File>, those: &BTreeMap<String, File>| -> Vec<Value> {
            let differs = |(uri, file): &(&String, &File)| those.get(*uri).is_none_or(|own| own.vector != file.vector);
            let mut adds: Vec<_> = these.iter().filter(differs).map(|(_, file)| file.add.clone()).collect();
            adds.iter_mut().for_each(|add| add["dataChange"] = (operation != "OPTIMIZE").into());
            adds
        };
        let removal = |add: Value| {
            let mut remove = json!({"path": add["path"], "size": add["size"], "deletionTimestamp": now_ms()});
            for key in ["deletionVector", "dataChange"] {
                remove[key] = add[key].clone();
            }
            remove
        };
        let removes: Vec<_> = only_in(&self.latest().files, &files).into_iter().map(removal).collect();
        let mut actions = vec![json!({"commitInfo": {"timestamp": now_ms(), "operation": operation}})];
        actions.extend(removes.iter().map(|remove| json!({"remove": remove})));
        actions.extend(only_in(&files, &self.latest().files).into_iter().map(|add| json!({"add": add})));
        lake.put(&commit_uri(self.versions.len()), lines(actions), Claim::Table);
        files.keys().for_each(|uri| lake.claim(uri));
        self.versions.push(Version { time_ms: now_ms(), files, removes });
    }

    /// A version 2 checkpoint in JSON, with its file actions inline.
    fn checkpoint(&mut self, lake: &mut Lake) -> Option<&'static str> {
        let version = Some(self.versions.len() - 1).filter(|version| !self.checkpoints.contains(version))?;
        let files = &self.latest().files;
        let identity = |action: &Value| format!("{} {}", action["path"], action["deletionVector"]["pathOrInlineDv"]);
        let recent = self.versions.iter().filter(|version| version.time_ms > now_ms() - TOMBSTONE_MS);
        let mut tombstones: BTreeMap<_, _> =
            recent.flat_map(|version| &version.removes).map(|remove| (identity(remove), remove)).collect();
        for file in files.values() {
            tombstones.remove(&identity(&file.add));
        }
        let mut actions = vec![json!({"checkpointMetadata": {"version": version}})];
        actions.extend(definition(lake));
        actions.extend(files.values().map(|file| json!({"add": file.add})));
        actions.extend(tombstones.values().map(|remove| json!({"remove": remove})));
        let hint = json!({"version": version, "size": actions.len(), "numOfAddFiles": files.len()});
        lake.put(&checkpoint_uri(version), lines(actions), Claim::Table);
        lake.put(&format!("{ROOT}/_delta_log/_last_checkpoint"), hint.to_string(), Claim::Table);
        self.checkpoints.push(version);
        Some("writer: checkpoint")
    }
}
