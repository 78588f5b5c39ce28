//! Looks for people in one object. It goes by what the object holds, and by its name only to know a table's own JSON.

mod dictionaries;
mod packing;
mod parquet;

use std::sync::Arc;

use lakesweep_core::policy::decode_text;
use lakesweep_core::workers::{compute, decode};
use lakesweep_core::{Error, Location, Result, Storage};
use lakesweep_engine::keys::is_table_metadata;
use lakesweep_engine::table::Formats;
use lakesweep_people::{Finding, Lookout, Unread, json, records};

use self::packing::LARGEST;
pub use self::packing::Packing;
pub use self::parquet::Telling;

const HEAD_BYTES: u64 = 64 << 10;
const DEEPEST_PACKING: u32 = 3;
/// The starts of files that can hide text from a search.
const OPAQUE: [(&[u8], &str); 13] = [
    (b"ORC", "ORC"),
    (b"PARE", "encrypted Parquet"),
    (b"PK\x03\x04", "a zip archive"),
    (b"7z\xbc\xaf", "a 7z archive"),
    (b"%PDF-", "a PDF"),
    (b"BZh", "bzip2"),
    (b"\xfd7zXZ", "xz"),
    (b"\x04\x22\x4d\x18", "LZ4"),
    (b"\x89LZO", "LZO"),
    (b"\xff\x06\0\0sNaPpY", "Snappy"),
    (b"SEQ\x06", "a Hadoop sequence file"),
    (b"RCF\x01", "an RCFile"),
    (b"ARROW1", "Arrow"),
];
/// Hadoop's codecs put no mark at the start of a file.
const OPAQUE_ENDINGS: [&str; 5] = [".snappy", ".deflate", ".lz4", ".lzo_deflate", ".br"];

/// The JSON at the end of a Puffin file. Its blobs are row positions and hashes.
fn puffin_footer(bytes: &[u8]) -> Option<&[u8]> {
    let (rest, &[a, b, c, d, flags, ..]) = bytes.split_last_chunk::<12>()?;
    rest.get(rest.len().checked_sub(u32::from_le_bytes([a, b, c, d]) as usize)?..).filter(|_| flags == 0)
}

fn text(lookout: &Lookout, at: &Location, bytes: &[u8]) -> Result<Finding, String> {
    if let Some((_, format)) = OPAQUE.iter().find(|(start, _)| bytes.starts_with(start)) {
        return Err(format!("it is {format}, which the scan cannot read"));
    }
    if OPAQUE_ENDINGS.iter().any(|ending| at.name().ends_with(ending)) {
        return Err("it is compressed in a way that the scan cannot read".to_owned());
    }
    let (subject, mut finding) = (&lookout.subject, Finding::default());
    let is_metadata = is_table_metadata(at.key());
    if is_metadata && let Some(finding) = json::inspect(lookout, bytes) {
        return Ok(finding);
    }
    if at.name() == "version-hint.text" && bytes.trim_ascii().iter().all(u8::is_ascii_digit) {
        return Ok(finding);
    }
    if let Some(records) = records::find(subject, &lookout.constants_of(at), bytes) {
        records.into_iter().for_each(|record| finding.add_row(record.hit));
        return Ok(finding);
    }
    let is_wide = matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=127, 0, ..] | [0, 1..=127, ..]);
    let wide = is_wide.then(|| decode_text(bytes).ok()).flatten();
    for reading in wide.iter().map(String::as_bytes).chain([bytes]) {
        subject.in_text(reading, |hit| finding.add(hit));
    }
    Ok(finding)
}

fn contents(formats: Formats, lookout: &Lookout, at: &Location, bytes: &[u8], depth: u32) -> Result<Finding, String> {
    if let Some(packing) = Packing::of(bytes).filter(|_| depth < DEEPEST_PACKING) {
        return contents(formats, lookout, at, &packing.unpack(bytes)?, depth + 1);
    }
    match bytes {
        _ if Packing::of(bytes).is_some() || bytes.starts_with(b"PAR1") => {
            Err("it is packed inside another format".to_owned())
        }
        _ if let Some(found) = formats.all().iter().find_map(|format| format.inspect(lookout, bytes)) => found,
        [b'P', b'F', b'A', b'1', ..] => puffin_footer(bytes)
            .and_then(|footer| json::inspect(lookout, footer))
            .ok_or_else(|| "it is a Puffin file whose footer cannot be read".to_owned()),
        // Checksums and row positions, in which a short identifier would turn up by chance.
        [b'c', b'r', b'c', 0, ..] if at.name().ends_with(".crc") => Ok(Finding::default()),
        [1, _, _, _, _, 0xd1, 0xd3, 0x39, 0x64, ..] if at.name().starts_with("deletion_vector_") => {
            Ok(Finding::default())
        }
        _ => text(lookout, at, bytes),
    }
}

async fn read(
    formats: Formats,
    lookout: Lookout,
    storage: Arc<dyn Storage>,
    at: Location,
    size: u64,
) -> Result<Finding> {
    // An object that has gone since the listing holds nothing.
    let Some(head) = storage.get(&at, Some(0..HEAD_BYTES)).await? else { return Ok(Finding::default()) };
    let bytes = match size {
        _ if head.starts_with(b"PAR1") => {
            return compute(async move { parquet::inspect(&lookout, storage, &at, size).await }).await;
        }
        _ if (head.len() as u64) < HEAD_BYTES => head,
        ..=LARGEST => storage.read(&at).await?,
        _ => return Ok(Finding::unread("it is larger than 256 MiB, and not Parquet")),
    };
    decode(move || Ok(contents(formats, &lookout, &at, &bytes, 0).unwrap_or_else(Finding::unread))).await
}

/// An error means that storage failed, and says nothing of the object.
pub async fn inspect(
    formats: Formats,
    lookout: Lookout,
    storage: Arc<dyn Storage>,
    at: Location,
    size: u64,
) -> Result<Finding> {
    match read(formats, lookout, storage, at, size).await {
        Err(error) if error.is_offline() => Ok(Finding { unread: Some(Unread::Archived), ..Finding::default() }),
        Err(Error::Unreadable { .. } | Error::Refused(_)) => Ok(Finding::unread("it is a damaged Parquet file")),
        other => other,
    }
}
