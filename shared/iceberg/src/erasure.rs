//! What an erasure needs of an Iceberg table: its column, what its manifests tell, and which history holds what.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use futures::TryStreamExt;
use indexmap::IndexSet;
use lakesweep_core::Result;
use lakesweep_core::catalog::Protocol;
use lakesweep_core::report::SnapshotKept;
use lakesweep_engine::race::{Attempt, COMMITS, until_settled};
use lakesweep_engine::table::{Due, Erasable, Sealed, Traces};
use lakesweep_engine::{Approved, Context};
use lakesweep_people::columns::{Column, KeyType, PartitionField};
use lakesweep_people::json::remarks;
use lakesweep_people::{Finding, Lookout, Subject, Value as Stored, Verdict, typed_number};
use serde_json::{Map, Value, json};

use crate::avro::{Datum, Name, Reader};
use crate::change::{Listed, REFERENCED_FILE};
use crate::expiry::{self, Window};
use crate::manifest::{
    CONTENT, DATA_FILE, DELETED_PATH_COLUMN, FILE_PATH, LOWER_BOUNDS, MANIFEST_PATH, PARTITION, UPPER_BOUNDS, statistic,
};
use crate::retained::Owner;
use crate::rewrite::{Aliases, IcebergRewrite};
use crate::table::IcebergTable;
use crate::walk::{files_in, names_of};

const POSITION_DELETES: i64 = 1;

fn path_to(record: &Value, id: i64) -> Option<Vec<String>> {
    record["fields"].as_array()?.iter().find_map(|field| {
        let below = if field["id"] == id { Vec::new() } else { path_to(&field["type"], id)? };
        Some([vec![field["name"].as_str()?.to_owned()], below].concat())
    })
}

/// A partition value or a bound in Iceberg's binary form.
fn of_bytes(bytes: &[u8], kind: KeyType) -> Stored<'_> {
    let number = |bytes: &mut dyn Iterator<Item = &u8>| {
        let first = bytes.next().map_or(0, |byte| i128::from(byte.cast_signed()));
        Stored::Typed(typed_number(bytes.take(15).fold(first, |number, byte| number << 8 | i128::from(*byte)), kind))
    };
    match kind {
        KeyType::Integer(_) | KeyType::Date => number(&mut bytes.iter().rev()),
        KeyType::Decimal(_) => number(&mut bytes.iter()),
        KeyType::Uuid if let Ok(uuid) = uuid::Uuid::from_slice(bytes) => Stored::Typed(uuid.to_string()),
        _ => Stored::of_bytes(bytes),
    }
}

fn summary_tells(subject: &Subject, listed: &Listed) -> bool {
    let Some(lead) = subject.lead().filter(|_| subject.columns.len() == 1) else { return false };
    let own = lead.partitions.iter().filter(|field| field.spec == listed.spec_id);
    let summaries = own.filter_map(|field| listed.partitions.as_ref()?.get(field.position));
    let mut bounds = summaries.flat_map(|summary| summary.lower.iter().chain(&summary.upper));
    bounds.any(|bound| {
        subject.in_partition(|_| of_bytes(bound, lead.kind)).is_some_and(|hit| hit.verdict == Verdict::Certain)
    })
}

fn remarks_tell(subject: &Subject, summary: &Map<String, Value>) -> bool {
    let mut finding = Finding::default();
    remarks(subject, summary, &mut finding);
    finding.holds()
}

/// Every entry of a manifest or a manifest list is looked at, those of deleted files too.
pub fn inspect_avro(lookout: &Lookout, bytes: &[u8]) -> Result<Finding, String> {
    let (subject, mut finding) = (&lookout.subject, Finding::default());
    Reader::new(bytes)?.for_each(|entry| {
        if entry.get(MANIFEST_PATH).is_some() {
            finding.has_bounds |= summary_tells(subject, &Listed::from_entry(entry)?);
            return Ok(());
        }
        let file = entry.get(DATA_FILE).ok_or("it is an Avro data file, which the scan cannot read")?;
        let bounds = |id| [LOWER_BOUNDS, UPPER_BOUNDS].map(move |which| statistic(file, which, id));
        let path = file.get(FILE_PATH).and_then(Datum::text).unwrap_or_default();
        let named = file.get(REFERENCED_FILE).into_iter().chain(bounds(DELETED_PATH_COLUMN).into_iter().flatten());
        named.filter_map(Datum::text).chain([path]).for_each(|path| finding.add(lookout.in_path(path)));

        finding.add(subject.in_partition(|column| {
            let value = column.partitions.iter().find_map(|field| file.get(PARTITION)?.get(Name(field.id, "")));
            let number =
                value.and_then(Datum::long).map(|number| Stored::Typed(typed_number(number.into(), column.kind)));
            number.or_else(|| Some(of_bytes(value?.bytes()?, column.kind))).unwrap_or(Stored::Unknown)
        }));
        let is_positions = file.get(CONTENT).and_then(Datum::long) == Some(POSITION_DELETES);
        if !is_positions && file.get(LOWER_BOUNDS).is_some_and(|bounds| bounds.items().next().is_some()) {
            let lead = subject.lead().and_then(|lead| Some((bounds(lead.id?), lead.kind)));
            let bound = |side: usize| {
                let (bounds, kind) = lead?;
                of_bytes(bounds[side]?.bytes()?, kind).text().map(str::to_owned)
            };
            lookout.bounds(path, bound(0), bound(1), &mut finding);
        }
        Ok(())
    })?;
    Ok(finding)
}

