//! `lakesweep plan` and `lakesweep apply`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use lakesweep_shared::discover::Selection;
use lakesweep_shared::erasure_request::attach;
use lakesweep_shared::policy::Engine;
use lakesweep_shared::report::{RunReport, Status};
use lakesweep_shared::state::{Format, versioned};
use lakesweep_shared::steps::local::{self, Options};
use lakesweep_shared::sweep::review::{self, Review};
use lakesweep_shared::{Context, Error, Result, State, TableReport};

use crate::args::{Apply, Plan};
use crate::output::Answer;
use crate::progress::Progress;
use crate::render;

pub async fn sweep(ctx: &Context, options: &Options) -> RunReport {
    local::run(ctx, options, &Progress::start("reading the catalog")).await
}

/// A page that cannot be written fails the command, but the report is still shown.
pub async fn answer(state: &State, report: &RunReport, html: Option<&Path>) -> Answer {
    let mut answer = Answer::of(report);
    if let Some(file) = html
        && let Err(error) = super::audit::save_html(file, state, report).await
    {
        eprintln!("error: {}", render::printable(&error.to_string()));
        answer.ok = false;
    }
    answer
}

pub async fn plan(args: Plan) -> Result<Answer> {
    let mut ctx = local::context(super::policy(&args.scope.file.policy).await?).await?;
    if let Some(moment) = &args.as_of {
        ctx.now = moment.in_zone(&ctx.policy.timezone);
    }
    if args.out.is_some() {
        ctx = attach(ctx).await?.under(Review::recording());
    }
    let mut report = sweep(&ctx, &Options { selection: Selection(args.scope.tables), ..Options::default() }).await;
    report.as_of = args.as_of.map(|_| ctx.now);
    if let Some(file) = &args.out {
        save_plan(&ctx, &mut report, file)?;
    }
    Ok(answer(&ctx.state, &report, args.html.as_deref()).await)
}

/// A table that the plan shows as stopped, or as having nothing to do, is left out.
fn save_plan(ctx: &Context, report: &mut RunReport, file: &Path) -> Result<()> {
    if let Some(error) = &report.error {
        return Err(Error::Failed(format!("no plan was saved: {error}")));
    }
    let (mut recorded, mut tables) = (ctx.review.take_recorded(), BTreeMap::new());
    for table in report.tables.iter_mut().filter(|table| table.status == Status::Ok) {
        let Some(own) = recorded.remove(&table.name) else { continue };
        if let Some(percent) = own.drop_percent {
            table.note(format!("this takes {percent}% of its bytes, which is above its `max_drop_percent`; applying the saved plan approves that"));
        }
        tables.insert(table.name.clone(), own);
    }
    let plan = review::Plan { id: ctx.run.clone(), made: ctx.now, state: ctx.state.root.clone(), tables };
    let text = format!("{:#}\n", serde_json::json!(versioned(Format::Plan, plan)));
    std::fs::write(file, &*ctx.state.veil(&text))
        .map_err(|error| Error::Usage(format!("cannot write {}: {error}", file.display())))
}

pub async fn apply(args: Apply) -> Result<Answer> {
    let mut ctx = local::context(super::policy(&args.scope.file.policy).await?).await?;
    if let Some(file) = &args.plan {
        ctx = attach(ctx).await?;
        let plan =
            review::Plan::parse(&super::read_file("plan", file, super::LARGEST_PLAN_MIB).await?, file, &ctx.state)?;
        ctx = ctx.under(Review::Follow(plan.into()));
    }
    let mut options = Options {
        selection: Selection(args.scope.tables),
        step: args.step_ms.map(Duration::from_millis),
        agreed: None,
    };
    if !args.yes {
        let plan = sweep(&ctx, &options).await;
        let acts = |table: &TableReport| {
            table.is_changed || (table.status == Status::Unchanged && table.engine == Engine::Athena)
        };
        if !plan.tables.iter().any(acts) {
            return Ok(answer(&ctx.state, &plan, args.html.as_deref()).await);
        }
        confirm(&render::run(&plan), "Apply this plan? Deleted files cannot be brought back.")?;
        // The answer covers the tables that were shown, at the cutoffs that were shown.
        options.agreed = Some(plan);
    }
    let ctx = Context { dry_run: false, ..ctx };
    Ok(answer(&ctx.state, &sweep(&ctx, &options).await, args.html.as_deref()).await)
}

/// Asks on standard error, which leaves standard output to the report.
pub fn confirm(shown: &str, question: &str) -> Result<()> {
    eprint!("{shown}\n\n{question} [y/N] ");
    let mut answer = String::new();
    if std::io::stdin().read_line(&mut answer).unwrap_or(0) == 0 {
        eprintln!();
        return Err(Error::Usage(
            "nobody answered, so nothing was touched; pass --yes to go ahead without asking".into(),
        ));
    }
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        return Err(Error::Usage("declined; nothing was touched".into()));
    }
    Ok(())
}
