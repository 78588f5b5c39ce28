//! Notices a writer that commits to the table through another catalog.
//!
//! Its metadata files go on from one that our catalog once pointed at. A commit that failed leaves just such a file,
//! so one is taken for a failure only if it is ours, or if a writer has since committed through our catalog.

use std::io::Read;
use std::time::Duration;

use flate2::read::GzDecoder;
use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::catalog::inflate;
use lakesweep_core::policy::CatalogChoice;
use lakesweep_core::storage::file_name;
use lakesweep_core::{Location, Refusal, Result, clock, locate};
use lakesweep_engine::Context;
use lakesweep_engine::keys::is_iceberg_metadata;
use lakesweep_engine::state::digest;
use lakesweep_engine::sweep::guard;

use crate::metadata::Metadata;
use crate::table::IcebergTable;

/// Enough of a metadata file to hold its `table-uuid`, where every known writer puts it.
const HEAD_BYTES: u64 = 4096;
const PARALLEL_READS: usize = 32;
/// A file this young may be a commit on its way to our catalog, which is waited for in these steps.
const IN_FLIGHT_MS: i64 = 60_000;
const WAITS_MS: [u64; 5] = [100, 300, 600, 1500, 2500];

/// The number in `00012-….metadata.json` or `v12.metadata.json`.
pub(crate) fn version_of(uri: &str) -> Option<u64> {
    file_name(uri).trim_start_matches('v').split(['-', '.']).next()?.parse().ok()
}

/// The first group of the UUID in the name of each metadata file that this `state` commits to this catalog. The second
/// counts our commits in a row, so the name alone tells which version a writer last committed.
struct Signature(String);

impl Signature {
    fn of(ctx: &Context, table: &IcebergTable) -> Self {
        let catalog =
            ctx.policy.catalog_named(table.entry.catalog.as_deref()).map(CatalogChoice::identity).unwrap_or_default();
        Self(digest(&[&ctx.state.root.to_string(), &catalog, &table.metadata.table_uuid])[..8].to_owned())
    }

    /// Zero for a file that is not ours.
    fn commits_in_a_row(&self, uri: &str) -> u16 {
        match file_name(uri).split('-').collect::<Vec<_>>()[..] {
            [_, signature, count, ..] if signature == self.0 => u16::from_str_radix(count, 16).unwrap_or(0),
            _ => 0,
        }
    }
}

/// What a metadata file that the table does not list turns out to be.
#[derive(PartialEq, Eq)]
enum Sibling {
    /// An ancestor that has left the log, or a commit that failed.
    Leftover,
    Ahead,
    OtherTable,
}

impl IcebergTable {
    /// The name of our next metadata file, without its suffixes.
    pub(crate) fn next_name(&self, ctx: &Context) -> String {
        let (signature, base) = (Signature::of(ctx, self), &self.pointer.metadata);
        let version = version_of(base).map_or(0, |version| version.saturating_add(1));
        let count = signature.commits_in_a_row(base).saturating_add(1);
        let random = clock::new_id().to_string();
        format!("{version:05}-{}-{count:04x}{}", signature.0, &random[13..])
    }

    /// The table's metadata files, newest first.
    fn line(&self) -> impl Iterator<Item = &str> {
        let logged = self.metadata.metadata_log.iter().rev().map(|entry| entry.metadata_file.as_str());
        [self.pointer.metadata.as_str()].into_iter().chain(logged)
    }

    fn has_in_line(&self, file: &Location) -> bool {
        self.line().any(|uri| file_name(uri) == file.name() && Location::parse(uri).as_ref() == Some(file))
    }

    /// The version that a writer last committed through our catalog.
    fn writers_version(&self, signature: &Signature) -> Option<u64> {
        let pointer = &self.pointer.metadata;
        Some(version_of(pointer)?.saturating_sub(signature.commits_in_a_row(pointer).into()))
    }

    /// Whether the name shows a version from before the log, and from before a writer's last commit.
    fn is_long_past(&self, signature: &Signature, file: &Location) -> bool {
        let oldest = self.line().last().and_then(version_of).zip(self.writers_version(signature));
        version_of(file.name()).zip(oldest).is_some_and(|(its, (logged, writers))| its < logged && its <= writers)
    }

