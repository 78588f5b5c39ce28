//! The `state` folder: where each record lives, and the version that each carries.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use lakesweep_core::report::RunReport;
use lakesweep_core::storage::{Protection, remove_drafts};
use lakesweep_core::{Error, Location, Result, Storage};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::veil::Veil;

/// What is stored or printed. Each has a version of its own, which only a change to it raises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Report,
    Plan,
    Journal,
    ErasureRequest,
    Certificate,
    ArchiveLedger,
    /// What runs leave for one another.
    Work,
}

impl Format {
    /// The version that is written. Every earlier one is read too.
    pub const fn version(self) -> u32 {
        match self {
            // Version 1 knew keys of one column, and would erase by the first alone.
            Self::ErasureRequest => 2,
            Self::Report | Self::Plan | Self::Journal | Self::Certificate | Self::ArchiveLedger | Self::Work => 1,
        }
    }

    fn at(key: &str) -> Self {
        match key.split('/').collect::<Vec<_>>()[..] {
            ["runs", ..] => Self::Report,
            ["plans", ..] => Self::Plan,
            ["journal", ..] => Self::Journal,
            ["erasures", "open", _] | ["erasures", _, "request.json"] => Self::ErasureRequest,
            ["erasures", _, "certificate.json"] => Self::Certificate,
            _ => Self::Work,
        }
    }
}

#[derive(Clone)]
pub struct State {
    pub root: Location,
    storage: Arc<dyn Storage>,
    veil: Arc<Veil>,
    ignores_switch: bool,
}

/// A record as stored or printed: its fields, after a `version`.
#[derive(Serialize)]
pub struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

pub fn versioned<T>(format: Format, record: T) -> Versioned<T> {
    Versioned { version: format.version(), record }
}

/// A short name for anything, safe as part of a key.
pub fn digest(parts: &[&str]) -> String {
    format!("{:032x}", xxh3_128(parts.join("\n").as_bytes()))
}

/// Run ids sort by time, and the same start and seed give the same id.
pub fn run_id(started: Timestamp, seed: &str) -> String {
    format!("{}-{}", started.strftime("%Y%m%dT%H%M%S%3fZ"), &digest(&[seed])[..8])
}

/// Ids arrive in events and arguments, and become parts of keys.
pub fn check_id(what: &str, id: &str) -> Result<()> {
    if !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Ok(());
    }
    Err(Error::Usage(format!("`{id}` is not a {what} id")))
}

pub fn run_key(run: &str) -> String {
    format!("runs/{run}/run.json")
}

pub fn report_key(run: &str) -> String {
    format!("runs/{run}/report.json")
}

pub fn page_key(run: &str) -> String {
    format!("runs/{run}/report.html")
}

impl State {
    pub fn new(root: Location, storage: Arc<dyn Storage>) -> Self {
        Self { root, storage, veil: Arc::default(), ignores_switch: false }
    }

    /// Everything that is saved through it passes the veil, and what is loaded is read back.
    pub fn with_veil(self, veil: Veil) -> Self {
        Self { veil: Arc::new(veil), ..self }
    }

    /// For an undo, which deletes nothing and is most needed while deletion is stopped.
    pub fn ignoring_switch(self) -> Self {
        Self { ignores_switch: true, ..self }
    }

    pub fn ignores_switch(&self) -> bool {
        self.ignores_switch
    }

    pub fn veil<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.veil.is_empty() { text.into() } else { self.veil.cover(text) }
    }

    pub fn unveil<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.veil.is_empty() { text.into() } else { self.veil.lift(text) }
    }

    pub fn veil_bytes(&self, bytes: Vec<u8>) -> Vec<u8> {
        if self.veil.is_empty() {
            bytes
        } else {
            self.veil.cover(&String::from_utf8_lossy(&bytes)).into_owned().into_bytes()
        }
    }

    pub fn unveil_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if self.veil.is_empty() {
            bytes.into()
        } else {
            self.veil.lift(&String::from_utf8_lossy(bytes)).into_owned().into_bytes().into()
        }
    }

    pub fn storage(&self) -> &dyn Storage {
        &*self.storage
    }

    pub async fn load<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let (at, version) = (self.root.join(key), Format::at(key).version());
        let Some(bytes) = self.storage.get(&at, None).await? else { return Ok(None) };
        let bytes = self.unveil_bytes(&bytes);
        // What we write starts with its version, so a large record need not be parsed twice.
        let head = match bytes.starts_with(format!("{{\"version\":{version},").as_bytes()) {
            true => Head { version },
            false => serde_json::from_slice(&bytes).map_err(|error| Error::unreadable(&at, error))?,
        };
        if head.version > version {
            return Err(Error::unreadable(
                &at,
                format!("a newer lakesweep wrote it (version {}); upgrade", head.version),
            ));
        }
        serde_json::from_slice(&bytes).map_err(|error| Error::unreadable(&at, error))
    }

    pub async fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.load(key).await?.ok_or_else(|| Error::unreadable(self.root.join(key), "it does not exist"))
    }

    pub async fn save(&self, key: &str, record: &(impl Serialize + Sync)) -> Result<()> {
        self.storage.write(&self.root.join(key), self.veil_bytes(encode(&versioned(Format::at(key), record))?)).await
    }

    /// For the identifiers themselves: it does not pass the veil, and on disk only its owner may read it.
    pub async fn save_private(&self, key: &str, record: &(impl Serialize + Sync)) -> Result<()> {
        let body = encode(&versioned(Format::at(key), record))?.into();
        self.storage.put_protected(&self.root.join(key), body, true, &Protection::private()).await.map(drop)
    }

    /// Saves a record unless one is there, and says whether it did.
    pub async fn create(&self, key: &str, record: &(impl Serialize + Sync)) -> Result<bool> {
        self.storage
            .put(&self.root.join(key), self.veil_bytes(encode(&versioned(Format::at(key), record))?).into(), false)
            .await
    }

    /// The ids of past runs, newest first.
    pub async fn runs(&self) -> Result<Vec<String>> {
        let folders = self.storage.children(&self.root.join("runs"), "").await?.folders;
        let mut runs: Vec<_> = folders.iter().map(|folder| folder.trim_end_matches('/').to_owned()).collect();
        runs.sort_by(|a, b| b.cmp(a));
        Ok(runs)
    }

    /// Only a run that did not come as far as its page can have left any.
    pub async fn remove_drafts_of_killed_run(&self) {
        if !self.root.is_local() {
            return;
        }
        let Some(last) = self.runs().await.unwrap_or_default().into_iter().next() else { return };
        if matches!(self.storage.size(&self.root.join(&page_key(&last))).await, Ok(None)) {
            remove_drafts(&self.root).await;
        }
    }

    /// `None` while the run is under way, or if it was killed.
    pub async fn report(&self, run: &str) -> Result<Option<RunReport>> {
        check_id("run", run)?;
        self.load(&report_key(run)).await
    }
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::Failed(format!("cannot encode a record: {error}")))
}
