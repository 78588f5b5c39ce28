//! The journal, read as `docs/journal.md` describes it.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::lake::Lake;
use crate::terms::STATE;

#[derive(Deserialize)]
struct Intent {
    run: String,
    root: String,
    chunks: u32,
}

#[derive(Deserialize)]
struct Chunk {
    files: Vec<File>,
}

#[derive(Deserialize)]
struct File {
    key: String,
}

#[derive(Deserialize)]
struct Line {
    key: String,
    outcome: String,
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> T {
    serde_json::from_slice(bytes).expect("a journal record")
}

/// Each intent of a run, with its folder.
fn intents(lake: &Lake, run: &str) -> Vec<(String, Intent)> {
    let prefix = format!("{STATE}/journal/intents/");
    let all = lake.below(&prefix).filter_map(|(uri, file)| Some((uri.strip_suffix("intent.json")?, parse(&file.body))));
    all.filter(|(_, intent): &(_, Intent)| intent.run == run).map(|(job, intent)| (job.to_owned(), intent)).collect()
}

/// The objects that a run has said it will delete.
pub fn intended(lake: &Lake, run: &str) -> BTreeSet<String> {
    let mut uris = BTreeSet::new();
    for (job, intent) in intents(lake, run) {
        for chunk in (0..intent.chunks).filter_map(|chunk| lake.read(&format!("{job}files-{chunk}.json")).ok()) {
            uris.extend(parse::<Chunk>(chunk).files.iter().map(|file| format!("{}/{}", intent.root, file.key)));
        }
    }
    uris
}

pub fn announces_a_commit(lake: &Lake, run: &str) -> bool {
    intents(lake, run).iter().any(|(job, _)| lake.below(&format!("{job}commit-")).next().is_some())
}

/// The objects that a run has said it did delete.
pub fn deleted(lake: &Lake, run: &str) -> BTreeSet<String> {
    let prefix = format!("{STATE}/journal/outcomes/{run}/");
    let lines = lake.below(&prefix).flat_map(|(_, file)| file.body.split(|byte| *byte == b'\n'));
    let lines = lines.filter(|line| !line.is_empty()).map(parse::<Line>);
    lines.filter(|line| line.outcome == "deleted").map(|line| line.key).collect()
}

/// The run that the table's lease names.
pub fn lease_holder(lake: &Lake) -> Option<String> {
    let prefix = format!("{STATE}/leases/");
    let (_, lease) = lake.below(&prefix).next()?;
    parse::<serde_json::Value>(&lease.body)["run"].as_str().map(Into::into)
}
