//! Manifests of the files that a snapshot adds. Each entry takes its partition from that of a data file, its model.

use arrow_schema::DataType;
use indexmap::IndexMap;
use lakesweep_core::clock::new_id;
use lakesweep_rows::{DeleteFile, Leaf, Output, Scalar, to_big_endian};

use super::deletes::{CONTENT_OFFSET, CONTENT_SIZE, REFERENCED_FILE};
use super::list::{Counts, Listed};
use super::rewrite::{ADDED, FIRST_ROW_ID, SNAPSHOT_ID, writer_like};
use super::summaries::Summaries;
use crate::avro::{Datum, Name, Reader, Value, Writer};
use crate::manifest::{
    CONTENT, DATA_FILE, DELETED_PATH_COLUMN, FILE_FORMAT, FILE_PATH, FILE_SIZE, LOWER_BOUNDS, Manifest, NULL_COUNTS,
    PARTITION, RECORD_COUNT, SEQUENCE, STATUS, UPPER_BOUNDS, required,
};
use crate::table::IcebergTable;

pub const SORT_ORDER: Name = Name(140, "sort_order_id");
const BLOCK_SIZE: Name = Name(105, "block_size_in_bytes");
const SPLIT_OFFSETS: Name = Name(132, "split_offsets");
/// Each map of statistics, with the id of its key. That of its value is the next.
const MAPS: [(Name, i64); 6] = [
    (Name(108, "column_sizes"), 117),
    (Name(109, "value_counts"), 119),
    (NULL_COUNTS, 121),
    (Name(137, "nan_value_counts"), 138),
    (LOWER_BOUNDS, 126),
    (UPPER_BOUNDS, 129),
];
const POSITION_DELETES: i64 = 1;
const DEFAULT_BOUND_LENGTH: usize = 16;

pub struct Addition<'a> {
    /// The position of its model among the live entries of a manifest.
    pub position: usize,
    /// `None` for that of the snapshot.
    pub sequence: Option<i64>,
    pub file: NewFile<'a>,
}

pub enum NewFile<'a> {
    /// With its sort order.
    Data(&'a Output, Option<i64>),
    Deletes(&'a DeleteFile),
    /// The model itself returns, with this first row id.
    Model(Option<i64>),
}

/// How long a column's bounds may be, with zero for counts alone. `None` if its owner wants no statistics.
fn bound_length(table: &IcebergTable, leaf: &Leaf) -> Option<usize> {
    let own = table.metadata.property(&format!("write.metadata.metrics.column.{}", leaf.path.join(".")));
    let mode = own
        .or_else(|| table.metadata.property("write.metadata.metrics.default"))
        .unwrap_or_default()
        .trim()
        .to_lowercase();
    let truncated = || mode.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok();
    match mode.as_str() {
        "none" => None,
        "counts" => Some(0),
        "full" => Some(usize::MAX),
        _ => Some(truncated().unwrap_or(DEFAULT_BOUND_LENGTH)),
    }
}

fn bound(leaf: &Leaf, value: &Scalar, length: usize, is_upper: bool) -> Option<Vec<u8>> {
    Some(match (value, &leaf.kind) {
        (Scalar::Bytes(bytes), DataType::FixedSizeBinary(16)) => bytes.to_vec(),
        (Scalar::Bytes(bytes), _) => leaf.cut(bytes, length, is_upper)?,
        (Scalar::Float(number), DataType::Float32) => (*number as f32).to_le_bytes().to_vec(),
        (Scalar::Float(number), _) => number.to_le_bytes().to_vec(),
        (Scalar::Int(number), DataType::Decimal128(..)) => to_big_endian(*number),
        (Scalar::Int(number), kind) => number.to_le_bytes()[..kind.primitive_width().unwrap_or(1)].to_vec(),
    })
}

fn append(
    table: &IcebergTable,
    writer: &mut Writer,
    entry: Vec<(Name, Value)>,
    model: Datum,
    (output, sort_order): (&Output, Option<i64>),
) -> Result<(), String> {
    let leaves = output.leaves.iter().filter_map(|leaf| Some((leaf.id?, leaf, bound_length(table, leaf)?)));
    let bounded = |(id, leaf, length): (i64, _, usize)| {
        let leaf: &Leaf = leaf;
        let (lower, upper) = leaf
            .bounds
            .as_ref()
            .filter(|_| length > 0)
            .map(|(lower, upper)| (bound(leaf, lower, length, false), bound(leaf, upper, length, true)))
            .unzip();
        (id, leaf, lower.flatten(), upper.flatten())
    };
    let leaves: Vec<_> = leaves.map(bounded).collect();
    let mut maps = MAPS.map(|_| Vec::new());
    for (id, leaf, lower, upper) in &leaves {
        let nans = leaf.kind.is_floating().then_some(leaf.nans);
        let numbers = [Some(leaf.bytes), Some(leaf.values), leaf.nulls, nans].map(|number| number.map(Value::Long));
        let values = numbers.into_iter().chain([lower, upper].map(|bound| bound.as_deref().map(Value::Bytes)));
        for ((map, (_, key)), value) in maps.iter_mut().zip(MAPS).zip(values) {
            map.extend(value.map(|value| {
                Value::Record(None, vec![(Name(key, "key"), (*id).into()), (Name(key + 1, "value"), value)])
            }));
        }
    }
    let mut file = vec![
        (CONTENT, 0.into()),
        (FILE_PATH, output.uri.as_str().into()),
        (FILE_FORMAT, "PARQUET".into()),
        (PARTITION, Value::Record(model.get(PARTITION), Vec::new())),
        (RECORD_COUNT, output.rows.cast_signed().into()),
        (FILE_SIZE, output.size.cast_signed().into()),
        (SORT_ORDER, sort_order.into()),
        (BLOCK_SIZE, (64 << 20).into()),
        (SPLIT_OFFSETS, Value::List(output.row_group_offsets.iter().copied().map(Value::Long).collect())),
    ];
    file.extend(MAPS.into_iter().zip(maps).map(|((name, _), map)| (name, Value::List(map))));
    writer.append(&Value::Record(None, [entry, vec![(DATA_FILE, Value::Record(None, file))]].concat()))
}

fn describe_deletes<'a>(model: Datum<'a>, file: &'a DeleteFile) -> Value<'a> {
    let (first, last) = &file.targets;
    let bound = |(name, key): (Name, i64), path: &'a str| {
        let pair = vec![
            (Name(key, "key"), DELETED_PATH_COLUMN.into()),
            (Name(key + 1, "value"), Value::Bytes(path.as_bytes())),
        ];
        (name, Value::List(vec![Value::Record(None, pair)]))
    };
    let mut fields = vec![
        (CONTENT, POSITION_DELETES.into()),
        (FILE_PATH, file.uri.as_str().into()),
        (FILE_FORMAT, if file.blob.is_some() { "PUFFIN" } else { "PARQUET" }.into()),
        (PARTITION, Value::Record(model.get(PARTITION), Vec::new())),
        (RECORD_COUNT, file.rows.cast_signed().into()),
        (FILE_SIZE, file.size.cast_signed().into()),
        (BLOCK_SIZE, (64 << 20).into()),
    ];
    fields.extend((first == last).then(|| (REFERENCED_FILE, first.as_str().into())));
    fields.extend(match file.blob {
        Some((offset, length)) => {
            [(CONTENT_OFFSET, offset.cast_signed().into()), (CONTENT_SIZE, length.cast_signed().into())]
        }
        None => [bound(MAPS[4], first), bound(MAPS[5], last)],
    });
    Value::Record(None, fields)
}

