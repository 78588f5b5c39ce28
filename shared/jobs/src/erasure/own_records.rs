//! Our own journal and reports from before a request name files, and a file may be named for a person. Before the
//! certificate is written they pass the request's veil, as everything since has.

use futures::future::try_join_all;
use lakesweep_core::policy::DAY_MS;
use lakesweep_core::storage::{Page, Part};
use lakesweep_core::{Deadline, Result, Step, count};
use lakesweep_engine::State;
use lakesweep_engine::erasure_request::Request;
use lakesweep_engine::sweep::apply::destroy_earlier_versions;
use lakesweep_engine::veil::Veil;
use serde::{Deserialize, Serialize};

const PARALLEL_RECORDS: usize = 32;
const FOLDERS: [&str; 5] = ["journal/", "plans/", "runs/", "tables/", "work/"];

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// The last key that has been dealt with.
    after: String,
    /// The records that name somebody, and that we may not change.
    denied: u64,
}

/// Answers whether the record is now free of the identifiers, in all of its versions.
async fn cover_one(state: &State, veil: &Veil, key: &str) -> Result<bool> {
    let at = state.root.join(key);
    let bytes = state.storage().get(&at, None).await?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let covered = veil.cover(&text);
    if covered == text {
        return Ok(true);
    }
    let replace = async {
        state.storage().write(&at, covered.into_owned()).await?;
        destroy_earlier_versions(state, key).await
    };
    match replace.await {
        Err(error) if error.is_denied() => Ok(false),
        other => other.map(|()| true),
    }
}

/// Answers with what the certificate must list as out of reach.
pub async fn cover(state: &State, request: &Request, deadline: Deadline) -> Result<Step<Vec<String>>> {
    let progress_key = format!("erasures/{}/own-records.json", request.summary.id);
    let mut progress: Progress = state.load(&progress_key).await?.unwrap_or_default();
    // A run that was under way when the request was made does not know of it.
    let (before_ms, mut earlier) = (request.summary.created.as_millisecond() + DAY_MS, Vec::new());
    let is_text = |key: &str| [".json", ".jsonl", ".html"].iter().any(|ending| key.ends_with(ending));
    let mut note = |page: Page| {
        let own = page.objects.into_iter().filter(|own| own.modified_ms < before_ms && is_text(&own.key));
        earlier.extend(own.map(|own| own.key).filter(|key| *key > progress.after));
        Ok(())
    };
    let mut parts = FOLDERS.map(|folder| Part::of(folder.to_owned())).to_vec();
    let _ = state.storage().walk(&state.root, &mut parts, Deadline::NEVER, &mut note).await?;
    earlier.sort();

    let veil = Request::veil(std::slice::from_ref(request));
    for (index, wave) in earlier.chunks(PARALLEL_RECORDS).enumerate() {
        if index > 0 && deadline.passed() {
            return state.save(&progress_key, &progress).await.map(|()| Step::Continue);
        }
        let covered = try_join_all(wave.iter().map(|key| cover_one(state, &veil, key))).await?;
        progress.denied += covered.iter().filter(|is_covered| !**is_covered).count() as u64;
        progress.after = wave.last().cloned().unwrap_or_default();
    }
    let records = count(progress.denied, "record");
    let unreached = format!(
        "{records} of lakesweep's own from before the request, which name an identifier and which it may not replace"
    );
    Ok(Step::Done(Vec::from_iter((progress.denied > 0).then_some(unreached))))
}
