//! What rewrites, erasure and undo did to one table.

use lakesweep_shared::report::Stock;
use lakesweep_shared::{TableReport, Tally, count};

use super::files;

fn describe(Stock { files, delete_files, manifests }: Stock) -> String {
    let manifests = manifests.map(|manifests| format!(", {}", count(manifests, "manifest")));
    format!("{}, {}{}", count(files, "data file"), count(delete_files, "delete file"), manifests.unwrap_or_default())
}

pub fn lines(table: &TableReport) -> Vec<String> {
    let mut lines = Vec::new();
    let mut say = |when: bool, label: &str, text: String| lines.extend(when.then(|| format!("  {label:<6} {text}")));
    if let Some(done) = &table.rewrite {
        let written = done.written_files.zip(done.written_bytes).map(|(files, bytes)| Tally { files, bytes });
        let into = written.map(|written| format!(" into {}", files(written))).unwrap_or_default();
        say(
            done.rewritten_files > 0,
            "redo",
            format!("{} rewritten{into}", files(Tally { files: done.rewritten_files, bytes: done.rewritten_bytes })),
        );
        say(done.deleted_rows > 0, "drop", count(done.deleted_rows, "row"));
        say(done.folded_delete_files > 0, "fold", count(done.folded_delete_files, "delete file"));
        say(done.merged_manifests > 0, "merge", count(done.merged_manifests, "manifest"));
        say(done.merged_delete_files > 0, "merge", count(done.merged_delete_files, "delete file"));
        say(done.checkpoints > 0, "write", count(done.checkpoints, "checkpoint"));
        for (label, stock) in [("before", done.before), ("after", done.after)] {
            say(stock.is_some(), label, stock.map(describe).unwrap_or_default());
        }
    }
    for erasure in &table.erasures {
        let by = erasure.complete_by.map(|time| format!("; complete by {time:.0}")).unwrap_or_default();
        say(
            true,
            "erase",
            format!("{}: {}, {} deleted{by}", erasure.request, erasure.state, count(erasure.deleted_rows, "row")),
        );
        let scanned =
            format!("{} scanned, {} found", count(erasure.objects_scanned, "object"), count(erasure.traces, "trace"));
        say(erasure.scanned.is_some(), "proof", scanned);
        let (found, missing) = (count(erasure.identifiers_found, "identifier"), erasure.identifiers_not_found);
        say(erasure.scanned.is_some(), "match", format!("{found} found here, and {missing} not"));
        erasure.examples.iter().for_each(|key| say(true, "trace", key.clone()));
        erasure.blockers.iter().for_each(|blocker| say(true, "block", blocker.clone()));
    }
    if let Some(undo) = &table.undo {
        say(undo.restored_files > 0, "back", files(Tally { files: undo.restored_files, bytes: undo.restored_bytes }));
        say(undo.restored_rows > 0, "back", count(undo.restored_rows, "row"));
        say(undo.restored_partitions > 0, "back", count(undo.restored_partitions, "partition"));
        say(
            undo.lost_files > 0,
            "lost",
            format!("{}, such as {}", count(undo.lost_files, "file"), undo.lost.join(", ")),
        );
    }
    lines
}
