//! Rebuilds a manifest list from the manifests that are there. Its snapshot's summary is the proof: the files, rows and
//! bytes must all add up to what it says.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::storage::file_name;
use lakesweep_core::{Error, Result, locate};
use lakesweep_engine::Context;
use lakesweep_engine::repair::Examination;
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_128;

use super::IcebergRepair;
use crate::avro::{Datum, Reader};
use crate::change::{ADDED, CONTENT_OFFSET, Entry, Listed, SNAPSHOT_ID, Totals, write_list};
use crate::manifest::{DATA_FILE, EXISTING, FILE_PATH, STATUS, required};
use crate::metadata::{Snapshot, Spec};
use crate::walk::PARALLEL_READS;

const UUID_LENGTH: usize = 36;

pub fn number(summary: &Map<String, Value>, key: &str) -> Option<u64> {
    summary.get(key)?.as_str()?.parse().ok()
}

/// Whether an Avro file that we cannot make sense of shows no sign of having been cut.
pub async fn may_be_whole(ctx: &Context, uri: &str) -> Result<bool> {
    let bytes = ctx.storage.get(&locate(uri)?, None).await?.unwrap_or_default();
    let Ok(reader) = Reader::new(&bytes) else { return Ok(false) };
    let mut has_records = false;
    let read = reader.for_each(|_| {
        has_records = true;
        Ok(())
    });
    Ok(!reader.has_known_codec() || (read.is_ok() && has_records))
}

/// Tells one file, or one deletion vector, from any other.
pub fn identity(file: Datum) -> Result<u128, String> {
    let offset = file.get(CONTENT_OFFSET).and_then(Datum::long).unwrap_or(0);
    Ok(xxh3_128(&[required(file, FILE_PATH, Datum::bytes)?, &offset.to_le_bytes()].concat()))
}

/// A manifest with all of its entries, the deleted ones too.
pub struct Contents {
    pub files: Vec<u128>,
    /// The snapshots that its entries say have added or deleted them.
    authors: HashSet<i64>,
}

impl Contents {
    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        let (mut files, mut authors) = (Vec::new(), HashSet::new());
        Reader::new(bytes)?.for_each(|entry| {
            files.push(identity(required(entry, DATA_FILE, Some)?)?);
            let is_new = required(entry, STATUS, Datum::long)? != EXISTING;
            authors.extend(entry.get(SNAPSHOT_ID).and_then(Datum::long).filter(|_| is_new));
            Ok(())
        })?;
        Ok(Self { files, authors })
    }
}

struct Live {
    file: u128,
    entry: Entry,
    added_by: Option<i64>,
}

/// `None` for a damaged file.
pub fn if_readable<T>(result: Result<T>) -> Result<Option<T>> {
    if let Err(Error::Unreadable { .. }) = result { Ok(None) } else { result.map(Some) }
}

impl IcebergRepair {
    async fn live(&self, ctx: &Context, listed: &Listed) -> Result<Option<Vec<Live>>> {
        let read = |listed: &Listed, spec: &Spec, entry: Datum, file: Datum| {
            let author = entry.get(SNAPSHOT_ID).and_then(Datum::long).or(listed.added_snapshot);
            let added_by = author.filter(|_| entry.get(STATUS).and_then(Datum::long) == Some(ADDED));
            Ok(Live { file: identity(file)?, entry: Entry::read(listed, spec, entry, file)?, added_by })
        };
        if_readable(self.table.entries(ctx, listed.clone(), read).await)
    }

