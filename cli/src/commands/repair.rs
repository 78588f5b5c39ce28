//! `lakesweep repair`.

use lakesweep_shared::discover::Selection;
use lakesweep_shared::policy::Pattern;
use lakesweep_shared::report::Status;
use lakesweep_shared::steps::local;
use lakesweep_shared::{Context, Result, repair};

use super::sweep::confirm;
use crate::args::PolicyFile;
use crate::output::Answer;
use crate::progress::Progress;
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: PolicyFile,
    /// The tables and paths to repair. May be repeated
    #[arg(long, value_name = "GLOB", num_args = 1.., required = true)]
    tables: Vec<Pattern>,
    /// Go on without what cannot be brought back, which gives up rows or history
    #[arg(long)]
    accept_loss: bool,
    /// Say what is damaged and what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(args: Args) -> Result<Answer> {
    let ctx = local::context(super::policy(&args.file.policy).await?).await?;
    let mut options =
        repair::Options { selection: Selection(args.tables), accept_loss: args.accept_loss, agreed: None };
    if args.dry_run || !args.yes {
        let plan = {
            let _progress = Progress::start("examining");
            repair::run(&ctx, &options).await?
        };
        if args.dry_run || !plan.tables.iter().any(|table| table.is_changed || table.status == Status::Ok) {
            return Ok(Answer::of(&plan));
        }
        confirm(&render::run(&plan), "Repair?")?;
        options.agreed = Some(plan);
    }
    let _progress = Progress::start("repairing");
    Ok(Answer::of(&repair::run(&Context { dry_run: false, ..ctx }, &options).await?))
}
