//! What this process has got through so far, over all tables, for whoever watches a long run.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::report::count;

#[derive(Clone, Copy)]
pub enum Work {
    Listed,
    Read,
    Written,
    Deleted,
}

/// For each kind of work, what is counted and what has been done to it.
const WORDS: [(&str, &str); 4] = [("file", "listed"), ("row", "read"), ("row", "written"), ("file", "deleted")];
static DONE: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

pub fn note(work: Work, amount: usize) {
    DONE[work as usize].fetch_add(amount as u64, Ordering::Relaxed);
}

/// Such as `1,200 files listed, 300 files deleted`.
pub fn so_far() -> String {
    let done = DONE.iter().map(|done| done.load(Ordering::Relaxed)).zip(WORDS).filter(|(done, _)| *done > 0);
    done.map(|(done, (noun, verb))| format!("{} {verb}", count(done, noun))).collect::<Vec<_>>().join(", ")
}
