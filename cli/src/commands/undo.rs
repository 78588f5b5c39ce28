//! `lakesweep undo`.

use lakesweep_shared::discover::Selection;
use lakesweep_shared::steps::local;
use lakesweep_shared::{Context, Result, undo};

use super::sweep::confirm;
use crate::args::Scope;
use crate::output::Answer;
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    /// The run's id, as `lakesweep status` lists it
    run: String,
    #[command(flatten)]
    scope: Scope,
    /// Say what would come back and what is lost, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Restore what is left, even if some files are gone for good
    #[arg(long)]
    partial: bool,
    /// Restore even where rows may be doubled, or may have been deleted on purpose since
    #[arg(long)]
    force: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(args: Args) -> Result<Answer> {
    let ctx = local::context(super::policy(&args.scope.file.policy).await?).await?;
    let options = undo::Options {
        selection: Selection(args.scope.tables),
        partial: args.partial,
        force: args.force,
        revival: undo::Revival::RemoveMarkers,
    };
    if args.dry_run || !args.yes {
        let plan = undo::run(&ctx, &args.run, &options).await?;
        let restores = plan
            .tables
            .iter()
            .filter_map(|table| table.undo.as_ref())
            .any(|undo| undo.restored_files + undo.restored_partitions > 0);
        if args.dry_run || !restores || !(args.partial || plan.is_ok()) {
            return Ok(Answer::of(&plan));
        }
        confirm(&render::run(&plan), "Bring this back?")?;
    }
    Ok(Answer::of(&undo::run(&Context { dry_run: false, ..ctx }, &args.run, &options).await?))
}
