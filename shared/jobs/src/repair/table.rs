//! The repair of one table: examine, put back, give up what was accepted, and examine again.

use crate::erasure::bar_of;
use std::collections::HashSet;

use lakesweep_core::report::{Remedy, RepairReport};
use lakesweep_core::{Error, Refusal, Result, Table, TableReport, count};
use lakesweep_engine::Context;
use lakesweep_engine::repair::{Examination, Repairable};
use lakesweep_engine::sweep::guard::{self, Proposal};
use lakesweep_engine::sweep::switch;

use super::Options;

/// A writer can add snapshots that need a lost file while we take it out.
const ROUNDS: usize = 6;

fn files_with(report: &RepairReport, remedy: Remedy) -> HashSet<&str> {
    report.damage.iter().filter(|damage| damage.remedy == remedy).map(|damage| damage.file.as_str()).collect()
}

fn describe_loss(found: &RepairReport) -> String {
    let loss = &found.loss;
    let parts = [
        (loss.lost_rows > 0).then(|| format!("gives up {}", count(loss.lost_rows, "row"))),
        (loss.returning_rows > 0).then(|| format!("brings back {}", count(loss.returning_rows, "deleted row"))),
        (!loss.lost_snapshots.is_empty())
            .then(|| format!("gives up {}", count(loss.lost_snapshots.len() as u64, "snapshot"))),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() { "gives up what it held".to_owned() } else { parts.join(" and ") }
}

/// `Ok` if there is nothing to give up, or if it may be.
async fn check_loss(
    ctx: &Context,
    table: &Table,
    options: &Options,
    (exam, opened): (&Examination, Option<&dyn Repairable>),
) -> Result<()> {
    let found = exam.report();
    let refuse = |why: String| Err(Refusal::Forbidden(why).into());
    if let Some(damage) = found.damage.iter().find(|damage| damage.remedy == Remedy::None) {
        return refuse(format!(
            "{} cannot be repaired: {}",
            damage.file,
            damage.consequence.as_deref().unwrap_or_default()
        ));
    }
    let lost = files_with(&found, Remedy::Loss);
    let Some(opened) = opened.filter(|_| !lost.is_empty()) else { return Ok(()) };
    if let Some(request) = exam.bar.as_ref().and_then(|bar| bar.open.as_ref()).filter(|_| exam.rows_may_return.get()) {
        return refuse(format!("the erasure {request} is open, and going on without a file could bring its rows back"));
    }
    guard::check_hold(ctx, table, Some(opened.root()))?;
    if !options.accept_loss {
        let files = count(lost.len() as u64, "file");
        return refuse(format!(
            "{files} cannot be brought back; --accept-loss goes on without, and {}",
            describe_loss(&found)
        ));
    }
    if let Some(plan) = &options.agreed {
        let shown = plan.tables.iter().find(|own| own.name == table.name).and_then(|own| own.repair.as_ref());
        if !shown.is_some_and(|shown| lost.is_subset(&files_with(shown, Remedy::Loss))) {
            return refuse("more is lost than the plan showed; run the repair again".into());
        }
    }
    opened.check(ctx, table).await?;
    if ctx.dry_run { Ok(()) } else { switch::check(&ctx.state).await }
}

pub async fn repair(ctx: &Context, table: &Table, options: &Options, report: &mut TableReport) -> Result<()> {
    ctx.admit(table).await?;
    ctx.leases.hold(ctx, table).await?;
    for _ in 0..ROUNDS {
        let (exam, opened) = Examination::of(ctx, table, Some(bar_of(ctx, table).await?)).await?;
        let found = exam.report();
        let is_whole = found.damage.is_empty();
        let gives_up = !files_with(&found, Remedy::Loss).is_empty();
        let all = report.repair.get_or_insert_default();
        all.absorb(found);
        if is_whole {
            all.repaired = !all.damage.is_empty();
            return Ok(());
        }
        let root = opened.as_ref().map_or_else(|| table.location(), |opened| Ok(opened.root()))?;
        let approved = guard::review(ctx, &Proposal { deletes: false, ..Proposal::new(table, root) })?;
        let verdict = check_loss(ctx, table, options, (&exam, opened.as_deref())).await;
        let giving_up = opened.as_deref().filter(|_| gives_up && verdict.is_ok());
        let Some(approved) = approved else {
            if verdict.is_ok() || exam.mends.planned().values().any(|mend| !mend.needs_loss) {
                report.changed();
            }
            return verdict;
        };
        if let Some(opened) = giving_up {
            let mut record = opened.record(ctx).await?;
            record.repaired = Some(ctx.now);
            record.save(&ctx.state).await?;
        }
        // Putting files back is what people do while the stop switch is on.
        let unstopped = Context { state: ctx.state.clone().ignoring_switch(), ..ctx.clone() };
        if exam.mends.apply(&unstopped, &approved, giving_up.is_some()).await? {
            report.changed();
        }
        verdict?;
        if let Some(opened) = giving_up {
            opened.give_up(ctx, table, &approved).await?;
            report.changed();
        }
    }
    Err(Error::Failed(format!(
        "it is still damaged after {ROUNDS} rounds of repair; something may be deleting its files"
    )))
}
