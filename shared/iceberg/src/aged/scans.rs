//! What the current manifests have that is past its retention. Of the files that stay, only sums are kept.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use futures::TryStreamExt;
use lakesweep_core::report::Kept;
use lakesweep_core::workers::memory_mb;
use lakesweep_core::{Dated, Result, Tally};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::review::Act;
use lakesweep_engine::table::text_dates::TextDates;

use crate::avro::Datum;
use crate::change::{Counts, Deletes, Edit, Entry, Listed, Totals};
use crate::dates::Dates;
use crate::manifest::{File, STATUS};
use crate::metadata::Spec;
use crate::table::IcebergTable;

/// A commit takes whole manifests until it drops so many files.
static COMMIT_FILES: LazyLock<u64> = LazyLock::new(|| 200 * memory_mb().map_or(1024, |mb| mb.clamp(1, 1024)));

#[derive(Default)]
struct Scanned {
    counts: Counts,
    /// Each with its position: the data files that go now, or all the delete files.
    entries: Vec<(usize, Entry)>,
    /// The URIs of those data files.
    old: Vec<String>,
    /// The old files that wait for a later commit.
    waiting: Tally,
    /// These are of the data files that stay. `oldest` is the least sequence number in each partition.
    kept: BTreeMap<Kept, Tally>,
    totals: Totals,
    oldest: HashMap<u128, i64>,
}

/// Manifests never change, so after a commit only the new ones are read, and those whose turn has come.
#[derive(Default)]
pub struct Scans<'a> {
    text_dates: Option<&'a TextDates>,
    /// What the scans depend on: the ids of the date's columns, and whether the table has delete files.
    premise: (Vec<i64>, bool),
    by_path: HashMap<String, Scanned>,
}

#[derive(Default)]
pub struct Plan {
    pub edits: Vec<Edit>,
    pub totals: Totals,
    pub dropped: Tally,
    pub dropped_deletes: usize,
    pub files: Vec<String>,
    pub waiting: Tally,
    pub kept: BTreeMap<Kept, Tally>,
}

impl Scanned {
    fn stays(&mut self, entry: &Entry, has_deletes: bool) {
        self.totals.count(entry, true, false);
        if has_deletes {
            let oldest = self.oldest.entry(entry.partition).or_insert(entry.sequence);
            *oldest = entry.sequence.min(*oldest);
        }
    }
}

impl<'a> Scans<'a> {
    pub fn new(text_dates: Option<&'a TextDates>) -> Self {
        Self { text_dates, ..Self::default() }
    }

    /// Forgets the manifests that are gone, and as many that wait as the next commit has room for. Answers with that room.
    fn make_room(&mut self, manifests: &[Listed]) -> u64 {
        let current: HashSet<_> = manifests.iter().map(|listed| &listed.manifest.path).collect();
        self.by_path.retain(|path, _| current.contains(path));
        let room = COMMIT_FILES.saturating_sub(self.by_path.values().map(|scan| scan.old.len() as u64).sum());
        let mut called = 0;
        for path in manifests.iter().map(|listed| &listed.manifest.path) {
            let waiting = self.by_path.get(path).map_or(0, |scan| scan.waiting.files);
            if waiting > 0 && called < room {
                called += waiting;
                self.by_path.remove(path);
            }
        }
        room
    }

    /// The next commit, on the table's current snapshot.
    pub async fn plan(&mut self, ctx: &Context, name: &str, table: &IcebergTable, dates: Dates) -> Result<Plan> {
        let manifests = table.manifests(ctx).await?;
        let has_deletes = manifests.iter().any(|listed| !listed.is_data);
        if std::mem::replace(&mut self.premise, (dates.field_ids(), has_deletes)) != self.premise {
            self.by_path.clear();
        }
        let (dates, mut room) = (Arc::new(dates), self.make_room(&manifests));
        let new: Vec<_> =
            manifests.iter().filter(|listed| !self.by_path.contains_key(&listed.manifest.path)).cloned().collect();
        let mut reads = table.walk(ctx, new, move |listed: &Listed, spec: &Spec, record: Datum, file: Datum| {
            let dated = listed.is_data.then(|| dates.judge(spec, file));
            let is_old = dated.is_some_and(|dated| dated.trusting_bounds() == Dated::Old);
            let old = is_old.then(|| File::from_record(file)).transpose()?.map(|file| file.path);
            let status = record.get(STATUS).and_then(Datum::long).unwrap_or(0);
            Ok((Entry::read(listed, spec, record, file)?, dated, old, status))
        });
        while let Some((path, entries)) = reads.try_next().await? {
            let mut scan = Scanned::default();
            for (position, (entry, dated, old, status)) in entries.into_iter().enumerate() {
                scan.counts.add(status, entry.rows);
                let Some(dated) = dated else {
                    scan.entries.push((position, entry));
                    continue;
                };
                let dated = self.text_dates.zip(old.as_ref()).map_or(dated, |(own, uri)| own.settle(uri, dated));
                match old.filter(|uri| dated == Dated::Old && ctx.review.admits(name, Act::Drop, uri)) {
                    Some(uri) if room > 0 => {
                        scan.entries.push((position, entry));
                        scan.old.push(uri);
                        continue;
                    }
                    Some(_) => scan.waiting += Tally::one(entry.bytes),
                    None => {
                        *scan.kept.entry(dated.kept().unwrap_or(Kept::NotInPlan)).or_default() +=
                            Tally::one(entry.bytes)
                    }
                }
                scan.stays(&entry, has_deletes);
            }
            room = room.saturating_sub(scan.old.len() as u64);
            self.by_path.insert(path, scan);
        }
        Ok(self.sum_up(manifests))
    }

    fn sum_up(&self, manifests: Vec<Listed>) -> Plan {
        let (mut plan, mut deletes) = (Plan::default(), Deletes::default());
        let scanned = |listed: &Listed| self.by_path.get(&listed.manifest.path);
        for scan in manifests.iter().filter(|listed| listed.is_data).filter_map(scanned) {
            scan.oldest.iter().for_each(|(partition, sequence)| deletes.stays(*partition, *sequence));
            scan.kept.iter().for_each(|(why, tally)| *plan.kept.entry(*why).or_default() += *tally);
            for (_, entry) in &scan.entries {
                deletes.goes(entry);
                plan.dropped += Tally::one(entry.bytes);
            }
            plan.waiting += scan.waiting;
            plan.totals.absorb(&scan.totals);
            plan.files.extend_from_slice(&scan.old);
        }
        for mut listed in manifests {
            // A manifest that holds only an earlier snapshot's deletions has done its job.
            let Some(scan) = scanned(&listed).filter(|scan| scan.counts.files != [0; 3]) else { continue };
            let mut remove = BTreeSet::new();
            for (position, entry) in &scan.entries {
                let goes = listed.is_data || deletes.dies(entry);
                plan.totals.count(entry, listed.is_data, goes);
                remove.extend(goes.then_some(*position));
            }
            plan.dropped_deletes += if listed.is_data { 0 } else { remove.len() };
            listed.counts.get_or_insert(scan.counts);
            plan.edits.push(Edit { listed, remove, scrub: false, merge: false });
        }
        plan
    }
}
