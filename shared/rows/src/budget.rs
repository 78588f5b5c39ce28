//! How a rewrite divides the memory that there is.

use arrow_schema::Schema;
use lakesweep_core::workers::{cores, memory_mb};

use crate::Shape;

pub const MB: u64 = 1 << 20;
const DEFAULT_TARGET: u64 = 128 * MB;
/// What a job holds besides the parts that it is storing: a row group coming in, and one going out.
const JOB_OVERHEAD: u64 = 192 * MB;
const PROCESS_OVERHEAD: u64 = 128 * MB;
/// The rows that a sort keeps in memory: this much if there is room, and never less than that.
const SORT_BYTES: u64 = 384 * MB;
const LEAST_SORT_BYTES: u64 = 32 * MB;

/// What a deleted key takes in a hash table that has just grown.
const KEY_BYTES: u64 = 48;

/// How many keys of equality deletes one job may hold.
pub fn keys_at_once() -> u64 {
    memory_mb().map_or(1024, |mb| (mb / 4).clamp(1, 256)) * MB / KEY_BYTES
}

/// What a column's reader and writer hold of their own: a page, a dictionary, and the tables of their codec.
const COLUMN_BYTES: u64 = 512 << 10;

/// Whether this many columns cannot each keep a codec's tables, of about a megabyte.
pub fn is_wide(columns: usize) -> bool {
    memory_mb().is_some_and(|mb| columns as u64 > (mb / 8).max(64))
}

/// What a row group in the making may hold besides its finished pages, such as the dictionaries of many columns.
pub fn encoder_bytes() -> usize {
    (memory_mb().map_or(1024, |mb| (mb / 16).clamp(16, 1024)) * MB) as usize
}

/// How large files get and how many are written at once, within the memory that there is.
#[derive(Clone, Copy)]
pub struct Budget {
    pub target: u64,
    pub workers: usize,
    pub sort_bytes: u64,
    sorts: bool,
}

fn room() -> Option<u64> {
    memory_mb().map(|mb| mb.saturating_mul(MB).saturating_sub(PROCESS_OVERHEAD))
}

fn sort_share(room: u64) -> u64 {
    (room / 4).clamp(LEAST_SORT_BYTES, SORT_BYTES)
}

fn overhead(room: u64, sorts: bool) -> u64 {
    JOB_OVERHEAD + if sorts { sort_share(room) } else { 0 }
}

impl Budget {
    pub fn new(wanted: Option<u64>, sorts: bool) -> Self {
        let wanted = wanted.unwrap_or(DEFAULT_TARGET).clamp(MB, 1024 * MB);
        let largest = room().map_or(wanted, |room| (room.saturating_sub(overhead(room, sorts)) / 2).max(16 * MB));
        Self { target: wanted.min(largest), workers: cores().min(8), sort_bytes: SORT_BYTES, sorts }.beside(0)
    }

    /// Files of the same size, in the memory that a list of so many `bytes` leaves.
    pub fn beside(self, bytes: u64) -> Self {
        let Some(room) = room().map(|room| room.saturating_sub(bytes)) else { return self };
        let workers = (room / (2 * self.target + overhead(room, self.sorts))).clamp(1, cores() as u64);
        // A sort may also have most of what is then left, and so spills less.
        let spare = (room / workers).saturating_sub(JOB_OVERHEAD) / 4 * 3;
        Self { workers: workers as usize, sort_bytes: sort_share(room).max(spare), ..self }
    }

    /// Fewer work at once on a very wide table. Jobs on small files spend much of their time on requests, so two of
    /// them share a core.
    pub fn workers_for(self, shape: &Shape, are_small: bool) -> usize {
        let columns = Schema::new(shape.fields.clone()).flattened_fields().len() as u64;
        let fitting =
            memory_mb().map_or(u64::MAX, |mb| mb.saturating_mul(MB) / (JOB_OVERHEAD + columns * COLUMN_BYTES));
        fitting.clamp(1, self.workers as u64 * if are_small { 2 } else { 1 }) as usize
    }
}
