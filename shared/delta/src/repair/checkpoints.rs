//! The checkpoints of a log that is being examined.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::report::{Damage, FileKind, Harm, Remedy};
use lakesweep_core::{Location, Result, locate};
use lakesweep_engine::repair::Reading;
use serde::de::IgnoredAny;
use serde_json::json;

use super::log::{HINT, LogExamination};
use crate::actions::{Action, File, resolve};
use crate::checkpoint::Piece;
use crate::log::{Checkpoint, Log};

const PARALLEL_CHECKPOINTS: usize = 8;

fn classic(version: i64) -> String {
    format!("{version:020}.checkpoint.parquet")
}

impl LogExamination<'_> {
    /// Reads a part or a sidecar, and then the sidecars that it names. Answers with those that are lost.
    async fn read_piece(&self, version: i64, first: Location) -> Result<Vec<(Location, Harm)>> {
        let (mut unread, mut lost) = (vec![first], Vec::new());
        let is_current = self.log.checkpoints.last().is_none_or(|newest| newest.version <= version);
        while let Some(file) = unread.pop() {
            let read = async || {
                let (mut sidecars, folder) = (Vec::new(), format!("{}/_sidecars", self.folder));
                let mut visit = |action: Action<File>| {
                    let uri = action.sidecar.map(|own| resolve(&folder, &own.path));
                    sidecars.extend(uri.transpose()?.as_deref().map(locate).transpose()?);
                    Ok(())
                };
                let piece = Piece { file: file.clone(), modified_ms: 0, group: 0 };
                piece.read_all(&self.exam.view.storage, &["protocol", "sidecar.path"], &mut visit).await?;
                Ok(sidecars)
            };
            match self.exam.read(&file.to_string(), is_current, read).await? {
                Reading::Whole(sidecars) => unread.extend(sidecars),
                Reading::Restored(sidecars, harm) => {
                    let damage = Damage::new(file.to_string(), FileKind::Checkpoint, harm, Remedy::Version);
                    self.exam.note(Damage { snapshots: vec![version], ..damage });
                    unread.extend(sidecars);
                }
                Reading::Lost(harm) => lost.push((file, harm)),
            }
        }
        Ok(lost)
    }

    async fn read_checkpoint(&self, checkpoint: &Checkpoint) -> Result<Vec<(Location, Harm)>> {
        let mut lost = Vec::new();
        for part in &checkpoint.parts {
            lost.extend(self.read_piece(checkpoint.version, self.root.join(&part.key)).await?);
        }
        let Some(first) = checkpoint.parts.first().map(|part| self.root.join(&part.key)).filter(|_| lost.is_empty())
        else {
            return Ok(lost);
        };
        // JSON that is cut at the end of a line shows it only now.
        let read = async || checkpoint.contents(&self.exam.view.storage, self.root).await;
        match self.exam.read(&first.to_string(), true, read).await? {
            Reading::Whole(_) => {}
            Reading::Restored(_, harm) => {
                self.exam.note(Damage::new(first.to_string(), FileKind::Checkpoint, harm, Remedy::Version))
            }
            Reading::Lost(harm) => lost.push((first, harm)),
        }
        Ok(lost)
    }

    /// The version of a checkpoint that readers need and the log does not have.
    fn absent_checkpoint(&self) -> Option<i64> {
        let newest = self.log.checkpoints.last().map(|checkpoint| checkpoint.version);
        self.hint
            .filter(|hint| newest < Some(*hint))
            .or_else(|| self.hidden.newest_checkpoint(&self.log, self.latest()))
    }

    pub async fn read_checkpoints(&mut self) -> Result<()> {
        let mut checkpoints = self.log.checkpoints.clone();
        if let Some(version) = self.absent_checkpoint() {
            let versions = self.exam.old_versions(&self.folder, &format!("{version:020}.checkpoint.")).await?;
            for name in versions.into_iter().map(|version| version.key).collect::<BTreeSet<_>>() {
                self.read_piece(version, self.folder.join(&name)).await?;
            }
            checkpoints = Log::list(&*self.exam.view.storage, self.root, None).await?.checkpoints;
            if !checkpoints.iter().any(|checkpoint| checkpoint.version == version) && self.hint == Some(version) {
                let at = self.folder.join(&classic(version));
                let harm = self.exam.view.storage.size(&at).await?.map_or(Harm::Missing, |_| Harm::Cut);
                self.broken.insert(version, vec![(at, harm)]);
            }
        }
        let readings = stream::iter(&checkpoints).map(|checkpoint| self.read_checkpoint(checkpoint));
        let readings: Vec<_> = readings.buffered(PARALLEL_CHECKPOINTS).try_collect().await?;
        for (checkpoint, lost) in checkpoints.iter().zip(readings).filter(|(_, lost)| !lost.is_empty()) {
            self.broken.entry(checkpoint.version).or_default().extend(lost);
        }
        self.whole = checkpoints.iter().map(|own| own.version).filter(|own| !self.broken.contains_key(own)).collect();
        Ok(())
    }

    /// A classic checkpoint takes its place. What is left of it is emptied, which makes readers pass it over.
    pub async fn mend_checkpoint(&mut self, version: i64) -> Result<Remedy> {
        let rebuilt = match self.table_at(version).await? {
            Some(table) => Some(table.checkpoint(&self.exam.view, &|_| false).await?),
            None => None,
        };
        let remedy = match &rebuilt {
            Some(_) => Remedy::Rebuild,
            None if self.is_current(version) => Remedy::None,
            None => Remedy::Loss,
        };
        let snapshots = self.needing(version);
        for (file, harm) in self.broken.remove(&version).into_iter().flatten() {
            let damage = Damage {
                snapshots: snapshots.clone(),
                ..Damage::new(file.to_string(), FileKind::Checkpoint, harm, remedy)
            };
            self.exam.note(if rebuilt.is_some() {
                damage
            } else {
                damage.saying("the commits before it have been cleaned away")
            });
        }
        if remedy == Remedy::None {
            return Ok(remedy);
        }
        let at = self.folder.join(&classic(version));
        if let Some((body, hint)) = rebuilt {
            self.write(&at, body, false).await?;
            if self.hint == Some(version) {
                self.write(&self.folder.join(HINT), hint.to_string().into_bytes(), false).await?;
            }
            self.whole.insert(version);
        } else {
            self.exam.loss().lost_snapshots.extend(snapshots);
        }
        let parts = self.log.checkpoints.iter().filter(|own| own.version == version).flat_map(|own| &own.parts);
        for part in parts.map(|part| self.root.join(&part.key)).filter(|part| remedy == Remedy::Loss || *part != at) {
            self.write(&part, Vec::new(), remedy == Remedy::Loss).await?;
        }
        Ok(remedy)
    }

    pub async fn mend_hint(&self) -> Result<()> {
        let (storage, at) = (&self.exam.view.storage, self.folder.join(HINT));
        let Some(newest) = Log::list(&**storage, self.root, None).await?.checkpoints.pop() else { return Ok(()) };
        let mut hint =
            json!({"version": newest.version, "parts": (newest.parts.len() > 1).then_some(newest.parts.len())});
        let mut rows = 0u64;
        let mut count = |_: IgnoredAny| {
            rows += 1;
            Ok(())
        };
        for piece in newest.contents(storage, self.root).await?.pieces {
            piece.read_all(storage, &["add.path", "remove.path", "metaData.id", "protocol"], &mut count).await?;
        }
        hint["size"] = rows.into();
        self.exam.note(Damage::new(at.to_string(), FileKind::Checkpoint, Harm::Cut, Remedy::Rebuild));
        self.write(&at, hint.to_string().into_bytes(), false).await
    }
}
