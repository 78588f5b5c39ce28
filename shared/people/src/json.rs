//! People in a table's JSON: Delta's log, checksums and checkpoint rows, and Iceberg's metadata.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value as Json};

use crate::columns::Column;
use crate::finding::Finding;
use crate::lookout::Lookout;
use crate::subject::{Subject, Value};

/// How the keys begin under which engines keep counts, versions and their own ids.
const BOOKKEEPING: &[&str] = &[
    "added-",
    "app-",
    "changed-",
    "commit.",
    "deleted-",
    "delta.",
    "engine-",
    "entries-",
    "flink.",
    "history.",
    "iceberg-",
    "kafka.",
    "lakesweep.",
    "manifests-",
    "partitions.",
    "read.",
    "removed-",
    "schema.",
    "spark.",
    "total-",
    "trino",
    "write.",
    // Tables that come from Hive or Impala.
    "bucketing_version",
    "impala.",
    "last_modified_time",
    "numFiles",
    "numPartitions",
    "numRows",
    "rawDataSize",
    "totalSize",
    "transient_lastDdlTime",
];

fn text(value: &Json) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}

fn value_in(record: &Json, column: &Column) -> Option<String> {
    column.paths.iter().find_map(|path| text(path.iter().fold(record, |inside, name| &inside[name])))
}

/// A snapshot's summary, a table's properties or a commit's own fields.
pub fn remarks(subject: &Subject, fields: &Map<String, Json>, finding: &mut Finding) {
    for (key, remark) in fields.iter().filter_map(|(key, value)| Some((key, value.as_str()?))) {
        finding.add(key.strip_prefix("partitions.").and_then(|path| subject.in_path(&format!("{path}/"))));
        finding.add(subject.mentioned_in(format!("{key} {remark}").as_bytes()).and_then(|hit| subject.settle(hit)));
        if !BOOKKEEPING.iter().any(|start| key.starts_with(start)) && key != "operation" {
            subject.in_remark(key, remark, |hit| finding.add(hit));
        }
    }
}

fn file(lookout: &Lookout, path: &str, action: &Json, finding: &mut Finding) {
    let stats = action["stats"].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(Json::Null);
    let has_value = |bounds: &Json| bounds.as_object().is_some_and(|all| all.values().any(|own| !own.is_null()));
    let has_bounds = |stats: &&Json| has_value(&stats["minValues"]) || has_value(&stats["maxValues"]);
    if let Some(stats) = [&stats, &action["stats_parsed"]].into_iter().find(has_bounds) {
        let bound = |which: &str| value_in(&stats[which], lookout.subject.lead()?);
        let path = percent_decode_str(path).decode_utf8_lossy();
        lookout.bounds(&path, bound("minValues"), bound("maxValues"), finding);
    }
}

pub fn walk(lookout: &Lookout, value: &Json, finding: &mut Finding) {
    let subject = &*lookout.subject;
    let fields = match value {
        Json::Object(fields) => fields,
        Json::Array(items) => return items.iter().for_each(|item| walk(lookout, item, finding)),
        Json::String(text) => {
            return finding.add(subject.mentioned_in(text.as_bytes()).and_then(|hit| subject.settle(hit)));
        }
        _ => return,
    };
    for (key, inner) in fields {
        match (key.as_str(), inner) {
            ("stats" | "stats_parsed", _) => {}
            ("path" | "referenced-data-file", Json::String(path)) => {
                finding.add(lookout.in_path(path));
                file(lookout, path, value, finding);
            }
            ("partitionValues" | "partitionValues_parsed", _) => {
                let stored =
                    |column: &Column| value_in(inner, column).map_or(Value::Unknown, |text| Value::Text(text.into()));
                finding.add(subject.in_partition(stored));
            }
            ("summary" | "properties" | "configuration", Json::Object(fields)) => remarks(subject, fields, finding),
            ("userMetadata" | "description", Json::String(remark)) => {
                subject.in_remark(key, remark, |hit| finding.add(hit))
            }
            _ => {
                if key.to_lowercase().contains("predicate") {
                    let condition = inner.as_str().map_or_else(|| inner.to_string(), str::to_owned);
                    subject.in_condition(&condition, |hit| finding.add(hit));
                }
                finding.add(subject.mentioned_in(key.as_bytes()).and_then(|hit| subject.settle(hit)));
                walk(lookout, inner, finding);
            }
        }
    }
}

/// `None` if the bytes are not all JSON objects.
pub fn inspect(lookout: &Lookout, bytes: &[u8]) -> Option<Finding> {
    let mut finding = Finding::default();
    for document in serde_json::Deserializer::from_slice(bytes).into_iter::<Json>() {
        walk(lookout, &document.ok().filter(Json::is_object)?, &mut finding);
    }
    Some(finding)
}
