//! A file that is stored while it is being written, so that neither memory nor one request has to hold all of it.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::{Location, Protection, Storage};
use crate::Result;

/// S3 takes parts of 5 MiB and more.
const PART_BYTES: usize = 8 << 20;

/// Nothing shows under the file's name until it is finished. One that is dropped before leaves nothing behind.
#[async_trait]
pub trait Upload: Send {
    async fn add(&mut self, part: Bytes) -> Result<()>;

    async fn finish(self: Box<Self>) -> Result<()>;
}

pub struct NewFile {
    storage: Arc<dyn Storage>,
    at: Location,
    protection: Protection,
    waiting: Vec<u8>,
    upload: Option<Box<dyn Upload>>,
}

impl NewFile {
    pub fn new(storage: Arc<dyn Storage>, at: Location, protection: Protection) -> Self {
        Self { storage, at, protection, waiting: Vec::new(), upload: None }
    }

    pub async fn append(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(PART_BYTES / 8) {
            self.waiting.extend_from_slice(piece);
            if self.waiting.len() < PART_BYTES {
                continue;
            }
            if self.upload.is_none() {
                self.upload = self.storage.begin_upload(&self.at, &self.protection).await?;
            }
            if let Some(upload) = &mut self.upload {
                let mut next = Vec::with_capacity(PART_BYTES + PART_BYTES / 8);
                next.extend(self.waiting.drain(PART_BYTES..));
                upload.add(std::mem::replace(&mut self.waiting, next).into()).await?;
            }
        }
        Ok(())
    }

    /// A file smaller than a part takes one request.
    pub async fn finish(self) -> Result<()> {
        let Some(mut upload) = self.upload else {
            return self.storage.put_protected(&self.at, self.waiting.into(), true, &self.protection).await.map(drop);
        };
        if !self.waiting.is_empty() {
            upload.add(self.waiting.into()).await?;
        }
        upload.finish().await
    }
}
