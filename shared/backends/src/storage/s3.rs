//! Amazon S3.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::ResponseChecksumValidation;
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::types::{Delete, EncodingType, ObjectIdentifier};
use bytes::Bytes;
use lakesweep_core::policy::Class;
use lakesweep_core::storage::{
    Bucket, Encryption, LARGEST_WHOLE, Object, Page, Part, Protection, Removal, TOO_LARGE, Target, Upload, Versions,
};
use lakesweep_core::{Cause, Error, Failure, Location, Result, Storage, patience};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::sync::OnceCell;

use super::pace::Pace;
use super::routes::{Access, Route, Routes};
use super::s3_writes::Condition;
use crate::aws::{self, Meter, Patience, answered, describe, unrationed};

#[derive(Default)]
pub struct S3 {
    client: OnceCell<Client>,
    routes: Arc<Routes>,
    pub(super) pace: Pace,
    /// The encryption that each bucket has turned out to demand.
    pub(super) demands: Mutex<HashMap<String, Encryption>>,
}

impl S3 {
    pub fn with_routes(routes: Arc<Routes>) -> Self {
        Self { routes, ..Self::default() }
    }

    fn connect(&self, shared: &SdkConfig) -> Client {
        let redirected = shared.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
        let config = aws_sdk_s3::config::Builder::from(shared)
            .interceptor(Meter::S3)
            .interceptor(self.pace.clone())
            .interceptor(Patience)
            .retry_classifier(Patience)
            .retry_partition(unrationed())
            .force_path_style(redirected)
            // Some servers send the whole object's checksum with a part of it.
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        Client::from_conf(config.build())
    }

    async fn client_with(&self, access: Option<Arc<Access>>) -> Client {
        match access {
            Some(access) => access.client.get_or_init(|| self.connect(&access.config)).clone(),
            None => self.client.get_or_init(|| async { self.connect(aws::config().await) }).await.clone(),
        }
    }

    /// For reading, writing, listing and deleting objects.
    pub(super) async fn client(&self, at: &Location) -> Client {
        let Route { account, vended } = self.routes.to(at);
        self.client_with(vended.or(account)).await
    }

    /// For tags, versions and the bucket's settings.
    pub(crate) async fn account_client(&self, at: &Location) -> Client {
        self.client_with(self.routes.to(at).account).await
    }

    /// Whether the place is reached only with keys that a catalog hands out for objects.
    pub(super) fn is_vended(&self, at: &Location) -> bool {
        self.routes.to(at).vended.is_some()
    }

