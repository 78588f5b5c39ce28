//! Manifest lists and manifests, projected to the fields that say which files are live.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::avro::{Datum, Name, Reader};

pub const MANIFEST_PATH: Name = Name(500, "manifest_path");
pub const MANIFEST_LENGTH: Name = Name(501, "manifest_length");
pub const CONTENT_KIND: Name = Name(517, "content");
pub const ADDED_FILES: Name = Name(504, "added_files_count");
pub const EXISTING_FILES: Name = Name(505, "existing_files_count");
pub const DELETED_FILES: Name = Name(506, "deleted_files_count");

pub const STATUS: Name = Name(0, "status");
pub const DATA_FILE: Name = Name(2, "data_file");
pub const SEQUENCE: Name = Name(3, "sequence_number");
pub const CONTENT: Name = Name(134, "content");
pub const FILE_PATH: Name = Name(100, "file_path");
pub const FILE_FORMAT: Name = Name(101, "file_format");
pub const FILE_SIZE: Name = Name(104, "file_size_in_bytes");
pub const PARTITION: Name = Name(102, "partition");
pub const RECORD_COUNT: Name = Name(103, "record_count");
pub const NULL_COUNTS: Name = Name(110, "null_value_counts");
pub const LOWER_BOUNDS: Name = Name(125, "lower_bounds");
pub const UPPER_BOUNDS: Name = Name(128, "upper_bounds");

/// The column of a position delete file that names the data file.
pub const DELETED_PATH_COLUMN: i64 = 2_147_483_546;

pub const EXISTING: i64 = 0;
pub const DELETED: i64 = 2;

/// A manifest list's entry.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub path: String,
    pub length: u64,
    /// Version 1 need not say.
    live_files: Option<i64>,
    deleted_files: Option<i64>,
}

impl Manifest {
    pub fn at(path: String) -> Self {
        Self { path, ..Self::default() }
    }

    pub fn from_entry(entry: Datum) -> Result<Self, String> {
        Self::apart(entry).map(|(path, manifest)| Self { path: path.to_owned(), ..manifest })
    }

    /// An entry's path, and the rest of it.
    fn apart(entry: Datum<'_>) -> Result<(&str, Self), String> {
        let [path, length, added, existing, deleted] =
            entry.pick([MANIFEST_PATH, MANIFEST_LENGTH, ADDED_FILES, EXISTING_FILES, DELETED_FILES]);
        let counts = added.and_then(Datum::long).zip(existing.and_then(Datum::long));
        let path = valid(MANIFEST_PATH, path.and_then(Datum::text))?;
        let length = valid(MANIFEST_LENGTH, length.and_then(Datum::long))?.unsigned_abs();
        let live_files = counts.map(|(added, existing)| added.saturating_add(existing));
        Ok((path, Self { path: String::new(), length, live_files, deleted_files: deleted.and_then(Datum::long) }))
    }

    pub fn place(&self) -> (String, u64) {
        (self.path.clone(), self.length)
    }

    /// About how much it takes while it is read. With few statistics, its files' paths take more than it does.
    pub fn memory(&self) -> u64 {
        const FILE_BYTES: u64 = 160;
        self.length.max(self.live_files.unwrap_or(0).unsigned_abs().saturating_mul(FILE_BYTES))
    }

    /// Whether its list says that every entry is a deleted one.
    pub fn holds_no_live_file(&self) -> bool {
        self.live_files == Some(0)
    }

    /// Whether its list accounts for each of so many entries as a deleted one.
    pub fn counts_all_as_deleted(&self, entries: usize) -> bool {
        self.holds_no_live_file() && self.deleted_files == i64::try_from(entries).ok()
    }

    /// Visits each added and existing entry, with its `data_file`.
    pub fn for_each_live(
        &self,
        bytes: &[u8],
        visit: impl FnMut(Datum, Datum) -> Result<(), String>,
    ) -> Result<(), String> {
        self.check_whole(bytes, visit_live(&Reader::new(bytes)?, visit)?)
    }

    /// Avro that is cut off between two blocks still parses. `live` is how many such entries it had.
    pub fn check_whole(&self, bytes: &[u8], live: usize) -> Result<(), String> {
        let short = self.live_files.map_or((bytes.len() as u64) < self.length, |expected| (live as i64) < expected);
        if short { Err("it is shorter than its manifest list says".to_owned()) } else { Ok(()) }
    }
}

