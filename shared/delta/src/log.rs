//! The files in `_delta_log`, by what their names say.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use lakesweep_core::room::FileList;
use lakesweep_core::storage::{Part, file_name};
use lakesweep_core::workers::decode;
use lakesweep_core::{Deadline, Error, Location, Result, Storage};
use serde::{Deserialize, Serialize};

use crate::actions::{Commit, Detail};

pub const LOG: &str = "_delta_log";
const VERSION_DIGITS: usize = 20;
const PARALLEL_READS: usize = 32;
/// Commits are read ahead only as far as their sizes, taken at the largest, fit in this.
const BYTES_IN_FLIGHT: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogFile {
    /// Relative to the table.
    pub key: String,
    pub version: i64,
    pub size: u64,
    pub modified_ms: i64,
}

/// A checkpoint with all of its parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub version: i64,
    pub parts: Vec<LogFile>,
}

#[derive(Debug, Default)]
pub struct Log {
    pub commits: BTreeMap<i64, LogFile>,
    /// Oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// Everything that is named for a version: also checksums, compacted logs and unfinished checkpoints.
    pub versioned: Vec<LogFile>,
}

pub fn commit_key(version: i64) -> String {
    format!("{LOG}/{version:020}.json")
}

impl Log {
    /// With `after`, only what is later than that version.
    pub async fn list(storage: &dyn Storage, root: &Location, after: Option<i64>) -> Result<Self> {
        let (mut log, mut unfinished) = (Self::default(), BTreeMap::<_, Vec<_>>::new());
        let start = after.map(|version| format!("{LOG}/{:020}", version + 1));
        let part = Part { after: start, ..Part::directly_in(&format!("{LOG}/")) };
        let mut objects = storage.objects(root, part);
        while let Some(object) = objects.try_next().await? {
            let name: Vec<_> = file_name(&object.key).split('.').collect();
            let version = Some(name[0])
                .filter(|digits| digits.len() == VERSION_DIGITS)
                .and_then(|digits| digits.parse::<i64>().ok());
            let Some(version) = version.filter(|version| after.is_none_or(|after| *version > after)) else {
                continue;
            };
            let file = LogFile { key: object.key.clone(), version, size: object.size, modified_ms: object.modified_ms };
            match name[1..] {
                ["json"] => drop(log.commits.insert(version, file.clone())),
                ["checkpoint", "parquet"] | ["checkpoint", _, "parquet" | "json"] if file.size > 0 => {
                    log.checkpoints.push(Checkpoint { version, parts: vec![file.clone()] });
                }
                ["checkpoint", _, of, "parquet"] if file.size > 0 => {
                    unfinished.entry((version, of.parse::<usize>().unwrap_or(0))).or_default().push(file.clone());
                }
                ["checkpoint", .., "parquet" | "json"] | ["crc"] | [_, "compacted", "json"] => {}
                _ => continue,
            }
            log.versioned.push(file);
            FileList::Versions.check(log.versioned.len())?;
        }
        let whole = unfinished.into_iter().filter(|((_, of), parts)| parts.len() == *of);
        log.checkpoints.extend(whole.map(|((version, _), parts)| Checkpoint { version, parts }));
        log.checkpoints.sort_by_key(|checkpoint| checkpoint.version);
        Ok(log)
    }

    pub fn latest(&self) -> Option<i64> {
        self.commits.keys().next_back().copied().max(self.checkpoints.last().map(|checkpoint| checkpoint.version))
    }

    /// The commits after `version`, oldest first. A gap would hide what they did.
    pub fn after(&self, root: &Location, version: i64) -> Result<Vec<LogFile>> {
        let commit = |version| {
            self.commits
                .get(&version)
                .cloned()
                .ok_or_else(|| Error::unreadable(root.join(&commit_key(version)), "it does not exist"))
        };
        (version + 1..=self.latest().unwrap_or(version)).map(commit).collect()
    }
}

pub async fn read_commit<A: Detail>(storage: Arc<dyn Storage>, root: &Location, file: &LogFile) -> Result<Commit<A>> {
    let (at, modified_ms) = (root.join(&file.key), file.modified_ms);
    let read = tokio::spawn(async move {
        let bytes = storage.read(&at).await?;
        decode(move || Commit::parse(&bytes, modified_ms).map_err(|cause| Error::unreadable(at, cause))).await
    });
    read.await?
}

/// Reads commits in parallel, and gives them in the order asked for.
pub fn read_commits<'a, A: Detail>(
    storage: &'a Arc<dyn Storage>,
    root: &'a Location,
    files: Vec<LogFile>,
) -> impl Stream<Item = Result<(LogFile, Commit<A>)>> + Send + Unpin + 'a {
    read_commits_until(storage, root, files, Deadline::NEVER)
}

/// Begins no read but the first after the deadline, and ends early. What was read ahead is still given.
pub fn read_commits_until<'a, A: Detail>(
    storage: &'a Arc<dyn Storage>,
    root: &'a Location,
    files: Vec<LogFile>,
    deadline: Deadline,
) -> impl Stream<Item = Result<(LogFile, Commit<A>)>> + Send + Unpin + 'a {
    let largest = files.iter().map(|file| file.size).max().unwrap_or(0).max(1);
    let ahead = ((BYTES_IN_FLIGHT / largest) as usize).clamp(2, PARALLEL_READS);
    let read = move |file: LogFile| async move {
        read_commit(storage.clone(), root, &file).await.map(|commit| (file, commit))
    };
    let due = files
        .into_iter()
        .enumerate()
        .map_while(move |(index, file)| (index == 0 || !deadline.passed()).then_some(file));
    stream::iter(due).map(read).buffered(ahead).boxed()
}
