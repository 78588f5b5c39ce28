//! Object tags and restores on S3.

use async_trait::async_trait;
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::operation::head_object::HeadObjectOutput;
use aws_sdk_s3::types::{GlacierJobParameters, RestoreRequest, Tag, Tagging, Tier};
use lakesweep_core::policy::Class;
use lakesweep_core::storage::{Offline, Speed, Tags, Thaw, Tiers};
use lakesweep_core::{Cause, Error, Location, Result};

use super::s3::{S3, bucket};
use crate::aws::describe;

impl S3 {
    pub(super) async fn head(&self, at: &Location, version: Option<&str>) -> Result<HeadObjectOutput> {
        let client = if version.is_some() { self.account_client(at).await } else { self.client(at).await };
        let request = client.head_object().bucket(bucket(at)).key(at.key());
        let request = request.set_version_id(version.map(str::to_owned));
        self.pace.run(request.send()).await?.map_err(|error| Error::request(format!("read {at}"), describe(&error)))
    }

    pub(super) async fn tags_of(&self, at: &Location, version: Option<&str>) -> Result<Option<Tags>> {
        let request = self.account_client(at).await.get_object_tagging().bucket(bucket(at)).key(at.key());
        let request = request.set_version_id(version.map(str::to_owned));
        match self.pace.run(request.send()).await? {
            Ok(reply) => Ok(Some(reply.tag_set.into_iter().map(|tag| (tag.key, tag.value)).collect())),
            Err(error) if error.code() == Some("NoSuchKey") => Ok(None),
            Err(error) => Err(Error::request(format!("read the tags of {at} (s3:GetObjectTagging)"), describe(&error))),
        }
    }
}

#[async_trait]
impl Tiers for S3 {
    async fn tags(&self, at: &Location) -> Result<Option<Tags>> {
        if at.is_table_bucket() {
            return Ok(None);
        }
        match self.tags_of(at, None).await {
            // Whoever works with a catalog's keys may have none of their own, and those show no tags.
            Err(_) if self.is_vended(at) && self.head(at, None).await?.tag_count.unwrap_or(0) == 0 => Ok(None),
            tags => tags,
        }
    }

    async fn set_tags(&self, at: &Location, tags: Tags) -> Result<bool> {
        if tags.is_empty() {
            let request = self.account_client(at).await.delete_object_tagging().bucket(bucket(at)).key(at.key());
            return match self.pace.run(request.send()).await? {
                Err(error) if error.code() != Some("NoSuchKey") => {
                    Err(Error::request(format!("untag {at} (s3:DeleteObjectTagging)"), describe(&error)))
                }
                reply => Ok(reply.is_ok()),
            };
        }
        let failed = |cause: Cause| Error::request(format!("tag {at} (s3:PutObjectTagging)"), cause);
        let tags =
            tags.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect::<Result<_, _>>();
        let tagging = tags
            .and_then(|tags| Tagging::builder().set_tag_set(Some(tags)).build())
            .map_err(|error| failed(error.to_string().into()))?;
        let request =
            self.account_client(at).await.put_object_tagging().bucket(bucket(at)).key(at.key()).tagging(tagging);
        match self.pace.run(request.send()).await? {
            Err(error) if error.code() != Some("NoSuchKey") => Err(failed(describe(&error))),
            reply => Ok(reply.is_ok()),
        }
    }

    async fn offline(&self, at: &Location) -> Result<Option<Offline>> {
        let reply = self.head(at, None).await?;
        let class = reply.storage_class().and_then(|class| class.as_str().parse::<Class>().ok());
        let state = match reply.restore() {
            None => Thaw::Archived,
            Some(state) if state.contains("ongoing-request=\"false\"") => Thaw::Readable,
            Some(_) => Thaw::Restoring,
        };
        let size = reply.content_length().unwrap_or(0).unsigned_abs();
        let class = class.filter(|class| class.is_offline() || reply.archive_status().is_some());
        Ok(class.map(|class| Offline { class, size, state }))
    }

    async fn restore(&self, at: &Location, version: Option<&str>, days: Option<u16>, speed: Speed) -> Result<()> {
        let failed = |cause: Cause| Error::request(format!("restore {at} (s3:RestoreObject)"), cause);
        let tier = match speed {
            Speed::Expedited => Tier::Expedited,
            Speed::Standard => Tier::Standard,
            Speed::Bulk => Tier::Bulk,
        };
        let job =
            GlacierJobParameters::builder().tier(tier).build().map_err(|error| failed(error.to_string().into()))?;
        let restore = RestoreRequest::builder().set_days(days.map(i32::from)).glacier_job_parameters(job).build();
        let request =
            self.account_client(at).await.restore_object().bucket(bucket(at)).key(at.key()).restore_request(restore);
        let request = request.set_version_id(version.map(str::to_owned));
        match self.pace.run(request.send()).await? {
            Err(error) if error.code() != Some("RestoreAlreadyInProgress") => Err(failed(describe(&error))),
            _ => Ok(()),
        }
    }
}
