//! Drops the files that are wholly past their retention from a Delta table, in one commit.

use std::collections::{BTreeMap, HashSet};

use serde_json::json;

use super::actions::{Add, Identity};
use super::commit::Change;
use super::dates::Dates;
use super::table::DeltaTable;
use crate::catalog::Table;
use crate::context::Context;
use crate::dating::Question;
use crate::report::{Kept, TableReport, Tally};
use crate::rewrite::text_dates::{Dropping, TextDates};
use crate::sweep::drops::Dropped;
use crate::sweep::guard;
use crate::sweep::review::Act;
use crate::{Error, Result};

const PLANS: usize = 5;

#[derive(Default)]
struct Plan {
    old: Vec<Add>,
    files: Vec<String>,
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
        if kept.is_none() {
            plan.identities.insert(id);
            plan.files.push(uri);
            // The statistics go into the `remove`, where an undo finds them.
            plan.old.push(if add.stats.is_some() { Add { stats_parsed: None, ..add } } else { add.without_bounds() });
        }
        Ok(())
    };
    table.for_each_live(ctx, &dates, true, &mut judge).await?;
    Ok(plan)
}

pub async fn drop_aged(
    ctx: &Context,
    target: &Table,
    question: &Question,
    text_dates: Option<&TextDates>,
    report: &mut TableReport,
) -> Result<Dropping> {
    for _ in 0..PLANS {
        let table = DeltaTable::open(ctx, target).await?;
        let review = |bytes, of_bytes| guard::review_drop(ctx, target, &table.root, question.cutoff, bytes, of_bytes);
        review(0, 0)?;
        table.metadata.check_removal()?;
        table.check_writers(ctx, target)?;
        let plan = plan(ctx, &target.name, &table, question, text_dates).await?;
        if text_dates.is_none() && plan.kept.contains_key(&Kept::UnreadText) {
            return Ok(Dropping::NeedsTextDates);
        }
        report.kept = plan.kept.clone();
        let live_bytes = plan.kept.values().fold(plan.dropped.bytes, |sum, tally| sum + tally.bytes);
        if let Some(approved) = review(plan.dropped.bytes, live_bytes)?.filter(|_| !plan.old.is_empty()) {
            approved.hold_lease(ctx).await?;
            let record = Dropped::of_files(target, &table.root, plan.files.clone(), plan.dropped.bytes, question)?;
            let record = record.announce(ctx).await?;
            let change = Change {
                label: Some(record.label()),
                operation: "DELETE",
                parameters: json!({"predicate": "[]", "lakesweepCutoff": question.cutoff.instant.to_string()}),
                actions: &|attempt, emit| plan.old.iter().for_each(|add| emit(add.removal(true, attempt.time_ms))),
                conflicts: &|commit| {
                    commit.names_any(|path, vector| Ok(plan.identities.contains(&table.identity(path, vector)?)))
                },
            };
            let version = table.commit(ctx, &approved, change).await?;
            record.settle(ctx, version.map(|version| table.origin(version))).await?;
            if version.is_none() {
                continue;
            }
        }
        report.count_dropped(plan.dropped);
        return Ok(Dropping::Done);
    }
    Err(Error::Failed(format!("other writers changed the aged files {PLANS} times in a row, so nothing was dropped")))
}
