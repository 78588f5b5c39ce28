//! Manifests written again: with some of their files marked as deleted, or merged. Each entry keeps its schema and spec.

use bytes::Bytes;
use indexmap::IndexMap;
use lakesweep_core::Error;
use lakesweep_core::clock::new_id;
use serde_json::{Value as Json, json};

use super::deletes::{CONTENT_OFFSET, CONTENT_SIZE, REFERENCED_FILE};
use super::list::{Counts, Listed, field};
use super::snapshot::Edit;
use super::summaries::{Summaries, Value as PartitionValue};
use crate::avro::{Datum, Name, Reader, Value, Writer};
use crate::manifest::{CONTENT, DATA_FILE, DELETED, EXISTING, Manifest, RECORD_COUNT, SEQUENCE, STATUS, required};

pub const SNAPSHOT_ID: Name = Name(1, "snapshot_id");
pub const FILE_SEQUENCE: Name = Name(4, "file_sequence_number");
pub const FIRST_ROW_ID: Name = Name(142, "first_row_id");
pub const ADDED: i64 = 1;

/// Adds a field to a record's schema, unless it has it.
fn ensure(record: &mut Json, name: Name, kind: &str, required: bool) -> Result<(), String> {
    let fields = record["fields"].as_array_mut().ok_or("its schema is not a manifest's")?;
    if !fields.iter().any(|field| field["field-id"] == name.0 || field["name"] == name.1) {
        fields.push(field(name, json!(kind), required));
    }
    Ok(())
}

/// A manifest from before the table's upgrade lacks the fields that must now be spelled out.
fn upgrade(schema: &mut Json, is_data: bool, version: u32) -> Result<(), String> {
    if version < 2 {
        return Ok(());
    }
    ensure(schema, SEQUENCE, "long", false)?;
    ensure(schema, FILE_SEQUENCE, "long", false)?;
    let mut fields = schema["fields"].as_array_mut().into_iter().flatten();
    let file = &mut fields.find(|field| field["name"] == DATA_FILE.1).ok_or("its schema has no data_file")?["type"];
    ensure(file, CONTENT, "int", true)?;
    if version >= 3 && !is_data {
        ensure(file, REFERENCED_FILE, "string", false)?;
        ensure(file, CONTENT_OFFSET, "long", false)?;
        ensure(file, CONTENT_SIZE, "long", false)?;
    }
    if version >= 3 { ensure(file, FIRST_ROW_ID, "long", false) } else { Ok(()) }
}

/// A new manifest with the schema and partition spec of an old one.
pub fn writer_like(reader: &Reader, is_data: bool, version: u32) -> Result<(Writer, Option<Summaries>), String> {
    let mut schema = reader.schema()?;
    upgrade(&mut schema, is_data, version)?;
    let version_text = version.to_string();
    let mut header = reader.header.clone();
    header.retain(|(key, _)| *key != b"format-version" && *key != b"content");
    header.push((b"format-version", version_text.as_bytes()));
    header.extend((version >= 2).then_some((&b"content"[..], if is_data { &b"data"[..] } else { b"deletes" })));
    Ok((Writer::new(&schema, &header)?, Summaries::new(&schema)))
}

/// What a merged manifest has at most, before it is compressed.
const MERGED_BYTES: usize = 32 << 20;

/// An entry as the new manifest will have it.
struct Row {
    partition: Vec<PartitionValue>,
    status: i64,
    rows: i64,
    sequence: i64,
    bytes: Vec<u8>,
}

/// The new snapshot, and where its manifests go.
#[derive(Clone)]
pub struct Rewriting {
    pub version: u32,
    pub snapshot_id: i64,
    pub folder: String,
    /// Whether the entries to remove are left out, and not marked as deleted.
    pub omits_removed: bool,
}

