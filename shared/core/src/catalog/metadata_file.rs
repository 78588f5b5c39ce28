//! The little of an Iceberg metadata file that a catalog must read: where its table lies.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use serde_json::Value;

use crate::storage::Location;

pub const METADATA_PATH: &str = "write.metadata.path";
pub const DATA_PATHS: [&str; 3] = ["write.data.path", "write.object-storage.path", "write.folder-storage.path"];
const LARGEST_METADATA: u64 = 1 << 30;
const BEST_DEFLATE_RATIO: u64 = 1032;

/// The JSON of a metadata file, which may be compressed whatever its name says.
pub fn inflate(bytes: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(bytes.into());
    }
    let unpacked = || MultiGzDecoder::new(bytes).take(LARGEST_METADATA);
    // One that could pass the limit is measured first, which takes no memory.
    if bytes.len() as u64 > LARGEST_METADATA / BEST_DEFLATE_RATIO
        && std::io::copy(&mut unpacked(), &mut std::io::sink()).is_ok_and(|size| size == LARGEST_METADATA)
    {
        return Err("it unpacks to more than 1 GiB".to_owned());
    }
    let mut json = Vec::new();
    unpacked().read_to_end(&mut json).map_err(|error| error.to_string())?;
    Ok(json.into())
}

/// The folders that a metadata file says its table writes to, whatever its format version.
pub fn declared_locations(bytes: &[u8]) -> Vec<Location> {
    #[derive(Deserialize)]
    struct Places {
        location: String,
        properties: Option<HashMap<String, Value>>,
    }
    let places = inflate(bytes).ok().and_then(|json| serde_json::from_slice::<Places>(&json).ok());
    let Some(places) = places else { return Vec::new() };
    let others =
        DATA_PATHS.iter().chain([&METADATA_PATH]).filter_map(|key| places.properties.as_ref()?.get(*key)?.as_str());
    [places.location.as_str()].into_iter().chain(others).filter_map(Location::parse).collect()
}
