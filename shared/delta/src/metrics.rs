//! A commit that is cut at the end of a line is still valid JSON, and its lost files would pass for orphans. The counts
//! that Spark and delta-rs put in its first line give it away.

use serde_json::Value;

use crate::actions::{Add, lines};

/// Each counts the files that its commit adds, some with the change files.
const EXACT: [&str; 6] = [
    "numAddedFiles",
    "numTargetFilesAdded",
    "numConvertedFiles",
    "num_added_files",
    "num_target_files_added",
    "numFilesAdded",
];
/// Spark's count for these includes a file with no rows, which it does not commit.
const WRITES: [&str; 4] =
    ["WRITE", "CREATE TABLE AS SELECT", "REPLACE TABLE AS SELECT", "CREATE OR REPLACE TABLE AS SELECT"];

fn number(metrics: &Value, name: &str) -> Option<u64> {
    metrics[name].as_u64().or_else(|| metrics[name].as_str()?.parse().ok())
}

/// `None` if a file does not say.
fn added_rows(commit: &[u8]) -> Option<u64> {
    let adds = lines::<Add>(commit).filter_map(|action| action.ok()?.add);
    adds.map(|add| add.rows()).try_fold(0u64, |sum, rows| sum.checked_add(rows?))
}

/// `files` is how many the commit has. A count of rows that the files bear out overrules a count of files.
pub fn check_whole(operation: Option<&str>, metrics: &Value, files: u64, commit: &[u8]) -> Result<(), String> {
    let is_write = operation.is_some_and(|operation| WRITES.contains(&operation));
    let written = number(metrics, "numFiles").filter(|_| is_write);
    let exact = EXACT.iter().find_map(|name| number(metrics, name));
    let Some(claimed) = written.or(exact).filter(|claimed| *claimed > files) else { return Ok(()) };
    let is_whole = match number(metrics, "numOutputRows").zip(added_rows(commit)) {
        Some((claimed_rows, rows)) => rows >= claimed_rows,
        None => written == Some(files + 1),
    };
    if is_whole {
        Ok(())
    } else {
        Err(format!("it is cut short: it adds {files} files, but says that it adds {claimed}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::actions::{Commit, File};

    #[test]
    fn a_commit_is_short_only_if_its_own_counts_say_so() {
        let stats = json!({"numRecords": 5, "minValues": vec!["text"; 50]}).to_string();
        for (operation, metrics, files, is_whole) in [
            ("WRITE", json!({"num_added_files": 2}), 2, true),
            ("WRITE", json!({"num_added_files": 2}), 1, false),
            ("WRITE", json!({"numFiles": "2", "numOutputRows": "10"}), 1, false),
            ("WRITE", json!({"numFiles": "2", "numOutputRows": "5"}), 1, true),
            ("WRITE", json!({"numFiles": "1", "numOutputRows": "0"}), 0, true),
            ("MERGE", json!({"numTargetFilesAdded": "1"}), 0, false),
            ("FSCK", json!({"numFiles": "9"}), 0, true),
        ] {
            let info = json!({"commitInfo": {"operation": operation, "operationMetrics": metrics}});
            let add = json!({"add": {"path": "f", "size": 1, "stats": stats}});
            let text = format!("{info}\n{}", format!("{add}\n").repeat(files));
            assert_eq!(Commit::<File>::parse(text.as_bytes(), 0).is_ok(), is_whole, "{metrics} {files}");
        }
    }
}
