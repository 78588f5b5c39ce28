//! Drops the files that are wholly past their retention from an Iceberg table. Very many take several commits.

mod scans;

use lakesweep_core::report::Kept;
use lakesweep_core::{Result, Table, count};
use lakesweep_engine::Context;
use lakesweep_engine::race::{Attempt, COMMITS, until_settled};
use lakesweep_engine::sweep::drops::Dropped;
use lakesweep_engine::sweep::guard;
use lakesweep_engine::table::VersionedTable;
use lakesweep_engine::table::text_dates::{Aging, Dropping};

use self::scans::Scans;
use crate::change::NewSnapshot;
use crate::commit::Commit;
use crate::dates::Dates;
use crate::table::IcebergTable;

pub async fn drop_aged(ctx: &Context, target: &Table, mut age: Aging<'_>) -> Result<Dropping> {
    let mut scans = Scans::new(age.text_dates);
    loop {
        let dropping = drop_some(ctx, target, &mut scans, &mut age).await?;
        if dropping != Dropping::Paused || age.deadline.passed() {
            return Ok(dropping);
        }
    }
}

/// One commit. It answers with a pause if old files are left for another.
async fn drop_some(ctx: &Context, target: &Table, scans: &mut Scans<'_>, age: &mut Aging<'_>) -> Result<Dropping> {
    let (mut table, Aging { question, text_dates, report, .. }) = (IcebergTable::open(ctx, target).await?, age);
    let (mut snapshot, mut intent) = (NewSnapshot::new("delete"), None);
    until_settled(COMMITS, "the aged files that are left stay", async |is_retry| {
        if is_retry {
            table.refresh(ctx).await?;
            table.check()?;
        }
        let review = |bytes, of_bytes| guard::review_drop(ctx, target, &table.root, question.cutoff, bytes, of_bytes);
        review(0, 0)?;
        let plan = scans.plan(ctx, &target.name, &table, Dates::new(&table.schema()?, question)?).await?;
        if text_dates.is_none() && plan.kept.contains_key(&Kept::UnreadText) {
            return Ok(Attempt::Settled(Dropping::NeedsTextDates));
        }
        report.kept = plan.kept;
        if plan.dropped.files == 0 {
            return Ok(Attempt::Settled(Dropping::Done));
        }
        table.check_is_the_original(ctx).await?;
        let aged_bytes = plan.dropped.bytes + plan.waiting.bytes;
        let live_bytes = report.kept.values().fold(aged_bytes, |sum, tally| sum + tally.bytes);
        let mut dropping = Dropping::Done;
        if let Some(approved) = review(aged_bytes, live_bytes)? {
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
            if plan.waiting.files > 0 {
                dropping = Dropping::Paused;
            }
        } else {
            report.count_dropped(plan.waiting);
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
        Ok(Attempt::Settled(dropping))
    })
    .await
}
