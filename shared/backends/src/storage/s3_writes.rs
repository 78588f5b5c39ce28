//! Writing to S3: whole objects and parts, under the encryption that the object or its bucket asks for.

use async_trait::async_trait;
use aws_sdk_s3::Client;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::put_object::{PutObjectError, PutObjectOutput};
use aws_sdk_s3::types::{
    ChecksumAlgorithm, CompletedMultipartUpload, CompletedPart, ServerSideEncryption, TaggingDirective,
};
use bytes::Bytes;
use lakesweep_core::storage::{Encryption, Protection, Tags, Upload};
use lakesweep_core::{Cause, Error, Location, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::task::JoinSet;

use super::s3::{S3, bucket};
use crate::aws::{self, describe};

const PARALLEL_PARTS: usize = 4;

/// What must hold of the object that is there, for a write to go ahead.
#[derive(Clone, Copy)]
pub enum Condition<'a> {
    Always,
    Absent,
    /// It still has this ETag.
    Unchanged(&'a str),
}

fn tagging(tags: &Tags) -> Option<String> {
    let escaped = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    let pairs: Vec<_> = tags.iter().map(|(key, value)| format!("{}={}", escaped(key), escaped(value))).collect();
    Some(pairs.join("&")).filter(|query| !query.is_empty())
}

/// The SDK's builders for the kinds of write have these methods, and no trait in common.
macro_rules! protected {
    ($request:expr, $protection:expr, $encryption:expr) => {
        $request
            .set_tagging(tagging(&$protection.tags))
            .set_storage_class($protection.class.as_deref().map(Into::into))
            .set_server_side_encryption($encryption.as_ref().map(|own| own.algorithm.as_str().into()))
            .set_ssekms_key_id($encryption.as_ref().and_then(|own| own.kms_key.clone()))
            .set_bucket_key_enabled($encryption.as_ref().map(|own| own.bucket_key).filter(|enabled| *enabled))
    };
}

fn with_time_for(body: &Bytes) -> aws_sdk_s3::config::Builder {
    aws_sdk_s3::Config::builder().timeout_config(aws::timeouts(body.len()))
}

impl S3 {
    /// What a bucket that refuses a write with no encryption header may be asking for. None is weaker than the bucket's
    /// default, since the refusal may as well mean that we may not use its key.
    async fn likely_demands(&self, at: &Location) -> Vec<Encryption> {
        let named = |algorithm: &ServerSideEncryption, kms_key| Encryption {
            algorithm: algorithm.as_str().to_owned(),
            kms_key,
            bucket_key: false,
        };
        if let Some(key) = std::env::var("LAKESWEEP_KMS_KEY").ok().filter(|key| !key.is_empty()) {
            return vec![named(&ServerSideEncryption::AwsKms, Some(key))];
        }
        let rules = match self.account_client(at).await.get_bucket_encryption().bucket(bucket(at)).send().await {
            Ok(reply) => reply.server_side_encryption_configuration.map(|all| all.rules).unwrap_or_default(),
            Err(error) if error.code() == Some("ServerSideEncryptionConfigurationNotFoundError") => Vec::new(),
            Err(_) => return Vec::new(),
        };
        let default = rules.into_iter().find_map(|rule| rule.apply_server_side_encryption_by_default);
        match default.filter(|default| default.sse_algorithm != ServerSideEncryption::Aes256) {
            Some(default) => vec![named(&default.sse_algorithm, default.kms_master_key_id)],
            None => vec![named(&ServerSideEncryption::Aes256, None), named(&ServerSideEncryption::AwsKms, None)],
        }
    }

    /// Sends a write under the object's own encryption or, where it has none, under whatever the bucket demands.
    async fn encrypted<T, E: ProvideErrorMetadata, Sent: Future<Output = Result<T, E>>>(
        &self,
        at: &Location,
        protection: &Protection,
        send: impl Fn(Option<Encryption>) -> Sent,
    ) -> Result<T, E> {
        let demands = || self.demands.lock();
        let is_denied = |reply: &Result<T, E>| reply.as_ref().is_err_and(|error| error.code() == Some("AccessDenied"));
        let known = protection.encryption.clone().or_else(|| demands().get(bucket(at)).cloned());
        let first = send(known).await;
        if !is_denied(&first) || protection.encryption.is_some() {
            return first;
        }
        for encryption in self.likely_demands(at).await {
            let reply = send(Some(encryption.clone())).await;
            if !is_denied(&reply) {
                demands().insert(bucket(at).to_owned(), encryption);
                return reply;
            }
        }
        first
    }

    pub(super) async fn put_object(
        &self,
        at: &Location,
        body: Bytes,
        protection: &Protection,
        condition: Condition<'_>,
    ) -> Result<PutObjectOutput, SdkError<PutObjectError>> {
        let client = self.client(at).await;
        let send = |encryption: Option<Encryption>| {
            let request = client.put_object().bucket(bucket(at)).key(at.key()).body(body.clone().into());
            let request = match condition {
                Condition::Always => request,
                Condition::Absent => request.if_none_match("*"),
                Condition::Unchanged(etag) => request.if_match(etag),
            };
            protected!(request, protection, encryption).customize().config_override(with_time_for(&body)).send()
        };
        self.encrypted(at, protection, send).await
    }

    pub(super) async fn copy_onto_itself(&self, at: &Location, version: &str) -> Result<()> {
        let (client, protection) = (self.account_client(at).await, self.protection_of(at, Some(version)).await?);
        let escaped = |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let key: Vec<_> = at.key().split('/').map(escaped).collect();
        let source = format!("{}/{}?versionId={}", bucket(at), key.join("/"), escaped(version));
        let send = |encryption: Option<Encryption>| {
            let request = client.copy_object().bucket(bucket(at)).key(at.key()).copy_source(&source);
            protected!(request.tagging_directive(TaggingDirective::Replace), protection, encryption).send()
        };
        self.encrypted(at, &protection, send).await.map(drop).map_err(|error| failed(at, describe(&error)))
    }

    pub(super) async fn multipart(&self, at: &Location, protection: &Protection) -> Result<Multipart> {
        let client = self.client(at).await;
        let send = |encryption: Option<Encryption>| {
            let request = client.create_multipart_upload().bucket(bucket(at)).key(at.key());
            protected!(request.checksum_algorithm(ChecksumAlgorithm::Crc32), protection, encryption).send()
        };
        let reply = self.encrypted(at, protection, send).await.map_err(|error| failed(at, describe(&error)))?;
        let id = reply.upload_id.ok_or_else(|| failed(at, "the reply names no upload".into()))?;
        Ok(Multipart {
            client: client.clone(),
            at: at.clone(),
            id: Some(id),
            sending: JoinSet::new(),
            sent: Vec::new(),
        })
    }

    pub(super) async fn protection_of(&self, at: &Location, version: Option<&str>) -> Result<Protection> {
        let reply = self.head(at, version).await?;
        let algorithm = reply.server_side_encryption.filter(|algorithm| *algorithm != ServerSideEncryption::Aes256);
        let encryption = algorithm.map(|algorithm| Encryption {
            algorithm: algorithm.as_str().to_owned(),
            kms_key: reply.ssekms_key_id,
            bucket_key: reply.bucket_key_enabled.unwrap_or(false),
        });
        let tags = if reply.tag_count.unwrap_or(0) > 0 { self.tags_of(at, version).await? } else { None };
        let class = reply.storage_class.map(|class| class.as_str().to_owned()).filter(|class| class != "STANDARD");
        Ok(Protection { encryption, tags: tags.unwrap_or_default(), class, mode: None })
    }
}

fn failed(at: &Location, cause: Cause) -> Error {
    Error::request(format!("write {at}"), cause)
}

pub struct Multipart {
    client: Client,
    at: Location,
    /// `None` once there is nothing to abort.
    id: Option<String>,
    sending: JoinSet<Result<CompletedPart>>,
    sent: Vec<CompletedPart>,
}

impl Multipart {
    async fn wait_until_sending(&mut self, at_most: usize) -> Result<()> {
        while self.sending.len() > at_most
            && let Some(part) = self.sending.join_next().await
        {
            self.sent.push(part??);
        }
        Ok(())
    }
}

#[async_trait]
impl Upload for Multipart {
    async fn add(&mut self, part: Bytes) -> Result<()> {
        self.wait_until_sending(PARALLEL_PARTS - 1).await?;
        let (at, number) = (self.at.clone(), (self.sent.len() + self.sending.len() + 1) as i32);
        let request = self.client.upload_part().bucket(bucket(&at)).key(at.key()).set_upload_id(self.id.clone());
        let request = request.part_number(number).checksum_algorithm(ChecksumAlgorithm::Crc32);
        let request = request.body(part.clone().into()).customize().config_override(with_time_for(&part));
        self.sending.spawn(async move {
            let reply = request.send().await.map_err(|error| failed(&at, describe(&error)))?;
            let part = CompletedPart::builder().part_number(number).set_e_tag(reply.e_tag);
            Ok(part.set_checksum_crc32(reply.checksum_crc32).build())
        });
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        self.wait_until_sending(0).await?;
        self.sent.sort_by_key(CompletedPart::part_number);
        let parts = CompletedMultipartUpload::builder().set_parts(Some(std::mem::take(&mut self.sent))).build();
        let request = self.client.complete_multipart_upload().bucket(bucket(&self.at)).key(self.at.key());
        let reply = request.set_upload_id(self.id.clone()).multipart_upload(parts).send().await;
        reply.map_err(|error| failed(&self.at, describe(&error)))?;
        self.id = None;
        Ok(())
    }
}

/// The parts of an unfinished upload are stored and paid for, and no listing shows them.
impl Drop for Multipart {
    fn drop(&mut self) {
        if let (Some(id), Ok(runtime)) = (self.id.take(), tokio::runtime::Handle::try_current()) {
            let request = self.client.abort_multipart_upload().bucket(bucket(&self.at)).key(self.at.key());
            runtime.spawn(request.upload_id(id).send());
        }
    }
}
