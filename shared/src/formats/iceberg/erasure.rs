//! What an erasure needs of an Iceberg table: its column, what its manifests tell, and which history holds what.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::Owner;
use super::avro::{Datum, Name, Reader};
use super::change::{Listed, REFERENCED_FILE};
use super::expiry::{self, Window};
use super::live::{PARALLEL_READS, list_at};
use super::manifest::{
    DATA_FILE, DELETED_PATH_COLUMN, FILE_PATH, LOWER_BOUNDS, MANIFEST_PATH, Manifest, PARTITION, UPPER_BOUNDS,
    read_files, statistic,
};
use super::rewrite::{Aliases, IcebergRewrite};
use super::table::IcebergTable;
use crate::context::Context;
use crate::erasure::{Column, Due, Finding, Subject};
use crate::formats::field_path;
use crate::policy::Snapshots;
use crate::report::SnapshotKept;
use crate::rewrite::Scalar;
use crate::storage::locate;
use crate::sweep::guard::Approved;
use crate::{Error, Result};

fn path_to(record: &Value, id: i64) -> Option<Vec<String>> {
    record["fields"].as_array()?.iter().find_map(|field| {
        let below = if field["id"] == id { Vec::new() } else { path_to(&field["type"], id)? };
        Some([vec![field["name"].as_str()?.to_owned()], below].concat())
    })
}

fn summary_tells(subject: &Subject, listed: &Listed) -> bool {
    let own = subject.column.partitions.iter().filter(|(spec, _)| *spec == listed.spec_id);
    let summaries = own.filter_map(|(_, position)| listed.partitions.as_ref()?.get(*position));
    let is_whole = |bound: &&Vec<u8>| subject.column.kind != "string" || subject.wanted.bytes.contains(*bound);
    summaries
        .flat_map(|summary| summary.lower.iter().chain(&summary.upper))
        .filter(is_whole)
        .any(|bound| subject.is_bound(bound))
}

/// Every entry of a manifest or a manifest list is looked at, those of deleted files too.
pub fn inspect_avro(subject: &Subject, bytes: &[u8], finding: &mut Finding) -> Result<(), String> {
    Reader::new(bytes)?.for_each(|entry| {
        if entry.get(MANIFEST_PATH).is_some() {
            finding.holds |= summary_tells(subject, &Listed::from_entry(entry)?);
            return Ok(());
        }
        let file = entry.get(DATA_FILE).ok_or("it is an Avro data file, which the scan cannot read")?;
        let bounds = |id| [LOWER_BOUNDS, UPPER_BOUNDS].into_iter().filter_map(move |which| statistic(file, which, id));
        let path = file.get(FILE_PATH).and_then(Datum::text).unwrap_or_default();
        let named = file.get(REFERENCED_FILE).into_iter().chain(bounds(DELETED_PATH_COLUMN)).filter_map(Datum::text);
        finding.holds |= named.chain([path]).any(|path| subject.is_in_path(path));

        let (own, partitions) = subject.column.ids.split_first().ok_or("the column has no id")?;
        let values = partitions.iter().filter_map(|id| file.get(PARTITION)?.get(Name(*id, "")));
        let mut values = values.filter_map(|value| {
            value.long().map(|n| Scalar::Int(n.into())).or(value.bytes().map(|bytes| Scalar::Bytes(bytes.into())))
        });
        finding.holds |= values.any(|value| subject.wanted.has(&value));
        if bounds(*own).filter_map(Datum::bytes).any(|bound| subject.is_bound(bound)) {
            finding.bounded.push(path.to_owned());
        }
        Ok(())
    })
}

impl IcebergTable {
    pub(crate) fn column(&self, name: &str) -> Result<Option<Column>> {
        let (schema, schemas) = (self.schema()?, self.all_schemas()?);
        let leaf = field_path(&schema.json, name).ok().and_then(|path| path.last().copied());
        let Some((leaf, id)) = leaf.and_then(|leaf| Some((leaf, leaf["id"].as_i64()?))) else { return Ok(None) };
        let kind = leaf["type"].as_str().or(leaf["type"]["type"].as_str()).unwrap_or_default().to_owned();
        let mut column = Column {
            kind,
            ids: vec![id],
            paths: schemas.iter().filter_map(|schema| path_to(schema, id)).collect(),
            ..Column::default()
        };
        let mut aliases = Aliases::of(self).0;
        column.paths.extend(aliases.remove(&id).into_iter().flatten().map(|alias| vec![alias]));
        column.paths.dedup();
        let names = schemas
            .iter()
            .filter_map(|schema| schema["fields"].as_array())
            .flatten()
            .filter_map(|field| field["name"].as_str());
        column.siblings = names.chain(aliases.values().flatten().map(String::as_str)).map(str::to_lowercase).collect();
        for spec in &self.metadata.partition_specs {
            for (position, field) in spec
                .fields
                .iter()
                .enumerate()
                .filter(|(_, field)| field.source_id == Some(id) && field.transform == "identity")
            {
                column.ids.push(field.field_id.unwrap_or(1000 + position as i64));
                column.folders.insert(field.name.clone());
                column.partitions.push((spec.spec_id, position));
            }
        }
        column.folders.extend(column.paths.iter().map(|path| path.join(".")));
        Ok(Some(column))
    }

