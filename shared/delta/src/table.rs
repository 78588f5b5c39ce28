//! A Delta table at its latest version: its protocol, its metadata, and where its files are recorded.

use std::collections::HashMap;

use futures::TryStreamExt;
use lakesweep_core::{Error, Location, Refusal, Result, Storage, Table};
use lakesweep_engine::Context;
use lakesweep_engine::table::VersionedTable;
use serde::{Deserialize, Serialize};

use crate::actions::{Commit, File, Metadata, Protocol};
use crate::checkpoint::{Contents, Piece};
use crate::log::{Checkpoint, LOG, Log, LogFile, read_commits};

/// How many file actions, read while looking for the metadata, are held for the replay that follows.
const CACHED_ACTIONS: usize = 250_000;

/// What `_last_checkpoint` says.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Hint {
    pub version: i64,
    num_of_add_files: Option<i64>,
}

pub struct DeltaTable {
    pub(crate) hint: Option<Hint>,
    pub root: Location,
    pub(crate) log: Log,
    pub(crate) version: i64,
    pub(crate) protocol: Protocol,
    pub(crate) metadata: Metadata,
    /// The version and the files of the checkpoint that a replay starts from. Without one, -1 and nothing.
    pub(crate) base: (i64, Vec<Piece>),
    /// The commits after that checkpoint, newest first.
    pub(crate) tail: Vec<LogFile>,
    pub(crate) cache: HashMap<i64, Commit<File>>,
}

/// What opening a table found out. Finding it again means reading every commit since the checkpoint.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bookmark {
    root: Location,
    table_version: i64,
    commit: Option<LogFile>,
    checkpoint: Option<Checkpoint>,
    pieces: Vec<Piece>,
    protocol: Protocol,
    metadata: Metadata,
}

impl Bookmark {
    /// Whether the log is the one that was read, with nothing but commits added to it.
    fn fits(&self, root: &Location, log: &Log) -> bool {
        self.root == *root
            && self.commit.as_ref() == log.commits.get(&self.table_version)
            && self.checkpoint.as_ref() == log.checkpoints.last()
    }
}

pub async fn is_delta(storage: &dyn Storage, root: &Location) -> Result<bool> {
    Ok(storage.first_object(root, &format!("{LOG}/")).await?.is_some())
}

impl DeltaTable {
    pub async fn open(ctx: &Context, table: &Table) -> Result<Self> {
        Self::reopen(ctx, table, None).await
    }

    /// Reads only the commits made since `bookmark`, if the log still fits it. The metadata then serves only a sweep.
    pub(crate) async fn reopen(ctx: &Context, table: &Table, bookmark: Option<Bookmark>) -> Result<Self> {
        let root = table.location()?.clone();
        let log = Log::list(&*ctx.storage, &root, None).await?;
        Self::from_log(ctx, root, log, bookmark).await
    }

