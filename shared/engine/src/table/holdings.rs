//! What a table's metadata says of its data files: their dates, and what needs each of them for how long.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::{SignedDuration, Timestamp};
use lakesweep_core::room::FileList;
use lakesweep_core::{Deadline, Location, Refusal, Result};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

use super::calendar::Dating;
use crate::Context;
use crate::sweep::outside::OutsideFiles;
use crate::sweep::record::Record;

/// What keeps data in storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pin {
    Hold,
    Live,
    Tag,
    Branch,
    Snapshot,
    Orphan,
    NoncurrentVersion,
}

/// Ordered so that the later of two is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    At(Timestamp),
    /// No date can be given, and why.
    Open(&'static str),
}

pub const NO_SNAPSHOTS: End = End::Open("no `snapshots` section expires the history that holds it");
pub const KEEP_LAST: End = End::Open("`keep_last` keeps it until the table has had more commits");

impl End {
    pub fn time(self) -> Option<Timestamp> {
        if let Self::At(time) = self { Some(time) } else { None }
    }

    pub fn plus(self, wait: SignedDuration) -> Self {
        self.time().map_or(self, |time| Self::At(later(time, wait)))
    }
}

pub fn later(time: Timestamp, wait: SignedDuration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// A snapshot, a tag or a branch.
#[derive(Clone, Debug)]
pub struct Keeper {
    pub pin: Pin,
    /// Of a tag or a branch.
    pub name: Option<String>,
    /// When a run may first expire it.
    pub until: End,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct File {
    /// `None` if no column dates the table, or the metadata that dated the file is gone.
    pub dating: Option<Dating>,
    pub live: bool,
    /// Among the keepers, the snapshot that lasts longest, and the tag or branch that does.
    pub snapshot: Option<u32>,
    pub reference: Option<u32>,
    /// A delete file, which has no dates of its own.
    pub masks: bool,
}

impl File {
    pub fn merge(&mut self, other: Self, keepers: &[Keeper]) {
        let longer = |a: Option<u32>, b| a.into_iter().chain(b).max_by_key(|index| keepers[*index as usize].until);
        *self = Self {
            dating: self.dating.or(other.dating),
            live: self.live || other.live,
            snapshot: longer(self.snapshot, other.snapshot),
            reference: longer(self.reference, other.reference),
            masks: other.masks,
        };
    }
}

/// An audit has several tables open, and their files share the memory.
static FILES_HELD: AtomicUsize = AtomicUsize::new(0);

/// One table's part of [`FILES_HELD`].
#[derive(Default)]
struct Share(usize);

impl Share {
    fn grow_to(&mut self, files: usize) -> Result<(), Refusal> {
        let more = files - std::mem::replace(&mut self.0, files);
        FileList::Facts.check(FILES_HELD.fetch_add(more, Ordering::Relaxed) + more)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        FILES_HELD.fetch_sub(self.0, Ordering::Relaxed);
    }
}

pub struct Holdings {
    pub root: Location,
    pub record: Record,
    pub keepers: Vec<Keeper>,
    /// Each with its closing slash.
    pub metadata_folders: Vec<String>,
    /// How long a file outlives its removal from the table. `None` if history never expires.
    pub history: Option<SignedDuration>,
    /// Why runs leave the whole table alone, and why they drop nothing from it.
    pub untouched: Option<String>,
    pub undroppable: Option<String>,
    /// The files outside the table's location, which no listing will show, with their sizes.
    pub outside: HashMap<String, (File, u64)>,
    files: HashMap<u128, File>,
    share: Share,
}

impl Holdings {
    pub fn new(root: Location, record: Record) -> Self {
        Self {
            root,
            record,
            keepers: Vec::new(),
            metadata_folders: vec!["metadata/".to_owned()],
            history: None,
            untouched: None,
            undroppable: None,
            outside: HashMap::new(),
            files: HashMap::new(),
            share: Share::default(),
        }
    }

    pub fn add_keeper(&mut self, keeper: Keeper) -> u32 {
        self.keepers.push(keeper);
        self.keepers.len() as u32 - 1
    }

    pub fn keeper(&self, index: Option<u32>) -> Option<&Keeper> {
        self.keepers.get(index? as usize)
    }

    /// Adds to what is known of a file.
    pub fn note(&mut self, uri: &str, size: u64, new: File) -> Result<()> {
        let known = match self.root.relative(uri) {
            Some(key) => self.files.entry(xxh3_128(key.as_bytes())).or_default(),
            None => &mut self.outside.entry(uri.to_owned()).or_insert((new, size)).0,
        };
        known.merge(new, &self.keepers);
        // With its path, a file outside takes the room of two.
        Ok(self.share.grow_to(self.files.len() + 2 * self.outside.len())?)
    }

    /// How many the listing must show.
    pub fn live_files(&self) -> u64 {
        self.files.values().filter(|file| file.live && !file.masks).count() as u64
    }

    /// How many of the live files outside the location are gone.
    pub async fn outside_missing(&self, ctx: &Context, notes: &mut Vec<String>) -> Result<u64> {
        let mut files = OutsideFiles::default();
        self.outside.iter().filter(|(_, (file, _))| file.live).for_each(|(uri, _)| files.require(uri));
        let _ = files.look(&*ctx.storage, Deadline::NEVER).await?;
        notes.extend(files.note().map(str::to_owned));
        Ok(files.missing())
    }

    pub fn file(&self, key: &str) -> Option<File> {
        self.files.get(&xxh3_128(key.as_bytes())).copied()
    }
}