impl Rewriting {
    fn rows(&self, edit: &Edit, bytes: &[u8], rows: &mut Vec<Row>) -> Result<(), String> {
        let Edit { listed: old, remove, .. } = edit;
        let (writer, summaries) = writer_like(&Reader::new(bytes)?, old.is_data, self.version)?;
        let (mut position, mut next_row_id) = (0, old.first_row_id);
        old.manifest.for_each_live(bytes, |entry, file| {
            let number = |record: Datum, name| record.get(name).and_then(Datum::long);
            let count = required(file, RECORD_COUNT, Datum::long)?;
            // What the entry inherited from the old manifest cannot be inherited from the new one.
            let inherited = (number(entry, STATUS) == Some(ADDED) || old.sequence == 0).then_some(old.sequence);
            let sequence = number(entry, SEQUENCE).or(inherited).ok_or("an existing entry has no sequence number")?;
            let mut first_row_id = number(file, FIRST_ROW_ID);
            if first_row_id.is_none() {
                (first_row_id, next_row_id) = (next_row_id, next_row_id.map(|id| id.saturating_add(count)));
            }
            let (status, owner) = if remove.contains(&position) {
                (DELETED, Some(self.snapshot_id))
            } else {
                (EXISTING, number(entry, SNAPSHOT_ID).or(old.added_snapshot))
            };
            position += 1;
            let own = vec![(CONTENT, number(file, CONTENT).unwrap_or(0).into()), (FIRST_ROW_ID, first_row_id.into())];
            let fields = vec![
                (STATUS, status.into()),
                (SNAPSHOT_ID, owner.into()),
                (SEQUENCE, sequence.into()),
                (FILE_SEQUENCE, number(entry, FILE_SEQUENCE).or(inherited).into()),
                (DATA_FILE, Value::Record(entry.get(DATA_FILE), own)),
            ];
            let partition = summaries.as_ref().map(|summaries| summaries.values(file)).unwrap_or_default();
            rows.push(Row {
                partition,
                status,
                rows: count,
                sequence,
                bytes: writer.encode(&Value::Record(Some(entry), fields))?,
            });
            Ok(())
        })
    }

    /// A manifest like `model`, and its entry for the manifest list.
    fn write(&self, (model, bytes): &(Edit, Bytes), rows: &[Row]) -> Result<(Vec<u8>, Listed), String> {
        let (mut writer, mut summaries) = writer_like(&Reader::new(bytes)?, model.listed.is_data, self.version)?;
        let mut counts = Counts::default();
        for row in rows {
            writer.append_encoded(&row.bytes)?;
            counts.add(row.status, row.rows);
            summaries.iter_mut().for_each(|summaries| summaries.add(&row.partition));
        }
        let (bytes, mut manifest) = (writer.finish()?, Manifest::at(format!("{}/{}-m0.avro", self.folder, new_id())));
        manifest.length = bytes.len() as u64;
        // Summaries that cannot be worked out stay if they cover every entry. A scrub must not keep what they tell.
        let earlier = model.listed.partitions.clone().filter(|_| !model.merge && !model.remove.is_empty());
        let listed = Listed {
            manifest,
            partitions: summaries.and_then(Summaries::finish).or(earlier),
            min_sequence: rows
                .iter()
                .filter(|row| row.status != DELETED)
                .map(|row| row.sequence)
                .min()
                .unwrap_or(i64::MAX),
            added_snapshot: Some(self.snapshot_id),
            counts: Some(counts),
            first_row_id: None,
            ..model.listed.clone()
        };
        Ok((bytes, listed))
    }

    /// `old` are manifests of one spec and content. Those that share a schema are merged, in the order of partitions.
    pub fn run(&self, old: &[(Edit, Bytes)]) -> lakesweep_core::Result<Vec<(Vec<u8>, Listed)>> {
        let unreadable = |edit: &Edit, cause: String| Error::unreadable(&edit.listed.manifest.path, cause);
        let mut by_schema = IndexMap::<String, (&(Edit, Bytes), Vec<Row>)>::new();
        for own @ (edit, bytes) in old {
            let schema =
                Reader::new(bytes).and_then(|reader| reader.schema()).map_err(|cause| unreadable(edit, cause))?;
            let (_, rows) = by_schema.entry(schema.to_string()).or_insert((own, Vec::new()));
            self.rows(edit, bytes, rows).map_err(|cause| unreadable(edit, cause))?;
        }
        let mut new = Vec::new();
        for (model, mut rows) in by_schema.into_values() {
            rows.retain(|row| !(self.omits_removed && row.status == DELETED));
            let mut pieces = 1;
            if model.0.merge {
                rows.sort_by(|a, b| a.partition.cmp(&b.partition));
                pieces = rows.iter().map(|row| row.bytes.len()).sum::<usize>().div_ceil(MERGED_BYTES).max(1);
            }
            for rows in rows.chunks(rows.len().div_ceil(pieces).max(1)) {
                new.push(self.write(model, rows).map_err(|cause| unreadable(&model.0, cause))?);
            }
        }
        Ok(new)
    }
}
