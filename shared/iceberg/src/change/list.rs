//! Manifest lists, with every field.

use lakesweep_core::Error;
use serde_json::json;

use super::summaries::Summaries;
use crate::avro::{Datum, Name, Reader, Value, Writer};
use crate::manifest::{
    ADDED_FILES, CONTENT_KIND, DATA_FILE, DELETED_FILES, EXISTING_FILES, MANIFEST_LENGTH, MANIFEST_PATH, Manifest,
    RECORD_COUNT, STATUS, required,
};
use crate::metadata::Snapshot;

const SPEC_ID: Name = Name(502, "partition_spec_id");
const SEQUENCE: Name = Name(515, "sequence_number");
const MIN_SEQUENCE: Name = Name(516, "min_sequence_number");
const ADDED_SNAPSHOT: Name = Name(503, "added_snapshot_id");
const PARTITIONS: Name = Name(507, "partitions");
const CONTAINS_NULL: Name = Name(509, "contains_null");
const CONTAINS_NAN: Name = Name(518, "contains_nan");
const LOWER: Name = Name(510, "lower_bound");
const UPPER: Name = Name(511, "upper_bound");
const KEY_METADATA: Name = Name(519, "key_metadata");
const FIRST_ROW_ID: Name = Name(520, "first_row_id");
/// Each is indexed by an entry's status: existing, added, deleted.
const FILES: [Name; 3] = [EXISTING_FILES, ADDED_FILES, DELETED_FILES];
const ROWS: [Name; 3] =
    [Name(513, "existing_rows_count"), Name(512, "added_rows_count"), Name(514, "deleted_rows_count")];

/// Files and rows, by status.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub files: [i64; 3],
    pub rows: [i64; 3],
}

impl Counts {
    pub fn has_added(self) -> bool {
        self.files[1] > 0
    }

    pub fn add(&mut self, status: i64, rows: i64) {
        let status = status.clamp(0, 2) as usize;
        self.files[status] += 1;
        self.rows[status] = self.rows[status].saturating_add(rows);
    }
}

#[derive(Clone, Debug)]
pub struct Summary {
    pub contains_null: bool,
    pub contains_nan: Option<bool>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub manifest: Manifest,
    pub spec_id: i64,
    pub is_data: bool,
    pub sequence: i64,
    pub min_sequence: i64,
    pub added_snapshot: Option<i64>,
    /// Version 1 need not have them.
    pub counts: Option<Counts>,
    pub first_row_id: Option<i64>,
    pub partitions: Option<Vec<Summary>>,
    pub key_metadata: Option<Vec<u8>>,
}

impl AsRef<Manifest> for Listed {
    fn as_ref(&self) -> &Manifest {
        &self.manifest
    }
}

impl Listed {
    pub fn from_entry(entry: Datum) -> Result<Self, String> {
        let number = |name| entry.get(name).and_then(Datum::long);
        let three = |[a, b, c]: [Name; 3]| Some([number(a)?, number(b)?, number(c)?]);
        let bytes = |record: Datum, name| record.get(name).and_then(Datum::bytes).map(<[u8]>::to_vec);
        let summary = |record: Datum| Summary {
            contains_null: record.get(CONTAINS_NULL).and_then(Datum::flag).unwrap_or(true),
            contains_nan: record.get(CONTAINS_NAN).and_then(Datum::flag),
            lower: bytes(record, LOWER),
            upper: bytes(record, UPPER),
        };
        Ok(Self {
            manifest: Manifest::from_entry(entry)?,
            spec_id: required(entry, SPEC_ID, Datum::long)?,
            is_data: number(CONTENT_KIND).unwrap_or(0) == 0,
            sequence: number(SEQUENCE).unwrap_or(0),
            min_sequence: number(MIN_SEQUENCE).unwrap_or(0),
            added_snapshot: number(ADDED_SNAPSHOT),
            counts: three(FILES).zip(three(ROWS)).map(|(files, rows)| Counts { files, rows }),
            first_row_id: number(FIRST_ROW_ID),
            partitions: entry.get(PARTITIONS).map(|summaries| summaries.items().map(summary).collect()),
            key_metadata: bytes(entry, KEY_METADATA),
        })
    }

    /// For a manifest of version 1 of which only the path is known.
    pub fn unread(path: String, snapshot: i64) -> Self {
        Self {
            manifest: Manifest::at(path),
            spec_id: 0,
            is_data: true,
            sequence: 0,
            min_sequence: 0,
            added_snapshot: Some(snapshot),
            counts: None,
            first_row_id: None,
            partitions: None,
            key_metadata: None,
        }
    }

    /// For a manifest of version 1 that no list describes.
    pub fn of_manifest(path: String, bytes: &[u8], snapshot: i64) -> Result<Self, String> {
        let (reader, mut unread, mut counts) = (Reader::new(bytes)?, Self::unread(path, snapshot), Counts::default());
        let spec = reader.header.iter().find(|(key, _)| *key == b"partition-spec-id");
        reader.for_each(|entry| {
            let rows = required(required(entry, DATA_FILE, Some)?, RECORD_COUNT, Datum::long)?;
            required(entry, STATUS, Datum::long).map(|status| counts.add(status, rows))
        })?;
        unread.manifest.length = bytes.len() as u64;
        let spec_id = spec.and_then(|(_, id)| std::str::from_utf8(id).ok()?.parse().ok()).unwrap_or(0);
        Ok(Self { spec_id, counts: Some(counts), ..unread })
    }

