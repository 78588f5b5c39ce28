//! A plan or a finished run: one line a table, then what goes, what stays, and why.

use lakesweep_shared::report::{Reason, RunReport, Status, dollars, grouped, size};
use lakesweep_shared::{TableReport, Tally, count};

use super::{columns, files, heading, printable};

const NAMED_IGNORED: usize = 5;

pub fn run(report: &RunReport) -> String {
    let as_of = report.as_of.map(|time| format!(" as of {time}")).unwrap_or_default();
    let title =
        if report.dry_run { format!("Plan{as_of} (nothing was changed)") } else { format!("Run {}", report.run) };
    let mut parts = vec![title];
    if !report.tables.is_empty() {
        parts.push(overview(report));
    }
    let explained = report.tables.iter().filter(|table| {
        report.dry_run || table.status != Status::Unchanged || !table.erasures.is_empty() || table.leftover.is_some()
    });
    parts.extend(explained.map(|table| details(table, report.dry_run)));
    if !report.ignored.is_empty() {
        let names = report.ignored.iter().take(NAMED_IGNORED).map(|table| format!("{} ({})", table.name, table.format));
        let more = report.ignored.len().saturating_sub(NAMED_IGNORED);
        let names: Vec<_> = names.chain((more > 0).then(|| format!("{more} more"))).collect();
        parts.push(format!("No section of the policy applies to: {}", names.join(", ")));
    }
    if report.dry_run && report.tables.iter().any(|table| table.deleted.keys().any(|why| *why != Reason::Aged)) {
        parts.push("The deletion of expired history and orphans cannot be undone.".to_owned());
    }
    parts.extend(report.warnings.iter().map(|warning| format!("Warning: {warning}")));
    let cost = &report.cost;
    if !cost.requests.is_empty() {
        let requests = count(cost.requests.values().sum(), "request");
        let lambda =
            format!(", {:.0} GB-seconds of Lambda, {}", cost.lambda_gb_seconds, count(cost.transitions, "transition"));
        parts.push(format!(
            "This cost about {}: {requests}{}",
            dollars(cost.dollars),
            if cost.invocations > 0 { &lambda } else { "" }
        ));
    }
    let saving = report.dollars_per_month();
    parts.push(if saving > 0.0 {
        format!("{} ({} a month)", report.summary(), dollars(saving))
    } else {
        report.summary()
    });
    printable(&parts.join("\n\n"))
}

/// What happens to data that readers see. Only files that are deleted count under FILES and BYTES.
fn live_data(table: &TableReport) -> String {
    let aged = table.deleted.get(&Reason::Aged).copied().unwrap_or_default();
    let abandoned = table.deleted.get(&Reason::Leftover).copied().unwrap_or_default();
    let dropped = Tally { files: table.dropped_files, bytes: table.dropped_bytes };
    let rewrite = table.rewrite.unwrap_or_default();
    let rewritten = Tally { files: rewrite.rewritten_files, bytes: rewrite.rewritten_bytes };
    let for_good = if table.permanent { " for good" } else { "" };
    let parts = [
        (aged.files, format!("delete {}{for_good}", files(aged))),
        (abandoned.files, format!("delete {}{for_good}", files(abandoned))),
        (dropped.files, format!("drop {}", files(dropped))),
        (table.dropped_partitions, format!("drop {}", count(table.dropped_partitions, "partition"))),
        (rewrite.deleted_rows, format!("drop {}", count(rewrite.deleted_rows, "row"))),
        (rewritten.files, format!("rewrite {}{}", files(rewritten), if aged.files == 0 { for_good } else { "" })),
    ];
    parts.into_iter().filter(|(number, _)| *number > 0).map(|(_, text)| text).collect::<Vec<_>>().join(", ")
}

fn overview(report: &RunReport) -> String {
    let row = |table: &TableReport| {
        vec![
            table.name.clone(),
            table.format.to_string(),
            table.status.to_string(),
            grouped(table.expired_snapshots),
            grouped(table.deleted_files),
            size(table.deleted_bytes),
            dollars(table.dollars_per_month),
            live_data(table),
        ]
    };
    let rows: Vec<_> = report.tables.iter().map(row).collect();
    let last = if rows.iter().all(|row| row[7].is_empty()) { "" } else { "LIVE DATA" };
    let heading = heading(&["TABLE", "FORMAT", "STATUS", "SNAPSHOTS", "FILES", "BYTES", "A MONTH", last]);
    columns([heading].into_iter().chain(rows), 3..7)
}

fn details(table: &TableReport, dry_run: bool) -> String {
    let row = |verb: &str, tally: &Tally, why: &str| {
        vec![format!("  {verb}"), count(tally.files, "file"), size(tally.bytes), why.to_owned()]
    };
    let gone =
        table.deleted.iter().map(|(why, tally)| row(if dry_run { "goes" } else { "gone" }, tally, why.describe()));
    let kept = table.kept.iter().map(|(why, tally)| row("stays", tally, why.describe()));
    let lent = table.kept_for.iter().map(|(other, tally)| row("stays", tally, &format!("{other} needs them")));
    let dropped =
        Some(Tally { files: table.dropped_files, bytes: table.dropped_bytes }).filter(|tally| tally.files > 0);
    let dropped = dropped.map(|tally| row("drop", &tally, "aged out of the table; deleted when their history expires"));
    let rows: Vec<_> = gone.chain(dropped).chain(kept).chain(lent).collect();

    let mut lines = vec![table.name.clone()];
    lines.extend(table.reason.iter().map(|reason| format!("  {}: {reason}", table.status)));
    lines.extend(table.cutoff.map(|cutoff| format!("  cutoff {cutoff}")));
    if table.dropped_partitions > 0 {
        lines.push(format!("  drop   {}", count(table.dropped_partitions, "partition")));
    }
    if !rows.is_empty() {
        lines.push(columns(rows, 1..3));
    }
    if !table.kept_snapshots.is_empty() {
        let reasons =
            table.kept_snapshots.iter().map(|(why, number)| format!("{} {}", grouped(*number), why.describe()));
        let total = count(table.kept_snapshots.values().sum(), "snapshot");
        lines.push(format!("  stays  {total}: {}", reasons.collect::<Vec<_>>().join(", ")));
    }
    lines.extend(super::rewrite::lines(table));
    lines.extend(table.repair.iter().flat_map(super::damage::repair));
    lines.extend(table.leftover.iter().flat_map(super::damage::leftover));
    lines.extend(table.archive.iter().flat_map(super::archive::lines));
    lines.extend(table.notes.iter().map(|note| format!("  note   {note}")));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use lakesweep_shared::Error;
    use lakesweep_shared::catalog::Kind;
    use lakesweep_shared::report::{Kept, SnapshotKept};

    use super::*;

    #[test]
    fn a_plan_gives_every_verdict_its_reason() {
        let mut events = TableReport::new("analytics.events", Kind::Iceberg);
        events.count_expired(1200);
        events.count_deleted(Reason::ExpiredData, Tally { files: 48_000, bytes: 900 << 30 });
        events.count_deleted(Reason::Orphan, Tally::one(100 << 30));
        events.kept.insert(Kept::YoungOrphan, Tally::one(512));
        events.kept_snapshots.extend([(SnapshotKept::Current, 1), (SnapshotKept::Tag, 2)]);
        let mut held = TableReport::new("finance.\u{1b}[2Jpayments", Kind::Iceberg);
        held.stop(&Error::Skipped("under the hold `case-1042`".into()));
        let report = RunReport { dry_run: true, tables: vec![events, held], ..RunReport::default() };
        insta::assert_snapshot!(run(&report));
    }
}
