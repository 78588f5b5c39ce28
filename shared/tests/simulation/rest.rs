//! A REST catalog's rules for a commit, as Iceberg's Java library has them.

use serde_json::{Value, json};

use crate::lake::{Claim, Lake, now_ms};
use crate::terms::ROOT;

pub enum Outcome {
    Committed,
    /// The table was so already.
    Unchanged,
    Conflict,
}

fn list<'a>(metadata: &'a mut Value, key: &str) -> &'a mut Vec<Value> {
    metadata[key].as_array_mut().expect("a list")
}

fn holds(metadata: &Value, requirement: &Value) -> bool {
    match requirement["type"].as_str().unwrap() {
        "assert-table-uuid" => metadata["table-uuid"] == requirement["uuid"],
        "assert-ref-snapshot-id" => {
            metadata["refs"][requirement["ref"].as_str().unwrap()]["snapshot-id"] == requirement["snapshot-id"]
        }
        "assert-current-schema-id" => metadata["current-schema-id"] == requirement["current-schema-id"],
        "assert-default-spec-id" => metadata["default-spec-id"] == requirement["default-spec-id"],
        other => panic!("the protocol has no requirement {other}"),
    }
}

/// A ref goes with its snapshot, and nobody is told.
fn remove_snapshots(metadata: &mut Value, ids: &[Value]) {
    for key in ["snapshots", "statistics"] {
        list(metadata, key).retain(|item| !ids.contains(&item["snapshot-id"]));
    }
    let log = list(metadata, "snapshot-log");
    log.drain(..log.iter().rposition(|entry| ids.contains(&entry["snapshot-id"])).map_or(0, |last| last + 1));
    metadata["refs"].as_object_mut().unwrap().retain(|_, own| !ids.contains(&own["snapshot-id"]));
}

/// `false` if the update does not fit the table.
fn apply(metadata: &mut Value, update: &Value) -> bool {
    let has =
        |metadata: &mut Value, id: &Value| list(metadata, "snapshots").iter().any(|own| own["snapshot-id"] == *id);
    match update["action"].as_str().unwrap() {
        "add-snapshot" => {
            let snapshot = &update["snapshot"];
            if has(metadata, &snapshot["snapshot-id"])
                || snapshot["sequence-number"].as_i64() <= metadata["last-sequence-number"].as_i64()
            {
                return false;
            }
            metadata["last-sequence-number"] = snapshot["sequence-number"].clone();
            list(metadata, "snapshots").push(snapshot.clone());
        }
        "set-snapshot-ref" => {
            let (name, id) = (update["ref-name"].as_str().unwrap(), &update["snapshot-id"]);
            if !has(metadata, id) {
                return false;
            }
            metadata["refs"][name] = json!({"snapshot-id": id, "type": update["type"]});
            if name == "main" {
                metadata["current-snapshot-id"] = id.clone();
                list(metadata, "snapshot-log").push(json!({"snapshot-id": id, "timestamp-ms": now_ms()}));
            }
        }
        "remove-snapshots" => remove_snapshots(metadata, update["snapshot-ids"].as_array().unwrap()),
        "set-properties" => {
            metadata["properties"].as_object_mut().unwrap().extend(update["updates"].as_object().unwrap().clone())
        }
        "remove-properties" => {
            let keys = update["removals"].as_array().unwrap();
            metadata["properties"].as_object_mut().unwrap().retain(|key, _| !keys.contains(&json!(key)));
        }
        other => panic!("no model has a use for the update {other}"),
    }
    true
}

pub fn commit(lake: &mut Lake, request: &Value) -> Outcome {
    let before: Value = serde_json::from_slice(lake.read(&lake.pointer).unwrap()).unwrap();
    let (mut after, each) = (before.clone(), |key: &str| request[key].as_array().unwrap().iter());
    if !each("requirements").all(|own| holds(&before, own)) || !each("updates").all(|own| apply(&mut after, own)) {
        return Outcome::Conflict;
    }
    if after == before {
        return Outcome::Unchanged;
    }
    let length =
        after["properties"]["write.metadata.previous-versions-max"].as_str().map_or(100, |own| own.parse().unwrap());
    let log = list(&mut after, "metadata-log");
    log.push(json!({"timestamp-ms": before["last-updated-ms"], "metadata-file": lake.pointer}));
    log.drain(..log.len().saturating_sub(length));
    after["last-updated-ms"] = now_ms().into();
    let version: u32 = lake.pointer.rsplit('/').next().unwrap()[..5].parse().unwrap();
    lake.pointer = format!("{ROOT}/metadata/{:05}-s{}.metadata.json", version + 1, lake.serial());
    lake.put(&lake.pointer.clone(), after.to_string(), Claim::Table);
    Outcome::Committed
}
