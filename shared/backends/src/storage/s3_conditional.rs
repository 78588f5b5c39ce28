//! Conditional writes on S3.

use async_trait::async_trait;
use aws_sdk_s3::error::ProvideErrorMetadata;
use bytes::Bytes;
use lakesweep_core::storage::{Conditional, Protection};
use lakesweep_core::{Cause, Error, Location, Result};

use super::s3::{S3, bucket};
use super::s3_writes::Condition;
use crate::aws::describe;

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
