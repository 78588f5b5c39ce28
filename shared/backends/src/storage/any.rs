//! One storage for every location.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use lakesweep_core::storage::{Bucket, Conditional, Page, Part, Protection, Removal, Target, Tiers, Upload, Versions};
use lakesweep_core::{Location, Result, Storage};

use super::local::Local;
use super::routes::Routes;
use super::s3::S3;

/// Sends each call to S3 or to local disk, as its location says.
#[derive(Default)]
pub struct AnyStorage {
    s3: S3,
}

impl AnyStorage {
    pub fn with_routes(routes: Arc<Routes>) -> Self {
        Self { s3: S3::with_routes(routes) }
    }

    fn of(&self, location: &Location) -> &dyn Storage {
        if location.is_local() { &Local } else { &self.s3 }
    }
}

#[async_trait]
impl Storage for AnyStorage {
    async fn get(&self, at: &Location, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        self.of(at).get(at, range).await
    }

    async fn size(&self, at: &Location) -> Result<Option<u64>> {
        self.of(at).size(at).await
    }

    async fn protection(&self, at: &Location) -> Result<Protection> {
        self.of(at).protection(at).await
    }

    async fn put_protected(&self, at: &Location, body: Bytes, overwrite: bool, like: &Protection) -> Result<bool> {
        self.of(at).put_protected(at, body, overwrite, like).await
    }

    async fn begin_upload(&self, at: &Location, protection: &Protection) -> Result<Option<Box<dyn Upload>>> {
        self.of(at).begin_upload(at, protection).await
    }

    async fn list(&self, root: &Location, part: Part) -> Result<Page> {
        self.of(root).list(root, part).await
    }

    async fn describe(&self, root: &Location, names: Vec<String>) -> Result<Page> {
        self.of(root).describe(root, names).await
    }

    #[allow(clippy::disallowed_methods)]
    async fn delete(&self, root: &Location, targets: Vec<Target>) -> Vec<Removal> {
        self.of(root).delete(root, targets).await
    }

    async fn keeps_versions(&self, root: &Location) -> Result<bool> {
        self.of(root).keeps_versions(root).await
    }

    async fn bucket(&self, at: &Location) -> Result<Bucket> {
        self.of(at).bucket(at).await
    }

    fn tiers(&self) -> Option<&dyn Tiers> {
        Some(&self.s3)
    }

    fn conditional(&self) -> Option<&dyn Conditional> {
        Some(&self.s3)
    }

    fn versions(&self, root: &Location) -> Option<&dyn Versions> {
        if root.is_local() || root.is_table_bucket() { None } else { Some(&self.s3) }
    }
}
