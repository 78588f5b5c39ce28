//! Which files of the log can go: those behind a checkpoint that has been read from end to end.

use std::collections::HashSet;

use lakesweep_core::policy::DAY_MS;
use lakesweep_core::storage::file_name;
use lakesweep_core::{Error, Result};
use lakesweep_engine::Context;

use crate::actions::File;
use crate::log::{Checkpoint, LOG};
use crate::replay::{Event, Replay};
use crate::table::DeltaTable;
use crate::window::Window;

#[derive(Default)]
pub struct Cleanup {
    /// Keys and sizes, oldest first.
    pub files: Vec<(String, u64)>,
    pub commits: usize,
    pub note: Option<String>,
}

impl DeltaTable {
    /// The newest version that may become the first of the log.
    fn newest_start(&self, window: &Window) -> Option<i64> {
        let before = window.log_before_ms?;
        let old = self.log.commits.values().take_while(|commit| commit.modified_ms <= before).last()?.version;
        Some(old.min(self.version + 1 - window.keep_last.unwrap_or(1)))
    }

    fn has_files_before(&self, checkpoint: &Checkpoint) -> bool {
        self.log.versioned.iter().any(|file| file.version < checkpoint.version)
    }

    pub(crate) async fn cleanup(&self, ctx: &Context, window: &Window) -> Result<Cleanup> {
        let Some(newest) = self.newest_start(window) else { return Ok(Cleanup::default()) };
        if !self
            .log
            .checkpoints
            .iter()
            .any(|checkpoint| checkpoint.version <= newest && self.has_files_before(checkpoint))
        {
            return Ok(Cleanup::default());
        }
        let spared =
            |why: String| Ok(Cleanup { note: Some(format!("the log is not cleaned: {why}")), ..Cleanup::default() });
        let protected = self
            .metadata
            .property("delta.requireCheckpointProtectionBeforeVersion")
            .map(|version| version.parse().unwrap_or(i64::MAX));
        let protected = protected.filter(|_| self.protocol.has("checkpointProtection")).unwrap_or(0);
        if self.log.versioned.iter().any(|file| file.version < protected) {
            return spared(format!("`checkpointProtection` covers the versions before {protected}"));
        }
        // Readers start from the checkpoint that this file names, so that one stays.
        let newest = self.hint.as_ref().map_or(newest, |hint| newest.min(hint.version));
        let start = self
            .log
            .checkpoints
            .iter()
            .rfind(|checkpoint| checkpoint.version <= newest && self.has_files_before(checkpoint));
        let Some(start) = start else { return Ok(Cleanup::default()) };
        self.verify(ctx, start).await?;

        let compacted = |key: &str| key.ends_with(".compacted.json");
        let mut old: Vec<_> = self
            .log
            .versioned
            .iter()
            .filter(|file| file.version < start.version + i64::from(compacted(&file.key)))
            .collect();
        old.sort_by_key(|file| file.version);
        let mut files: Vec<_> = old.into_iter().map(|file| (file.key.clone(), file.size)).collect();
        files.extend(self.unused_sidecars(ctx, window, start.version).await?);
        Ok(Cleanup { files, commits: self.log.commits.range(..start.version).count(), note: None })
    }

    /// Once the log before it is gone, this checkpoint is all that says what the table held.
    async fn verify(&self, ctx: &Context, checkpoint: &Checkpoint) -> Result<()> {
        self.log.after(&self.root, checkpoint.version)?;
        let contents = checkpoint.contents(&ctx.storage, &self.root).await?;
        contents.protocol.check()?;
        if contents.metadata.id != self.metadata.id {
            return Err(Error::unreadable(
                format!("the checkpoint of version {}", checkpoint.version),
                "it does not match the log",
            ));
        }
        Replay::of_checkpoint(checkpoint.version, &contents.pieces)
            .finish(ctx, self, &mut |_: Event<File>| Ok(()))
            .await
    }

    /// A sidecar under a day old may belong to a checkpoint that is still being written. A log age under a day is
    /// the owner's word that nothing is.
    async fn unused_sidecars(&self, ctx: &Context, window: &Window, first_version: i64) -> Result<Vec<(String, u64)>> {
        let mut sidecars = ctx.storage.children(&self.root, &format!("{LOG}/_sidecars/")).await?.objects;
        let yesterday = ctx.now.as_millisecond() - DAY_MS;
        let before_ms = window
            .log_before_ms
            .filter(|before| *before > yesterday)
            .unwrap_or(yesterday - yesterday.rem_euclid(DAY_MS));
        sidecars.retain(|file| file.modified_ms < before_ms && file.key.ends_with(".parquet"));
        let mut used = HashSet::new();
        for checkpoint in
            self.log.checkpoints.iter().filter(|checkpoint| checkpoint.version >= first_version && !sidecars.is_empty())
        {
            let pieces = checkpoint.contents(&ctx.storage, &self.root).await?.pieces;
            used.extend(pieces.into_iter().map(|piece| piece.file.name().to_owned()));
        }
        sidecars.retain(|file| !used.contains(file_name(&file.key)));
        Ok(sidecars.into_iter().map(|file| (file.key, file.size)).collect())
    }
}
