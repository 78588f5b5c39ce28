//! `rows: true` and the `compact` section, for one table.

use lakesweep_core::{Result, Step, Table, TableReport, count};
use lakesweep_engine::{Context, Runner};

use super::pass::{Goal, Progress, Rewrite};

pub async fn run(ctx: &Context, table: &Table, report: &mut TableReport, runner: Runner<'_>) -> Result<Step> {
    let goal = Goal::of_policy(ctx, table);
    let place = runner.place(ctx, table, "rewrite", goal.wanted.as_deref().unwrap_or_default());
    let mut progress: Progress = place.load().await?.unwrap_or_default();
    let step = Rewrite { ctx, table, goal: &goal, progress: &mut progress, report }.run(runner.deadline).await?;
    if step != Step::Continue && !progress.left_archived.is_empty() {
        let files = count(progress.left_archived.len() as u64, "archived file");
        report.note(format!("{files} may hold aged rows, which stay until the whole file is past the cutoff"));
    }
    place.leave(step, &progress).await
}