    fn judge(&self, signature: &Signature, file: &Location, other: &Metadata) -> Sibling {
        if !other.table_uuid.is_empty() && !other.table_uuid.eq_ignore_ascii_case(&self.metadata.table_uuid) {
            return Sibling::OtherTable;
        }
        if self.has_in_line(file) {
            return Sibling::Leftover;
        }
        let ours = usize::from(signature.commits_in_a_row(&self.pointer.metadata));
        let line: Vec<_> = self.line().map(Location::parse).collect();
        let ancestors = other.metadata_log.iter().rev().map(|entry| Location::parse(&entry.metadata_file));
        // How many commits lie between the newest file that both have, and each of the two.
        let parting =
            ancestors.enumerate().find_map(|(its, uri)| Some((its, line.iter().position(|own| *own == uri)?)));
        let is_ahead = match parting {
            // Nothing is ever built on a commit that failed.
            Some((1.., _)) => true,
            Some((0, since)) => since <= ours || other.last_sequence_number > self.metadata.last_sequence_number,
            // One of the logs is too short to tell. Registering a table can start the numbers afresh.
            None => {
                let is_later = version_of(file.name()) > self.writers_version(signature);
                let predates_log = ours < line.len() && other.last_updated_ms < self.oldest_logged_ms();
                is_later && !predates_log
            }
        };
        if is_ahead { Sibling::Ahead } else { Sibling::Leftover }
    }

    fn oldest_logged_ms(&self) -> i64 {
        self.metadata.metadata_log.first().map_or(self.metadata.last_updated_ms, |entry| entry.timestamp_ms)
    }

    async fn starts_with_our_uuid(&self, ctx: &Context, file: &Location) -> Result<bool> {
        let head = ctx.storage.get(file, Some(0..HEAD_BYTES)).await?.unwrap_or_default();
        let mut unpacked = Vec::new();
        // A cut-off stream ends in an error, after giving what it has.
        GzDecoder::new(&head[..]).take(HEAD_BYTES).read_to_end(&mut unpacked).ok();
        let head = String::from_utf8_lossy(if unpacked.is_empty() { &head } else { &unpacked });
        let uuid = head.split_once("\"table-uuid\"").and_then(|(_, rest)| rest.split('"').nth(1));
        Ok(uuid == Some(&self.metadata.table_uuid))
    }

    async fn sibling(&self, ctx: &Context, file: &Location) -> Result<Sibling> {
        let signature = Signature::of(ctx, self);
        if signature.commits_in_a_row(file.name()) > 0
            || (self.is_long_past(&signature, file) && self.starts_with_our_uuid(ctx, file).await?)
        {
            return Ok(Sibling::Leftover);
        }
        let bytes = ctx.storage.get(file, None).await?.unwrap_or_default();
        let Some(other) = inflate(&bytes).ok().and_then(|json| Metadata::parse(&json).ok()) else {
            return Ok(Sibling::Leftover);
        };
        let mut verdict = self.judge(&signature, file, &other);
        let is_young = clock::now().as_millisecond().saturating_sub(other.last_updated_ms) < IN_FLIGHT_MS;
        for wait_ms in [0].into_iter().chain(WAITS_MS).take(if is_young { usize::MAX } else { 1 }) {
            if verdict != Sibling::Ahead {
                break;
            }
            tokio::time::sleep(Duration::from_millis(wait_ms)).await;
            if let Some(newer) = self.newer(ctx).await? {
                verdict = newer.judge(&signature, file, &other);
            }
        }
        Ok(verdict)
    }

    /// Refuses if a metadata file that the listing of the location showed is another table's or another catalog's.
    pub(crate) async fn check_sibling(&self, ctx: &Context, file: Location) -> Result<()> {
        match self.sibling(ctx, &file).await? {
            Sibling::Leftover => Ok(()),
            Sibling::Ahead => Err(Refusal::Forked(file).into()),
            Sibling::OtherTable => Err(Refusal::ForeignTable(file).into()),
        }
    }

    /// For when no listing covers the folder of the metadata. Other tables may rightly share that folder.
    pub(crate) async fn check_not_forked(&self, ctx: &Context) -> Result<()> {
        let (folder, signature) = (locate(&self.metadata_folder())?, Signature::of(ctx, self));
        let listed = ctx.storage.children(&folder, "").await?.objects.into_iter();
        let mut files: Vec<_> =
            listed.filter(|object| is_iceberg_metadata(&object.key)).map(|object| folder.join(&object.key)).collect();
        files.retain(|file| !self.is_long_past(&signature, file) && !self.has_in_line(file));
        let check = |file: Location| async move {
            let is_ahead = self.sibling(ctx, &file).await? == Sibling::Ahead;
            if is_ahead { Err(Refusal::Forked(file).into()) } else { Ok(()) }
        };
        stream::iter(files).map(check).buffer_unordered(PARALLEL_READS).try_collect().await
    }

    /// For a change that is made without a listing: refuses if the table is really kept somewhere else.
    pub async fn check_is_the_original(&self, ctx: &Context) -> Result<()> {
        // S3 Tables gives a table storage that nothing else can have.
        if self.root.is_table_bucket() {
            return Ok(());
        }
        tokio::try_join!(guard::check_no_other_log(ctx, &self.root), self.check_not_forked(ctx)).map(drop)
    }
}
