//! `lakesweep audit`, and `--html`.

use std::path::Path;

use jiff::civil::Date;
use lakesweep_shared::discover::Selection;
use lakesweep_shared::oversight::audit::{self, Audit, Holding, LateErasure, Oldest, Standing, TableAudit, Totals};
use lakesweep_shared::oversight::{History, html};
use lakesweep_shared::policy::Age;
use lakesweep_shared::report::RunReport;
use lakesweep_shared::steps::local;
use lakesweep_shared::table::holdings::Pin;
use lakesweep_shared::{Error, Result, State};
use serde_json::json;

use crate::args::Scope;
use crate::output::Answer;
use crate::progress::Progress;
use crate::render::{columns, files, heading, printable};

const NAMED_UNCOVERED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// How long data may outlast the policy before it is overdue
    #[arg(long, value_name = "AGE", default_value_t = audit::GRACE)]
    grace: Age,
}

pub async fn run(args: Args) -> Result<Answer> {
    let ctx = local::context(super::policy(&args.scope.file.policy).await?).await?;
    let _progress = Progress::start("reading the lake");
    let audit = audit::run(&ctx, &Selection(args.scope.tables), &args.grace).await?;
    Ok(Answer { ok: Totals::of(&audit).is_ok(), ..Answer::plain(describe(&audit), json!(audit)) })
}

/// Writes a run's page to a local file.
pub async fn save_html(file: &Path, state: &State, report: &RunReport) -> Result<()> {
    let history = History::load(state).await.unwrap_or_else(|error| {
        eprintln!("warning: the page lacks past runs: {}", printable(&error.to_string()));
        History::default()
    });
    let written = std::fs::write(file, html::page(report, &history));
    written.map_err(|error| Error::request(format!("write {}", file.display()), error))
}

fn describe(audit: &Audit) -> String {
    let mut parts = vec![format!("Audit, with a grace of {}", audit.grace)];
    if !audit.tables.is_empty() {
        let heading = heading(&["TABLE", "FORMAT", "STATUS", "KEEPS", "OLDEST", "PINNED BY", "GONE BY"]);
        parts.push(columns([heading].into_iter().chain(audit.tables.iter().map(row)), 0..0));
    }
    if audit.tables.iter().any(|table| table.oldest.oldest_is_write_time) {
        parts.push("* the day on which the file was written; its rows may be older".to_owned());
    }
    let explained = |table: &&TableAudit| table.status < Standing::Held || !table.notes.is_empty();
    parts.extend(audit.tables.iter().filter(explained).map(details));
    parts.extend(audit.overdue_erasures.iter().map(erasure));
    if !audit.uncovered.is_empty() {
        let names =
            audit.uncovered.iter().take(NAMED_UNCOVERED).map(|table| format!("{} ({})", table.name, table.format));
        let more = audit.uncovered.len().saturating_sub(NAMED_UNCOVERED);
        let names: Vec<_> = names.chain((more > 0).then(|| format!("{more} more, which --json lists"))).collect();
        parts.push(format!("No rule covers: {}", names.join(", ")));
    }
    parts.push(Totals::of(audit).summary());
    printable(&parts.join("\n\n"))
}

fn day(date: Option<Date>) -> String {
    date.map_or("-".to_owned(), |date| date.to_string())
}

fn since(oldest: &Oldest) -> String {
    day(oldest.oldest) + if oldest.oldest_is_write_time { "*" } else { "" }
}

fn pin(oldest: &Oldest) -> String {
    let kind = match oldest.pin {
        None => "-",
        Some(Pin::Hold) => "hold",
        Some(Pin::Live) => "live",
        Some(Pin::Tag) => "tag",
        Some(Pin::Branch) => "branch",
        Some(Pin::Snapshot) => "snapshot",
        Some(Pin::Orphan) => "orphan",
        Some(Pin::NoncurrentVersion) => "noncurrent version",
    };
    oldest.pinned_by.as_ref().map_or(kind.to_owned(), |name| format!("{kind} {name}"))
}

fn row(table: &TableAudit) -> Vec<String> {
    let oldest = &table.oldest;
    vec![
        table.name.clone(),
        table.format.to_string(),
        table.status.to_string(),
        table.delete_after.clone().unwrap_or("-".to_owned()),
        since(oldest),
        pin(oldest),
        oldest.stays_because.map_or(day(oldest.gone_by), |_| "no date".to_owned()),
    ]
}

fn details(table: &TableAudit) -> String {
    let overdue = |Holding { oldest, overdue, .. }: &Holding| {
        let end = oldest.stays_because.map(|why| format!("\n    {why}"));
        let end = end.unwrap_or_else(|| format!(", and gone by {}", day(oldest.gone_by)));
        let (files, due) = (files(*overdue), day(oldest.due_by));
        format!("  {}: {files} from {}, overdue since {due}{end}", pin(oldest), since(oldest))
    };
    let mut lines = vec![table.name.clone()];
    lines.extend(table.reason.iter().map(|reason| format!("  not audited: {reason}")));
    lines.extend(table.holdings.iter().filter(|holding| holding.overdue.files > 0).map(overdue));
    lines.extend(table.notes.iter().map(|note| format!("  note: {note}")));
    lines.join("\n")
}

fn erasure(late: &LateErasure) -> String {
    let LateErasure { request, table, state, complete_by, blockers } = late;
    let due = complete_by.map(|time| format!(", and was to be complete by {time:.0}")).unwrap_or_default();
    let mut lines = vec![table.clone(), format!("  erasure {request}: {state}{due}")];
    lines.extend(blockers.iter().map(|blocker| format!("    {blocker}")));
    lines.join("\n")
}
