//! A run as one page that needs nothing else: no script, font or image.

mod markup;
mod runs;
mod tables;
mod trouble;

use lakesweep_core::count;
use lakesweep_core::policy::Age;
use lakesweep_core::report::{RunReport, Status, grouped, size};

pub use self::markup::Text;
use self::markup::{folded, money, names, section};
use super::history::{History, Totals};

/// Should a name ever escape its escaping, the browser still runs and fetches nothing.
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn page(report: &RunReport, history: &History) -> String {
    let totals = Totals::of(report);
    let stopped = report.error.iter().map(|error| trouble::notice("failed", "stopped", error));
    let warnings = report.warnings.iter().map(|warning| trouble::notice("refused", "warning", warning));
    let trouble: String = stopped.chain([trouble::reasons(report, Status::is_trouble)]).chain(warnings).collect();
    let body = [
        header(report, &totals),
        section("attention", "Needs attention", &trouble),
        tiles(report, &totals),
        section("runs", "Past runs", &runs::past(&history.until(totals.clone()))),
        section("tables", if report.dry_run { "Planned, by table" } else { "By table" }, &tables::changed(report)),
        section("untouched", "Left as they were", &untouched(report)),
    ];
    format!(
        "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
         <meta http-equiv=Content-Security-Policy content=\"{CONTENT_POLICY}\">\n\
         <meta name=viewport content='width=device-width, initial-scale=1'>\n\
         <title>{} · lakesweep {}</title>\n<style>\n{}</style>\n<main>\n{}\
         <footer>Dollars are estimates, at the list prices of S3 Standard in us-east-1. \
         In a versioned bucket, deleted bytes are freed when their versions expire.</footer>\n</main>\n",
        headline(report, &totals),
        Text(&report.run),
        include_str!("style.css"),
        body.concat(),
    )
}

fn headline(report: &RunReport, totals: &Totals) -> String {
    let tables = count(totals.tables, "table");
    match totals.failed_tables {
        _ if report.error.is_some() => "The run stopped".to_owned(),
        0 if totals.tables == 0 => "No table was due for anything".to_owned(),
        0 => format!("{tables}, no failures"),
        1 => format!("1 of {tables} needs attention"),
        failed => format!("{} of {tables} need attention", grouped(failed)),
    }
}

fn header(report: &RunReport, totals: &Totals) -> String {
    let took = Age::from_ms(report.finished.as_millisecond() - report.started.as_millisecond());
    let mut facts = vec![report.started.strftime("%-d %b %Y, %H:%M UTC").to_string(), format!("took {took}")];
    facts.extend(report.as_of.map(|time| format!("as of {time:.0}")));
    facts.push(format!("run {}", Text(&report.run)));
    let statuses = [Status::Failed, Status::Refused, Status::Ok, Status::Skipped, Status::Unchanged];
    let statuses = statuses.map(|status| (status, report.tables.iter().filter(|table| table.status == status).count()));
    let (mut strip, mut keys) = (String::new(), String::new());
    for (status, tables) in statuses.into_iter().filter(|(_, tables)| *tables > 0) {
        strip += &format!("<i class={status} style=flex:{tables}></i>");
        keys += &format!("<span><i class='key {status}'></i>{} {status}</span>", grouped(tables as u64));
    }
    format!(
        "<header><p class=brand>lakesweep{}</p><h1>{}</h1><p class=facts>{}</p>\
         <div class=strip>{strip}</div><div class=keys>{keys}</div></header>\n",
        if report.dry_run { "<span class=badge>dry run: nothing was changed</span>" } else { "" },
        headline(report, totals),
        facts.join(" · "),
    )
}

fn tiles(report: &RunReport, totals: &Totals) -> String {
    let mut tiles = String::new();
    let mut tile = |shown: bool, [done, planned]: [&str; 2], value: String, detail: String| {
        let label = if report.dry_run { planned } else { done };
        tiles.extend(shown.then(|| format!("<div><dt>{label}<dd><b>{value}</b>{detail}</div>")));
    };
    let archives = || report.tables.iter().filter_map(|table| table.archive.as_ref());
    let tagged: u64 = archives().map(|archive| archive.tagged_files).sum();
    let archive_saving = money(archives().map(|archive| archive.money.monthly_saving).sum());
    let Totals { deleted_bytes, deleted_files, dropped_bytes, rewritten_bytes, .. } = *totals;
    tile(true, ["Deleted", "Would delete"], size(deleted_bytes), count(deleted_files, "file"));
    tile(true, ["Saves", "Would save"], money(totals.dollars_per_month), "a month".into());
    tile(dropped_bytes > 0, ["Dropped", "Would drop"], size(dropped_bytes), "freed as history expires".into());
    tile(rewritten_bytes > 0, ["Rewritten", "Would rewrite"], size(rewritten_bytes), "into new files".into());
    tile(tagged > 0, ["Archiving saves", "Archiving would save"], archive_saving, "a month".into());
    let requests = report.cost.requests.values().sum();
    tile(requests > 0, ["This run cost"; 2], money(totals.cost), count(requests, "request"));
    format!("<dl class=tiles>{tiles}</dl>\n")
}

fn untouched(report: &RunReport) -> String {
    let list = |tables: Vec<&str>, what: &str| match tables.len() as u64 {
        0 => String::new(),
        number => folded(&format!("{} {what}", count(number, "table")), &names(tables)),
    };
    let unchanged = report.tables.iter().filter(|table| table.status == Status::Unchanged);
    let ignored = report.ignored.iter().map(|table| table.name.as_str());
    trouble::reasons(report, |status| status == Status::Skipped)
        + &list(unchanged.map(|table| table.name.as_str()).collect(), "with nothing due")
        + &list(ignored.collect(), "that no section of the policy applies to")
}
