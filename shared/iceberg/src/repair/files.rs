//! Examines the manifests, and the data files and delete files that they name.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::report::{Damage, FileKind, Harm, Remedy};
use lakesweep_core::room;
use lakesweep_core::{Error, Result, locate};
use lakesweep_engine::repair::{Examination, Listing, Reading};

use super::IcebergRepair;
use super::lists::may_be_whole;
use super::partitions::Partitions;
use crate::avro::Datum;
use crate::change::{CONTENT_OFFSET, Listed};
use crate::manifest::{File, RECORD_COUNT, required};
use crate::metadata::{MAIN, Spec};
use crate::walk::PARALLEL_READS;

const PARALLEL_LOOKS: usize = 32;
const ROWS_RETURN: &str = "the rows that it deleted come back";

/// A manifest's entry for a file that the listing does not bear out.
struct Suspect {
    file: File,
    /// Several deletion vectors can share a file.
    offset: Option<i64>,
    rows: u64,
    partition: Option<String>,
}

/// Who needs each manifest, by its position.
struct Users {
    snapshots: HashMap<usize, Vec<i64>>,
    /// What a branch shows after the repair, and what `main` does.
    current: HashSet<usize>,
    of_main: HashSet<usize>,
    /// The snapshots that changed no row, each with its parent.
    compactions: HashMap<i64, i64>,
}

impl IcebergRepair {
    fn users(&self) -> Result<Users> {
        let shown_by = |branch: &str| {
            let list = self.fallback(&self.table, branch).1.and_then(|base| self.lists.get(&base.snapshot_id));
            list.into_iter().flatten().copied()
        };
        let branches = self.table.metadata.refs.iter().filter(|(_, own)| !own.is_tag());
        let current = branches.flat_map(|(name, _)| shown_by(name)).collect();
        let summaries = self.table.summaries()?;
        let is_compaction =
            |id| summaries.get(&id).and_then(|own| own.get("operation")).is_some_and(|own| own == "replace");
        let compactions = self.table.metadata.snapshots.iter().filter(|own| is_compaction(own.snapshot_id));
        let compactions = compactions.filter_map(|own| Some((own.snapshot_id, own.parent_snapshot_id?))).collect();
        Ok(Users { snapshots: HashMap::new(), current, of_main: shown_by(MAIN).collect(), compactions })
    }

    fn note_file(&mut self, exam: &Examination, users: &mut Users, manifests: &[usize], mut damage: Damage) {
        let mut snapshots = BTreeSet::new();
        for position in manifests {
            let find = || self.lists.iter().filter(|(_, list)| list.contains(position)).map(|(id, _)| *id).collect();
            snapshots.extend(users.snapshots.entry(*position).or_insert_with(find).iter().copied());
        }
        if damage.remedy == Remedy::Loss {
            let is_data = manifests.iter().all(|position| self.manifests[*position].is_data);
            if manifests.iter().any(|position| users.of_main.contains(position)) {
                let mut loss = exam.loss();
                *if is_data { &mut loss.lost_rows } else { &mut loss.returning_rows } += damage.rows.unwrap_or(0);
            }
            if !is_data && manifests.iter().any(|position| users.current.contains(position)) {
                exam.note_returning_rows();
                damage = damage.saying(ROWS_RETURN);
            }
            let mut parents = snapshots.iter().filter_map(|id| users.compactions.get(id));
            if let Some(parent) = parents.find(|id| is_data && self.lists.contains_key(id) && !snapshots.contains(id)) {
                damage = damage.saying(format!("a compaction wrote it, so snapshot {parent} may still have its rows"));
            }
            self.lost.insert(damage.file.clone());
            self.broken.extend(&snapshots);
        }
        exam.note(Damage { snapshots: snapshots.into_iter().collect(), ..damage });
    }

    async fn mend_manifest(&self, exam: &Examination, listed: &Listed, harm: Harm) -> Result<Damage> {
        let (uri, length) = (&listed.manifest.path, listed.manifest.length);
        let damage = |remedy| Damage::new(uri, FileKind::Manifest, harm, remedy);
        if self.rebuild_manifest(exam, listed).await? {
            let is_empty = listed.manifest.holds_no_live_file();
            let note = "it named only removed files, which a scan of that snapshot's changes no longer shows";
            return Ok(Damage { consequence: is_empty.then(|| note.to_owned()), ..damage(Remedy::Rebuild) });
        }
        let is_cut = match exam.view.storage.size(&locate(uri)?).await? {
            Some(size) if length > 0 => size < length,
            _ => !may_be_whole(&exam.view, uri).await?,
        };
        if is_cut {
            return Ok(damage(Remedy::Loss));
        }
        Ok(damage(Remedy::None).saying("we cannot read it, but it has its full length, so it is not given up"))
    }

