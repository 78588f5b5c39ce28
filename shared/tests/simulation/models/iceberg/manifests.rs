//! Manifests and manifest lists of format version 2.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::avro::{self, Record};
use crate::data::{Content, statistics};
use crate::lake::{Claim, Lake};

const DAY_COLUMN: i64 = 2;
pub const EXISTING: i64 = 0;
pub const ADDED: i64 = 1;
pub const DELETED: i64 = 2;

/// A data or delete file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub uri: String,
    pub is_data: bool,
    pub partition: Option<i32>,
    pub sequence: i64,
    pub size: i64,
}

#[derive(Clone, Debug)]
pub struct Manifest {
    pub uri: String,
    /// Those that it does not mark as deleted.
    pub files: Vec<File>,
    /// The numbers that follow its path in a manifest list.
    listed: Vec<i64>,
}

const LISTED: [(&str, &str, i64); 12] = [
    ("manifest_length", "long", 501),
    ("partition_spec_id", "int", 502),
    ("content", "int", 517),
    ("sequence_number", "long", 515),
    ("min_sequence_number", "long", 516),
    ("added_snapshot_id", "long", 503),
    ("added_files_count", "int", 504),
    ("existing_files_count", "int", 505),
    ("deleted_files_count", "int", 506),
    ("added_rows_count", "long", 512),
    ("existing_rows_count", "long", 513),
    ("deleted_rows_count", "long", 514),
];

fn field(name: &str, kind: impl Into<Value>, id: i64) -> Value {
    json!({"name": name, "type": kind.into(), "field-id": id})
}

fn record(name: &str, fields: Vec<Value>) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn entry_schema(partitioned: bool) -> String {
    let by_column = |name, kind, id, key: i64| {
        let pair = record(&format!("k{key}"), vec![field("key", "int", key), field("value", kind, key + 1)]);
        field(name, json!(["null", {"type": "array", "logicalType": "map", "items": pair}]), id)
    };
    let day = field("day", json!(["null", {"type": "int", "logicalType": "date"}]), 1000);
    let file = vec![
        field("content", "int", 134),
        field("file_path", "string", 100),
        field("file_format", "string", 101),
        field("partition", record("r102", Vec::from_iter(partitioned.then_some(day))), 102),
        field("record_count", "long", 103),
        field("file_size_in_bytes", "long", 104),
        by_column("null_value_counts", "long", 110, 121),
        by_column("lower_bounds", "bytes", 125, 126),
        by_column("upper_bounds", "bytes", 128, 129),
        field("equality_ids", json!(["null", {"type": "array", "items": "int", "element-id": 136}]), 135),
    ];
    let number = |name, id| field(name, json!(["null", "long"]), id);
    let fields = vec![
        field("status", "int", 0),
        number("snapshot_id", 1),
        number("sequence_number", 3),
        number("file_sequence_number", 4),
        field("data_file", record("r2", file), 2),
    ];
    record("manifest_entry", fields).to_string()
}

static ENTRY_SCHEMAS: LazyLock<[String; 2]> = LazyLock::new(|| [false, true].map(entry_schema));
static LIST_SCHEMA: LazyLock<String> = LazyLock::new(|| {
    let numbers = LISTED.map(|(name, kind, id)| field(name, kind, id));
    record("manifest_file", [field("manifest_path", "string", 500)].into_iter().chain(numbers).collect()).to_string()
});

fn record_count(lake: &Lake, file: &File) -> i64 {
    match &lake.contents[&file.uri] {
        Content::Rows(rows) => rows.len() as i64,
        Content::Positions(rows) => rows.len() as i64,
        Content::Id(_) => 1,
    }
}

fn entry(lake: &Lake, snapshot: i64, status: i64, file: &File) -> Record {
    let (content, (least, greatest, nulls)) = match &lake.contents[&file.uri] {
        Content::Rows(rows) => (0, statistics(rows)),
        Content::Positions(_) => (1, Default::default()),
        Content::Id(_) => (2, Default::default()),
    };
    let sequence = (status != ADDED).then_some(file.sequence);
    let mut record = Record::default().long(status).optional(Some(snapshot), Record::long);
    record = record.optional(sequence, Record::long).optional(sequence, Record::long);
    record = record.long(content).bytes(&file.uri).bytes("PARQUET");
    if lake.terms.partitioned {
        record = record.optional(file.partition.map(i64::from), Record::long);
    }
    let bound = |record: Record, day: i32| record.longs(&[1, DAY_COLUMN]).bytes(day.to_le_bytes()).long(0);
    record
        .longs(&[record_count(lake, file), file.size])
        .optional(file.is_data.then_some(&[1, DAY_COLUMN, nulls as i64, 0][..]), Record::longs)
        .optional(least, bound)
        .optional(greatest, bound)
        .optional((content == 2).then_some(&[1, 1, 0][..]), Record::longs)
}

impl Manifest {
    /// `entries` are all data files or all delete files, each with its status.
    pub fn write(lake: &mut Lake, root: &str, snapshot: i64, sequence: i64, entries: &[(i64, File)]) -> Self {
        let records = entries.iter().map(|(status, file)| entry(lake, snapshot, *status, file));
        let body = avro::write(&ENTRY_SCHEMAS[usize::from(lake.terms.partitioned)], records);
        let with = |wanted| entries.iter().filter(move |(status, _)| *status == wanted).map(|(_, file)| file);
        let files: Vec<_> = with(ADDED).chain(with(EXISTING)).cloned().collect();
        let oldest = files.iter().map(|file| file.sequence).min().unwrap_or(sequence);
        let mut listed = vec![body.len() as i64, 0, i64::from(!entries[0].1.is_data), sequence, oldest, snapshot];
        let statuses = [ADDED, EXISTING, DELETED];
        listed.extend(statuses.map(|status| with(status).count() as i64));
        listed.extend(statuses.map(|status| with(status).map(|file| record_count(lake, file)).sum::<i64>()));
        let uri = format!("{root}/metadata/m{}.avro", lake.serial());
        lake.put(&uri, body, Claim::Table);
        Self { uri, files, listed }
    }

    /// Reads the manifest that a record of a manifest list names.
    pub fn read(lake: &mut Lake, listed: &Value) -> Result<Self, String> {
        let uri = listed["manifest_path"].as_str().unwrap().to_owned();
        let mut files = Vec::new();
        for entry in avro::read(lake.read(&uri)?).iter().filter(|entry| entry["status"] != DELETED) {
            let inherited = listed["sequence_number"].as_i64().filter(|_| entry["status"] == ADDED);
            let file = &entry["data_file"];
            let file = File {
                uri: file["file_path"].as_str().unwrap().to_owned(),
                is_data: file["content"] == 0,
                partition: file["partition"]["day"].as_i64().map(|day| day as i32),
                sequence: entry["sequence_number"].as_i64().or(inherited).ok_or("an entry has no sequence number")?,
                size: file["file_size_in_bytes"].as_i64().unwrap(),
            };
            lake.learn(&file.uri, file.partition)?;
            files.push(file);
        }
        Ok(Self { uri, files, listed: LISTED.iter().map(|(name, ..)| listed[name].as_i64().unwrap()).collect() })
    }
}

pub fn write_list(lake: &mut Lake, root: &str, manifests: &[Manifest]) -> String {
    let records = manifests.iter().map(|manifest| Record::default().bytes(&manifest.uri).longs(&manifest.listed));
    let uri = format!("{root}/metadata/snap-{}.avro", lake.serial());
    lake.put(&uri, avro::write(&LIST_SCHEMA, records), Claim::Table);
    uri
}
