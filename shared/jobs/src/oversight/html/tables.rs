//! Bytes and dollars by table, the largest first.

use std::cmp::Reverse;

use lakesweep_core::report::{RunReport, Status, grouped, size};
use lakesweep_core::{TableReport, Tally, count};

use super::markup::{Text, folded, money, share};
use crate::oversight::history::rewritten_bytes;

const OPEN_ROWS: usize = 12;
const KINDS: [&str; 3] = ["deleted", "dropped", "rewritten"];

fn amounts(table: &TableReport) -> [u64; 3] {
    [table.deleted_bytes, table.dropped_bytes, rewritten_bytes(table)]
}

fn weight(table: &TableReport) -> u64 {
    amounts(table).into_iter().fold(0, u64::saturating_add)
}

/// What went, and why.
fn story(table: &TableReport) -> String {
    let files = |tally: &Tally| format!("{}, {}", count(tally.files, "file"), size(tally.bytes));
    let mut lines = vec![format!("{}, under {}", table.format, table.rules.join(", "))];
    lines.extend(table.deleted.iter().map(|(why, tally)| format!("{}: {}", files(tally), why.describe())));
    let mut say =
        |number: u64, noun, what| lines.extend((number > 0).then(|| format!("{} {what}", count(number, noun))));
    say(table.expired_snapshots, "snapshot", "expired");
    say(table.dropped_files, "aged file", "dropped, to be deleted when their history expires");
    say(table.dropped_partitions, "partition", "dropped");
    if let Some(rewrite) = &table.rewrite {
        say(rewrite.rewritten_files, "file", "rewritten");
        say(rewrite.deleted_rows, "row", "deleted");
    }
    say(table.archive.as_ref().map_or(0, |archive| archive.tagged_files), "file", "tagged for archiving");
    if let Some(undo) = &table.undo {
        say(undo.restored_files, "file", "brought back");
    }
    lines.extend(table.kept_for.iter().map(|(other, tally)| format!("{}: kept for {other}", files(tally))));
    lines.extend(table.erasures.iter().map(|erasure| format!("erasure {}: {}", erasure.request, erasure.state)));
    lines.iter().chain(&table.notes).map(|line| format!("<li>{}</li>", Text(line))).collect()
}

fn row(table: &TableReport, largest: u64, shown: [bool; 3]) -> String {
    let parts = || KINDS.into_iter().zip(amounts(table)).zip(shown).filter(|(_, shown)| *shown).map(|(part, _)| part);
    let bar = parts().filter(|(_, bytes)| *bytes > 0);
    let bar =
        bar.map(|(kind, bytes)| format!("<i class={kind} style=width:{}></i>", share(bytes as f64, largest as f64)));
    let cell = |zero: bool, text: String| if zero { "<td class=zero>–".to_owned() } else { format!("<td>{text}") };
    format!(
        "<tr><th scope=row><details><summary>{}</summary><ul>{}</ul></details><td class=bar><span>{}</span>{}{}{}\n",
        Text(&table.name),
        story(table),
        bar.collect::<String>(),
        parts().map(|(_, bytes)| cell(bytes == 0, size(bytes))).collect::<String>(),
        cell(table.deleted_files == 0, grouped(table.deleted_files)),
        cell(table.deleted_bytes == 0, money(table.dollars_per_month)),
    )
}

pub fn changed(report: &RunReport) -> String {
    let mut tables: Vec<_> =
        report.tables.iter().filter(|table| table.status == Status::Ok || weight(table) > 0).collect();
    tables.sort_by_key(|table| Reverse(weight(table)));
    let Some(largest) = tables.first().map(|table| weight(table)) else { return String::new() };
    let shown = [0, 1, 2].map(|kind| kind == 0 || tables.iter().any(|table| amounts(table)[kind] > 0));
    let kinds = KINDS.into_iter().zip(shown).filter(|(_, shown)| *shown);
    let kinds: String = kinds.map(|(kind, _)| format!("<th><i class='key {kind}'></i>{kind}")).collect();
    let grid = |tables: &[&TableReport]| {
        let rows: String = tables.iter().map(|table| row(table, largest, shown)).collect();
        let head = format!("<tr><th class=name>table<th class=bar>{kinds}<th>files<th>a month");
        format!("<div class=scroll><table class=tables><thead>{head}<tbody>\n{rows}</table></div>")
    };
    let (first, rest) = tables.split_at(tables.len().min(OPEN_ROWS));
    let deleted = rest.iter().map(|table| table.deleted_bytes).fold(0, u64::saturating_add);
    let summary = format!("{}, with {} deleted", count(rest.len() as u64, "more table"), size(deleted));
    grid(first) + &if rest.is_empty() { String::new() } else { folded(&summary, &grid(rest)) }
}
