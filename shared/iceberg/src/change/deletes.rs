//! Which delete files die with the data files that they apply to.

use std::collections::{HashMap, HashSet};

use xxhash_rust::xxh3::xxh3_128;

use super::list::Listed;
use crate::avro::{Datum, Name};
use crate::manifest::{
    CONTENT, DELETED_PATH_COLUMN, FILE_PATH, FILE_SIZE, LOWER_BOUNDS, PARTITION, RECORD_COUNT, SEQUENCE, UPPER_BOUNDS,
    required, statistic,
};
use crate::metadata::Spec;

pub const REFERENCED_FILE: Name = Name(143, "referenced_data_file");
pub const CONTENT_OFFSET: Name = Name(144, "content_offset");
pub const CONTENT_SIZE: Name = Name(145, "content_size_in_bytes");
const EQUALITY_DELETES: i64 = 2;

/// What is kept in memory of a live manifest entry.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub is_equality: bool,
    pub rows: i64,
    pub bytes: u64,
    pub sequence: i64,
    /// Equal for equal partitions, and for a few others.
    pub partition: u128,
    /// The hashed path of a data file, or of the only data file that a delete file applies to.
    pub path: Option<u128>,
    pub global: bool,
}

impl Entry {
    pub fn read(listed: &Listed, spec: &Spec, entry: Datum, file: Datum) -> Result<Self, String> {
        let is_equality = file.get(CONTENT).and_then(Datum::long) == Some(EQUALITY_DELETES);
        let bound = |which| statistic(file, which, DELETED_PATH_COLUMN).and_then(Datum::bytes);
        let path = match (listed.is_data, is_equality) {
            (true, _) => Some(required(file, FILE_PATH, Datum::bytes)?),
            (_, true) => None,
            _ => file
                .get(REFERENCED_FILE)
                .and_then(Datum::bytes)
                .or_else(|| bound(LOWER_BOUNDS).filter(|lower| Some(*lower) == bound(UPPER_BOUNDS))),
        };
        let mut partition = listed.spec_id.to_le_bytes().to_vec();
        file.get(PARTITION).into_iter().for_each(|values| values.fingerprint(&mut partition));
        let vector = if listed.is_data { None } else { file.get(CONTENT_SIZE).and_then(Datum::long) };
        Ok(Self {
            is_equality,
            rows: required(file, RECORD_COUNT, Datum::long)?,
            bytes: vector.map_or_else(|| required(file, FILE_SIZE, Datum::long), Ok)?.unsigned_abs(),
            sequence: entry.get(SEQUENCE).and_then(Datum::long).unwrap_or(listed.sequence),
            partition: xxh3_128(&partition),
            path: path.map(xxh3_128),
            global: spec.fields.iter().all(|field| field.transform == "void"),
        })
    }

    /// Whether this delete file applies to data of that sequence number, if the data is within its reach. Keys hide
    /// only older rows, while positions may be those of rows of the same commit.
    pub fn applies_at(&self, data_sequence: i64) -> bool {
        data_sequence < self.sequence || (data_sequence == self.sequence && !self.is_equality)
    }
}

/// The data files that go and those that stay, as far as delete files care.
#[derive(Default)]
pub struct Deletes {
    removed: HashSet<u128>,
    touched: HashSet<u128>,
    /// The least data sequence number that stays in each partition.
    oldest: HashMap<u128, i64>,
    oldest_anywhere: Option<i64>,
}

impl Deletes {
    pub fn goes(&mut self, data: &Entry) {
        self.removed.extend(data.path);
        self.touched.insert(data.partition);
    }

    pub fn stays(&mut self, partition: u128, sequence: i64) {
        let least = self.oldest.entry(partition).or_insert(sequence);
        *least = sequence.min(*least);
        self.oldest_anywhere = Some(self.oldest_anywhere.map_or(sequence, |oldest| oldest.min(sequence)));
    }

    /// Whether no data file that stays can be affected by this delete file. If in doubt it lives on, which is harmless.
    pub fn dies(&self, delete: &Entry) -> bool {
        if let Some(path) = delete.path {
            return self.removed.contains(&path);
        }
        let applies = |data| delete.applies_at(data);
        if delete.global {
            return !self.oldest_anywhere.is_some_and(applies);
        }
        self.touched.contains(&delete.partition) && !self.oldest.get(&delete.partition).copied().is_some_and(applies)
    }
}
