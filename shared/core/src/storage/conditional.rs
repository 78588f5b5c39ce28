//! Writes that replace an object only if nobody has changed it since it was read.

use async_trait::async_trait;
use bytes::Bytes;

use super::{Location, Protection};
use crate::Result;

#[async_trait]
pub trait Conditional: Send + Sync {
    /// A small object with its ETag. `None` if it does not exist.
    async fn get_with_etag(&self, at: &Location) -> Result<Option<(Bytes, String)>>;

    /// Writes if the object still has `etag` or, with none, does not exist. Answers with the new ETag if it did.
    async fn put_if(
        &self,
        at: &Location,
        body: Bytes,
        etag: Option<&str>,
        protection: &Protection,
    ) -> Result<Option<String>>;
}
