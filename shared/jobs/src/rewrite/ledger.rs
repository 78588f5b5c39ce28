//! What an erasure's commits take out of one table. Each is noted before it is sent, so the count survives a kill.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use lakesweep_core::{Result, clock};
use lakesweep_engine::state::digest;
use lakesweep_engine::table::{Rewritable, Search};
use lakesweep_engine::{Context, State};
use lakesweep_rows::Replacement;
use serde::{Deserialize, Serialize};

/// A writer's clock and ours may differ by this much.
const SKEW_MS: i64 = 3_600_000;

/// A commit that is not known to have landed.
#[derive(Serialize, Deserialize)]
struct Attempt {
    label: String,
    time_ms: i64,
    /// By the digest of each file that it replaces.
    rows: BTreeMap<String, u64>,
    /// The digests of the files that it adds.
    outputs: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// Replaced files outside the table's location. Once the commit has landed, nothing else leads to them.
    pub files: BTreeSet<String>,
    /// The rows that have gone, by the digest of the file that had them.
    rows: BTreeMap<String, u64>,
    attempts: Vec<Attempt>,
}

impl Ledger {
    pub async fn load(state: &State, key: &str) -> Result<Self> {
        Ok(state.load(key).await?.unwrap_or_default())
    }

    pub fn rows(&self) -> u64 {
        self.rows.values().sum()
    }

    /// The digests of the files that have been replaced, or may have been.
    pub fn replaced(self) -> impl Iterator<Item = String> {
        self.rows.into_keys().chain(self.attempts.into_iter().flat_map(|attempt| attempt.rows.into_keys()))
    }

    async fn change(state: &State, key: &str, change: impl FnOnce(&mut Self)) -> Result<()> {
        let mut ledger = Self::load(state, key).await?;
        change(&mut ledger);
        state.save(key, &ledger).await
    }

    /// A file that is brought back and replaced again counts once, with the most rows that it was seen to have.
    fn count(&mut self, file: String, rows: u64) {
        let counted = self.rows.entry(file).or_default();
        *counted = rows.max(*counted);
    }

    /// For a file that is replaced with no commit.
    pub async fn count_file(state: &State, key: &str, file: &str, rows: u64) -> Result<()> {
        Self::change(state, key, |ledger| ledger.count(digest(&[file]), rows)).await
    }

    /// Notes a commit, and answers with the label that it must bear.
    pub(super) async fn announce(
        state: &State,
        key: &str,
        done: &[Replacement],
        outside: Vec<String>,
    ) -> Result<String> {
        let rows = done.iter().map(|done| (digest(&[&done.inputs[0].uri]), done.deleted_rows)).collect();
        let outputs = done.iter().flat_map(|done| &done.outputs).map(|file| digest(&[&file.uri])).collect();
        let attempt =
            Attempt { label: clock::new_id().to_string(), time_ms: clock::now().as_millisecond(), rows, outputs };
        let label = attempt.label.clone();
        let note = |ledger: &mut Self| {
            ledger.files.extend(outside);
            ledger.attempts.push(attempt);
        };
        Self::change(state, key, note).await.map(|()| label)
    }

    pub(super) async fn settle(state: &State, key: &str, label: &str, has_landed: bool) -> Result<()> {
        let settle = |ledger: &mut Self| {
            let settled: Vec<_> = ledger.attempts.extract_if(.., |attempt| attempt.label == label).collect();
            for landed in settled.into_iter().filter(|_| has_landed) {
                // Only one commit can replace a file.
                ledger.attempts.retain(|other| !other.rows.keys().any(|file| landed.rows.contains_key(file)));
                landed.rows.into_iter().for_each(|(file, rows)| ledger.count(file, rows));
            }
        };
        Self::change(state, key, settle).await
    }

    /// Finds out what became of the commits of killed runs. A recent one whose files are all `live` may still be on its
    /// way. Once history is gone, a commit's own files show that it landed, and people's rows that it did not.
    pub(super) async fn recover<'a>(
        ctx: &Context,
        key: &str,
        table: &dyn Rewritable,
        live: impl Iterator<Item = &'a str>,
        has_rows: bool,
    ) -> Result<()> {
        let attempts = Self::load(&ctx.state, key).await?.attempts;
        if attempts.is_empty() {
            return Ok(());
        }
        let live: HashSet<_> = live.map(|file| digest(&[file])).collect();
        let may_be_on_its_way = |attempt: &Attempt| {
            attempt.time_ms > ctx.now.as_millisecond() - SKEW_MS && attempt.rows.keys().all(|file| live.contains(file))
        };
        for attempt in attempts.iter().filter(|attempt| !may_be_on_its_way(attempt)) {
            let has_landed = match table.find_commit(ctx, &attempt.label, attempt.time_ms - SKEW_MS).await? {
                Search::Found(_) => true,
                Search::NeverLanded => false,
                Search::Unknown => !has_rows || attempt.outputs.iter().any(|file| live.contains(file)),
            };
            Self::settle(&ctx.state, key, &attempt.label, has_landed).await?;
        }
        Ok(())
    }
}
