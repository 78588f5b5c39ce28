//! What an erasure's commits take out of one table. Each is noted before it is sent, so the count survives a kill.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::{Rewritable, Search};
use crate::context::Context;
use crate::state::{State, digest};
use crate::{Result, clock};

/// A writer's clock and ours may differ by this much.
const SKEW_MS: i64 = 3_600_000;

/// A commit that is not known to have landed.
#[derive(Serialize, Deserialize)]
struct Attempt {
    label: String,
    time_ms: i64,
    /// By the digest of each file that it replaces.
    rows: BTreeMap<String, u64>,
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

    async fn change(state: &State, key: &str, change: impl FnOnce(&mut Self)) -> Result<()> {
        let mut ledger = Self::load(state, key).await?;
        change(&mut ledger);
        state.save(key, &ledger).await
    }

    /// For a file that is replaced with no commit. A file counts once, with the most rows that it was seen to have.
    pub async fn count_file(state: &State, key: &str, file: &str, rows: u64) -> Result<()> {
        Self::change(state, key, |ledger| {
            let counted = ledger.rows.entry(digest(&[file])).or_default();
            *counted = rows.max(*counted);
        })
        .await
    }

    /// Notes a commit that takes so many rows from each file, and answers with the label that it must bear.
    pub(super) async fn announce(
        state: &State,
        key: &str,
        rows: &[(&str, u64)],
        outside: Vec<String>,
    ) -> Result<String> {
        let rows = rows.iter().map(|(file, rows)| (digest(&[file]), *rows)).collect();
        let attempt = Attempt { label: clock::new_id().to_string(), time_ms: clock::now().as_millisecond(), rows };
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
            ledger.rows.extend(settled.into_iter().filter(|_| has_landed).flat_map(|attempt| attempt.rows));
        };
        Self::change(state, key, settle).await
    }

    /// Finds out what became of the commits of killed runs. One whose files are all `live` may still be on its way.
    pub(super) async fn recover<'a>(
        ctx: &Context,
        key: &str,
        table: &dyn Rewritable,
        live: impl Iterator<Item = &'a str>,
    ) -> Result<()> {
        let attempts = Self::load(&ctx.state, key).await?.attempts;
        if attempts.is_empty() {
            return Ok(());
        }
        let live: HashSet<_> = live.map(|file| digest(&[file])).collect();
        for attempt in attempts.iter().filter(|attempt| !attempt.rows.keys().all(|file| live.contains(file))) {
            let has_landed = match table.find_commit(ctx, &attempt.label, attempt.time_ms - SKEW_MS).await? {
                Search::Found(_) => true,
                Search::NeverLanded => false,
                Search::Unknown => !attempt.rows.keys().any(|file| live.contains(file)),
            };
            Self::settle(&ctx.state, key, &attempt.label, has_landed).await?;
        }
        Ok(())
    }
}