    pub(super) async fn fetch(
        &self,
        at: &Location,
        version: Option<&str>,
        range: Option<Range<u64>>,
    ) -> Result<Option<Bytes>> {
        let largest = if range.is_some() { u64::MAX } else { LARGEST_WHOLE };
        let range = range.map(|range| format!("bytes={}-{}", range.start, range.end.saturating_sub(1)));
        let client = if version.is_some() { self.account_client(at).await } else { self.client(at).await };
        let request = client.get_object().bucket(bucket(at)).key(at.key()).set_range(range);
        let request = request.set_version_id(version.map(str::to_owned));
        // The SDK retries a request, but not a body that breaks off.
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.pace.run(request.clone().send()).await? {
                Ok(reply) if reply.content_length().unwrap_or(0).unsigned_abs() > largest => {
                    return Err(Error::unreadable(at, TOO_LARGE));
                }
                Ok(reply) => match reply.body.collect().await {
                    Ok(body) => return Ok(Some(body.into_bytes())),
                    Err(error) if attempts == 3 => return Err(Error::request(format!("read {at}"), error.to_string())),
                    Err(_) => {}
                },
                Err(error) if matches!(error.code(), Some("NoSuchKey" | "NoSuchVersion")) => return Ok(None),
                Err(error) if error.code() == Some("InvalidRange") => return Ok(Some(Bytes::new())),
                Err(error) => return Err(Error::request(format!("read {at}"), describe(&error))),
            }
        }
    }

    /// One request. Answers with the errors by full key; the reply is 200 even when every key failed.
    async fn delete_once(&self, root: &Location, targets: &[&Target]) -> Result<HashMap<String, Cause>, Cause> {
        let objects = targets.iter().map(|target| {
            ObjectIdentifier::builder().key(&target.key).set_e_tag(target.unless_changed.clone()).build()
        });
        let objects = objects.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
        let delete = Delete::builder().set_objects(Some(objects)).quiet(true).build().map_err(|e| e.to_string())?;
        let request = self.client(root).await.delete_objects().bucket(bucket(root)).delete(delete);
        let reply = self.pace.run(request.send()).await.map_err(|error| error.to_string())?;
        let reply = reply.map_err(|error| describe(&error))?;
        let mut errors = HashMap::new();
        for error in reply.errors().iter().filter(|error| error.code() != Some("NoSuchKey")) {
            let cause = answered(error.code().unwrap_or("Error"), error.message());
            match error.key() {
                Some(key) if targets.iter().any(|sent| sent.key == key) => errors.insert(key.to_owned(), cause),
                // We cannot tell which key is meant, so none counts as deleted.
                _ => return Err(cause),
            };
        }
        Ok(errors)
    }

    async fn delete_with_retries(&self, root: &Location, mut targets: Vec<&Target>) -> HashMap<String, Cause> {
        let (mut pauses, mut errors) = (patience::pauses(), HashMap::new());
        while !targets.is_empty() {
            match self.delete_once(root, &targets).await {
                Ok(latest) => errors.extend(latest),
                Err(cause) => {
                    errors.extend(targets.iter().map(|target| (target.key.clone(), cause.clone())));
                    break;
                }
            }
            let passing = |cause: &Cause| cause.kind == Failure::Busy;
            let sent = targets.len();
            targets.retain(|target| errors.get(&target.key).is_some_and(passing));
            if targets.len() < sent {
                pauses = patience::pauses();
            }
            let Some(pause) = pauses.next() else { break };
            if !targets.is_empty() {
                self.pace.slow_down();
                errors.retain(|_, cause| !passing(cause));
                tokio::time::sleep(pause).await;
            }
        }
        errors
    }
}

pub(super) fn bucket(location: &Location) -> &str {
    location.bucket().unwrap_or_default()
}

pub(super) fn decode(key: &str, encoded: bool) -> Option<String> {
    if !encoded {
        return Some(key.to_owned());
    }
    percent_decode_str(&key.replace('+', " ")).decode_utf8().ok().map(Into::into)
}

#[async_trait]
impl Storage for S3 {
    async fn get(&self, at: &Location, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        self.fetch(at, None, range).await
    }

    async fn size(&self, at: &Location) -> Result<Option<u64>> {
        match self.pace.run(self.client(at).await.head_object().bucket(bucket(at)).key(at.key()).send()).await? {
            Ok(reply) => Ok(Some(reply.content_length().unwrap_or(0).unsigned_abs())),
            Err(error) if error.raw_response().is_some_and(|reply| reply.status().as_u16() == 404) => Ok(None),
            Err(error) => Err(Error::request(format!("read {at}"), describe(&error))),
        }
    }

    async fn protection(&self, at: &Location) -> Result<Protection> {
        self.protection_of(at, None).await
    }

    async fn begin_upload(&self, at: &Location, protection: &Protection) -> Result<Option<Box<dyn Upload>>> {
        Ok(Some(Box::new(self.multipart(at, protection).await?)))
    }

    async fn put_protected(&self, at: &Location, body: Bytes, overwrite: bool, like: &Protection) -> Result<bool> {
        match self.put_object(at, body, like, if overwrite { Condition::Always } else { Condition::Absent }).await {
            Ok(_) => Ok(true),
            Err(error) if !overwrite && error.code() == Some("PreconditionFailed") => Ok(false),
            Err(error) => Err(Error::request(format!("write {at}"), describe(&error))),
        }
    }

