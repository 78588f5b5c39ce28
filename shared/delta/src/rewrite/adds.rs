//! The `add` of each of a rewrite's inputs. Few are ever needed again, so they wait as text, in a third of the room.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use lakesweep_core::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

use crate::actions::Add;

/// By the hash of the file's URI.
#[derive(Default)]
pub struct Adds(HashMap<u128, Box<[u8]>>);

fn unpack(text: &[u8]) -> Result<Add> {
    serde_json::from_slice(text).map_err(|error| Error::request("recall an `add`", error.to_string()))
}

impl Adds {
    /// Answers whether the file is new. If it is not, its earlier `add` stays.
    pub fn insert(&mut self, uri: &str, add: &Add) -> Result<bool> {
        let Entry::Vacant(place) = self.0.entry(xxh3_128(uri.as_bytes())) else { return Ok(false) };
        let text = serde_json::to_vec(add).map_err(|error| Error::request("note an `add`", error.to_string()))?;
        place.insert(text.as_slice().into());
        Ok(true)
    }

    pub fn get(&self, uri: &str) -> Result<Add> {
        let text = self.0.get(&xxh3_128(uri.as_bytes()));
        unpack(text.ok_or_else(|| Error::Failed(format!("{uri} is no input from this table")))?)
    }

    pub fn all(&self) -> impl Iterator<Item = Result<Add>> {
        self.0.values().map(|text| unpack(text))
    }
}