    /// Makes a current snapshot whose manifests tell nothing of deleted files, so that all that do can expire.
    pub(crate) async fn seal(self, ctx: &Context, approved: &Approved, subject: &Subject) -> Result<()> {
        IcebergRewrite::of(self).scrub(ctx, approved, &|listed| summary_tells(subject, listed)).await.map(drop)
    }

    /// When each of `keys` that a snapshot refers to will be released.
    pub(crate) async fn history_of(
        &self,
        ctx: &Context,
        wanted: Option<&Snapshots>,
        keys: &HashMap<&str, i64>,
    ) -> Result<HashMap<String, Due>> {
        let (metadata, owner) = (&self.metadata, Owner::of(self, &self.record(ctx).await?)?);
        let window = wanted.map(|wanted| owner.window(ctx, wanted).0);
        // What would be kept if every snapshot were old.
        let ageless = window.unwrap_or(Window {
            now_ms: ctx.now.as_millisecond(),
            cutoff_ms: 0,
            keep_last: 1,
            max_ref_age_ms: None,
        });
        let kept = expiry::decide(&metadata.snapshots, &metadata.refs, &Window { cutoff_ms: i64::MAX, ..ageless }).kept;
        let longest_ms =
            metadata.refs.values().filter_map(|reference| reference.max_snapshot_age_ms).max().unwrap_or(0);
        let among = |uri: &str| self.root.relative(uri).filter(|key| keys.contains_key(&**key)).map(String::from);

        let (mut held, mut due) = (HashMap::<String, Vec<String>>::new(), HashMap::<String, Due>::new());
        for snapshot in &metadata.snapshots {
            let manifests = match &snapshot.manifest_list {
                Some(list) => list_at(ctx, list, 0).await?.into_iter().map(|listed| listed.manifest).collect(),
                None => snapshot.manifests.iter().flatten().cloned().map(Manifest::at).collect::<Vec<_>>(),
            };
            let read = |manifest: Manifest| async move {
                let files = read_files(&ctx.storage.read(&locate(&manifest.path)?).await?, &manifest);
                let files = files.map_err(|cause| Error::unreadable(&manifest.path, cause))?;
                let keys = files
                    .iter()
                    .map(|file| file.path.as_str())
                    .chain([manifest.path.as_str()])
                    .filter_map(among)
                    .collect();
                Ok::<_, Error>((manifest.path, keys))
            };
            let unread = manifests.iter().filter(|manifest| !held.contains_key(&manifest.path)).cloned();
            let found: Vec<_> = stream::iter(unread).map(read).buffer_unordered(PARALLEL_READS).try_collect().await?;
            held.extend(found);

            let id = snapshot.snapshot_id;
            let date =
                |age_ms: i64| snapshot.superseded_ms.saturating_add(age_ms.max(ageless.now_ms - ageless.cutoff_ms));
            let name = || {
                metadata
                    .refs
                    .iter()
                    .filter(|(_, own)| own.snapshot_id == id)
                    .map(|(name, _)| name.as_str())
                    .collect::<Vec<_>>()
                    .join("`, `")
            };
            let own = match kept.get(&id) {
                Some(SnapshotKept::Current) => Due::Never,
                Some(SnapshotKept::Tag) => {
                    Due::Blocked(format!("the tag `{}` keeps a snapshot from before the erasure", name()))
                }
                Some(SnapshotKept::BranchHead) => {
                    Due::Blocked(format!("the branch `{}` keeps a snapshot from before the erasure", name()))
                }
                _ if window.is_none() => Due::no_section(),
                Some(SnapshotKept::KeepLast) => Due::KeepLast(date(0)),
                Some(_) => Due::At(date(longest_ms)),
                None => Due::At(date(0)),
            };
            let statistics =
                metadata.all_statistics().filter(|file| file.snapshot_id == id).map(|file| &file.statistics_path);
            let direct = snapshot.manifest_list.iter().chain(statistics).filter_map(|uri| among(uri));
            for key in manifests.iter().flat_map(|manifest| held[&manifest.path].iter().cloned()).chain(direct) {
                let latest = due.entry(key).or_insert(own.clone());
                *latest = own.clone().max(latest.clone());
            }
        }
        Ok(due)
    }
}
