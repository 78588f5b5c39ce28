//! A table's damage and its repair, and the folders that dropped tables have left.

use lakesweep_shared::report::{Damage, Harm, LeftoverReport, Remedy, RepairReport, dollars};
use lakesweep_shared::{Tally, count};

use super::files;

const NAMED_FILES: usize = 50;
const NAMED_ITEMS: usize = 4;

fn some_of(items: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let more = items.len().saturating_sub(NAMED_ITEMS);
    let named = items.take(NAMED_ITEMS).map(|item| item.to_string());
    named.chain((more > 0).then(|| format!("{more} more"))).collect::<Vec<_>>().join(", ")
}

fn describe(damage: &Damage) -> Vec<String> {
    let harm = if damage.harm == Harm::Cut { "cut" } else { "gone" };
    let remedy = match damage.remedy {
        Remedy::Version => "S3 has it as an old version",
        Remedy::Rebuild => "it can be rebuilt from what remains",
        Remedy::Loss => "it is lost",
        Remedy::None => "it cannot be repaired",
    };
    let touched = [
        damage.rows.map(|rows| count(rows, "row")),
        (!damage.partitions.is_empty()).then(|| format!("in {}", some_of(damage.partitions.iter()))),
        (!damage.snapshots.is_empty()).then(|| {
            format!(
                "needed by {} ({})",
                count(damage.snapshots.len() as u64, "snapshot"),
                some_of(damage.snapshots.iter())
            )
        }),
    ];
    let touched: Vec<_> = touched.into_iter().flatten().collect();
    let mut lines = vec![format!("  {harm:<6} {} {}", damage.kind.describe(), damage.file)];
    lines.extend((!touched.is_empty()).then(|| format!("         {}", touched.join(", "))));
    lines.push(format!(
        "         {remedy}{}",
        damage.consequence.as_ref().map(|text| format!("; {text}")).unwrap_or_default()
    ));
    lines
}

/// The worst damage comes first.
pub fn repair(repair: &RepairReport) -> Vec<String> {
    let (mut damage, loss) = (Vec::from_iter(&repair.damage), &repair.loss);
    damage.sort_by_key(|damage| std::cmp::Reverse((damage.remedy, damage.consequence.is_some())));
    let mut lines: Vec<_> = damage.iter().take(NAMED_FILES).flat_map(|damage| describe(damage)).collect();
    let mut say = |when: bool, label: &str, text: String| lines.extend(when.then(|| format!("  {label:<6} {text}")));
    let more = damage.len().saturating_sub(NAMED_FILES) as u64;
    say(more > 0, "more", format!("{}, which --json lists", count(more, "file")));
    say(loss.lost_rows > 0, "loss", count(loss.lost_rows, "row"));
    say(loss.returning_rows > 0, "loss", format!("{} back in the table", count(loss.returning_rows, "deleted row")));
    say(
        !loss.lost_snapshots.is_empty(),
        "loss",
        format!("time travel to {}", count(loss.lost_snapshots.len() as u64, "snapshot")),
    );
    say(!loss.lost_tags.is_empty(), "loss", format!("the tags {}", some_of(loss.lost_tags.iter())));
    say(repair.repaired, "whole", "examined again, and nothing is missing".to_owned());
    say(damage.is_empty(), "whole", "nothing is missing".to_owned());
    lines
}

pub fn leftover(folder: &LeftoverReport) -> Vec<String> {
    let (stored, cost) = (files(Tally { files: folder.files, bytes: folder.bytes }), dollars(folder.dollars_per_month));
    let mut lines = vec![
        format!("  holds  {stored}, {cost} a month, last changed {:.0}", folder.last_change),
        format!("  why    {}", folder.why),
    ];
    lines.extend(folder.kept.iter().map(|why| format!("  stays  {why}")));
    lines
}
