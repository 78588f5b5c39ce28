//! The files that a repair means to put back, and a view of storage in which they are back already.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use lakesweep_core::storage::{Object, Page, Part, Protection, Removal, Target, Version};
use lakesweep_core::{Error, Location, Result, Storage, clock};
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;

use crate::{Approved, Context};

const PARALLEL_COPIES: usize = 32;
/// Where a cut file is saved before it is written over. It is swept as an orphan in its time.
const REMNANTS: &str = "lakesweep-damaged";

#[derive(Clone)]
pub enum Content {
    /// Of a data file or a delete file, which S3 copies.
    LargeVersion(Version),
    Version(Version),
    /// With the file whose protection it takes.
    Written(Bytes, Location),
}

#[derive(Clone)]
pub struct Mend {
    pub content: Content,
    /// Whether there is a file to write over.
    pub replaces: bool,
    pub needs_loss: bool,
}

impl Content {
    fn size(&self) -> u64 {
        match self {
            Self::LargeVersion(version) | Self::Version(version) => version.size,
            Self::Written(bytes, _) => bytes.len() as u64,
        }
    }
}

pub struct Mends {
    storage: Arc<dyn Storage>,
    planned: Mutex<IndexMap<Location, Mend>>,
}

/// Hadoop keeps one beside each file on local disk, and refuses a file that does not match it.
fn hadoop_checksums(body: &[u8]) -> Vec<u8> {
    const CHUNK: u32 = 512;
    let sums = body.chunks(CHUNK as usize).map(crc32fast::hash);
    b"crc\0".iter().copied().chain([CHUNK].into_iter().chain(sums).flat_map(u32::to_be_bytes)).collect()
}

impl Mends {
    pub fn over(storage: Arc<dyn Storage>) -> Self {
        Self { storage, planned: Mutex::default() }
    }

    pub fn planned(&self) -> MutexGuard<'_, IndexMap<Location, Mend>> {
        self.planned.lock()
    }

    fn content(&self, at: &Location) -> Option<Content> {
        self.planned().get(at).map(|mend| mend.content.clone())
    }

    async fn save_remnant(&self, ctx: &Context, approved: &Approved, at: &Location) -> Result<()> {
        let (remnant, protection) = (self.storage.read(at).await?, self.storage.protection(at).await?.in_standard());
        let place = approved.root().join(&format!("{REMNANTS}/{}/{}.damaged", ctx.run, at.name()));
        self.storage.put_protected(&place, remnant, true, &protection).await.map(drop)
    }

    async fn write(&self, at: &Location, mend: &Mend) -> Result<()> {
        let protection = match (&mend.content, self.storage.versions(at)) {
            (Content::LargeVersion(version), Some(versions)) => return versions.copy_version(at, &version.id).await,
            (Content::Version(version), Some(versions)) => versions.protection_of_version(at, &version.id).await?,
            (Content::Written(_, model), _) => self.storage.protection(model).await?,
            _ => Protection::default(),
        };
        let body = (self as &dyn Storage).read(at).await?;
        if let Some(sums) = at.parent().filter(Location::is_local).map(|own| own.join(&format!(".{}.crc", at.name())))
            && self.storage.size(&sums).await?.is_some()
        {
            self.storage.write(&sums, hadoop_checksums(&body)).await?;
        }
        // A Delta writer may have taken the number of a missing commit.
        let is_written = self.storage.put_protected(at, body.clone(), mend.replaces, &protection.in_standard()).await?;
        if is_written || self.storage.read(at).await? == body {
            return Ok(());
        }
        Err(Error::Failed(format!("somebody else has just written {at}; run the repair again")))
    }

    /// Data comes first, so that no metadata returns ahead of its files. Answers whether there was anything to do.
    pub async fn apply(&self, ctx: &Context, approved: &Approved, accepts_loss: bool) -> Result<bool> {
        let mut due = self.planned().clone();
        due.retain(|_, mend| accepts_loss || !mend.needs_loss);
        if due.is_empty() {
            return Ok(false);
        }
        approved.announce(ctx, json!({"put_back": Vec::from_iter(due.keys())})).await?;
        let put_back = async |(at, mend): (&Location, &Mend)| {
            approved.hold_lease(ctx).await?;
            if mend.replaces && matches!(mend.content, Content::Written(..)) {
                self.save_remnant(ctx, approved, at).await?;
            }
            self.write(at, mend).await
        };
        let (data, metadata): (Vec<_>, Vec<_>) =
            due.iter().partition(|(_, mend)| matches!(mend.content, Content::LargeVersion(_)));
        stream::iter(data).map(&put_back).buffer_unordered(PARALLEL_COPIES).try_collect::<()>().await?;
        stream::iter(metadata).then(&put_back).try_collect::<()>().await.map(|()| true)
    }
}

#[async_trait]
impl Storage for Mends {
    async fn get(&self, at: &Location, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        match (self.content(at), self.storage.versions(at)) {
            (Some(Content::Written(bytes, _)), _) => {
                let (range, within) = (range.unwrap_or(0..u64::MAX), |end: u64| end.min(bytes.len() as u64) as usize);
                Ok(Some(bytes.slice(within(range.start)..within(range.end))))
            }
            (Some(Content::LargeVersion(version) | Content::Version(version)), Some(versions)) => {
                versions.get_version(at, &version.id, range).await
            }
            _ => self.storage.get(at, range).await,
        }
    }

    async fn size(&self, at: &Location) -> Result<Option<u64>> {
        if let Some(content) = self.content(at) { Ok(Some(content.size())) } else { self.storage.size(at).await }
    }

    async fn put_protected(&self, at: &Location, _: Bytes, _: bool, _: &Protection) -> Result<bool> {
        Err(Error::Failed(format!("{at} cannot be written during an examination")))
    }

    /// Only a listing of one folder shows the mends, on its last page.
    async fn list(&self, root: &Location, part: Part) -> Result<Page> {
        let (folder, is_shallow) = (part.folder.clone(), part.shallow);
        let mut page = self.storage.list(root, part).await?;
        let planned = self.planned();
        page.objects.retain(|object| !planned.contains_key(&root.join(&object.key)));
        let object = |(at, mend): (&Location, &Mend)| {
            let key = root.relative(&at.to_string())?.into_owned();
            let (size, modified_ms) = (mend.content.size(), clock::now().as_millisecond());
            let is_here = key.strip_prefix(&folder).is_some_and(|name| !name.contains('/'));
            is_here.then_some(Object { key, size, modified_ms, link: false, etag: None, class: None })
        };
        if is_shallow && page.rest.is_empty() {
            page.objects.extend(planned.iter().filter_map(object));
        }
        Ok(page)
    }

    async fn delete(&self, _: &Location, targets: Vec<Target>) -> Vec<Removal> {
        vec![Removal::Failed("nothing is deleted during an examination".into()); targets.len()]
    }

    async fn keeps_versions(&self, root: &Location) -> Result<bool> {
        self.storage.keeps_versions(root).await
    }
}
