//! What storage and the catalog hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use bytes::Bytes;
use fastrand::Rng;
use lakesweep_shared::catalog::Partition;
use lakesweep_shared::clock;

use crate::data::{Content, Row};
use crate::models::guest::Guest;
use crate::terms::{DAY_MS, Terms};

/// Who says whether an object may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The table's model.
    Table,
    /// No commit has named it yet, so only the orphan age does.
    Stray,
    /// It is somebody else's, and stays.
    Bystander,
}

#[derive(Clone)]
pub struct Stored {
    pub body: Bytes,
    pub modified_ms: i64,
    pub etag: i64,
    pub claim: Claim,
}

pub struct Lake {
    pub terms: Terms,
    pub rng: Rng,
    pub objects: BTreeMap<String, Stored>,
    /// What each data or delete file holds, remembered after it is gone.
    pub contents: HashMap<String, Content>,
    pub pointer: String,
    /// Whether the REST commit that is being judged was made on an earlier state than it lands on.
    pub is_rebased: bool,
    pub partitions: Vec<Partition>,
    /// When the latest run began. No run has a later cutoff than this gives.
    pub judged_ms: i64,
    /// When the first of the runs under way wrote an intent. What a writer does before then, each run must notice.
    pub sealed_ms: Option<i64>,
    /// The rows that retention has taken, and that no writer has deleted since. An undo may bring these back.
    pub dropped: BTreeSet<Row>,
    /// The ids that are to be erased, and each that the product has taken out of the table, as often as it has.
    pub people: BTreeSet<i64>,
    pub erased: Vec<i64>,
    /// Whether the change that is being judged is an undo's.
    pub is_undoing: bool,
    /// It then neither goes back nor loads dropped rows again.
    pub writer_is_tame: bool,
    /// An Iceberg table's writer then only deletes rows by position.
    pub writer_only_deletes: bool,
    pub guest: Guest,
    serial: i64,
}

pub fn now_ms() -> i64 {
    clock::now().as_millisecond()
}

pub fn today() -> i32 {
    (now_ms() / DAY_MS) as i32
}

pub fn date(day: i32) -> String {
    jiff::Timestamp::from_millisecond(i64::from(day) * DAY_MS).unwrap().strftime("%F").to_string()
}

impl Lake {
    pub fn new(terms: Terms, rng: Rng) -> Self {
        Self {
            terms,
            rng,
            objects: BTreeMap::new(),
            contents: HashMap::new(),
            pointer: String::new(),
            is_rebased: false,
            partitions: Vec::new(),
            judged_ms: now_ms(),
            sealed_ms: None,
            dropped: BTreeSet::new(),
            people: BTreeSet::new(),
            erased: Vec::new(),
            is_undoing: false,
            writer_is_tame: false,
            writer_only_deletes: false,
            guest: Guest::default(),
            serial: 0,
        }
    }

    pub fn serial(&mut self) -> i64 {
        self.serial += 1;
        self.serial
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        percent > 0 && self.rng.u8(..100) < percent
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> Option<T> {
        self.rng.choice(items).cloned()
    }

    pub fn put(&mut self, uri: &str, body: impl Into<Bytes>, claim: Claim) {
        let stored = Stored { body: body.into(), modified_ms: now_ms(), etag: self.serial(), claim };
        self.objects.insert(uri.to_owned(), stored);
    }

    /// A commit now names the object.
    pub fn claim(&mut self, uri: &str) {
        self.objects.get_mut(uri).expect("the writer commits only what exists").claim = Claim::Table;
    }

    pub fn has(&self, uri: &str) -> bool {
        self.objects.contains_key(uri)
    }

    pub fn read(&self, uri: &str) -> Result<&[u8], String> {
        self.objects.get(uri).map(|stored| &stored.body[..]).ok_or_else(|| format!("{uri} is needed, and is gone"))
    }

    pub fn below<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a Stored)> {
        let from = self.objects.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from.take_while(move |(uri, _)| uri.starts_with(prefix))
    }

    fn is_older(&self, time_ms: i64, days: Option<i64>) -> bool {
        days.is_some_and(|days| time_ms < self.judged_ms - days * DAY_MS)
    }

    pub fn is_past_history(&self, time_ms: i64) -> bool {
        self.is_older(time_ms, self.terms.history_days)
    }

    pub fn is_past_orphan_age(&self, stored: &Stored) -> bool {
        self.is_older(stored.modified_ms, self.terms.orphan_days)
    }

    /// A null date is never aged.
    pub fn is_aged(&self, day: Option<i32>) -> bool {
        day.zip(self.terms.retention_days).is_some_and(|(day, days)| i64::from(day) < self.judged_ms / DAY_MS - days)
    }

    /// Today for the most part, but data also comes late, or with no date.
    pub fn some_day(&mut self) -> Option<i32> {
        match self.rng.u8(..10) {
            0 => None,
            1..4 => Some(today() - self.rng.i32(1..12)),
            _ => Some(today()),
        }
    }
}