    pub(super) async fn examine_files(&mut self, exam: &Examination) -> Result<()> {
        if self.manifests.values().any(|listed| listed.key_metadata.is_some()) {
            return Err(Error::Skipped("its manifests are encrypted".into()));
        }
        room::check_manifests(self.manifests.len())?;
        let listing = Arc::new(Listing::of(&*exam.view.storage, &self.table.root).await?);
        let (partitions, mut users) = (Arc::new(Partitions::of(&self.table)?), self.users()?);
        let suspect = {
            let partitions = partitions.clone();
            move |_: &Listed, spec: &Spec, _: Datum, record: Datum| {
                let (file, rows) =
                    (File::from_record(record)?, required(record, RECORD_COUNT, Datum::long)?.unsigned_abs());
                Ok((!listing.has(&file.path, file.size)).then(|| {
                    let offset = record.get(CONTENT_OFFSET).and_then(Datum::long);
                    Box::new(Suspect { file, offset, rows, partition: partitions.of_file(spec, record) })
                }))
            }
        };
        let read = async |(position, listed): (usize, &Listed)| {
            let read = async || {
                let entries = self.table.entries(&exam.view, listed.clone(), suspect.clone()).await?;
                Ok(entries.into_iter().flatten().collect::<Vec<_>>())
            };
            exam.read(&listed.manifest.path, users.current.contains(&position), read).await
        };
        let readings: Vec<_> =
            stream::iter(self.manifests.values().enumerate()).map(read).buffered(PARALLEL_READS).try_collect().await?;
        let mut suspects = BTreeMap::<String, Vec<(usize, Box<Suspect>)>>::new();
        for (position, reading) in readings.into_iter().enumerate() {
            let listed = self.manifests[position].clone();
            let (found, damage) = match reading {
                Reading::Whole(found) => (found, None),
                Reading::Restored(found, harm) => {
                    (found, Some(Damage::new(&listed.manifest.path, FileKind::Manifest, harm, Remedy::Version)))
                }
                Reading::Lost(harm) => {
                    let (damage, mut found) = (self.mend_manifest(exam, &listed, harm).await?, Vec::new());
                    if damage.remedy == Remedy::Rebuild {
                        found = self.table.entries(&exam.view, listed.clone(), suspect.clone()).await?;
                    }
                    (found.into_iter().flatten().collect(), Some(damage))
                }
            };
            found.into_iter().for_each(|own| suspects.entry(own.file.path.clone()).or_default().push((position, own)));
            if let Some(mut damage) = damage {
                let spec = self.table.metadata.partition_specs.iter().find(|spec| spec.spec_id == listed.spec_id);
                damage.partitions.extend(spec.and_then(|spec| partitions.of_manifest(spec, &listed)));
                damage.rows = listed.counts.map(|counts| counts.rows[0].saturating_add(counts.rows[1]).unsigned_abs());
                self.note_file(exam, &mut users, &[position], damage);
            }
        }
        let find = async |(uri, entries): (&String, &Vec<(usize, Box<Suspect>)>)| {
            let is_current = entries.iter().any(|(position, _)| users.current.contains(position));
            exam.find(uri, entries[0].1.file.size, is_current).await
        };
        let readings: Vec<_> = stream::iter(&suspects).map(find).buffered(PARALLEL_LOOKS).try_collect().await?;
        for ((uri, entries), reading) in suspects.iter().zip(readings) {
            let kind = if entries[0].1.file.is_data { FileKind::Data } else { FileKind::Deletes };
            let mut damage = match reading {
                Reading::Whole(()) => continue,
                Reading::Restored((), harm) => Damage::new(uri, kind, harm, Remedy::Version),
                Reading::Lost(harm) => Damage::new(uri, kind, harm, Remedy::Loss),
            };
            let parts: BTreeMap<_, _> = entries.iter().map(|(_, own)| (own.offset, own)).collect();
            damage.rows = Some(parts.values().map(|own| own.rows).sum());
            damage.partitions.extend(parts.values().filter_map(|own| own.partition.clone()).collect::<BTreeSet<_>>());
            let manifests: Vec<_> = entries.iter().map(|(position, _)| *position).collect();
            self.note_file(exam, &mut users, &manifests, damage);
        }
        Ok(())
    }
}
