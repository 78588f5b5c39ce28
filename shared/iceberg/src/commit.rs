//! One attempt at a commit. Unless the catalog takes updates, we write the new metadata file and move its pointer.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use lakesweep_core::catalog::{Pointer, Protocol, Swap};
use lakesweep_core::{Error, Result, clock, locate, patience};
use lakesweep_engine::Context;
use lakesweep_engine::race::{Attempt, pauses};
use lakesweep_engine::sweep::journal::Intent;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use crate::metadata::{LogEntry, Patch};
use crate::table::IcebergTable;

pub(crate) const LOG_LENGTH: &str = "write.metadata.previous-versions-max";
const DEFAULT_LOG_LENGTH: i64 = 100;
pub(crate) const SENDS: usize = 5;

pub enum Commit {
    /// The table as our commit left it, or as a later commit did.
    Landed(IcebergTable),
    /// Another commit came first. `unused` is our metadata file with its size, if it can never be the table's.
    Lost { current: IcebergTable, unused: Option<(String, u64)> },
}

#[derive(Clone, Copy)]
pub(crate) enum Offer<'a> {
    File(&'a str),
    Updates(&'a serde_json::Value),
}

impl Commit {
    /// `table` becomes the latest state that is known.
    pub fn follow(self, table: &mut IcebergTable) -> Attempt {
        let attempt;
        (*table, attempt) = match self {
            Self::Landed(current) => (current, Attempt::Settled(())),
            Self::Lost { current, .. } => (current, Attempt::Lost),
        };
        attempt
    }

    pub fn attempt(&self) -> Attempt {
        if matches!(self, Self::Landed(_)) { Attempt::Settled(()) } else { Attempt::Lost }
    }
}

impl IcebergTable {
    /// How many of the oldest entries leave the metadata log at the next commit.
    pub(crate) fn leaving_log(&self) -> Result<usize> {
        let length = self.numbers(LOG_LENGTH)?.into_iter().max().unwrap_or(DEFAULT_LOG_LENGTH);
        Ok((self.metadata.metadata_log.len() + 1).saturating_sub(usize::try_from(length.max(1)).unwrap_or(usize::MAX)))
    }

    pub(crate) fn next_json(&self, edit: impl FnOnce(&mut Patch) -> serde_json::Result<()>) -> Result<Vec<u8>> {
        let leaving = self.leaving_log()?;
        let patched = Patch::new(&self.json).and_then(|mut patch| {
            edit(&mut patch)?;
            let mut log: Vec<Box<RawValue>> = patch.get("metadata-log")?.unwrap_or_default();
            let previous = self.metadata.last_updated_ms;
            log.drain(..leaving.min(log.len()));
            log.push(to_raw_value(&LogEntry { timestamp_ms: previous, metadata_file: self.pointer.metadata.clone() })?);
            patch.set("metadata-log", &log)?;
            patch.set("last-updated-ms", &clock::now().as_millisecond().max(previous))?;
            patch.finish()
        });
        patched.map_err(|error| Error::unreadable(&self.pointer.metadata, error))
    }

    /// Metadata tells of the data, in bounds and paths, so it is protected as the current metadata file is.
    pub(crate) async fn write_metadata(&self, ctx: &Context, uri: &str, body: Vec<u8>) -> Result<()> {
        let look = || async { ctx.storage.protection(&locate(&self.pointer.metadata)?).await };
        let protection = self.protection.get_or_try_init(look).await?.in_standard();
        ctx.storage.put_protected(&locate(uri)?, body.into(), true, &protection).await.map(drop)
    }

    /// Offers a commit for as long as the catalog throttles it.
    pub(crate) async fn offer(&self, ctx: &Context, intent: &Intent, offer: Offer<'_>) -> Result<Swap> {
        let (catalog, mut pauses) = (ctx.catalog()?, patience::pauses());
        loop {
            ctx.leases.confirm(&intent.table).await?;
            let answer = match offer {
                Offer::File(to) => catalog.swap(&self.entry, &self.pointer.metadata, to).await?,
                Offer::Updates(request) => catalog.update(&self.entry, request).await?,
            };
            if !matches!(answer, Swap::Throttled) {
                return Ok(answer);
            }
            let spent = || Error::request("commit to the catalog", "it kept throttling the request");
            tokio::time::sleep(pauses.next().ok_or_else(spent)?).await;
        }
    }

    /// One attempt to commit `edit` on top of this state of the table. `change` describes it in the journal.
    pub(crate) async fn commit(
        &self,
        ctx: &Context,
        intent: &Intent,
        change: serde_json::Value,
        edit: impl FnOnce(&mut Patch) -> serde_json::Result<()>,
    ) -> Result<Commit> {
        let json = self.next_json(edit)?;
        if self.pointer.protocol == Protocol::Updates {
            let next = Self::from_json(self.entry.clone(), self.pointer.clone(), json.into())?;
            return Box::pin(self.commit_updates(ctx, intent, change, &next)).await;
        }
        let base = &self.pointer.metadata;
        let gzip = self.values("write.metadata.compression-codec").any(|codec| codec.eq_ignore_ascii_case("gzip"));
        let suffix = if gzip { ".gz" } else { "" };
        let uri = format!("{}/{}{suffix}.metadata.json", self.metadata_folder(), self.next_name(ctx));
        let body = if gzip {
            compress(&json).map_err(|error| Error::request("compress metadata", error))?
        } else {
            json.clone()
        };
        let size = body.len() as u64;
        // Read back before it is offered, so that a fault of ours cannot break the table.
        let pointer = Pointer { metadata: uri.clone(), ..self.pointer.clone() };
        let ours = Self::from_json(self.entry.clone(), pointer, json.into())?;

        intent.announce_commit(&ctx.state, &json!({"from": base, "to": uri, "change": change})).await?;
        self.write_metadata(ctx, &uri, body).await?;

        let mut doubt = None;
        for pause in pauses(SENDS) {
            match self.offer(ctx, intent, Offer::File(&uri)).await {
                Ok(Swap::Done) => return Ok(Commit::Landed(ours)),
                Ok(Swap::Rejected | Swap::Throttled) => {}
                Ok(Swap::Unknown(cause)) => doubt = Some(cause),
                Err(error) if doubt.is_none() => return Err(error),
                Err(_) => {}
            }
            // Even a rejection is read back: something on the way may have sent our request twice.
            let Some(current) = self.newer(ctx).await? else {
                tokio::time::sleep(pause).await;
                continue;
            };
            let logged = |file: &str| current.metadata.metadata_log.iter().any(|entry| entry.metadata_file == file);
            if current.pointer.metadata == uri || logged(&uri) {
                return Ok(Commit::Landed(current));
            }
            // The log shows what followed our base, and it was not us.
            if logged(base) {
                return Ok(Commit::Lost { current, unused: Some((uri, size)) });
            }
            if doubt.is_none() {
                return Ok(Commit::Lost { current, unused: None });
            }
            break;
        }
        Err(undecided(doubt))
    }
}

/// `doubt` is why it is not known what became of the commit.
pub(crate) fn undecided(doubt: Option<String>) -> Error {
    Error::Failed(match doubt {
        Some(cause) => format!("it is unknown whether the commit landed ({cause}), so nothing was deleted"),
        None => "the catalog kept rejecting the commit, so nothing was deleted".to_owned(),
    })
}

pub(crate) fn compress(json: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(json)?;
    encoder.finish()
}
