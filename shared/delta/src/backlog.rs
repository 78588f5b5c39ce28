//! The files that are to be removed, cut into commits that a reader can hold. All but the last wait on disk.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::LazyLock;

use lakesweep_core::workers::memory_mb;
use lakesweep_core::{Error, Result};

use crate::actions::Add;

/// About the size of a `remove` without its path and statistics.
const ACTION_BYTES: u64 = 256;

#[derive(Default)]
pub(crate) struct Backlog {
    latest: Vec<Add>,
    bytes: u64,
    /// A file with no name, and where each earlier commit's files end in it.
    disk: Option<File>,
    ends: Vec<u64>,
}

static COMMIT_BYTES: LazyLock<u64> = LazyLock::new(|| memory_mb().map_or(32, |mb| (mb / 32).clamp(1, 32)) << 20);

fn no_room(error: io::Error) -> Error {
    Error::Failed(format!(
        "the list of aged files could not be set aside in {}: {error}",
        std::env::temp_dir().display()
    ))
}

impl Backlog {
    pub fn push(&mut self, add: Add) -> Result<()> {
        if self.bytes >= *COMMIT_BYTES {
            self.set_aside().map_err(no_room)?;
        }
        self.bytes += ACTION_BYTES + (add.path.len() + add.stats.as_ref().map_or(0, String::len)) as u64;
        self.latest.push(add);
        Ok(())
    }

    fn set_aside(&mut self) -> io::Result<()> {
        let mut disk = self.disk.take().map_or_else(tempfile::tempfile, Ok)?;
        zstd::stream::copy_encode(&serde_json::to_vec(&std::mem::take(&mut self.latest))?[..], &mut disk, 1)?;
        self.ends.push(disk.stream_position()?);
        (self.disk, self.bytes) = (Some(disk), 0);
        Ok(())
    }

    pub fn into_commits(self) -> impl Iterator<Item = Result<Vec<Add>>> {
        let (disk, mut start) = (self.disk, 0);
        let read = move |end: u64| {
            let mut disk = disk.as_ref().ok_or(io::ErrorKind::NotFound)?;
            let length = end - disk.seek(SeekFrom::Start(std::mem::replace(&mut start, end)))?;
            Ok(serde_json::from_slice(&zstd::decode_all(disk.take(length))?)?)
        };
        let latest = Some(self.latest).filter(|files| !files.is_empty()).map(Ok);
        latest.into_iter().chain(self.ends.into_iter().map(read).map(|files| files.map_err(no_room)))
    }
}
