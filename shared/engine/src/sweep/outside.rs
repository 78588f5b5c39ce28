//! The files that a table needs outside its location, which its own listing does not show.

use std::collections::{BTreeMap, HashSet};

use futures::TryStreamExt;
use futures::future::join_all;
use lakesweep_core::storage::Part;
use lakesweep_core::{Deadline, Location, Result, Step, Storage, locate};
use serde::{Deserialize, Serialize};

use super::census::hash;

const PARALLEL_FOLDERS: usize = 32;

/// The hashed names that have not been seen, by their folder.
#[derive(Default, Serialize, Deserialize)]
pub struct OutsideFiles {
    unlisted: BTreeMap<String, HashSet<u64>>,
    missing: BTreeMap<String, HashSet<u64>>,
    was_denied: bool,
}

fn split(uri: &str) -> Option<(String, u64)> {
    let file = Location::parse(uri)?;
    Some((file.parent()?.to_string(), hash(file.name())))
}

/// Lists the folder until every name has been seen, and answers with those that never were.
async fn absent(storage: &dyn Storage, folder: &str, mut names: HashSet<u64>) -> Result<HashSet<u64>> {
    let root = locate(folder)?;
    let mut objects = storage.objects(&root, Part::directly_in(""));
    while !names.is_empty()
        && let Some(object) = objects.try_next().await?
    {
        names.remove(&hash(&object.key));
    }
    Ok(names)
}

impl OutsideFiles {
    pub fn require(&mut self, uri: &str) {
        if let Some((folder, name)) = split(uri) {
            self.unlisted.entry(folder).or_default().insert(name);
        }
    }

    /// The files of a folder that we may not list count as present.
    pub async fn look(&mut self, storage: &dyn Storage, deadline: Deadline) -> Result<Step> {
        while !self.unlisted.is_empty() {
            let wave: Vec<_> = std::iter::from_fn(|| self.unlisted.pop_first()).take(PARALLEL_FOLDERS).collect();
            let looks =
                wave.into_iter().map(|(folder, names)| async move { (absent(storage, &folder, names).await, folder) });
            for (result, folder) in join_all(looks).await {
                match result {
                    Ok(names) if names.is_empty() => {}
                    Ok(names) => drop(self.missing.insert(folder, names)),
                    Err(error) if error.is_denied() => self.was_denied = true,
                    Err(error) => return Err(error),
                }
            }
            if deadline.passed() && !self.unlisted.is_empty() {
                return Ok(Step::Continue);
            }
        }
        Ok(Step::Done(()))
    }

    pub fn note(&self) -> Option<&'static str> {
        self.was_denied
            .then_some("some of its files lie outside its location, where we may not list, and were not looked for")
    }

    pub fn missing(&self) -> u64 {
        self.missing.values().map(|names| names.len() as u64).sum()
    }

    pub fn is_missing(&self, uri: &str) -> bool {
        split(uri).is_some_and(|(folder, name)| self.missing.get(&folder).is_some_and(|names| names.contains(&name)))
    }
}