    async fn list(&self, root: &Location, part: Part) -> Result<Page> {
        if root.is_table_bucket() {
            return Err(Error::Skipped("S3 Tables lets nobody list a table's files".into()));
        }
        let prefix = root.prefix();
        let failed = |cause: Cause| Error::request(format!("list {}", root.join(&part.folder)), cause);
        let request = self.client(root).await.list_objects_v2().bucket(bucket(root)).encoding_type(EncodingType::Url);
        let after = part.after.as_ref().filter(|_| part.token.is_none());
        let request = request
            .prefix(format!("{prefix}{}", part.folder))
            .set_delimiter(part.shallow.then(|| "/".to_owned()))
            .set_start_after(after.map(|after| format!("{prefix}{after}")))
            .set_continuation_token(part.token.clone());
        let reply = self.pace.run(request.send()).await?.map_err(|error| failed(describe(&error)))?;

        let encoded = reply.encoding_type() == Some(&EncodingType::Url);
        let relative = |key: Option<&str>| {
            let decoded = key.and_then(|key| decode(key, encoded)).filter(|key| key.starts_with(&prefix));
            decoded
                .map(|mut key| key.split_off(prefix.len()))
                .ok_or_else(|| failed(format!("unexpected key {key:?}").into()))
        };
        let mut page = Page::default();
        for folder in reply.common_prefixes() {
            page.folders.push(relative(folder.prefix())?);
        }
        for object in reply.contents() {
            let key = relative(object.key())?;
            if part.until.as_ref().is_some_and(|until| key > *until) {
                return Ok(page);
            }
            // Consoles and Hadoop leave these to stand for folders.
            if key.is_empty() || key.ends_with('/') || key.ends_with("_$folder$") {
                page.markers.extend((key.ends_with('/') && object.size() == Some(0)).then_some(key));
                continue;
            }
            let modified_ms = object.last_modified().and_then(|time| time.to_millis().ok()).unwrap_or(i64::MAX);
            page.objects.push(Object {
                key,
                size: object.size().unwrap_or(0).unsigned_abs(),
                modified_ms,
                link: false,
                etag: object.e_tag.clone(),
                class: object.storage_class().and_then(|class| Class::of_object(class.as_str())),
            });
        }
        if reply.is_truncated() == Some(true) {
            let token = reply.next_continuation_token.ok_or_else(|| failed("a page has no continuation".into()))?;
            page.rest.push(Part { token: Some(token), ..part });
        }
        Ok(page)
    }

    async fn delete(&self, root: &Location, mut targets: Vec<Target>) -> Vec<Removal> {
        let prefix = root.prefix();
        targets.iter_mut().for_each(|target| target.key.insert_str(0, &prefix));
        // XML cannot carry control characters, and one such key would spoil the whole batch.
        let (odd, plain): (Vec<_>, Vec<_>) =
            targets.iter().partition(|target| target.key.chars().any(char::is_control));
        let mut errors = self.delete_with_retries(root, plain).await;
        for Target { key, unless_changed } in odd {
            let request = self.client(root).await.delete_object().bucket(bucket(root)).key(key);
            if let Err(error) = request.set_if_match(unless_changed.clone()).send().await
                && error.code() != Some("NoSuchKey")
            {
                errors.insert(key.clone(), describe(&error));
            }
        }
        let settle = |target: &Target| match errors.remove(&target.key) {
            Some(cause) if cause.kind == Failure::Changed => Removal::Changed,
            Some(cause) => Removal::Failed(cause),
            None => Removal::Done,
        };
        targets.iter().map(settle).collect()
    }

    async fn keeps_versions(&self, root: &Location) -> Result<bool> {
        if !self.is_enabled(root).await? {
            return Ok(false);
        }
        let bucket = Bucket { versioned: true, rules: self.lifecycle_rules(root).await? };
        Ok(bucket.noncurrent_days(&root.prefix(), None).is_none())
    }

    async fn bucket(&self, at: &Location) -> Result<Bucket> {
        Ok(Bucket { versioned: self.is_versioned(at).await?, rules: self.lifecycle_rules(at).await? })
    }
}
