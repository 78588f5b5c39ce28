//! The versions of objects, which only S3 has.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Location, Protection, Removal};
use crate::Result;
use crate::policy::Class;
use crate::room::FileList;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    /// Relative to the root that was listed.
    pub key: String,
    pub id: String,
    pub size: u64,
    pub modified_ms: i64,
    pub is_latest: bool,
    pub is_marker: bool,
    pub class: Option<Class>,
}

/// Where a listing of versions goes on: a full key and a version id.
pub type Marker = (String, Option<String>);

#[derive(Debug, Default)]
pub struct VersionPage {
    /// Versions, then delete markers. Within each, a key's newest comes first.
    pub versions: Vec<Version>,
    pub next: Option<Marker>,
}

#[async_trait]
pub trait Versions: Send + Sync {
    /// Whether versioning is on, or ever was.
    async fn is_versioned(&self, root: &Location) -> Result<bool>;

    /// Whether a deleted object stays behind as a version. While versioning is suspended, it may not.
    async fn is_enabled(&self, root: &Location) -> Result<bool>;

    /// One page of the versions whose keys, relative to `root`, start with `prefix`.
    async fn list_versions(&self, root: &Location, prefix: &str, after: Option<Marker>) -> Result<VersionPage>;

    async fn get_version(&self, at: &Location, id: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>>;

    async fn protection_of_version(&self, at: &Location, id: &str) -> Result<Protection>;

    /// Makes a copy of a version the current one, protected as it is.
    async fn copy_version(&self, at: &Location, id: &str) -> Result<()>;

    /// Removes versions or delete markers for good. Each is a key below `root` and an id.
    async fn delete_versions(&self, root: &Location, versions: Vec<(String, String)>) -> Vec<Removal>;

    /// The Object Lock that is in force on a version, in words.
    async fn lock(&self, at: &Location, id: &str) -> Option<String>;

    /// The buckets that this one is replicated to.
    async fn replicas(&self, root: &Location) -> Result<Vec<String>>;
}

impl dyn Versions + '_ {
    pub async fn all(&self, root: &Location, prefix: &str) -> Result<Vec<Version>> {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            let page = self.list_versions(root, prefix, after).await?;
            all.extend(page.versions);
            FileList::Versions.check(all.len())?;
            after = page.next;
            if after.is_none() {
                return Ok(all);
            }
        }
    }

    /// The versions and delete markers of one object.
    pub async fn of(&self, at: &Location) -> Result<Vec<Version>> {
        let Some(folder) = at.parent() else { return Ok(Vec::new()) };
        let mut versions = self.all(&folder, at.name()).await?;
        versions.retain(|version| version.key == at.name());
        Ok(versions)
    }
}
