//! Writes that replace an object only if nobody has changed it since it was read.

use async_trait::async_trait;
use aws_sdk_s3::error::ProvideErrorMetadata;
use bytes::Bytes;

use super::s3::{S3, bucket};
use super::s3_writes::Condition;
use super::{Location, Protection};
use crate::aws::describe;
use crate::{Cause, Error, Result};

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

/// These do not wait for a turn among the other requests, so that a busy run still renews its leases in time.
#[async_trait]
impl Conditional for S3 {
    async fn get_with_etag(&self, at: &Location) -> Result<Option<(Bytes, String)>> {
        let failed = |cause: Cause| Error::request(format!("read {at}"), cause);
        let reply = match self.client(at).await.get_object().bucket(bucket(at)).key(at.key()).send().await {
            Err(error) if error.code() == Some("NoSuchKey") => return Ok(None),
            reply => reply.map_err(|error| failed(describe(&error)))?,
        };
        let etag = reply.e_tag.ok_or_else(|| failed("the reply has no ETag".into()))?;
        let body = reply.body.collect().await.map_err(|error| failed(error.to_string().into()))?;
        Ok(Some((body.into_bytes(), etag)))
    }

    async fn put_if(
        &self,
        at: &Location,
        body: Bytes,
        etag: Option<&str>,
        protection: &Protection,
    ) -> Result<Option<String>> {
        let failed = |cause: Cause| Error::request(format!("write {at}"), cause);
        match self.put_object(at, body, protection, etag.map_or(Condition::Absent, Condition::Unchanged)).await {
            Ok(reply) => reply.e_tag.map(Some).ok_or_else(|| failed("the reply has no ETag".into())),
            Err(error) => match error.code() {
                Some("PreconditionFailed" | "ConditionalRequestConflict" | "NoSuchKey") => Ok(None),
                _ => Err(failed(describe(&error))),
            },
        }
    }
}
