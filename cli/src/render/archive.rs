//! What archiving does to one table, and the money.

use lakesweep_shared::report::{ArchiveReport, dollars, size};
use lakesweep_shared::{Tally, count};

pub fn files(tally: Tally) -> String {
    format!("{} ({})", count(tally.files, "file"), size(tally.bytes))
}

pub fn lines(archive: &ArchiveReport) -> Vec<String> {
    let mut lines = Vec::new();
    let mut say = |when: bool, label: &str, text: String| lines.extend(when.then(|| format!("  {label:<6} {text}")));
    let money = &archive.money;
    let classes: Vec<_> =
        archive.classes.iter().map(|(class, tally)| format!("{} in {class}", files(*tally))).collect();
    say(!classes.is_empty(), "now", classes.join(", "));
    say(archive.tagged_files > 0, "tag", count(archive.tagged_files, "file"));
    say(archive.untagged_files > 0, "untag", format!("{}, no longer due", count(archive.untagged_files, "file")));
    for (class, tally) in &archive.to_move {
        say(true, "move", format!("{} to {class}, by the bucket's lifecycle rules", files(*tally)));
    }
    say(
        archive.too_small.files > 0,
        "stays",
        format!("{}: under 128 KB, which S3 does not move", files(archive.too_small)),
    );
    say(
        archive.undated.files > 0,
        "stays",
        format!("{}: with null, unreadable or unknown dates", files(archive.undated)),
    );
    let stranded = format!(
        "{}: offline though not due, so queries that reach them need `lakesweep restore`",
        files(archive.offline_too_soon)
    );
    say(archive.offline_too_soon.files > 0, "cold", stranded);
    if let Some(before) = archive.offline_before {
        say(true, "cold", format!("data from before {before} cannot be queried until it is restored"));
    }
    let pays =
        money.break_even_months.map_or("never pays".to_owned(), |months| format!("pays back in {months:.1} months"));
    let (saving, once) = (dollars(money.monthly_saving), dollars(money.transition_cost));
    say(!archive.to_move.is_empty(), "money", format!("saves {saving} a month for {once} once, and {pays}"));
    if let Some(reads) = money.reads_a_month_to_cancel {
        say(
            true,
            "money",
            format!(
                "reading it all costs {}; {reads:.2} such reads a month cancel the saving",
                dollars(money.retrieval_cost)
            ),
        );
    }
    let early = format!(
        "retention deletes {} before their minimum time: up to {}",
        files(archive.deleted_early),
        dollars(money.early_deletion_cost)
    );
    say(archive.deleted_early.files > 0, "money", early);
    for (operation, number) in &archive.rewritten_by {
        say(
            true,
            "note",
            format!(
                "Databricks goes by file age, and will not know as archived: {} of old data written by {operation}",
                count(*number, "file")
            ),
        );
    }
    let recent = count(archive.old_objects_with_recent_data, "old file");
    say(
        archive.old_objects_with_recent_data > 0,
        "note",
        format!("Databricks goes by file age, and will take as archived: {recent} of recent data"),
    );
    lines
}