    pub(crate) async fn from_log(ctx: &Context, root: Location, log: Log, bookmark: Option<Bookmark>) -> Result<Self> {
        let folder = root.join(LOG);
        let version = log.latest().ok_or_else(|| Error::unreadable(&folder, "it holds no commit"))?;
        let checkpoint = log.checkpoints.last();
        let base = checkpoint.map_or(-1, |checkpoint| checkpoint.version);
        let tail: Vec<_> = log.after(&root, base)?.into_iter().rev().collect();

        let bookmark = bookmark.filter(|bookmark| bookmark.fits(&root, &log));
        let known = bookmark.as_ref().map_or(base, |bookmark| bookmark.table_version);
        let unread = tail.iter().take_while(|file| file.version > known).cloned().collect();
        let (mut protocol, mut metadata, mut cache, mut cached) = (None, None, HashMap::new(), 0);
        let mut commits = read_commits::<File>(&ctx.storage, &root, unread);
        while let Some((file, commit)) = commits.try_next().await? {
            protocol = protocol.or_else(|| commit.protocol.clone());
            metadata = metadata.or_else(|| commit.metadata.clone());
            cached += 1 + commit.adds.len() + commit.removes.len();
            if cached <= CACHED_ACTIONS {
                cache.insert(file.version, commit);
            } else if protocol.is_some() && metadata.is_some() {
                break;
            }
        }
        drop(commits);
        // A feature that we do not know may be the very reason why the checkpoint cannot be read.
        protocol.as_ref().map(Protocol::check).transpose()?;
        let (mut pieces, mut hint) = (Vec::new(), None);
        if checkpoint.is_some() {
            let bytes = ctx.storage.get(&folder.join("_last_checkpoint"), None).await?;
            hint = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        }
        let earlier = match (bookmark, checkpoint) {
            (Some(Bookmark { protocol, metadata, pieces, .. }), _) => Some(Contents { protocol, metadata, pieces }),
            (None, Some(checkpoint)) => Some(checkpoint.contents(&ctx.storage, &root).await?),
            (None, None) => None,
        };
        if let Some(contents) = earlier {
            (protocol, metadata, pieces) =
                (protocol.or(Some(contents.protocol)), metadata.or(Some(contents.metadata)), contents.pieces);
        }
        let (protocol, metadata) = protocol
            .zip(metadata)
            .ok_or_else(|| Error::unreadable(&folder, "it lacks the table's protocol or metadata"))?;
        protocol.check()?;
        Ok(Self { hint, root, log, version, protocol, metadata, base: (base, pieces), tail, cache })
    }

    pub(crate) fn bookmark(&self) -> Bookmark {
        Bookmark {
            root: self.root.clone(),
            table_version: self.version,
            commit: self.log.commits.get(&self.version).cloned(),
            checkpoint: self.log.checkpoints.last().cloned(),
            pieces: self.base.1.clone(),
            protocol: self.protocol.clone(),
            metadata: self.metadata.for_sweeping(),
        }
    }

    /// A checkpoint that has lost rows would pass for a smaller table.
    pub(crate) fn check_count(&self, version: i64, files: i64) -> Result<()> {
        match self.hint.as_ref().filter(|hint| hint.version == version).and_then(|hint| hint.num_of_add_files) {
            Some(expected) if files < expected => Err(Error::unreadable(
                format!("the checkpoint of version {version}"),
                format!("it has {files} files, but _last_checkpoint says {expected}"),
            )),
            _ => Ok(()),
        }
    }

    /// The first version that was written at that time or later, or is `at_latest`.
    pub(crate) fn first_commit_since(&self, time_ms: i64, at_latest: i64) -> i64 {
        let first = self.log.commits.values().find(|file| file.modified_ms >= time_ms);
        first.map_or(at_latest, |file| file.version.min(at_latest))
    }

    pub fn schema(&self) -> serde_json::Value {
        self.metadata.schema()
    }

    /// After a commit of ours has become the `version`, this lets the next one follow it.
    pub(crate) async fn list_last_commit(&mut self, ctx: &Context) -> Result<()> {
        let ours = self.commits_after(ctx, self.version - 1).await?.into_iter().next();
        self.log.commits.extend(ours.map(|file| (file.version, file)));
        Ok(())
    }

    /// The commits made since `version`, oldest first.
    pub(crate) async fn commits_after(&self, ctx: &Context, version: i64) -> Result<Vec<LogFile>> {
        Log::list(&*ctx.storage, &self.root, Some(version)).await?.after(&self.root, version)
    }
}

impl VersionedTable for DeltaTable {
    fn root(&self) -> &Location {
        &self.root
    }

    fn uuid(&self) -> Option<&str> {
        Some(&self.metadata.id)
    }

    fn check_writers(&self, ctx: &Context, target: &Table) -> Result<(), Refusal> {
        if self.root.is_local() || ctx.policy.terms(target).safe_delta_writers {
            Ok(())
        } else {
            Err(Refusal::DeltaWriters)
        }
    }
}
