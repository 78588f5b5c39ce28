//! Bytes and dollars over past runs.

use lakesweep_core::count;
use lakesweep_core::report::{grouped, size};

use super::markup::{Text, folded, money, share};
use crate::oversight::history::Totals;

fn result(run: &Totals) -> &'static str {
    match (run.ok, run.dry_run) {
        (true, false) => "ok",
        (true, true) => "dry run",
        (false, false) => "failed",
        (false, true) => "failed dry run",
    }
}

fn time(run: &Totals) -> String {
    run.started.strftime("%Y-%m-%d %H:%M").to_string()
}

/// A column for each run. `show` answers with markup.
fn chart(class: &str, title: &str, runs: &[Totals], amounts: &[f64], show: fn(f64) -> String) -> String {
    let largest = amounts.iter().copied().fold(0.0, f64::max);
    let column = |(run, amount): (&Totals, &f64)| {
        let (failed, dry) = (if run.ok { "" } else { " bad" }, if run.dry_run { " dry" } else { "" });
        let (label, height) =
            (format!("{} UTC, {}: {}", time(run), result(run), show(*amount)), share(*amount, largest));
        format!("<span class='run{failed}{dry}' title='{label}'><i style=height:{height}></i></span>")
    };
    let columns: String = runs.iter().zip(amounts).map(column).collect();
    let [first, last] =
        [runs.first(), runs.last()].map(|run| run.map(|run| run.started.strftime("%-d %b %Y").to_string()));
    format!(
        "<figure class={class}><figcaption>{title}</figcaption><div class=top>{}</div>\
         <div class=plot role=img aria-label='{title}'>{columns}</div>\
         <div class=axis><span>{}</span><span>{}</span></div></figure>\n",
        show(largest),
        first.unwrap_or_default(),
        last.unwrap_or_default(),
    )
}

fn row(run: &Totals) -> String {
    format!(
        "<tr><th scope=row title='{}'>{}<td>{}<td>{}<td>{}<td>{}<td>{}<td>{}\n",
        Text(&run.run),
        time(run),
        result(run),
        grouped(run.tables),
        grouped(run.failed_tables),
        size(run.deleted_bytes),
        money(run.dollars_per_month),
        money(run.cost),
    )
}

/// `runs` ends with the page's own. One run alone has no trend to show.
pub fn past(runs: &[Totals]) -> String {
    if runs.len() < 2 {
        return String::new();
    }
    let bytes: Vec<_> = runs.iter().map(|run| run.deleted_bytes as f64).collect();
    let add = |sum: &mut f64, run: &Totals| {
        // A dry run is drawn at what it would reach, and adds nothing for the runs after it.
        let reached = *sum + run.dollars_per_month;
        *sum = if run.dry_run { *sum } else { reached };
        Some(reached)
    };
    let saved: Vec<_> = runs.iter().scan(0.0, add).collect();
    let charts = chart("bytes", "Deleted by each run", runs, &bytes, |bytes| size(bytes as u64))
        + &chart("dollars", "Saved a month, added up over these runs", runs, &saved, money);
    let mut keys = String::new();
    keys.extend(runs.iter().any(|run| !run.ok).then_some("<span><i class='key bad'></i>had failures</span>"));
    keys.extend(runs.iter().any(|run| run.dry_run).then_some("<span><i class='key dry'></i>dry run</span>"));
    let rows: String = runs.iter().rev().map(row).collect();
    let head = "<tr><th>started (UTC)<th>result<th>tables<th>failed<th>deleted<th>saves a month<th>cost";
    let table = format!("<div class=scroll><table><thead>{head}<tbody>\n{rows}</table></div>");
    let figures = folded(&format!("{} as figures", count(runs.len() as u64, "run")), &table);
    format!("<div class=charts>{charts}</div><div class=keys>{keys}</div>{figures}")
}
