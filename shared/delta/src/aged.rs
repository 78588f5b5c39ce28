//! Drops the files that are wholly past their retention from a Delta table. Very many take several commits.

use std::collections::{BTreeMap, HashSet};

use lakesweep_core::report::Kept;
use lakesweep_core::room::FileList;
use lakesweep_core::{Question, Result, Table, Tally};
use lakesweep_engine::race::{Attempt, until_settled};
use lakesweep_engine::sweep::drops::Dropped;
use lakesweep_engine::sweep::guard;
use lakesweep_engine::sweep::review::Act;
use lakesweep_engine::table::VersionedTable;
use lakesweep_engine::table::text_dates::{Aging, Dropping, TextDates};
use lakesweep_engine::{Approved, Context};
use serde_json::json;

use crate::actions::{Add, Identity};
use crate::backlog::Backlog;
use crate::commit::Change;
use crate::dates::Dates;
use crate::table::DeltaTable;

const PLANS: usize = 5;

#[derive(Default)]
struct Plan {
    old: Backlog,
    identities: HashSet<Identity>,
    dropped: Tally,
    kept: BTreeMap<Kept, Tally>,
}

async fn plan(
    ctx: &Context,
    name: &str,
    table: &DeltaTable,
    question: &Question,
    text_dates: Option<&TextDates>,
) -> Result<Plan> {
    let (mut plan, dates) = (Plan::default(), [Dates::new(&table.metadata, question)?]);
    let mut judge = |add: Add, id| {
        let uri = table.uri(&add.path)?;
        let dated = dates[0].judge(&add);
        let kept = text_dates
            .map_or(dated, |dates| dates.settle(&uri, dated))
            .kept()
            .or_else(|| (!ctx.review.admits(name, Act::Drop, &uri)).then_some(Kept::NotInPlan));
        *kept.map_or(&mut plan.dropped, |why| plan.kept.entry(why).or_default()) += Tally::one(add.size.unsigned_abs());
        FileList::Hashes.check(plan.dropped.files as usize)?;
        if kept.is_none() && !ctx.dry_run {
            plan.identities.insert(id);
            // The statistics go into the `remove`, where an undo finds them.
            plan.old.push(if add.stats.is_some() {
                Add { stats_parsed: None, ..add }
            } else {
                add.without_bounds()
            })?;
        }
        Ok(())
    };
    table.for_each_live(ctx, &dates, true, &mut judge).await?;
    Ok(plan)
}

/// Whether the commit landed. It loses to any other that names one of the plan's files.
async fn commit(
    (ctx, approved): (&Context, &Approved),
    (target, table): (&Table, &mut DeltaTable),
    question: &Question,
    (old, planned): (&[Add], &HashSet<Identity>),
) -> Result<bool> {
    approved.confirm(ctx).await?;
    let files = old.iter().map(|add| table.uri(&add.path)).collect::<Result<_>>()?;
    let record = Dropped::of_files(target, &table.root, files, tally(old).bytes, question)?.announce(ctx).await?;
    let change = Change {
        label: Some(record.label()),
        operation: "DELETE",
        parameters: json!({"predicate": "[]", "lakesweepCutoff": question.cutoff.instant.to_string()}),
        actions: &|attempt, emit| old.iter().for_each(|add| emit(add.removal(true, attempt.time_ms))),
        conflicts: &|commit| commit.names_any(|path, vector| Ok(planned.contains(&table.identity(path, vector)?))),
    };
    let version = table.commit(ctx, approved, change).await?;
    record.settle(ctx, version.map(|version| table.origin(version))).await?;
    Ok(version.inspect(|version| table.version = *version).is_some())
}

fn tally(files: &[Add]) -> Tally {
    let bytes = files.iter().map(|add| add.size.unsigned_abs()).fold(0, u64::saturating_add);
    Tally { files: files.len() as u64, bytes }
}

pub async fn drop_aged(ctx: &Context, target: &Table, age: Aging<'_>) -> Result<Dropping> {
    let Aging { question, text_dates, report, deadline } = age;
    until_settled(PLANS, "the aged files that they changed stay", async |_| {
        let mut table = DeltaTable::open(ctx, target).await?;
        let review = |bytes, of_bytes| guard::review_drop(ctx, target, &table.root, question.cutoff, bytes, of_bytes);
        review(0, 0)?;
        table.metadata.check_removal()?;
        table.check_writers(ctx, target)?;
        let Plan { old, identities, dropped, kept } = plan(ctx, &target.name, &table, question, text_dates).await?;
        if text_dates.is_none() && kept.contains_key(&Kept::UnreadText) {
            return Ok(Attempt::Settled(Dropping::NeedsTextDates));
        }
        let live_bytes = kept.values().fold(dropped.bytes, |sum, tally| sum + tally.bytes);
        report.kept = kept;
        let Some(approved) = review(dropped.bytes, live_bytes)? else {
            report.count_dropped(dropped);
            return Ok(Attempt::Settled(Dropping::Done));
        };
        for (index, files) in old.into_commits().enumerate() {
            if index > 0 {
                if deadline.passed() {
                    return Ok(Attempt::Settled(Dropping::Paused));
                }
                table.list_last_commit(ctx).await?;
            }
            let files = files?;
            if !commit((ctx, &approved), (target, &mut table), question, (&files, &identities)).await? {
                return Ok(Attempt::Lost);
            }
            report.count_dropped(tally(&files));
        }
        Ok(Attempt::Settled(Dropping::Done))
    })
    .await
}
