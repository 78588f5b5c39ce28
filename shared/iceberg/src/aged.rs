//! Drops the files that are wholly past their retention from an Iceberg table, in one commit that writes no data.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::TryStreamExt;
use lakesweep_core::report::Kept;
use lakesweep_core::{Dated, Result, Table, Tally, count};
use lakesweep_engine::Context;
use lakesweep_engine::race::{Attempt, COMMITS, until_settled};
use lakesweep_engine::sweep::drops::Dropped;
use lakesweep_engine::sweep::guard;
use lakesweep_engine::sweep::review::Act;
use lakesweep_engine::table::VersionedTable;
use lakesweep_engine::table::text_dates::{Aging, Dropping, TextDates};

use crate::avro::Datum;
use crate::change::{Counts, Deletes, Edit, Entry, Listed, NewSnapshot, Totals};
use crate::commit::Commit;
use crate::dates::Dates;
use crate::manifest::{File, STATUS};
use crate::metadata::Spec;
use crate::table::IcebergTable;

/// A manifest's live entries, each with its reason to stay. A delete file's is not used.
#[derive(Default)]
struct Scanned {
    entries: Vec<(Entry, Option<Kept>)>,
    counts: Counts,
    /// The data files that are past the cutoff.
    old: Vec<String>,
}

/// Manifests never change, so after a conflict only the new ones are read.
#[derive(Default)]
struct Scans<'a> {
    text_dates: Option<&'a TextDates>,
    columns: Vec<i64>,
    by_path: HashMap<String, Scanned>,
}

#[derive(Default)]
struct Plan {
    edits: Vec<Edit>,
    totals: Totals,
    dropped: Tally,
    dropped_deletes: usize,
    files: Vec<String>,
    kept: BTreeMap<Kept, Tally>,
}

impl Scans<'_> {
    async fn current(&mut self, ctx: &Context, name: &str, table: &IcebergTable, dates: Dates) -> Result<Vec<Listed>> {
        let manifests = table.manifests(ctx).await?;
        if std::mem::replace(&mut self.columns, dates.field_ids()) != self.columns {
            self.by_path.clear();
        }
        let dates = Arc::new(dates);
        let new: Vec<_> =
            manifests.iter().filter(|listed| !self.by_path.contains_key(&listed.manifest.path)).cloned().collect();
        let mut reads = table.walk(ctx, new, move |listed: &Listed, spec: &Spec, record: Datum, file: Datum| {
            let dated = if listed.is_data { dates.judge(spec, file) } else { Dated::Unknown };
            let old = (dated.trusting_bounds() == Dated::Old).then(|| File::from_record(file)).transpose()?;
            let status = record.get(STATUS).and_then(Datum::long).unwrap_or(0);
            Ok((Entry::read(listed, spec, record, file)?, dated, old, status))
        });
        while let Some((path, entries)) = reads.try_next().await? {
            let scanned = self.by_path.entry(path).or_default();
            for (entry, dated, old, status) in entries {
                let dated =
                    self.text_dates.zip(old.as_ref()).map_or(dated, |(own, file)| own.settle(&file.path, dated));
                let mut kept = dated.kept();
                match old.filter(|_| dated == Dated::Old) {
                    Some(file) if ctx.review.admits(name, Act::Drop, &file.path) => scanned.old.push(file.path),
                    Some(_) => kept = Some(Kept::NotInPlan),
                    None => {}
                }
                scanned.counts.add(status, entry.rows);
                scanned.entries.push((entry, kept));
            }
        }
        Ok(manifests)
    }

    fn plan(&self, manifests: Vec<Listed>) -> Plan {
        let (mut plan, mut deletes) = (Plan::default(), Deletes::default());
        let has_deletes = manifests.iter().any(|listed| !listed.is_data);
        let scanned = |listed: &Listed| self.by_path.get(&listed.manifest.path);
        for (entry, kept) in
            manifests.iter().filter(|listed| listed.is_data).filter_map(scanned).flat_map(|scan| &scan.entries)
        {
            *kept.map_or(&mut plan.dropped, |why| plan.kept.entry(why).or_default()) += Tally::one(entry.bytes);
            match kept {
                None if has_deletes => deletes.goes(entry),
                _ if has_deletes => deletes.stays(entry),
                _ => {}
            }
        }
        for mut listed in manifests {
            // A manifest that holds only an earlier snapshot's deletions has done its job.
            let Some(scan) = scanned(&listed).filter(|scan| !scan.entries.is_empty()) else { continue };
            let mut remove = BTreeSet::new();
            for (position, (entry, kept)) in scan.entries.iter().enumerate() {
                let goes = if listed.is_data { kept.is_none() } else { deletes.dies(entry) };
                plan.totals.count(entry, listed.is_data, goes);
                remove.extend(goes.then_some(position));
            }
            plan.dropped_deletes += if listed.is_data { 0 } else { remove.len() };
            listed.counts.get_or_insert(scan.counts);
            plan.files.extend_from_slice(&scan.old);
            plan.edits.push(Edit { listed, remove, scrub: false, merge: false });
        }
        plan
    }
}

pub async fn drop_aged(ctx: &Context, target: &Table, age: Aging<'_>) -> Result<Dropping> {
    let (mut table, Aging { question, text_dates, report, .. }) = (IcebergTable::open(ctx, target).await?, age);
    let (mut scans, mut snapshot, mut intent) =
        (Scans { text_dates, ..Scans::default() }, NewSnapshot::new("delete"), None);
    until_settled(COMMITS, "nothing was dropped", async |is_retry| {
        if is_retry {
            table.refresh(ctx).await?;
            table.check()?;
        }
        let review = |bytes, of_bytes| guard::review_drop(ctx, target, &table.root, question.cutoff, bytes, of_bytes);
        review(0, 0)?;
        let manifests = scans.current(ctx, &target.name, &table, Dates::new(&table.schema()?, question)?).await?;
        let plan = scans.plan(manifests);
        if text_dates.is_none() && plan.kept.contains_key(&Kept::UnreadText) {
            return Ok(Attempt::Settled(Dropping::NeedsTextDates));
        }
        report.kept = plan.kept;
        if plan.dropped.files == 0 {
            return Ok(Attempt::Settled(Dropping::Done));
        }
        table.check_is_the_original(ctx).await?;
        let live_bytes = report.kept.values().fold(plan.dropped.bytes, |sum, tally| sum + tally.bytes);
        if let Some(approved) = review(plan.dropped.bytes, live_bytes)? {
            let intent = match &intent {
                Some(intent) => intent,
                None => intent.insert(approved.intend(ctx).await?),
            };
            let record =
                Dropped::of_files(target, &table.root, plan.files, plan.dropped.bytes, question)?.announce(ctx).await?;
            snapshot.label = Some(record.label().to_owned());
            let commit = snapshot.commit(ctx, &table, intent, plan.edits, &plan.totals).await?;
            record.settle(ctx, matches!(commit, Commit::Landed(_)).then(|| snapshot.origin(&table))).await?;
            if let Commit::Lost { current, .. } = commit {
                table = current;
                return Ok(Attempt::Lost);
            }
        }
        report.count_dropped(plan.dropped);
        if plan.dropped_deletes > 0 {
            report.note(format!("dropped with the data: {}", count(plan.dropped_deletes as u64, "delete file")));
        }
        if let refs @ [_, ..] = table.extra_refs().as_slice() {
            report.note(format!(
                "only `main` is changed; its tags and branches ({}) keep their aged data",
                refs.join(", ")
            ));
        }
        Ok(Attempt::Settled(Dropping::Done))
    })
    .await
}
