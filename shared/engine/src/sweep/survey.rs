//! What a table's metadata says about its files: which are live, and which only expired history needs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

use lakesweep_core::report::{Kept, Reason};
use lakesweep_core::storage::{Part, file_name};
use lakesweep_core::workers::memory_mb;
use lakesweep_core::{Location, Refusal, Result, Tally};
use serde::{Deserialize, Serialize};

use super::census::{Census, Mark, capacity, hash};
use super::journal::{Doomed, Spool};
use super::outside::OutsideFiles;
use super::sharing::Lent;
use crate::State;

/// About one key in this many starts a range of its own in the listing, so a range is some eight pages long.
const KEYS_PER_RANGE: u64 = 8192;

/// This process's memory, and the files that it holds.
static ROOM: LazyLock<Option<(u64, u64)>> = LazyLock::new(|| memory_mb().map(|mb| (mb, capacity(mb))));

#[derive(Serialize, Deserialize)]
pub struct Survey {
    pub root: Location,
    #[serde(skip)]
    pub(super) census: Census,
    census_len: usize,
    pub(super) spool: Spool,
    /// Whether dead files are left for a later orphan pass.
    defer: bool,
    /// Whether the first trace is over.
    pub(super) closed: bool,
    /// Once the listing has begun, a newly found live file may rightly be absent from it.
    pub(super) listing_began: bool,
    /// Live files that the listing has yet to show.
    pub(super) unseen: u64,
    /// The files that are [`Mark::COUNTED`].
    #[serde(default)]
    counted: Tally,
    range_ends: BTreeSet<String>,
    /// Hashed names of live files recorded outside the root. One may be a file inside it, by another route.
    outside_names: HashSet<u64>,
    pub(super) outside: OutsideFiles,
    /// What other tables need here. It is asked anew after each pause.
    #[serde(skip)]
    pub(super) lent: Lent,
    /// Whether a file that another table needs is journalled all the same, because no orphan pass would find it later.
    pub(super) journals_lent: bool,
    pub(super) kept_for: BTreeMap<String, Tally>,
    pub(super) planned: BTreeMap<Reason, Tally>,
    pub(super) kept: BTreeMap<Kept, Tally>,
}

impl Survey {
    pub(super) fn new(root: Location, spool: Spool, defer: bool) -> Self {
        Self {
            root,
            census: Census::default(),
            census_len: 0,
            spool,
            defer,
            closed: false,
            listing_began: false,
            unseen: 0,
            counted: Tally::default(),
            range_ends: BTreeSet::new(),
            outside_names: HashSet::new(),
            outside: OutsideFiles::default(),
            lent: Lent::default(),
            journals_lent: false,
            kept_for: BTreeMap::new(),
            planned: BTreeMap::new(),
            kept: BTreeMap::new(),
        }
    }

    /// A file that the table cannot be read without.
    pub fn need(&mut self, uri: &str, size: Option<u64>) {
        self.protect(uri, !self.listing_began, size);
    }

    /// A file that must stay if it exists.
    pub fn keep(&mut self, uri: &str) {
        self.protect(uri, false, None);
    }

    fn protect(&mut self, uri: &str, required: bool, size: Option<u64>) {
        let Some(key) = self.root.relative(uri) else {
            self.outside_names.insert(hash(file_name(uri)));
            if required {
                self.outside.require(uri);
            }
            return;
        };
        let mark = self.census.entry(hash(&key));
        if required && !mark.has(Mark::REQUIRED) {
            mark.set(Mark::REQUIRED);
            self.unseen += 1;
            // S3 lists sizes for nothing.
            if let Some(size) = size.filter(|_| self.root.is_local()) {
                mark.set(Mark::COUNTED);
                self.counted += Tally::one(size);
            }
        }
        mark.set(Mark::LIVE);
        self.sample(&key);
    }

    /// A file of expired history. It goes unless something live refers to it, now or before it is deleted.
    pub fn release(&mut self, uri: &str, size: u64, reason: Reason) {
        match self.root.relative(uri) {
            Some(key) => self.condemn(Doomed::new(key.into_owned(), size, reason), 0),
            // Counted once, by the hash of the whole URI, and only if it is not a live file's.
            None if self.is_named_like_outside_file(uri) || self.census.get(hash(uri)).is_some() => {}
            None => {
                self.census.entry(hash(uri)).set(Mark::LIVE);
                self.count_kept(Kept::OutsideTable, size);
            }
        }
    }

