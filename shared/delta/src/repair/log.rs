//! Examines the log, from its oldest version to its newest, so that what is rebuilt can rest on what came before.

use std::collections::{BTreeMap, BTreeSet};

use lakesweep_core::report::{Damage, FileKind, Harm, Remedy};
use lakesweep_core::{Error, Location, Result};
use lakesweep_engine::repair::Examination;

use super::hidden::HiddenLog;
use crate::log::{LOG, Log};
use crate::table::{DeltaTable, Hint};

pub const HINT: &str = "_last_checkpoint";

pub struct LogExamination<'a> {
    pub exam: &'a Examination,
    pub root: &'a Location,
    pub folder: Location,
    /// As it is stored.
    pub log: Log,
    /// Empty while the log has a start.
    pub hidden: HiddenLog,
    /// The version that `_last_checkpoint` names.
    pub hint: Option<i64>,
    /// The checkpoints that can be read, and the files of those that cannot.
    pub whole: BTreeSet<i64>,
    pub broken: BTreeMap<i64, Vec<(Location, Harm)>>,
}

impl<'a> LogExamination<'a> {
    /// The table as it will be, and the commits that are given up.
    pub async fn run(exam: &'a Examination, root: &'a Location) -> Result<Option<(DeltaTable, BTreeSet<i64>)>> {
        let (storage, folder) = (&*exam.view.storage, root.join(LOG));
        let hint = storage.get(&folder.join(HINT), None).await?.map(|bytes| serde_json::from_slice::<Hint>(&bytes));
        let is_hint_cut = matches!(hint, Some(Err(_)));
        let (log, hint) = (Log::list(storage, root, None).await?, hint.and_then(Result::ok).map(|hint| hint.version));
        let has_start = log.commits.contains_key(&0) || !log.checkpoints.is_empty();
        let hidden =
            if has_start { HiddenLog::default() } else { HiddenLog::of(&exam.old_versions(&folder, "0").await?) };
        let mut this = Self { exam, root, folder, log, hidden, hint, whole: BTreeSet::new(), broken: BTreeMap::new() };
        this.read_checkpoints().await?;
        let lost = this.read_commits().await?;
        let mut given_up = BTreeSet::new();
        for version in lost.keys().chain(this.broken.keys()).copied().collect::<BTreeSet<_>>() {
            if let Some(harm) = lost.get(&version) {
                match this.mend_commit(version, *harm).await? {
                    Remedy::None => return Ok(None),
                    Remedy::Loss => drop(given_up.insert(version)),
                    Remedy::Version | Remedy::Rebuild => {}
                }
            }
            if this.broken.contains_key(&version) && this.mend_checkpoint(version).await? == Remedy::None {
                return Ok(None);
            }
        }
        if is_hint_cut {
            this.mend_hint().await?;
        }
        let table = this.table_at(i64::MAX).await?;
        if table.is_none() {
            let damage = Damage::new(this.folder.to_string(), FileKind::Commit, Harm::Missing, Remedy::None);
            exam.note(damage.saying("what is left of the log does not say what the table is"));
        }
        Ok(table.map(|table| (table, given_up)))
    }

    /// The newest version that anything in the log speaks of.
    pub fn latest(&self) -> i64 {
        self.log.versioned.iter().map(|file| file.version).chain(self.hint).max().or(self.hidden.latest()).unwrap_or(-1)
    }

    /// What is written is protected as the log's latest file is.
    pub async fn write(&self, at: &Location, body: Vec<u8>, is_loss: bool) -> Result<()> {
        let latest = self.log.versioned.iter().max_by_key(|file| file.version);
        self.exam.write(at, body, &latest.map_or_else(|| at.clone(), |file| self.root.join(&file.key)), is_loss).await
    }

    /// `None` if the log does not reach from a start to that version.
    pub async fn table_at(&self, version: i64) -> Result<Option<DeltaTable>> {
        let mut log = Log::list(&*self.exam.view.storage, self.root, None).await?;
        log.commits.retain(|own, _| *own <= version);
        log.checkpoints.retain(|own| own.version <= version && !self.broken.contains_key(&own.version));
        match DeltaTable::from_log(&self.exam.view, self.root.clone(), log, None).await {
            Err(Error::Unreadable { .. }) => Ok(None),
            table => table.map(|table| Some(table).filter(|table| version == i64::MAX || table.version == version)),
        }
    }

    /// The versions that cannot be read without this one: those up to the next checkpoint.
    pub fn needing(&self, version: i64) -> Vec<i64> {
        let next = self.whole.range(version + 1..).next().copied();
        (version..next.unwrap_or(self.latest().max(version) + 1)).collect()
    }

    pub fn is_current(&self, version: i64) -> bool {
        self.whole.range(version..).next().is_none()
    }
}
