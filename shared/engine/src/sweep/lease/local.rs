//! A lease on local disk is a file lock, which the operating system frees when its process dies.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use lakesweep_core::{Error, Location, Result};

use super::Attempt;
use crate::state::{Format, encode, versioned};

/// The file names its holder's run, and is emptied on release.
pub struct FileLock(File);

fn take(path: &Path, body: &[u8]) -> io::Result<Attempt<FileLock>> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    let locked = file.try_lock();
    let mut earlier = Vec::new();
    file.read_to_end(&mut earlier)?;
    match locked {
        Ok(()) => {
            file.write_all_at(body, 0)?;
            Ok(Attempt::Taken { lease: FileLock(file), abandoned: !earlier.is_empty() })
        }
        Err(TryLockError::WouldBlock) => {
            let holder = serde_json::from_slice::<serde_json::Value>(&earlier).unwrap_or_default();
            Ok(Attempt::Busy(holder["run"].as_str().unwrap_or("just starting").to_owned()))
        }
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl FileLock {
    pub(super) fn take(at: &Location, run: &str) -> Result<Attempt<Self>> {
        let body = encode(&versioned(Format::Work, serde_json::json!({"run": run})))?;
        take(Path::new(&at.to_string()), &body).map_err(|error| Error::request(format!("lock {at}"), error))
    }

    pub(super) fn release(&self) -> Result<()> {
        self.0.set_len(0).and_then(|()| self.0.unlock()).map_err(|error| Error::request("release a lease", error))
    }
}
