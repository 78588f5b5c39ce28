//! What S3 remembers of a log that has lost its start. An earlier table in the same place may have left some of it.

use std::collections::BTreeMap;

use lakesweep_core::storage::Version;

use crate::log::Log;

/// When each version's files were last written.
#[derive(Default)]
pub struct HiddenLog {
    commits: BTreeMap<i64, i64>,
    checkpoints: BTreeMap<i64, i64>,
}

impl HiddenLog {
    pub fn of(versions: &[Version]) -> Self {
        let mut log = Self::default();
        for file in versions {
            let Some((Ok(version), ending)) = file.key.split_once('.').map(|(digits, rest)| (digits.parse(), rest))
            else {
                continue;
            };
            let times = match ending {
                "json" => &mut log.commits,
                _ if ending.starts_with("checkpoint.") => &mut log.checkpoints,
                _ => continue,
            };
            times.entry(version).and_modify(|time| *time = file.modified_ms.max(*time)).or_insert(file.modified_ms);
        }
        log
    }

    /// The commit that was written last.
    pub fn latest(&self) -> Option<i64> {
        self.commits.iter().max_by_key(|(version, time)| (**time, **version)).map(|(version, _)| *version)
    }

    /// One that is older than its own commit was another table's.
    pub fn newest_checkpoint(&self, log: &Log, latest: i64) -> Option<i64> {
        let committed =
            |version| log.commits.get(version).map(|file| file.modified_ms).or(self.commits.get(version).copied());
        let mut newest_first = self.checkpoints.range(..=latest).rev();
        newest_first
            .find(|(version, time)| committed(*version).is_some_and(|own| own <= **time))
            .map(|(version, _)| *version)
    }
}
