//! Local disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use lakesweep_core::storage::{
    Draft, LARGEST_WHOLE, Object, Page, Part, Protection, Removal, TOO_LARGE, Target, Upload, file_name,
};
use lakesweep_core::{Error, Location, Result, Storage, workers};
use rustix::fs::{AtFlags, unlinkat};
use tokio::task::spawn_blocking;

pub struct Local;

fn path(location: &Location) -> PathBuf {
    location.to_string().into()
}

/// Turns "no such file" into `None`: another process may remove anything at any time.
fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

fn read(path: &Path, range: Option<Range<u64>>) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    if range.is_none() && size > LARGEST_WHOLE {
        return Err(io::Error::other(TOO_LARGE));
    }
    let range = range.unwrap_or(0..size);
    let length = range.end.min(size).saturating_sub(range.start);
    let mut part = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(&mut part)?;
    Ok(part)
}

fn modified_ms(facts: &fs::Metadata) -> io::Result<i64> {
    Ok(Timestamp::try_from(facts.modified()?).map_or(i64::MAX, Timestamp::as_millisecond))
}

/// `folder` is the one that holds the target, if it could be opened. It spares walking the whole path for each file.
#[allow(clippy::disallowed_methods)]
fn remove(root: &Path, folder: Option<&File>, target: &Target) -> io::Result<Removal> {
    let path = || root.join(&target.key);
    if let Some(version) = &target.unless_changed
        && modified_ms(&fs::symlink_metadata(path())?)?.to_string() != *version
    {
        return Ok(Removal::Changed);
    }
    match folder {
        _ if target.key.ends_with('/') => fs::remove_dir(path())?,
        Some(folder) => unlinkat(folder, file_name(&target.key), AtFlags::empty())?,
        None => fs::remove_file(path())?,
    }
    Ok(Removal::Done)
}

fn remove_all(root: &Path, targets: &[Target]) -> Vec<Removal> {
    fn folder_of(target: &Target) -> &str {
        target.key.rsplit_once('/').map_or("", |(folder, _)| folder)
    }
    let mut removals = Vec::with_capacity(targets.len());
    for run in targets.chunk_by(|a, b| folder_of(a) == folder_of(b)) {
        // With the slash, nothing but a directory opens.
        let folder = File::open(root.join(folder_of(&run[0])).join("")).ok();
        removals.extend(run.iter().map(|target| match optional(remove(root, folder.as_ref(), target)) {
            Ok(removal) => removal.unwrap_or(Removal::Done),
            Err(error) => Removal::Failed(error.into()),
        }));
    }
    removals
}

fn write(path: &Path, body: &[u8], overwrite: bool, mode: Option<u32>) -> io::Result<bool> {
    let mut draft = Draft::of(path, mode)?;
    draft.file.write_all(body)?;
    draft.place(path, overwrite)
}

struct Growing(Draft, Location);

#[async_trait]
impl Upload for Growing {
    async fn add(&mut self, part: Bytes) -> Result<()> {
        self.0.file.write_all(&part).map_err(|error| Error::request(format!("write {}", self.1), error))?;
        // The disk then starts on it at once, and little is left to wait for at the end.
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(&self.0.file, 0, None, rustix::fs::Advice::DontNeed).ok();
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let Self(draft, at) = *self;
        let path = path(&at);
        let placed = spawn_blocking(move || draft.place(&path, true)).await?;
        placed.map(drop).map_err(|error| Error::request(format!("write {at}"), error))
    }
}

fn object(key: String, facts: &fs::Metadata) -> io::Result<Object> {
    Ok(Object {
        key,
        size: facts.len(),
        modified_ms: modified_ms(facts)?,
        link: facts.is_symlink(),
        etag: None,
        class: None,
    })
}

fn list(root: &Path, part: &Part) -> io::Result<Page> {
    let mut page = Page {
        markers: Vec::from_iter(Some(part.folder.clone()).filter(|folder| !folder.is_empty())),
        ..Page::default()
    };
    let entries = optional(fs::read_dir(root.join(&part.folder)))?.into_iter().flatten();
    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
    // A folder lists in the order of a hash. Inodes are quicker to read in the order in which they are stored.
    entries.sort_unstable_by_key(DirEntryExt::ino);
    for entry in entries {
        // No table can refer to a name that is not Unicode, and no journal could record it. It stays.
        let Ok(name) = entry.file_name().into_string() else { continue };
        let key = if part.folder.is_empty() { name } else { [part.folder.as_str(), &name].concat() };
        if part.by_name && entry.file_type().is_ok_and(|kind| kind.is_file()) {
            page.names.push(key);
            continue;
        }
        let Some(facts) = optional(entry.metadata())? else { continue };
        if !facts.is_dir() {
            page.objects.push(object(key, &facts)?);
        } else if part.shallow {
            page.folders.push(key + "/");
        } else {
            page.rest.push(Part { by_name: part.by_name, ..Part::of(key + "/") });
        }
    }
    Ok(page)
}