struct Open {
    writer: Writer,
    summaries: Option<Summaries>,
    listed: Listed,
}

/// One manifest for each partition spec and Avro schema that the models have.
#[derive(Default)]
pub struct Added(IndexMap<(i64, String), Open>);

impl Added {
    /// The additions to one of these are all data files, or all delete files.
    pub fn add(
        &mut self,
        table: &IcebergTable,
        snapshot_id: i64,
        (source, bytes): (&Listed, &[u8]),
        additions: &[Addition],
    ) -> Result<(), String> {
        let reader = Reader::new(bytes)?;
        let key = (source.spec_id, reader.schema()?.to_string());
        if !self.0.contains_key(&key) {
            let is_data = !additions.iter().any(|addition| matches!(addition.file, NewFile::Deletes(_)));
            let (writer, summaries) = writer_like(&reader, is_data, table.format_version())?;
            let listed = Listed {
                is_data,
                min_sequence: i64::MAX,
                added_snapshot: Some(snapshot_id),
                counts: Some(Counts::default()),
                first_row_id: None,
                ..source.clone()
            };
            self.0.insert(key.clone(), Open { writer, summaries, listed });
        }
        let Open { writer, summaries, listed } = &mut self.0[&key];
        let (mut due, mut position) = (additions.iter().collect::<Vec<_>>(), 0);
        due.sort_by_key(|addition| std::cmp::Reverse(addition.position));
        source.manifest.for_each_live(bytes, |_, model| {
            while let Some(addition) = due.pop_if(|addition| addition.position == position) {
                let mut entry = vec![
                    (STATUS, ADDED.into()),
                    (SNAPSHOT_ID, snapshot_id.into()),
                    (SEQUENCE, addition.sequence.into()),
                ];
                let rows = match addition.file {
                    NewFile::Data(output, sort_order) => {
                        append(table, writer, entry, model, (output, sort_order))?;
                        output.rows.cast_signed()
                    }
                    NewFile::Deletes(file) => {
                        entry.push((DATA_FILE, describe_deletes(model, file)));
                        writer.append(&Value::Record(None, entry))?;
                        file.rows.cast_signed()
                    }
                    NewFile::Model(first_row_id) => {
                        let own = vec![(CONTENT, 0.into()), (FIRST_ROW_ID, first_row_id.into())];
                        entry.push((DATA_FILE, Value::Record(Some(model), own)));
                        writer.append(&Value::Record(None, entry))?;
                        required(model, RECORD_COUNT, Datum::long)?
                    }
                };
                listed.counts.get_or_insert_default().add(ADDED, rows);
                listed.min_sequence = listed.min_sequence.min(addition.sequence.unwrap_or(i64::MAX));
                summaries.iter_mut().for_each(|summaries| summaries.add(&summaries.values(model)));
            }
            position += 1;
            Ok(())
        })?;
        if due.is_empty() { Ok(()) } else { Err("it has lost entries since it was read".to_owned()) }
    }

    pub fn finish(self, folder: &str) -> Result<Vec<(Vec<u8>, Listed)>, String> {
        let close = |Open { writer, summaries, mut listed }| {
            let bytes = writer.finish()?;
            listed.manifest = Manifest::at(format!("{folder}/{}-m0.avro", new_id()));
            (listed.manifest.length, listed.partitions) = (bytes.len() as u64, summaries.and_then(Summaries::finish));
            Ok((bytes, listed))
        };
        self.0.into_values().map(close).collect()
    }
}
