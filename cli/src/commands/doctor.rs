//! `lakesweep doctor`.

use lakesweep_shared::discover::Selection;
use lakesweep_shared::oversight::doctor::{self, Check, Diagnosis, Finding};
use lakesweep_shared::report::LeftoverReport;
use lakesweep_shared::steps::local;
use lakesweep_shared::{Result, count};
use serde_json::json;

use crate::args::Scope;
use crate::output::Answer;
use crate::progress::Progress;
use crate::render::{damage, printable};

const NAMED_TABLES: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// Leave out a kind of finding that has been dealt with, such as lake_formation. May be repeated
    #[arg(long, value_name = "CHECK")]
    skip: Vec<Check>,
}

pub async fn run(args: Args) -> Result<Answer> {
    let ctx = local::context(super::policy(&args.scope.file.policy).await?).await?;
    let _progress = Progress::start("looking at the lake");
    let Diagnosis { tables, findings, warnings, leftovers } = doctor::run(&ctx, &Selection(args.scope.tables)).await?;
    let (skipped, findings): (Vec<_>, Vec<_>) =
        findings.into_iter().partition(|found| args.skip.contains(&found.check));

    let found = if findings.is_empty() { "no findings".to_owned() } else { count(findings.len() as u64, "finding") };
    let left_out = if skipped.is_empty() { String::new() } else { format!(", and {} skipped", skipped.len()) };
    let summary = format!("{} checked: {found}{left_out}", count(tables as u64, "table"));
    let warned = warnings.iter().map(|warning| format!("Warning: {warning}"));
    let parts: Vec<_> =
        findings.iter().map(describe).chain(leftovers.iter().map(leftover)).chain(warned).chain([summary]).collect();
    let fields = json!({"checked_tables": tables, "findings": findings, "skipped_findings": skipped.len(), "warnings": warnings, "leftovers": leftovers});
    Ok(Answer { ok: findings.is_empty(), ..Answer::plain(printable(&parts.join("\n\n")), fields) })
}

fn leftover(folder: &LeftoverReport) -> String {
    format!("leftover: {} ({})\n{}", folder.location, folder.format, damage::leftover(folder).join("\n"))
}

fn describe(finding: &Finding) -> String {
    let more = finding.tables.len().saturating_sub(NAMED_TABLES);
    let more = (more > 0).then(|| format!("{more} more, which --json lists"));
    let tables: Vec<_> = finding.tables.iter().take(NAMED_TABLES).cloned().chain(more).collect();
    let mut lines = vec![format!("{}: {}", finding.check, finding.problem)];
    lines.extend((!tables.is_empty()).then(|| format!("  tables  {}", tables.join(", "))));
    lines.extend(finding.cause.iter().map(|cause| format!("  cause   {cause}")));
    lines.push(format!("  fix     {}", finding.fix));
    lines.join("\n")
}