fn describe(root: &Path, names: Vec<String>) -> io::Result<Page> {
    let mut objects = Vec::with_capacity(names.len());
    for key in names {
        if let Some(facts) = optional(fs::symlink_metadata(root.join(&key)))?.filter(|facts| !facts.is_dir()) {
            objects.push(object(key, &facts)?);
        }
    }
    Ok(Page { objects, ..Page::default() })
}

#[async_trait]
impl Storage for Local {
    async fn get(&self, at: &Location, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let path = path(at);
        let body = spawn_blocking(move || optional(read(&path, range))).await?;
        Ok(body.map_err(|error| Error::request(format!("read {at}"), error))?.map(Bytes::from))
    }

    async fn size(&self, at: &Location) -> Result<Option<u64>> {
        let facts = optional(fs::metadata(path(at))).map_err(|error| Error::request(format!("read {at}"), error))?;
        Ok(facts.map(|facts| facts.len()))
    }

    async fn protection(&self, at: &Location) -> Result<Protection> {
        let facts = optional(fs::metadata(path(at))).map_err(|error| Error::request(format!("read {at}"), error))?;
        let mode = facts.map(|facts| facts.mode() & 0o666).filter(|mode| mode & 0o004 == 0);
        Ok(Protection { mode, ..Protection::default() })
    }

    async fn begin_upload(&self, at: &Location, protection: &Protection) -> Result<Option<Box<dyn Upload>>> {
        let draft =
            Draft::of(&path(at), protection.mode).map_err(|error| Error::request(format!("write {at}"), error))?;
        Ok(Some(Box::new(Growing(draft, at.clone()))))
    }

    async fn put_protected(&self, at: &Location, body: Bytes, overwrite: bool, like: &Protection) -> Result<bool> {
        let (path, mode) = (path(at), like.mode);
        let written = spawn_blocking(move || write(&path, &body, overwrite, mode)).await?;
        written.map_err(|error| Error::request(format!("write {at}"), error))
    }

    async fn list(&self, root: &Location, part: Part) -> Result<Page> {
        let (path, folder) = (path(root), root.join(&part.folder));
        spawn_blocking(move || list(&path, &part))
            .await?
            .map_err(|error| Error::request(format!("list {folder}"), error))
    }

    async fn describe(&self, root: &Location, names: Vec<String>) -> Result<Page> {
        let path = path(root);
        spawn_blocking(move || describe(&path, names))
            .await?
            .map_err(|error| Error::request(format!("list {root}"), error))
    }

    async fn delete(&self, root: &Location, targets: Vec<Target>) -> Vec<Removal> {
        let (root, count) = (path(root), targets.len());
        let removals = workers::unlink(move || remove_all(&root, &targets)).await;
        removals.unwrap_or_else(|error| vec![Removal::Failed(error.to_string().into()); count])
    }

    async fn keeps_versions(&self, _root: &Location) -> Result<bool> {
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_goes_from_its_own_folder() {
        let root = tempfile::tempdir().unwrap();
        for key in ["f", "a/f", "a/g", "a/b/f", "a/b/g", "c/f", "full/f"] {
            write(&root.path().join(key), b"", true, None).unwrap();
        }
        let keys = ["a/f", "a/b/g", "missing/f", "f/f", "c/f", "c/", "a/absent", "full/", "full"];

        let removals = remove_all(root.path(), &keys.map(|key| Target { key: key.into(), unless_changed: None }));

        assert_eq!(removals[..7], vec![Removal::Done; 7]);
        assert!(matches!(removals[7..], [Removal::Failed(_), Removal::Failed(_)]));
        let exists = |key| root.path().join(key).exists();
        assert_eq!(["f", "a/g", "a/b/f", "full/f"].map(exists), [true; 4]);
        assert_eq!(["a/f", "a/b/g", "c"].map(exists), [false; 3]);
    }
}
