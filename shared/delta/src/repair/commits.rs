//! The commits of a log that is being examined.
//!
//! One that is given up gets a stand-in, since a log may have no gap. The stand-in adds a file that does not exist,
//! so that a version or a stream that needs the lost commit fails, and is never wrong in silence.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::report::{Damage, FileKind, Harm, Remedy};
use lakesweep_core::{Error, Result};
use lakesweep_engine::repair::Reading;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::log::LogExamination;
use super::state::State;
use crate::actions::{Add, Commit, File, Metadata, lines};
use crate::log::{LogFile, commit_key, read_commit};
use crate::rewrite::partition_keys;

const PARALLEL_READS: usize = 16;
const STAND_IN: &str = "lakesweep-lost-commit-";
/// A wider gap is no accident of a few files.
const WIDEST_GAP: i64 = 10_000;
pub const LOST_COMMIT: &str = "the rows that it wrote are lost, and the files that it removed are live again, so rows can come back or be doubled";

/// The commit that a file stands for, if it is a stand-in's.
pub fn lost_version(path: &str) -> Option<i64> {
    path.strip_prefix(STAND_IN)?.parse().ok()
}

impl LogExamination<'_> {
    fn uri(&self, version: i64) -> String {
        self.root.join(&commit_key(version)).to_string()
    }

    async fn commit(&self, version: i64) -> Result<Commit<File>> {
        let modified_ms = self.log.commits.get(&version).map_or(0, |file| file.modified_ms);
        let file = LogFile { key: commit_key(version), version, size: 0, modified_ms };
        read_commit(self.exam.view.storage.clone(), self.root, &file).await
    }

    async fn commit_before(&self, version: i64) -> Result<Option<Commit<File>>> {
        match self.commit(version - 1).await {
            Err(Error::Unreadable { .. }) => Ok(None),
            commit => commit.map(Some),
        }
    }

    /// Nothing but S3 remembers a newest commit. One that is older than the commit before it was another table's.
    async fn restore_newest(&self, mut version: i64) -> Result<()> {
        while let Some(before) = self.commit_before(version).await? {
            let read = async || match self.commit(version).await? {
                commit if commit.time_ms < before.time_ms => {
                    Err(Error::unreadable(self.uri(version), "it is another table's"))
                }
                commit => Ok(commit),
            };
            let Reading::Restored(_, harm) = self.exam.read(&self.uri(version), true, read).await? else { break };
            self.exam.note(Damage {
                snapshots: vec![version],
                ..Damage::new(self.uri(version), FileKind::Commit, harm, Remedy::Version)
            });
            version += 1;
        }
        Ok(())
    }

    /// Answers with those that no old version brings back. A commit before the log's start has been cleaned away.
    pub async fn read_commits(&self) -> Result<BTreeMap<i64, Harm>> {
        let first_checkpoint = self.whole.iter().chain(self.broken.keys()).min().copied();
        let start = match first_checkpoint {
            Some(version) if !self.log.commits.contains_key(&0) => (version + 1).min(self.latest()),
            _ => 0,
        };
        if self.latest() - start > self.log.commits.len() as i64 + WIDEST_GAP {
            return Err(Error::unreadable(&self.folder, "it lacks more than 10,000 commits"));
        }
        let versions = self.log.commits.range(..start).map(|(version, _)| *version).chain(start..=self.latest());
        let read = async |version: i64| {
            let read = async || self.commit(version).await.map(drop);
            let is_current = self.is_current(version) || version == self.latest();
            self.exam.read(&self.uri(version), is_current, read).await.map(|reading| (version, reading))
        };
        let (mut readings, mut lost) = (stream::iter(versions).map(read).buffered(PARALLEL_READS), BTreeMap::new());
        while let Some((version, reading)) = readings.try_next().await? {
            match reading {
                Reading::Whole(()) => {}
                Reading::Restored((), harm) => {
                    let damage = Damage::new(self.uri(version), FileKind::Commit, harm, Remedy::Version);
                    self.exam.note(Damage { snapshots: self.needing(version), ..damage });
                }
                Reading::Lost(harm) => drop(lost.insert(version, harm)),
            }
        }
        self.restore_newest(self.latest() + 1).await.map(|()| lost)
    }

    /// JSON in a shape that we do not know has not been cut.
    async fn may_be_whole(&self, version: i64) -> Result<bool> {
        let bytes = self.exam.view.storage.get(&self.root.join(&commit_key(version)), None).await?.unwrap_or_default();
        let is_json = serde_json::Deserializer::from_slice(&bytes).into_iter::<IgnoredAny>().all(|line| line.is_ok());
        Ok(is_json && lines::<Add>(&bytes).any(|line| line.is_err()))
    }

    async fn write_commit(
        &self,
        version: i64,
        operation: &str,
        actions: Vec<Value>,
        state: &State,
        is_loss: bool,
    ) -> Result<()> {
        let before = self.commit_before(version).await?;
        let in_commit_ms = state.in_commit_ms.or(before.as_ref().and_then(|own| own.in_commit_ms).map(|time| time + 1));
        let time = in_commit_ms.or(before.map(|own| own.time_ms + 1)).unwrap_or(0);
        let mut info =
            json!({"timestamp": time, "operation": operation, "operationParameters": {}, "engineInfo": "lakesweep"});
        if let Some(time) = in_commit_ms {
            info["inCommitTimestamp"] = time.into();
        }
        let lines: Vec<_> =
            [json!({"commitInfo": info})].iter().chain(&actions).map(|line| format!("{line}\n")).collect();
        self.write(&self.root.join(&commit_key(version)), lines.concat().into_bytes(), is_loss).await
    }

    pub async fn mend_commit(&self, version: i64, harm: Harm) -> Result<Remedy> {
        let damage = |remedy| Damage {
            snapshots: self.needing(version),
            ..Damage::new(self.uri(version), FileKind::Commit, harm, remedy)
        };
        let hopeless = |why| {
            self.exam.note(damage(Remedy::None).saying(why));
            Ok(Remedy::None)
        };
        if self.may_be_whole(version).await? {
            return hopeless("we cannot read it, but it is whole JSON, so it is not given up");
        }
        let before = self.table_at(version - 1).await?;
        let state = State::after(self, version, before.as_ref()).await?;
        let mut actions = state.settings.clone();
        if let Some(files) = &state.files {
            actions.extend(files.iter().cloned());
            self.write_commit(version, "REBUILT", actions, &state, false).await?;
            self.exam.note(
                damage(Remedy::Rebuild)
                    .saying("it is rebuilt from the files that it added and removed, which a change feed shows whole"),
            );
            return Ok(Remedy::Rebuild);
        }
        let said =
            actions.iter().find_map(|action| serde_json::from_value::<Metadata>(action.get("metaData")?.clone()).ok());
        let metadata = said.or(before.map(|table| table.metadata));
        let is_current = self.is_current(version);
        if is_current && metadata.is_none() {
            return hopeless("nothing that is left says what the table was like before it");
        }
        let values: Map<_, _> = metadata.iter().flat_map(partition_keys).map(|key| (key, Value::Null)).collect();
        let path = format!("{STAND_IN}{version}");
        actions.push(json!({"add": {"path": path, "partitionValues": values, "size": 1024, "modificationTime": 0, "dataChange": true}}));
        if is_current {
            self.exam.assume_loss();
        }
        self.write_commit(version, "LOST", actions, &state, true).await?;
        self.exam.loss().lost_snapshots.extend(if self.whole.contains(&version) {
            vec![version]
        } else {
            self.needing(version)
        });
        self.exam.note(if is_current { damage(Remedy::Loss).saying(LOST_COMMIT) } else { damage(Remedy::Loss) });
        Ok(Remedy::Loss)
    }
}
