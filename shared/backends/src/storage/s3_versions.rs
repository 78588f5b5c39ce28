//! The versions of objects on S3.

use std::ops::Range;

use async_trait::async_trait;
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::{BucketVersioningStatus, EncodingType, ObjectLockLegalHoldStatus, ReplicationRuleStatus};
use bytes::Bytes;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use lakesweep_core::policy::Class;
use lakesweep_core::storage::{Marker, Protection, Removal, Version, VersionPage, Versions};
use lakesweep_core::{Cause, Error, Location, Result, clock};

use super::s3::{S3, bucket, decode};
use crate::aws::describe;

const PARALLEL_DELETES: usize = 32;

impl S3 {
    async fn versioning(&self, root: &Location) -> Result<Option<BucketVersioningStatus>> {
        let reply = self.account_client(root).await.get_bucket_versioning().bucket(bucket(root)).send().await;
        let action = format!("read the settings of bucket {} (s3:GetBucketVersioning)", bucket(root));
        Ok(reply.map_err(|error| Error::request(action, describe(&error)))?.status)
    }
}

#[async_trait]
impl Versions for S3 {
    async fn is_versioned(&self, root: &Location) -> Result<bool> {
        Ok(self.versioning(root).await?.is_some())
    }

    async fn is_enabled(&self, root: &Location) -> Result<bool> {
        Ok(self.versioning(root).await? == Some(BucketVersioningStatus::Enabled))
    }

    async fn list_versions(&self, root: &Location, prefix: &str, after: Option<Marker>) -> Result<VersionPage> {
        let failed =
            |cause: Cause| Error::request(format!("list the versions in {root} (s3:ListBucketVersions)"), cause);
        let (top, (key, id)) = (root.prefix(), after.unzip());
        let request = self
            .account_client(root)
            .await
            .list_object_versions()
            .bucket(bucket(root))
            .encoding_type(EncodingType::Url);
        let request = request.prefix(format!("{top}{prefix}")).set_key_marker(key).set_version_id_marker(id.flatten());
        let reply = self.pace.run(request.send()).await?.map_err(|error| failed(describe(&error)))?;

        let encoded = reply.encoding_type() == Some(&EncodingType::Url);
        let full = |key: Option<&str>| {
            let key = key.and_then(|key| decode(key, encoded)).filter(|key| key.starts_with(&top));
            key.ok_or_else(|| failed("a key is missing or lies elsewhere".into()))
        };
        let marker = |key, id: Option<&str>, time: Option<&DateTime>, is_latest: Option<bool>| {
            Ok::<_, Error>(Version {
                key: full(key)?.split_off(top.len()),
                id: id.unwrap_or("null").to_owned(),
                size: 0,
                modified_ms: time.and_then(|time| time.to_millis().ok()).unwrap_or(i64::MAX),
                is_latest: is_latest.unwrap_or(true),
                is_marker: true,
                class: None,
            })
        };
        let mut page = VersionPage::default();
        for each in reply.versions() {
            page.versions.push(Version {
                size: each.size().unwrap_or(0).unsigned_abs(),
                is_marker: false,
                class: each.storage_class().and_then(|class| Class::of_object(class.as_str())),
                ..marker(each.key(), each.version_id(), each.last_modified(), each.is_latest())?
            });
        }
        for each in reply.delete_markers() {
            page.versions.push(marker(each.key(), each.version_id(), each.last_modified(), each.is_latest())?);
        }
        if reply.is_truncated() == Some(true) {
            page.next = Some((full(reply.next_key_marker())?, reply.next_version_id_marker.clone()));
        }
        Ok(page)
    }

    async fn get_version(&self, at: &Location, id: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        self.fetch(at, Some(id), range).await
    }

    async fn protection_of_version(&self, at: &Location, id: &str) -> Result<Protection> {
        self.protection_of(at, Some(id)).await
    }

    async fn copy_version(&self, at: &Location, id: &str) -> Result<()> {
        self.copy_onto_itself(at, id).await
    }

    async fn delete_versions(&self, root: &Location, versions: Vec<(String, String)>) -> Vec<Removal> {
        let client = &self.account_client(root).await;
        let delete = |(key, id): (String, String)| async move {
            let request = client.delete_object().bucket(bucket(root)).key(root.prefix() + &key).version_id(id);
            match self.pace.run(request.send()).await {
                Ok(Ok(_)) => Removal::Done,
                Ok(Err(error)) if error.code() == Some("NoSuchVersion") => Removal::Done,
                Ok(Err(error)) => Removal::Failed(describe(&error)),
                Err(error) => Removal::Failed(error.to_string().into()),
            }
        };
        stream::iter(versions).map(delete).buffered(PARALLEL_DELETES).collect().await
    }

    async fn lock(&self, at: &Location, id: &str) -> Option<String> {
        let request = self.account_client(at).await.head_object().bucket(bucket(at)).key(at.key()).version_id(id);
        let reply = self.pace.run(request.send()).await.ok()?.ok()?;
        if reply.object_lock_legal_hold_status() == Some(&ObjectLockLegalHoldStatus::On) {
            return Some("an Object Lock legal hold".to_owned());
        }
        let until = Timestamp::from_second(reply.object_lock_retain_until_date()?.secs()).ok()?;
        (until > clock::now()).then(|| format!("Object Lock until {until}"))
    }

    async fn replicas(&self, root: &Location) -> Result<Vec<String>> {
        let rules = match self.account_client(root).await.get_bucket_replication().bucket(bucket(root)).send().await {
            Ok(reply) => reply.replication_configuration.map(|all| all.rules).unwrap_or_default(),
            Err(error) if error.code() == Some("ReplicationConfigurationNotFoundError") => Vec::new(),
            Err(error) => {
                return Err(Error::request(format!("read the replication of {}", bucket(root)), describe(&error)));
            }
        };
        let enabled = rules.into_iter().filter(|rule| rule.status == ReplicationRuleStatus::Enabled);
        Ok(enabled.filter_map(|rule| Some(rule.destination?.bucket)).collect())
    }
}