    /// For a manifest whose list is lost. Its new files count as added by this snapshot.
    pub fn unlisted(path: String, bytes: &[u8], snapshot: &Snapshot) -> Result<Self, String> {
        let (reader, sequence) = (Reader::new(bytes)?, snapshot.sequence_number);
        let (mut summaries, mut min_sequence) = (Summaries::new(&reader.schema()?), sequence);
        reader.for_each(|entry| {
            let (file, own) = (required(entry, DATA_FILE, Some)?, entry.get(crate::manifest::SEQUENCE));
            min_sequence = min_sequence.min(own.and_then(Datum::long).unwrap_or(sequence));
            summaries.iter_mut().for_each(|summaries| summaries.add(&summaries.values(file)));
            Ok(())
        })?;
        Ok(Self {
            is_data: !reader.header.contains(&(b"content", b"deletes")),
            sequence,
            min_sequence,
            partitions: summaries.and_then(Summaries::finish),
            ..Self::of_manifest(path, bytes, snapshot.snapshot_id)?
        })
    }

    fn value(&self) -> Value<'_> {
        fn bytes(bytes: &Option<Vec<u8>>) -> Value<'_> {
            bytes.as_deref().map(Value::Bytes).into()
        }
        let summaries = self.partitions.as_ref().map(|summaries| {
            let records = summaries.iter().map(|summary| {
                let flags = [
                    (CONTAINS_NULL, Value::Bool(summary.contains_null)),
                    (CONTAINS_NAN, summary.contains_nan.map(Value::Bool).into()),
                ];
                Value::Record(None, [flags, [(LOWER, bytes(&summary.lower)), (UPPER, bytes(&summary.upper))]].concat())
            });
            Value::List(records.collect())
        });
        let mut fields = vec![
            (MANIFEST_PATH, self.manifest.path.as_str().into()),
            (MANIFEST_LENGTH, self.manifest.length.cast_signed().into()),
            (SPEC_ID, self.spec_id.into()),
            (CONTENT_KIND, i64::from(!self.is_data).into()),
            (SEQUENCE, self.sequence.into()),
            (MIN_SEQUENCE, self.min_sequence.into()),
            (ADDED_SNAPSHOT, self.added_snapshot.into()),
            (PARTITIONS, summaries.into()),
            (KEY_METADATA, bytes(&self.key_metadata)),
            (FIRST_ROW_ID, self.first_row_id.into()),
        ];
        if let Some(counts) = self.counts {
            fields.extend(
                FILES.into_iter().chain(ROWS).zip(counts.files.into_iter().chain(counts.rows).map(Value::Long)),
            );
        }
        Value::Record(None, fields)
    }
}

pub(super) fn field(Name(id, name): Name, kind: serde_json::Value, required: bool) -> serde_json::Value {
    match required {
        true => json!({"name": name, "type": kind, "field-id": id}),
        false => json!({"name": name, "type": ["null", kind], "default": null, "field-id": id}),
    }
}

fn schema(version: u32) -> serde_json::Value {
    let plain = |name, kind: &str, required| field(name, json!(kind), required);
    let mut fields =
        vec![plain(MANIFEST_PATH, "string", true), plain(MANIFEST_LENGTH, "long", true), plain(SPEC_ID, "int", true)];
    if version >= 2 {
        fields.extend([
            plain(CONTENT_KIND, "int", true),
            plain(SEQUENCE, "long", true),
            plain(MIN_SEQUENCE, "long", true),
        ]);
    }
    fields.push(plain(ADDED_SNAPSHOT, "long", version >= 2));
    for (names, kind) in [(FILES, "int"), (ROWS, "long")] {
        fields.extend([1, 0, 2].map(|status| plain(names[status], kind, version >= 2)));
    }
    let summary = [
        plain(CONTAINS_NULL, "boolean", true),
        plain(CONTAINS_NAN, "boolean", false),
        plain(LOWER, "bytes", false),
        plain(UPPER, "bytes", false),
    ];
    let summaries =
        json!({"type": "array", "element-id": 508, "items": {"type": "record", "name": "r508", "fields": summary}});
    fields.extend([field(PARTITIONS, summaries, false), plain(KEY_METADATA, "bytes", false)]);
    fields.extend((version >= 3).then(|| plain(FIRST_ROW_ID, "long", false)));
    json!({"type": "record", "name": "manifest_file", "fields": fields})
}

pub fn write_list(version: u32, of: &Snapshot, manifests: &[Listed]) -> lakesweep_core::Result<Vec<u8>> {
    let mut header = vec![
        ("snapshot-id", of.snapshot_id.to_string()),
        ("parent-snapshot-id", json!(of.parent_snapshot_id).to_string()),
        ("format-version", version.to_string()),
    ];
    header.extend((version >= 2).then(|| ("sequence-number", of.sequence_number.to_string())));
    header.extend(of.first_row_id.map(|id| ("first-row-id", id.to_string())));
    write(version, &header, manifests).map_err(|cause| Error::request("write a manifest list", cause))
}

fn write(version: u32, header: &[(&str, String)], manifests: &[Listed]) -> Result<Vec<u8>, String> {
    let header: Vec<_> = header.iter().map(|(key, value)| (key.as_bytes(), value.as_bytes())).collect();
    let mut writer = Writer::new(&schema(version), &header)?;
    manifests.iter().try_for_each(|listed| writer.append(&listed.value()))?;
    writer.finish()
}