/// Answers with how many there were. A deleted entry protects nothing, and condemns nothing.
fn visit_live(reader: &Reader, mut visit: impl FnMut(Datum, Datum) -> Result<(), String>) -> Result<usize, String> {
    let mut live = 0;
    reader.for_each(|entry| {
        if required(entry, STATUS, Datum::long)? == DELETED {
            return Ok(());
        }
        live += 1;
        visit(entry, required(entry, DATA_FILE, Some)?)
    })?;
    Ok(live)
}

impl AsRef<Self> for Manifest {
    fn as_ref(&self) -> &Self {
        self
    }
}

#[derive(Debug)]
pub struct File {
    pub is_data: bool,
    pub path: String,
    pub size: u64,
}

impl File {
    pub fn from_record(file: Datum) -> Result<Self, String> {
        let [path, size] = file.pick([FILE_PATH, FILE_SIZE]);
        Ok(Self {
            is_data: file.get(CONTENT).and_then(Datum::long).unwrap_or(0) == 0,
            path: valid(FILE_PATH, path.and_then(Datum::text))?.to_owned(),
            size: valid(FILE_SIZE, size.and_then(Datum::long))?.unsigned_abs(),
        })
    }
}

pub fn required<'a, T>(record: Datum<'a>, name: Name, read: impl FnOnce(Datum<'a>) -> Option<T>) -> Result<T, String> {
    valid(name, record.get(name).and_then(read))
}

fn valid<T>(name: Name, value: Option<T>) -> Result<T, String> {
    value.ok_or_else(|| format!("an entry has no valid `{}`", name.1))
}

/// One column's entry in one of a file's maps of statistics.
pub fn statistic(file: Datum<'_>, which: Name, column: i64) -> Option<Datum<'_>> {
    file.get(which)?.items().find_map(|item| item.value_for(column))
}

/// A manifest list, with what its snapshot's summary says that it has at least.
#[derive(Clone, Serialize, Deserialize)]
pub struct List {
    pub uri: String,
    pub files: i64,
    pub manifests: usize,
}

impl List {
    /// A list that is cut off between two blocks still parses, and would pass for a smaller table.
    pub fn entries<T: AsRef<Manifest>>(
        &self,
        bytes: &[u8],
        mut read: impl FnMut(Datum) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let (mut manifests, mut files, expected) = (Vec::new(), 0i64, self.files);
        Reader::new(bytes)?.for_each(|entry| {
            let manifest = read(entry)?;
            files = files.saturating_add(manifest.as_ref().live_files.unwrap_or(i64::MAX));
            manifests.push(manifest);
            Ok(())
        })?;
        if files < expected {
            return Err(format!("it accounts for {files} files, but its snapshot's summary says {expected}"));
        }
        if manifests.len() < self.manifests {
            return Err(format!(
                "it has {} manifests, but its snapshot's summary says {}",
                manifests.len(),
                self.manifests
            ));
        }
        Ok(manifests)
    }
}

/// A manifest list with its paths in one buffer. Most are known from the list before it, and are never copied out.
pub struct PackedList {
    paths: String,
    entries: Vec<(Range<usize>, Manifest)>,
}

impl PackedList {
    pub fn read(list: &List, bytes: &[u8]) -> Result<Self, String> {
        let (mut paths, mut spans) = (String::new(), Vec::new());
        let pathless = list.entries(bytes, |entry| {
            let (path, manifest) = Manifest::apart(entry)?;
            spans.push(paths.len()..paths.len() + path.len());
            paths.push_str(path);
            Ok(manifest)
        })?;
        Ok(Self { paths, entries: spans.into_iter().zip(pathless).collect() })
    }

    /// The manifests whose paths are `wanted`.
    pub fn select(self, mut wanted: impl FnMut(&str) -> bool) -> impl Iterator<Item = Manifest> {
        self.entries.into_iter().filter_map(move |(span, manifest)| {
            let path = &self.paths[span];
            wanted(path).then(|| Manifest { path: path.to_owned(), ..manifest })
        })
    }
}

/// The live files in one of so many shares of a manifest.
pub fn files_of_share(bytes: &[u8], share: usize, shares: usize) -> Result<Vec<File>, String> {
    let (reader, mut files) = (Reader::new(bytes)?.share(share, shares)?, Vec::new());
    visit_live(&reader, |_, file| File::from_record(file).map(|file| files.push(file)))?;
    Ok(files)
}
