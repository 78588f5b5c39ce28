//! `rows: true` and the `compact` section, for one table.

use lakesweep_core::Result;
use lakesweep_core::catalog::Table;
use lakesweep_core::clock::{Deadline, Step};
use lakesweep_core::report::{TableReport, count};
use lakesweep_engine::context::Context;
use lakesweep_engine::sweep::guard;
use serde::{Deserialize, Serialize};

use super::pass::{Goal, Progress, Rewrite};

#[derive(Serialize, Deserialize)]
struct Work {
    /// The section that the probes were made under.
    retention: Option<String>,
    progress: Progress,
}

pub async fn run(
    ctx: &Context,
    table: &Table,
    report: &mut TableReport,
    resume: bool,
    deadline: Deadline,
) -> Result<Step> {
    guard::check_hold(ctx, table, None)?;
    let goal = Goal::of_policy(ctx, table);
    let key = ctx.work_key(&table.name, "rewrite.json");
    let retention = goal.wanted.clone();
    let saved = if resume { ctx.state.load::<Work>(&key).await? } else { None };
    let mut progress = saved.filter(|work| work.retention == retention).map(|work| work.progress).unwrap_or_default();

    let step = Rewrite { ctx, table, goal: &goal, progress: &mut progress, report }.run(deadline).await?;
    if step == Step::Continue {
        ctx.state.save(&key, &Work { retention, progress }).await?;
    } else if !progress.left_archived.is_empty() {
        let files = count(progress.left_archived.len() as u64, "archived file");
        report.note(format!("{files} may hold aged rows, which stay until the whole file is past the cutoff"));
    }
    Ok(step)
}