    pub(super) fn condemn(&mut self, file: Doomed, mut flags: u8) {
        let id = hash(&file.key);
        if self.census.get(id).is_some() {
            return;
        }
        self.sample(&file.key);
        let reason = file.reason;
        if self.defer && reason != Reason::Orphan {
            flags |= Mark::DEFERRED;
            self.count_kept(Kept::Deferred, file.size);
        } else if self.is_named_like_outside_file(&file.key) {
            flags |= Mark::LIVE;
        } else if !self.doom_unless_lent(file) {
            flags |= Mark::DEFERRED;
        }
        *self.census.entry(id) = Mark::dead(reason, flags);
    }

    pub(super) fn is_named_like_outside_file(&self, key: &str) -> bool {
        !self.outside_names.is_empty() && self.outside_names.contains(&hash(file_name(key)))
    }

    /// Whether the file is to go.
    pub(super) fn doom_unless_lent(&mut self, file: Doomed) -> bool {
        match self.lent.borrower_of(&file.key) {
            // The deletion will spare it, and count it.
            Some(_) if self.journals_lent => self.spool.push(file),
            Some(borrower) => *self.kept_for.entry(borrower.to_owned()).or_default() += Tally::one(file.size),
            None => {
                self.doom(file);
                return true;
            }
        }
        false
    }

    pub(super) fn doom(&mut self, file: Doomed) {
        *self.planned.entry(file.reason).or_default() += Tally::one(file.size);
        self.spool.push(file);
    }

    /// A file of our own that nothing will ever refer to.
    pub fn discard(&mut self, uri: &str, size: u64, reason: Reason) {
        if let Some(key) = self.root.relative(uri) {
            self.doom(Doomed::new(key.into_owned(), size, reason));
        }
    }

    pub(super) fn count_kept(&mut self, why: Kept, size: u64) {
        *self.kept.entry(why).or_default() += Tally::one(size);
    }

    /// How many files are known so far.
    pub fn files(&self) -> u64 {
        self.census.len() as u64
    }

    /// Whether it is too late to release files.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether anything is known of the file yet.
    pub fn knows(&self, uri: &str) -> bool {
        self.mark(uri).is_some()
    }

    pub fn is_live(&self, uri: &str) -> bool {
        self.mark(uri).is_some_and(|mark| mark.has(Mark::LIVE))
    }

    /// Whether the table needs the file and the listing did not show it.
    pub fn is_missing(&self, uri: &str) -> bool {
        self.mark(uri).is_some_and(|mark| mark.has(Mark::REQUIRED) && !mark.has(Mark::SEEN))
            || self.outside.is_missing(uri)
    }

    fn mark(&self, uri: &str) -> Option<Mark> {
        self.census.get(hash(&self.root.relative(uri)?))
    }

    fn sample(&mut self, key: &str) {
        if !self.root.is_local() && (hash(key) >> 32).is_multiple_of(KEYS_PER_RANGE) {
            self.range_ends.insert(key.to_owned());
        }
    }

    /// Answers with ranges that together cover every possible key, cut where the known keys are dense.
    pub(super) fn begin_listing(&mut self) -> Vec<Part> {
        // From here on the listing does the counting: it knows which files exist.
        self.planned.clear();
        self.listing_began = true;
        if self.counted != Tally::default() {
            *self.kept.entry(Kept::Reachable).or_default() += self.counted;
        }
        let ends: Vec<_> = std::mem::take(&mut self.range_ends).into_iter().map(Some).collect();
        let starts = [None].into_iter().chain(ends.clone());
        starts
            .zip(ends.into_iter().chain([None]))
            .map(|(after, until)| Part { after, until, by_name: self.root.is_local(), ..Part::default() })
            .collect()
    }

    /// To be called often while files are released, to keep memory flat.
    pub async fn flush(&mut self, state: &State) -> Result<()> {
        self.check_room(0)?;
        self.spool.begin_flush(state).await
    }

    /// Refuses a table that would not fit in memory, while there is still room to say so. `besides` is what the format
    /// holds or expects, counted in files.
    pub fn check_room(&self, besides: u64) -> Result<(), Refusal> {
        match *ROOM {
            Some((memory_mb, most)) if self.files() + besides > most => {
                Err(Refusal::TooLarge { most, things: "files", memory_mb })
            }
            _ => Ok(()),
        }
    }

    /// The census is saved apart from the rest, which is serialised after this call.
    pub(super) async fn save_census(&mut self, state: &State, folder: &str) -> Result<()> {
        self.census_len = self.census.len();
        self.census.save(state, folder).await
    }

    pub(super) async fn load_census(&mut self, state: &State, folder: &str) -> Result<()> {
        self.census = Census::load(state, folder, self.census_len).await?;
        Ok(())
    }
}
