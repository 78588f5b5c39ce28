//! The live files of one snapshot.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use futures::TryStreamExt;
use lakesweep_core::room::FileList;
use lakesweep_core::{Dated, Result};
use lakesweep_engine::Context;
use lakesweep_rows::{Mask, PartitionValue, referenced_files};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_128;

use super::applying::Deletes;
use super::ranges::{Compared, Range};
use crate::avro::{Datum, Name};
use crate::change::{
    CONTENT_OFFSET, CONTENT_SIZE, Counts, Entry, FIRST_ROW_ID, Listed, REFERENCED_FILE, SNAPSHOT_ID, SORT_ORDER,
};
use crate::dates::Dates;
use crate::manifest::{FILE_FORMAT, File, PARTITION, STATUS, required};
use crate::metadata::Spec;
use crate::table::IcebergTable;
use crate::walk::PARALLEL_READS;

const KEY_METADATA: Name = Name(131, "key_metadata");
const EQUALITY_IDS: Name = Name(135, "equality_ids");

pub struct Item {
    pub entry: Entry,
    pub path: String,
    status: i64,
    /// Unlike the entry's, it differs for every other partition.
    pub partition: u128,
    pub widths: usize,
    first_row_id: Option<i64>,
    pub answers: Vec<Dated>,
    /// The share of its rows below [`Manifests::guessing_below`], if that is set and it has bounds.
    pub share_below: Option<f32>,
    pub flaw: Option<&'static str>,
    /// For a delete file.
    pub mask: Option<Arc<Mask>>,
    /// The hashed paths of the data files that a position delete file names.
    pub targets: Vec<u128>,
    pub ranges: Vec<Range>,
    /// For a data file: the values of its identity partitions, its sort order, and the snapshot that added it.
    pub partition_values: Vec<(i64, PartitionValue)>,
    pub sort_order: Option<i64>,
    pub snapshot: Option<i64>,
}

/// What is asked of each entry.
#[derive(Clone, Default)]
struct Interests {
    dates: Arc<Vec<Dates>>,
    first_kept: Option<i64>,
    schema: Arc<Value>,
    /// The columns that the equality deletes read so far compare.
    compared: Vec<Compared>,
}

fn partition_values(spec: &Spec, file: Datum) -> Vec<(i64, PartitionValue)> {
    let value = |value: Datum| {
        let bytes = || value.bytes().map(|bytes| PartitionValue::Bytes(bytes.to_vec()));
        value.long().map(PartitionValue::Number).or_else(bytes).unwrap_or(PartitionValue::Null)
    };
    let fields = spec.fields.iter().zip(file.get(PARTITION).into_iter().flat_map(Datum::values));
    fields
        .filter(|(field, _)| field.transform == "identity")
        .filter_map(|(field, own)| Some((field.source_id?, value(own))))
        .collect()
}

impl Item {
    fn read(interests: &Interests, listed: &Listed, spec: &Spec, record: Datum, file: Datum) -> Result<Self, String> {
        let (entry, File { path, size, .. }) = (Entry::read(listed, spec, record, file)?, File::from_record(file)?);
        let mut key = listed.spec_id.to_le_bytes().to_vec();
        let widths = file.get(PARTITION).map_or(0, |values| values.exact_key(&mut key));
        let format = required(file, FILE_FORMAT, Datum::text)?.to_lowercase();
        let (uri, rows, number) =
            (path.clone(), entry.rows.unsigned_abs(), |name| required(file, name, Datum::long).map(i64::unsigned_abs));
        let mask = match format.as_str() {
            _ if listed.is_data => None,
            "puffin" => {
                required(file, REFERENCED_FILE, Datum::bytes)?;
                Some(Mask::Vector { uri, offset: number(CONTENT_OFFSET)?, length: number(CONTENT_SIZE)?, rows })
            }
            _ if entry.is_equality => {
                let ids = required(file, EQUALITY_IDS, Some)?.items().filter_map(Datum::long).collect();
                Some(Mask::Equality { uri, size, rows, ids, sequence: entry.sequence })
            }
            _ => Some(Mask::Positions { uri, size, rows }),
        };
        let flaw = match format.as_str() {
            _ if file.get(KEY_METADATA).is_some() => Some("an encrypted file"),
            "parquet" | "puffin" => None,
            "orc" => Some("an ORC file, or a file with ORC deletes,"),
            "avro" => Some("an Avro file, or a file with Avro deletes,"),
            _ => Some("a file of an unknown format"),
        };
        let compared = match &mask {
            Some(Mask::Equality { ids, .. }) => {
                &ids.iter().filter_map(|id| Compared::of(&interests.schema, *id)).collect()
            }
            _ => &interests.compared,
        };
        Ok(Self {
            ranges: compared.iter().filter_map(|column| Range::read(file, *column)).collect(),
            partition_values: partition_values(spec, file),
            sort_order: file.get(SORT_ORDER).and_then(Datum::long),
            snapshot: record.get(SNAPSHOT_ID).and_then(Datum::long).or(listed.added_snapshot),
            status: required(record, STATUS, Datum::long)?,
            partition: xxh3_128(&key),
            first_row_id: file.get(FIRST_ROW_ID).and_then(Datum::long),
            answers: interests.dates.iter().filter(|_| listed.is_data).map(|dates| dates.judge(spec, file)).collect(),
            share_below: interests
                .first_kept
                .and_then(|first| Some(interests.dates.first()?.share_before(file, first, entry.rows)? as f32)),
            mask: mask.map(Arc::new),
            targets: entry.path.filter(|_| !listed.is_data).into_iter().collect(),
            entry,
            path,
            widths,
            flaw,
        })
    }
}

