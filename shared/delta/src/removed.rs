//! The files that a replay has seen removed. There can be millions, and they are saved at every pause.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use foldhash::HashSet;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::actions::Identity;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Removed(pub HashSet<Identity>);

/// Base64 of 16 bytes for each file.
impl Serialize for Removed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let words: Vec<_> = self.0.iter().flat_map(|(high, low)| [high.to_le_bytes(), low.to_le_bytes()]).collect();
        serializer.serialize_str(&BASE64_STANDARD.encode(words.as_flattened()))
    }
}

impl<'de> Deserialize<'de> for Removed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        if !bytes.len().is_multiple_of(16) {
            return Err(D::Error::custom("the removed files are cut short"));
        }
        let pairs = bytes.as_chunks::<8>().0.as_chunks::<2>().0.iter();
        Ok(Self(pairs.map(|[high, low]| (u64::from_le_bytes(*high), u64::from_le_bytes(*low))).collect()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;

    #[test]
    fn the_saved_form_gives_the_same_files() {
        let removed = Removed(HashSet::from_iter([(1, u64::MAX), (3, 4)]));
        assert_eq!(from_value::<Removed>(to_value(&removed).unwrap()).unwrap(), removed);
    }

    #[test]
    fn part_of_a_file_is_an_error() {
        assert!(from_value::<Removed>(json!(BASE64_STANDARD.encode([0; 24]))).is_err());
    }
}
