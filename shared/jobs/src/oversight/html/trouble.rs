//! Failures, refusals and skips. Tables that share a reason are listed under it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lakesweep_core::count;
use lakesweep_core::report::{RunReport, Status, grouped};

use super::markup::{Text, folded, names};

const OPEN_REASONS: usize = 8;
const OPEN_NAMES: usize = 6;

fn card(status: Status, reason: &str, tables: &[&str]) -> String {
    let (first, rest) = tables.split_at(tables.len().min(OPEN_NAMES));
    let more =
        (!rest.is_empty()).then(|| folded(&count(rest.len() as u64, "more table"), &names(rest.iter().copied())));
    let first = names(first.iter().copied());
    let (reason, more) = (Text(reason), more.unwrap_or_default());
    format!(
        "<article class='card {status}'><span class=badge>{status}</span>\
         <div>{first}<p>{reason}</p>{more}</div></article>\n"
    )
}

/// The worst first, and of those the commonest.
pub fn reasons(report: &RunReport, wanted: impl Fn(Status) -> bool) -> String {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for table in report.tables.iter().filter(|table| wanted(table.status)) {
        let reason = table.reason.as_deref().unwrap_or("no reason was recorded");
        groups.entry((table.status, reason)).or_default().push(table.name.as_str());
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|((status, _), tables)| (Reverse((*status, tables.len())), tables.first().copied()));
    let (first, rest) = groups.split_at(groups.len().min(OPEN_REASONS));
    let cards = |groups: &[((Status, &str), Vec<&str>)]| -> String {
        groups.iter().map(|((status, reason), tables)| card(*status, reason, tables)).collect()
    };
    let hidden: usize = rest.iter().map(|(_, tables)| tables.len()).sum();
    let more = (hidden > 0).then(|| folded(&format!("{} more", grouped(hidden as u64)), &cards(rest)));
    cards(first) + &more.unwrap_or_default()
}

/// What concerns the whole run.
pub fn notice(class: &str, label: &str, text: &str) -> String {
    format!(
        "<article class='card {class}'><span class=badge>{label}</span><div><p>{}</p></div></article>\n",
        Text(text)
    )
}
