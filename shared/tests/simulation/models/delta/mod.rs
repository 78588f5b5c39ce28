//! A Delta table, as the list of its versions.

mod writer;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub use self::writer::write_guest;
use super::{Model, garbage};
use crate::data::Row;
use crate::lake::{Lake, now_ms};
use crate::terms::{DAY_MS, ROOT};

#[derive(Clone, Debug)]
struct File {
    add: Value,
    /// The file of its deletion vector, and the places of the rows that it hides.
    vector: Option<(String, BTreeSet<u64>)>,
}

#[derive(Clone, Default)]
struct Version {
    time_ms: i64,
    /// By URI.
    files: BTreeMap<String, File>,
    removes: Vec<Value>,
}

pub struct Delta {
    versions: Vec<Version>,
    checkpoints: Vec<usize>,
}

fn commit_uri(version: usize) -> String {
    format!("{ROOT}/_delta_log/{version:020}.json")
}

fn checkpoint_uri(version: usize) -> String {
    format!("{ROOT}/_delta_log/{version:020}.checkpoint.00000000-0000-4000-8000-{version:012}.json")
}

fn uri_of(action: &Value) -> String {
    let path = percent_encoding::percent_decode_str(action["path"].as_str().unwrap_or_default());
    format!("{ROOT}/{}", path.decode_utf8_lossy())
}

fn read_vector(lake: &Lake, vector: &Value) -> Result<(String, BTreeSet<u64>), String> {
    let mut uri = vector["pathOrInlineDv"].as_str().unwrap().to_owned();
    if vector["storageType"] == "u" {
        uri = format!("{ROOT}/deletion_vector_{}.bin", uuid::Uuid::from_slice(&z85::decode(uri).unwrap()).unwrap());
    }
    // Its length and its magic number come first.
    let bitmap = &lake.read(&uri)?[vector["offset"].as_u64().unwrap() as usize + 8..];
    let places = BTreeSet::from_iter(roaring::RoaringTreemap::deserialize_from(bitmap).unwrap());
    if vector["cardinality"] == places.len() { Ok((uri, places)) } else { Err(format!("{uri} is miscounted")) }
}

impl File {
    /// Each row that a reader sees, with its place.
    fn visible(&self, lake: &Lake, uri: &str) -> Vec<(u64, Row)> {
        let is_hidden = |place: &u64| self.vector.as_ref().is_some_and(|(_, places)| places.contains(place));
        (0..).zip(lake.rows(uri).iter().copied()).filter(|(place, _)| !is_hidden(place)).collect()
    }

    fn rows(&self, lake: &Lake, uri: &str) -> Vec<Row> {
        self.visible(lake, uri).into_iter().map(|(_, row)| row).collect()
    }
}

impl Version {
    fn objects(&self) -> impl Iterator<Item = &String> {
        self.files.keys().chain(self.files.values().filter_map(|file| Some(&file.vector.as_ref()?.0)))
    }

    fn rows(&self, lake: &Lake) -> Vec<Row> {
        self.files.iter().flat_map(|(uri, file)| file.rows(lake, uri)).collect()
    }
}

impl Delta {
    fn latest(&self) -> &Version {
        self.versions.last().expect("the table has been created")
    }

    /// The oldest version that time travel must reach: the one that was current when the window began.
    fn first_retained(&self, lake: &Lake) -> usize {
        let current_then = self.versions.iter().rposition(|version| lake.is_past_history(version.time_ms));
        current_then.unwrap_or(0).min(self.versions.len().saturating_sub(lake.terms.keep_last))
    }

    /// Whether a reader can work out a version from the log that is left.
    fn can_replay(&self, lake: &Lake, version: usize) -> bool {
        let has_checkpoint =
            |at: &usize| lake.below(&commit_uri(*at).replace(".json", ".checkpoint.")).next().is_some();
        let first = (0..=version).rfind(has_checkpoint).map_or(0, |checkpoint| checkpoint + 1);
        (first..=version).all(|commit| lake.has(&commit_uri(commit)))
    }

    /// Takes in a commit of the product's.
    fn take_in(&mut self, lake: &mut Lake, text: &[u8]) -> Result<(), String> {
        let actions = serde_json::Deserializer::from_slice(text).into_iter().collect::<Result<Vec<Value>, _>>();
        let actions = actions.map_err(|error| format!("a commit is not JSON: {error}"))?;
        let mut next = Version { time_ms: now_ms(), files: self.latest().files.clone(), removes: Vec::new() };
        for remove in actions.iter().filter_map(|action| action.get("remove")) {
            let live = next.files.remove(&uri_of(remove));
            if live.is_none_or(|file| file.add["deletionVector"] != remove["deletionVector"]) {
                return Err(format!("a commit removes {}, which is not live as named", remove["path"]));
            }
            next.removes.push(remove.clone());
        }
        for add in actions.iter().filter_map(|action| action.get("add")) {
            let midnight = add["partitionValues"]["day"].as_str().map(|date| format!("{date}T00:00:00Z"));
            let midnight = midnight.map(|text| text.parse::<jiff::Timestamp>().unwrap().as_millisecond());
            lake.learn(&uri_of(add), midnight.map(|time| (time / DAY_MS) as i32))?;
            let vector = add.get("deletionVector").map(|vector| read_vector(lake, vector)).transpose()?;
            next.files.insert(uri_of(add), File { add: add.clone(), vector });
        }
        lake.judge_commit(&self.latest().rows(lake), &next.rows(lake))?;
        self.versions.push(next);
        Ok(())
    }
}

impl Model for Delta {
    fn act(&mut self, lake: &mut Lake) -> Option<&'static str> {
        self.write(lake)
    }

    fn check(&mut self, lake: &mut Lake) -> Result<(), String> {
        if let Some(commit) = lake.objects.get(&commit_uri(self.versions.len())).cloned() {
            self.take_in(lake, &commit.body)?;
        }
        for version in self.first_retained(lake)..self.versions.len() {
            if !self.can_replay(lake, version) {
                return Err(format!("the log no longer reaches version {version}"));
            }
            self.versions[version].objects().try_for_each(|uri| lake.read(uri).map(drop))?;
        }
        Ok(())
    }

    fn rows(&self, lake: &Lake) -> Vec<Row> {
        self.latest().rows(lake)
    }

    fn overdue(&self, lake: &Lake, overlapped: bool) -> Option<String> {
        let aged = self.latest().files.iter().find(|(uri, file)| lake.is_overdue(uri, &file.rows(lake, uri)));
        let (expired, retained) = self.versions.split_at(self.first_retained(lake));
        let mut needed: BTreeSet<_> = retained.iter().flat_map(Version::objects).cloned().collect();
        needed.extend(lake.below(&format!("{ROOT}/_delta_log/")).map(|(uri, _)| uri.clone()));
        let expired: BTreeSet<_> = expired.iter().flat_map(Version::objects).map(String::as_str).collect();
        aged.map(|(uri, _)| uri.clone()).or_else(|| garbage(lake, &needed, |uri| !overlapped && expired.contains(uri)))
    }
}
