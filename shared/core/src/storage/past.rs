//! A view of storage in which objects that were deleted or overwritten can still be read.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::{Location, Page, Part, Protection, Removal, Storage, Target, Upload, Version};
use crate::Result;

pub struct Past {
    storage: Arc<dyn Storage>,
    version: Option<String>,
}

impl Past {
    /// Every read is of the version `id`.
    pub fn at(storage: Arc<dyn Storage>, id: String) -> Self {
        Self { storage, version: Some(id) }
    }

    /// A deleted object is read from its newest version. All else is as usual.
    pub fn behind(storage: Arc<dyn Storage>) -> Self {
        Self { storage, version: None }
    }

    async fn newest(&self, at: &Location) -> Result<Option<Version>> {
        let Some(versions) = self.storage.versions(at) else { return Ok(None) };
        Ok(versions.of(at).await?.into_iter().find(|version| !version.is_marker))
    }
}

#[async_trait]
impl Storage for Past {
    async fn get(&self, at: &Location, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let id = match &self.version {
            Some(id) => Some(id.clone()),
            None => match self.storage.get(at, range.clone()).await? {
                Some(bytes) => return Ok(Some(bytes)),
                None => self.newest(at).await?.map(|version| version.id),
            },
        };
        match id.zip(self.storage.versions(at)) {
            Some((id, versions)) => versions.get_version(at, &id, range).await,
            None => Ok(None),
        }
    }

    async fn size(&self, at: &Location) -> Result<Option<u64>> {
        match self.storage.size(at).await? {
            Some(size) => Ok(Some(size)),
            None => Ok(self.newest(at).await?.map(|version| version.size)),
        }
    }

    async fn protection(&self, at: &Location) -> Result<Protection> {
        let hidden = if self.storage.size(at).await?.is_none() { self.newest(at).await? } else { None };
        match hidden.zip(self.storage.versions(at)) {
            Some((version, versions)) => versions.protection_of_version(at, &version.id).await,
            None => self.storage.protection(at).await,
        }
    }

    async fn put_protected(&self, at: &Location, body: Bytes, overwrite: bool, like: &Protection) -> Result<bool> {
        self.storage.put_protected(at, body, overwrite, like).await
    }

    async fn begin_upload(&self, at: &Location, protection: &Protection) -> Result<Option<Box<dyn Upload>>> {
        self.storage.begin_upload(at, protection).await
    }

    async fn list(&self, root: &Location, part: Part) -> Result<Page> {
        self.storage.list(root, part).await
    }

    async fn delete(&self, _: &Location, targets: Vec<Target>) -> Vec<Removal> {
        vec![Removal::Failed("nothing is deleted through a view of the past".into()); targets.len()]
    }

    async fn keeps_versions(&self, root: &Location) -> Result<bool> {
        self.storage.keeps_versions(root).await
    }
}
