//! Every file that an Iceberg table's snapshots refer to, for the sake of the tables in whose locations they may lie.

use std::collections::HashSet;

use futures::{StreamExt, stream};
use lakesweep_core::catalog::{declared_locations, inflate};
use lakesweep_core::room;
use lakesweep_core::workers::decode;
use lakesweep_core::{Error, Refusal, Result, locate};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::sharing::{Inquiry, Reading, Visit};
use serde::{Deserialize, Serialize};

use crate::metadata::Metadata;
use crate::walk::{PARALLEL_READS, files_in, names_of};

/// How often the table may expire the very files that are being read.
const READINGS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadVersion {
    metadata: String,
    uuid: String,
    /// Snapshots and manifests up to this sequence number have been read. Version 1 has none.
    sequence: i64,
}

pub async fn read_references(ctx: &Context, asked: Inquiry<'_>) -> Result<Reading<ReadVersion>> {
    let Inquiry { table, since, visit, .. } = asked;
    let since = &since.and_then(|version| ReadVersion::deserialize(version).ok());
    let pointer = async || Ok::<_, Error>(ctx.catalog()?.pointer(table.entry()?).await?.metadata);
    let mut reading = Reading::default();
    let listed = table.metadata_file().map(str::to_owned);
    let first = if listed.is_some() { listed } else { reading.bear(pointer().await)? };
    let Some(mut uri) = first else { return Ok(reading) };
    if since.as_ref().is_none_or(|since| since.metadata != uri) && reading.bear(ctx.admit(table).await)?.is_none() {
        return Ok(reading);
    }
    for _ in 0..READINGS {
        reading = read_version(ctx, &uri, since.as_ref(), visit).await?;
        // A file that is gone is no damage if the table has moved on.
        let current = if reading.gap.is_some() { reading.bear(pointer().await)? } else { None };
        match current.filter(|current| *current != uri) {
            Some(current) => uri = current,
            None => return Ok(reading),
        }
    }
    Err(Error::request(format!("read {}", table.name), "it kept changing"))
}

async fn read_version(
    ctx: &Context,
    uri: &str,
    since: Option<&ReadVersion>,
    visit: Visit<'_>,
) -> Result<Reading<ReadVersion>> {
    let mut reading = Reading::default();
    if since.is_some_and(|since| since.metadata == uri) {
        return Ok(Reading { version: since.cloned(), ..reading });
    }
    let Some(bytes) = reading.bear(async { ctx.storage.read(&locate(uri)?).await }.await)? else { return Ok(reading) };
    let file = uri.to_owned();
    let (places, parsed) = decode(move || Ok((declared_locations(&bytes), parse(&file, &bytes)))).await?;
    reading.writes_to = Some(places);
    let Some(metadata) = reading.bear(parsed)? else { return Ok(reading) };

    // A table that was pointed back at older metadata gives the same numbers out again.
    let follows = |since: &&ReadVersion| {
        let is_logged = metadata.metadata_log.iter().any(|entry| entry.metadata_file == since.metadata);
        let has_outrun_log = metadata.last_sequence_number - since.sequence >= metadata.metadata_log.len() as i64;
        since.uuid == metadata.table_uuid && since.sequence > 0 && (is_logged || has_outrun_log)
    };
    let read_up_to = since.filter(follows).map_or(-1, |since| since.sequence);
    visit(uri);
    metadata.metadata_log.iter().for_each(|entry| visit(&entry.metadata_file));
    metadata.all_statistics().for_each(|file| visit(&file.statistics_path));

    let (mut seen, mut manifests) = (HashSet::new(), Vec::new());
    let snapshots: Vec<_> = metadata.snapshots.iter().filter(|own| own.sequence_number > read_up_to).collect();
    snapshots.iter().filter_map(|snapshot| snapshot.manifest_list.as_deref()).for_each(&mut *visit);
    let mut lists =
        stream::iter(snapshots).map(|snapshot| names_of(ctx, snapshot)).buffer_unordered(PARALLEL_READS).boxed();
    while let Some(list) = lists.next().await {
        let later = reading.bear(list)?.into_iter().flatten().filter(|listed| listed.sequence > read_up_to);
        manifests.extend(later.map(|listed| listed.manifest).filter(|own| seen.insert(own.path.clone())));
        room::check_manifests(manifests.len())?;
    }
    manifests.iter().for_each(|manifest| visit(&manifest.path));
    manifests.retain(|manifest| !manifest.holds_no_live_file());
    let mut files = files_in(ctx, manifests);
    while let Some(found) = files.next().await {
        reading.bear(found)?.iter().flat_map(|(_, files)| files).for_each(|file| visit(&file.path));
    }
    let (uuid, sequence) = (metadata.table_uuid.clone(), metadata.last_sequence_number);
    Ok(Reading { version: Some(ReadVersion { metadata: uri.to_owned(), uuid, sequence }), ..reading })
}

fn parse(uri: &str, bytes: &[u8]) -> Result<Metadata> {
    let json = inflate(bytes).map_err(|cause| Error::unreadable(uri, cause))?;
    let metadata = Metadata::parse(&json).map_err(|error| Error::unreadable(uri, error))?;
    match metadata.format_version {
        1..=3 => Ok(metadata),
        version => Err(Refusal::Unsupported(format!("Iceberg format version {version}")).into()),
    }
}
