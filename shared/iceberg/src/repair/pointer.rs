//! The metadata file that the catalog points at.

use lakesweep_core::catalog::{Entry, Pointer, inflate};
use lakesweep_core::report::{Damage, FileKind, Remedy};
use lakesweep_core::{Error, Result, Table, locate};
use lakesweep_engine::Context;
use lakesweep_engine::keys::is_iceberg_metadata;
use lakesweep_engine::repair::{Examination, Reading};
use serde::de::IgnoredAny;

use crate::commit::compress;
use crate::fork::version_of;
use crate::metadata::Patch;
use crate::table::IcebergTable;

/// The file that the catalog remembers, or else the only one whose number is one less.
async fn predecessor(ctx: &Context, entry: &Entry, pointer: &Pointer) -> Result<Option<IcebergTable>> {
    let mut previous =
        pointer.previous.clone().filter(|previous| !previous.is_empty() && *previous != pointer.metadata);
    if previous.is_none()
        && let Some((folder, _)) = pointer.metadata.rsplit_once('/')
        && let Some(number) = version_of(&pointer.metadata).and_then(|number| number.checked_sub(1))
    {
        let mut files = ctx.storage.children(&locate(folder)?, "").await?.objects;
        files.retain(|file| is_iceberg_metadata(&file.key) && version_of(&file.key) == Some(number));
        previous = files.pop().filter(|_| files.is_empty()).map(|file| format!("{folder}/{}", file.key));
    }
    let Some(metadata) = previous else { return Ok(None) };
    match IcebergTable::read(ctx, entry, Pointer { metadata, ..pointer.clone() }).await {
        Err(Error::Unreadable { .. }) => Ok(None),
        table => table.map(Some),
    }
}

async fn is_whole_json(ctx: &Context, uri: &str) -> Result<bool> {
    let bytes = ctx.storage.get(&locate(uri)?, None).await?.unwrap_or_default();
    Ok(inflate(&bytes).is_ok_and(|json| serde_json::from_slice::<IgnoredAny>(&json).is_ok()))
}

/// Puts the state before it in the lost file's place, which no catalog has to be told of.
async fn go_back(exam: &Examination, earlier: &IcebergTable, uri: &str) -> Result<()> {
    // The lost commit may have given the next number out.
    let sequence = (earlier.format_version() >= 2).then_some(earlier.metadata.last_sequence_number + 1);
    let edit = |patch: &mut Patch| sequence.map_or(Ok(()), |sequence| patch.set("last-sequence-number", &sequence));
    let mut body = earlier.next_json(edit)?;
    if uri.ends_with(".gz.metadata.json") || uri.ends_with(".metadata.json.gz") {
        body = compress(&body).map_err(|error| Error::request("compress metadata", error))?;
    }
    exam.assume_loss();
    exam.write(&locate(uri)?, body, &locate(&earlier.pointer.metadata)?, true).await
}

fn touching(table: &IcebergTable, damage: Damage) -> Result<Damage> {
    let summary = table.summaries()?.remove(&table.metadata.current_snapshot_id().unwrap_or(-1)).unwrap_or_default();
    Ok(Damage {
        snapshots: table.snapshot_ids().collect(),
        rows: super::lists::number(&summary, "total-records"),
        ..damage
    })
}

pub async fn open(exam: &Examination, table: &Table) -> Result<Option<IcebergTable>> {
    let (ctx, entry) = (&exam.view, table.entry()?);
    let pointer = ctx.catalog()?.pointer(entry).await?;
    let (uri, read) = (&pointer.metadata, async || IcebergTable::read(ctx, entry, pointer.clone()).await);
    let damage = |harm, remedy| Damage::new(uri, FileKind::Metadata, harm, remedy);
    let harm = match exam.read(uri, true, &read).await? {
        Reading::Whole(table) => return Ok(Some(table)),
        Reading::Restored(table, harm) => {
            exam.note(touching(&table, damage(harm, Remedy::Version))?);
            return Ok(Some(table));
        }
        Reading::Lost(harm) => harm,
    };
    // It is then beyond us, and not cut.
    if is_whole_json(ctx, uri).await? {
        return read().await.map(Some);
    }
    let Some(earlier) = predecessor(ctx, entry, &pointer).await? else {
        exam.note(damage(harm, Remedy::None).saying("the metadata file before it is gone too"));
        return Ok(None);
    };
    go_back(exam, &earlier, uri).await?;
    let damage = touching(&earlier, damage(harm, Remedy::Loss))?;
    exam.note(damage.saying(format!(
        "the table goes back to {}: what the last commit wrote is lost, and what it deleted comes back",
        earlier.pointer.metadata
    )));
    read().await.map(Some)
}
