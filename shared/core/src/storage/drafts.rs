//! The temporary file that a local write goes to first. Its writer keeps it locked, so one that can be locked is dead.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::{Location, file_name};
use crate::clock;

const PREFIX: &str = ".lakesweep-";
const SUFFIX: &str = ".tmp";

/// It is removed when it is dropped, unless it has been moved into place.
pub struct Draft {
    path: PathBuf,
    pub file: File,
}

impl Draft {
    /// A draft of `target`. With a `mode`, no byte of it is ever readable by others.
    pub fn of(target: &Path, mode: Option<u32>) -> io::Result<Self> {
        let folder = target.parent().unwrap_or(target);
        fs::create_dir_all(folder)?;
        let path = folder.join(format!("{PREFIX}{}{SUFFIX}", clock::new_id()));
        let file = File::options().write(true).create_new(true).mode(mode.unwrap_or(0o666)).open(&path)?;
        // Where the file system has no locks, nobody else can take one either, and the draft is left alone.
        file.lock().ok();
        Ok(Self { path, file })
    }

    /// No reader sees half a file, even after a power cut. Without `overwrite`, answers `false` if one is there.
    pub fn place(self, target: &Path, overwrite: bool) -> io::Result<bool> {
        self.file.sync_data()?;
        let placed = if overwrite { fs::rename(&self.path, target) } else { fs::hard_link(&self.path, target) };
        drop(self);
        match placed {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            other => other.and_then(|()| File::open(target.parent().unwrap_or(target))?.sync_all()).map(|()| true),
        }
    }
}

impl Drop for Draft {
    #[allow(clippy::disallowed_methods)]
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

/// Whether the name is a UUID between a dot and `.tmp`, with or without our prefix.
pub fn is_draft(key: &str) -> bool {
    let name = file_name(key);
    let id = name.strip_prefix(PREFIX).or(name.strip_prefix('.')).and_then(|rest| rest.strip_suffix(SUFFIX));
    id.is_some_and(|id| Uuid::try_parse(id).is_ok())
}

#[allow(clippy::disallowed_methods)]
fn remove_below(top: PathBuf, prefix: &str) {
    let mut folders = vec![top];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let is_ours = entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix) && is_draft(name));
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
    remove_starting_with(root, PREFIX).await;
}

/// The same in a folder that only we write to, where a draft need not have our prefix.
pub async fn remove_any_drafts(root: &Location) {
    remove_starting_with(root, ".").await;
}

async fn remove_starting_with(root: &Location, prefix: &'static str) {
    if root.is_local() {
        let top = root.to_string().into();
        spawn_blocking(move || remove_below(top, prefix)).await.ok();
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
        let (writer, dead) = (Draft::of(&folder.join("f"), None).unwrap(), Draft::of(&folder.join("f"), None).unwrap());
        dead.file.unlock().unwrap();
        let (open, dead) = (writer.path.clone(), dead.path.clone());
        let foreign = folder.join(".part-0.tmp");
        fs::write(&foreign, "").unwrap();

        remove_below(top.path().to_owned(), PREFIX);

        assert_eq!([dead, open, foreign].map(|path| path.exists()), [false, true, true]);
    }
}