/// Manifests never change, so each is read once however often the table is looked at.
#[derive(Default)]
pub struct Manifests {
    interests: Interests,
    read: HashMap<String, Arc<Vec<Item>>>,
}

impl Manifests {
    pub fn asking(dates: Vec<Dates>) -> Self {
        Self { interests: Interests { dates: Arc::new(dates), ..Interests::default() }, read: HashMap::new() }
    }

    /// `first_kept` is a value of the column that the first dates go by.
    pub fn guessing_below(self, first_kept: Option<i64>) -> Self {
        Self { interests: Interests { first_kept, ..self.interests }, ..self }
    }

    /// Reads the position delete files whose entries do not say which data file they are for.
    async fn with_targets(ctx: &Context, (path, mut items): (String, Vec<Item>)) -> Result<(String, Arc<Vec<Item>>)> {
        for item in items.iter_mut().filter(|item| item.targets.is_empty() && item.flaw.is_none()) {
            if let Some(Mask::Positions { uri, size, rows }) = item.mask.as_deref() {
                let files = referenced_files(ctx.storage.clone(), uri, *size, *rows).await?;
                item.targets = files.iter().map(|path| xxh3_128(path)).collect();
            }
        }
        Ok((path, Arc::new(items)))
    }

    pub async fn inventory(&mut self, ctx: &Context, table: &IcebergTable, list: Vec<Listed>) -> Result<Inventory> {
        if self.interests.schema.is_null() {
            self.interests.schema = Arc::new(table.schema()?.json);
        }
        let counted =
            list.iter().filter_map(|listed| listed.counts).flat_map(|counts| [counts.files[0], counts.files[1]]);
        FileList::Whole.check(counted.fold(0, i64::saturating_add).unsigned_abs() as usize)?;
        let mut files = 0;
        // The deletes come first, since they say which bounds of the data files matter.
        for is_data in [false, true] {
            let unread =
                list.iter().filter(|own| own.is_data == is_data && !self.read.contains_key(&own.manifest.path));
            let interests = self.interests.clone();
            let read = move |listed: &Listed, spec: &Spec, record: Datum, file: Datum| {
                Item::read(&interests, listed, spec, record, file)
            };
            let reads = table.walk(ctx, unread.cloned().collect(), read).map_ok(|own| Self::with_targets(ctx, own));
            let (mut reads, mut found) = (pin!(reads.try_buffer_unordered(PARALLEL_READS)), Vec::new());
            while let Some((path, items)) = reads.try_next().await? {
                // The lists of version 1 need not have counts.
                files += items.len();
                FileList::Whole.check(files)?;
                found.push((path, items));
            }
            for mask in found.iter().flat_map(|(_, items)| items.iter()).filter_map(|item| item.mask.as_deref()) {
                let Interests { schema, compared, .. } = &mut self.interests;
                let Mask::Equality { ids, .. } = mask else { continue };
                let new: Vec<_> = ids.iter().filter(|id| !compared.iter().any(|known| known.id() == **id)).collect();
                compared.extend(new.into_iter().filter_map(|id| Compared::of(schema, *id)));
            }
            self.read.extend(found);
        }
        let with_items = |mut listed: Listed| {
            let (items, mut counts) = (self.read[&listed.manifest.path].clone(), Counts::default());
            items.iter().for_each(|item| counts.add(item.status, item.entry.rows));
            listed.counts.get_or_insert(counts);
            (listed, items)
        };
        // A manifest that holds only an earlier snapshot's deletions has done its job.
        Ok(Inventory(list.into_iter().map(with_items).filter(|(_, items)| !items.is_empty()).collect()))
    }
}

#[derive(Default)]
pub struct Inventory(pub Vec<(Listed, Arc<Vec<Item>>)>);

/// A live data file.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub item: &'a Item,
    pub listed: &'a Listed,
    pub position: usize,
    pub first_row_id: Option<i64>,
}

impl Inventory {
    pub fn data(&self) -> impl Iterator<Item = Data<'_>> {
        self.0.iter().filter(|(listed, _)| listed.is_data).flat_map(|(listed, items)| {
            let mut next_row_id = listed.first_row_id;
            items.iter().enumerate().map(move |(position, item)| {
                let first_row_id = item.first_row_id.or(next_row_id);
                if item.first_row_id.is_none() {
                    next_row_id = next_row_id.map(|id| id.saturating_add(item.entry.rows));
                }
                Data { item, listed, position, first_row_id }
            })
        })
    }

    pub fn delete_files(&self) -> impl Iterator<Item = &Item> {
        self.0.iter().filter(|(listed, _)| !listed.is_data).flat_map(|(_, items)| items.iter())
    }

    pub fn deletes(&self) -> Deletes<'_> {
        Deletes::new(self.delete_files())
    }
}