/// The ids and types of the columns that are no structs.
fn add_leaves<'a>(record: &'a Value, found: &mut Vec<(i64, &'a str)>) {
    for field in record["fields"].as_array().into_iter().flatten() {
        if field["type"]["type"] == "struct" {
            add_leaves(&field["type"], found);
        } else {
            found.extend(field["id"].as_i64().map(|id| (id, field["type"].as_str().unwrap_or_default())));
        }
    }
}

#[async_trait(?Send)]
impl Erasable for IcebergTable {
    fn columns(&self) -> Result<Vec<Column>> {
        let (schema, schemas, aliases, mut leaves) =
            (self.schema()?, self.all_schemas()?, Aliases::of(self).0, Vec::new());
        add_leaves(&schema.json, &mut leaves);
        let column = |(id, kind): (i64, &str)| {
            let today = path_to(&schema.json, id).unwrap_or_default();
            // A file with no ids goes by the name mapping.
            let above = &today[..today.len().saturating_sub(1)];
            let mapped =
                aliases.get(&id).into_iter().flatten().map(|alias| [above, std::slice::from_ref(alias)].concat());
            let earlier = schemas.iter().rev().filter_map(|schema| path_to(schema, id));
            let paths: IndexSet<_> = mapped.chain([today.clone()]).chain(earlier).collect();
            let mut partitions = Vec::new();
            for spec in &self.metadata.partition_specs {
                for (position, field) in spec.fields.iter().enumerate() {
                    if field.source_id == Some(id) && field.transform == "identity" {
                        let (name, id) = (field.name.clone(), field.field_id.unwrap_or(1000 + position as i64));
                        partitions.push(PartitionField { name, id, spec: spec.spec_id, position });
                    }
                }
            }
            Column {
                name: today.join("."),
                kind: KeyType::named(kind),
                id: Some(id),
                paths: paths.into_iter().collect(),
                partitions,
            }
        };
        Ok(leaves.into_iter().map(column).collect())
    }

    /// The summary and the manifests of the current snapshot must tell nothing.
    async fn seal(self: Box<Self>, ctx: &Context, approved: &Approved, lookout: &Lookout) -> Result<Sealed> {
        let summary = self.metadata.head().and_then(|head| self.summaries().ok()?.remove(&head.snapshot_id));
        let must_commit = summary.is_some_and(|summary| remarks_tell(&lookout.subject, &summary));
        let tells = |listed: &Listed| summary_tells(&lookout.subject, listed);
        let took_a_commit = IcebergRewrite::of(*self).scrub(ctx, approved, must_commit, &tells).await?;
        Ok(Sealed { version: 0, took_a_commit })
    }

    /// While the current file is among the keys, nothing is gained by taking the others out of the log.
    async fn forget_metadata(
        mut self: Box<Self>,
        ctx: &Context,
        approved: &Approved,
        keys: &HashSet<&str>,
    ) -> Result<HashSet<String>> {
        let root = self.root.clone();
        let among = |uri: &str| root.relative(uri).filter(|key| keys.contains(&**key)).map(String::from);
        let logged = |table: &Self| -> HashSet<_> {
            table.metadata.metadata_log.iter().filter_map(|entry| among(&entry.metadata_file)).collect()
        };
        until_settled(COMMITS, "the metadata log is as it was", async |_| {
            let forgotten = logged(&self);
            if (forgotten.is_empty() && !self.has_shortened_log()) || among(&self.pointer.metadata).is_some() {
                return Ok(Attempt::Settled(HashSet::new()));
            }
            let intent = &approved.intend(ctx).await?;
            if self.pointer.protocol == Protocol::Updates {
                return self.empty_log(ctx, intent).await.map(|()| Attempt::Settled(&forgotten - &logged(&self)));
            }
            let log: Vec<_> =
                self.metadata.metadata_log.iter().filter(|entry| among(&entry.metadata_file).is_none()).collect();
            let change = json!({"forget_metadata_files": forgotten.len()});
            let commit = self.commit(ctx, intent, change, |patch| patch.set("metadata-log", &log)).await?;
            Ok(commit.follow(&mut self).with(forgotten))
        })
        .await
    }

    async fn history_of(&self, ctx: &Context, traces: Traces<'_>) -> Result<HashMap<String, Due>> {
        let Traces { wanted, subject, keys, .. } = traces;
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
        let summaries = self.summaries()?;
        for snapshot in &metadata.snapshots {
            let manifests: Vec<_> = names_of(ctx, snapshot).await?.into_iter().map(|listed| listed.manifest).collect();
            let unread = manifests.iter().filter(|manifest| !held.contains_key(&manifest.path)).cloned().collect();
            let mut reads = files_in(ctx, unread);
            while let Some((path, files)) = reads.try_next().await? {
                let keys = files.iter().map(|file| &file.path).chain([&path]).filter_map(|uri| among(uri)).collect();
                held.insert(path, keys);
            }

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
            let tells = summaries.get(&id).is_some_and(|summary| remarks_tell(subject, summary));
            let logged = metadata.metadata_log.iter().map(|entry| &entry.metadata_file).chain([&self.pointer.metadata]);
            let direct = snapshot.manifest_list.iter().chain(statistics).chain(logged.filter(|_| tells));
            let direct = direct.filter_map(|uri| among(uri));
            for key in manifests.iter().flat_map(|manifest| held[&manifest.path].iter().cloned()).chain(direct) {
                let latest = due.entry(key).or_insert(own.clone());
                *latest = own.clone().max(latest.clone());
            }
        }
        // No snapshot explains it, so it is a property or the name of a tag.
        among(&self.pointer.metadata).into_iter().for_each(|key| {
            due.entry(key).or_insert(Due::Never);
        });
        Ok(due)
    }
}