    /// The manifests in the folder that no list names, each with whether it looks written for this snapshot.
    async fn strays(&self, ctx: &Context, snapshot: &Snapshot) -> Result<Vec<(Listed, bool)>> {
        let Some((folder, list)) = snapshot.manifest_list.as_ref().and_then(|list| list.rsplit_once('/')) else {
            return Ok(Vec::new());
        };
        let known: HashSet<_> = self.manifests.keys().map(|uri| file_name(uri)).collect();
        let mut names: Vec<_> =
            ctx.storage.children(&locate(folder)?, "").await?.objects.into_iter().map(|own| own.key).collect();
        names.retain(|name| name.ends_with(".avro") && !name.starts_with("snap-") && !known.contains(name.as_str()));
        names.sort();
        let read = async |name: String| {
            let uri = format!("{folder}/{name}");
            let bytes = ctx.storage.get(&locate(&uri)?, None).await?.unwrap_or_default();
            // Most writers put one id in the names of a commit's list and of its manifests.
            let is_named_alike = name.get(..UUID_LENGTH).is_some_and(|id| list.contains(id));
            let is_own =
                is_named_alike || Contents::read(&bytes).is_ok_and(|own| own.authors.contains(&snapshot.snapshot_id));
            Ok::<_, Error>(Listed::unlisted(uri, &bytes, snapshot).ok().map(|listed| (listed, is_own)))
        };
        let found: Vec<_> = stream::iter(names).map(read).buffered(PARALLEL_READS).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// `own`, and those of `inherited` whose files `own` says nothing of.
    async fn on_top_of(
        &self,
        ctx: &Context,
        mut own: Vec<Listed>,
        inherited: Vec<&Listed>,
    ) -> Result<Option<Vec<Listed>>> {
        let mut named = HashSet::new();
        for listed in &own {
            let bytes = ctx.storage.get(&locate(&listed.manifest.path)?, None).await?.unwrap_or_default();
            let Ok(contents) = Contents::read(&bytes) else { return Ok(None) };
            named.extend(contents.files);
        }
        for listed in inherited.into_iter().filter(|listed| !listed.manifest.holds_no_live_file()) {
            let Some(live) = self.live(ctx, listed).await? else { return Ok(None) };
            own.extend(live.iter().all(|own| !named.contains(&own.file)).then(|| listed.clone()));
        }
        Ok(Some(own))
    }

    async fn is_proved(&self, ctx: &Context, id: i64, summary: &Map<String, Value>, list: &[Listed]) -> Result<bool> {
        let (mut totals, mut seen, mut added) = (Totals::default(), HashSet::new(), 0);
        for listed in list {
            let Some(live) = self.live(ctx, listed).await? else { return Ok(false) };
            for own in live {
                if !seen.insert(own.file) {
                    return Ok(false);
                }
                totals.count(&own.entry, listed.is_data, false);
                added += u64::from(own.added_by == Some(id));
            }
        }
        let said_added: u64 =
            ["added-data-files", "added-delete-files"].iter().filter_map(|key| number(summary, key)).sum();
        let agrees = |(key, found): (&String, &Value)| match summary.get(key) {
            Some(said) => said == found,
            None => {
                !matches!(key.as_str(), "total-data-files" | "total-records")
                    && (key == "total-files-size" || found == "0")
            }
        };
        Ok(added == said_added && totals.summary().iter().all(agrees))
    }

    /// Lists that the snapshot may have had, the likeliest first.
    async fn candidates(&self, ctx: &Context, snapshot: &Snapshot) -> Result<Vec<Vec<Listed>>> {
        let (id, mut candidates) = (snapshot.snapshot_id, Vec::new());
        let strays = self.strays(ctx, snapshot).await?;
        let known = self.manifests.values().filter(|listed| listed.added_snapshot == Some(id));
        let own: Vec<_> =
            known.chain(strays.iter().filter(|(_, is_own)| *is_own).map(|(listed, _)| listed)).cloned().collect();
        let inherited =
            snapshot.parent_snapshot_id.map_or(Some(Vec::new()), |parent| Some(self.list(parent)?.collect()));
        if let Some(inherited) = inherited {
            candidates.extend(self.on_top_of(ctx, own, inherited).await?);
        }
        for child in self.table.metadata.snapshots.iter().filter(|child| child.parent_snapshot_id == Some(id)) {
            let is_inherited = |listed: &&Listed| listed.added_snapshot != Some(child.snapshot_id);
            candidates.extend(self.list(child.snapshot_id).map(|list| list.filter(is_inherited).cloned().collect()));
        }
        // After an expiry the folder holds little else. The sequence numbers of its manifests have gone with the list,
        // and matter only to delete files and row ids.
        if self.table.metadata.snapshots.len() == 1 && self.table.format_version() < 3 {
            let all: Vec<_> = strays.into_iter().map(|(listed, _)| listed).collect();
            candidates.extend(all.iter().all(|listed| listed.is_data).then_some(all));
        }
        Ok(candidates)
    }

    pub(super) async fn rebuild_list(&mut self, exam: &Examination, snapshot: &Snapshot) -> Result<bool> {
        let (ctx, id) = (&exam.view, snapshot.snapshot_id);
        let summary = self.table.summaries()?.remove(&id).unwrap_or_default();
        for mut list in self.candidates(ctx, snapshot).await? {
            // A sweep counts the manifests of our own snapshots.
            if list.len() < snapshot.summary.manifests() || !self.is_proved(ctx, id, &summary, &list).await? {
                continue;
            }
            list.sort_by_key(|listed| listed.counts.is_none_or(|counts| !counts.has_added()));
            let mut next = snapshot.first_row_id;
            for listed in list.iter_mut().filter(|listed| listed.is_data && listed.first_row_id.is_none()) {
                let [existing, added, _] = listed.counts.unwrap_or_default().rows;
                (listed.first_row_id, next) = (next, next.map(|id| id.saturating_add(existing).saturating_add(added)));
            }
            let (at, model) = (snapshot.manifest_list.as_deref().unwrap_or_default(), &self.table.pointer.metadata);
            let bytes = write_list(self.table.format_version(), snapshot, &list)?;
            exam.write(&locate(at)?, bytes, &locate(model)?, false).await?;
            self.learn_list(id, list);
            return Ok(true);
        }
        Ok(false)
    }
}
