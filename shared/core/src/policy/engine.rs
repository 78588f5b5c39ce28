//! What Athena can be asked to do.

use super::{OlderThan, Orphans, Snapshots};

/// Whether `VACUUM` can do what these sections ask and no more.
pub fn check_vacuum(snapshots: Option<&Snapshots>, orphans: Option<&Orphans>) -> Result<(), &'static str> {
    let (Some(snapshots), Some(orphans)) = (snapshots, orphans) else {
        return Err("`engine: athena` needs both `snapshots` and `orphans`, because VACUUM always does both");
    };
    if !snapshots.delete_files {
        return Err("VACUUM always deletes files, so `delete_files: false` needs `engine: native`");
    }
    if orphans.every.is_some() {
        return Err("VACUUM always looks for orphans, so `orphans.every` needs `engine: native`");
    }
    let mut ages = snapshots.older_than.iter().chain(&orphans.older_than);
    if ages.any(|older_than| matches!(older_than.value, OlderThan::Moment(_))) {
        return Err("Athena counts back from when a query runs, so a date in `older_than` needs `engine: native`");
    }
    Ok(())
}
