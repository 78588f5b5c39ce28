//! The temporary file that a local write goes to first. Its writer keeps it locked, so one that can be locked is dead.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::{Location, file_name};
use crate::clock;

const PREFIX: &str = ".lakesweep-";
const SUFFIX: &str = ".tmp";

pub(super) fn create(folder: &Path) -> io::Result<(PathBuf, File)> {
    let path = folder.join(format!("{PREFIX}{}{SUFFIX}", clock::new_id()));
    let file = File::create_new(&path)?;
    // Where the file system has no locks, nobody else can take one either, and the draft is left alone.
    file.lock().ok();
    Ok((path, file))
}

/// Whether the name is a UUID between a dot and `.tmp`, with or without our prefix.
pub fn is_draft(key: &str) -> bool {
    let name = file_name(key);
    let id = name.strip_prefix(PREFIX).or(name.strip_prefix('.')).and_then(|rest| rest.strip_suffix(SUFFIX));
    id.is_some_and(|id| Uuid::try_parse(id).is_ok())
}

#[allow(clippy::disallowed_methods)]
fn remove_below(top: PathBuf) {
    let mut folders = vec![top];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let is_ours = entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX) && is_draft(name));
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            } else if is_ours && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
                fs::remove_file(entry.path()).ok();
            }
        }
    }
}

/// Removes the drafts that killed runs left below `root`. They hold no data of a table's, so they are not journalled,
/// and one that stays is no failure.
pub async fn remove_drafts(root: &Location) {
    if root.is_local() {
        let top = root.to_string().into();
        spawn_blocking(move || remove_below(top)).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_draft_whose_writer_is_gone_is_removed() {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().join("a/b");
        fs::create_dir_all(&folder).unwrap();
        let (dead, _) = create(&folder).unwrap();
        let (open, _writer) = create(&folder).unwrap();
        let foreign = folder.join(".part-0.tmp");
        fs::write(&foreign, "").unwrap();

        remove_below(top.path().to_owned());

        assert_eq!([dead, open, foreign].map(|path| path.exists()), [false, true, true]);
    }
}
