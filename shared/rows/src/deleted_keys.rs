//! The keys of many equality delete files in one table, so that a row is looked up once however many there are.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::ArrayRef;
use foldhash::fast::RandomState;
use lakesweep_core::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

use crate::rows::Reading;
use crate::{Cells, Input, field_id};

/// A table that grows holds its old room and its new at once, so there are several small ones.
const SHARDS: usize = 64;
const NO_FILE: u32 = u32::MAX;

/// A key's hash of 128 bits, in words that leave no padding in a table.
type Digest = [u32; 4];

/// One of so many parts of all keys, by their hash.
#[derive(Clone, Copy)]
pub struct Share {
    pub part: u32,
    pub parts: u32,
}

impl Default for Share {
    fn default() -> Self {
        Self { part: 0, parts: 1 }
    }
}

pub struct Keys {
    share: Share,
    paths: Vec<Vec<usize>>,
    /// That of each file that has been read.
    sequences: Vec<i64>,
    /// For each key, the latest of the files that delete it.
    shards: Vec<HashMap<Digest, u32, RandomState>>,
    /// Whether it has the keys of all the rows that will be looked up, and so takes no others.
    is_closed: bool,
}

fn for_each_key(
    columns: &[ArrayRef],
    paths: &[Vec<usize>],
    share: Share,
    mut visit: impl FnMut(usize, Digest),
) -> Result<()> {
    let cells = paths.iter().map(|path| Cells::at(columns, path)).collect::<Result<Vec<_>>>()?;
    let mut key = Vec::new();
    for row in 0..cells.first().map_or(0, Cells::len) {
        key.clear();
        cells.iter().for_each(|cells| cells.append_key(row, &mut key));
        let hash = xxh3_128(&key);
        let digest = [0, 32, 64, 96].map(|shift| (hash >> shift) as u32);
        if digest[1] % share.parts == share.part {
            visit(row, digest);
        }
    }
    Ok(())
}

impl Keys {
    pub fn new(paths: Vec<Vec<usize>>, share: Share) -> Self {
        Self { share, paths, sequences: Vec::new(), shards: vec![HashMap::default(); SHARDS], is_closed: false }
    }

    /// Notes the keys of rows that will be looked up. If it is called, then for all of them, before any file is read.
    pub fn note_rows(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.is_closed = true;
        for_each_key(columns, &self.paths, self.share, |_, key| {
            self.shards[key[0] as usize % SHARDS].insert(key, NO_FILE);
        })
    }

    pub async fn read(&mut self, reading: &Reading, file: Input, sequence: i64) -> Result<()> {
        let only: Vec<_> = self.paths.iter().map(|path| path[0]).collect();
        let must_have = only.iter().filter_map(|column| field_id(&reading.shape.fields[*column])).collect();
        let (recorded, input) = (file.rows.unwrap_or(0), Arc::new(Input { must_have, rows: None, ..file }));
        let mut file = Reading { only: Some(only), ..reading.clone() }.open(input).await?;
        // Engines apply every key, even if the manifest counts too few. With too many, some deletes may be lost.
        if file.total < recorded {
            let cause = format!("it has {} rows, but the table records {recorded}", file.total);
            return Err(Error::unreadable(&file.input.uri, cause));
        }
        let own = self.sequences.len() as u32;
        self.sequences.push(sequence);
        while let Some(columns) = file.next().await? {
            for_each_key(&columns, &self.paths, self.share, |_, key| {
                let shard = &mut self.shards[key[0] as usize % SHARDS];
                let latest = if self.is_closed { shard.get_mut(&key) } else { Some(shard.entry(key).or_insert(own)) };
                if let Some(latest) = latest.filter(|file| self.sequences.get(**file as usize) < Some(&sequence)) {
                    *latest = own;
                }
            })?;
        }
        Ok(())
    }

    /// Visits the rows whose keys were deleted at the sequence number `since` or later.
    pub fn for_each_deleted(&self, columns: &[ArrayRef], since: i64, mut visit: impl FnMut(usize)) -> Result<()> {
        for_each_key(columns, &self.paths, self.share, |row, key| {
            let latest = self.shards[key[0] as usize % SHARDS].get(&key);
            if latest.is_some_and(|file| self.sequences.get(*file as usize) >= Some(&since)) {
                visit(row);
            }
        })
    }
}
