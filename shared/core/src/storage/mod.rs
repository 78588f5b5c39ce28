//! Objects on S3 and on local disk, behind one interface that takes exact keys.

mod bucket;
mod conditional;
mod drafts;
mod location;
mod new_file;
mod past;
mod protection;
mod tiers;
mod versions;

use std::future::ready;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

pub use self::bucket::{Bucket, LifecycleRule, When};
pub use self::conditional::Conditional;
pub use self::drafts::{Draft, is_draft, remove_any_drafts, remove_drafts};
pub use self::location::{Location, file_name};
pub use self::new_file::{NewFile, Upload};
pub use self::past::Past;
pub use self::protection::{Encryption, Protection};
pub use self::tiers::{Offline, Speed, Tags, Thaw, Tiers};
pub use self::versions::{Marker, Version, VersionPage, Versions};
use crate::clock::{Deadline, Step};
use crate::policy::Class;
use crate::progress::{self, Work};
use crate::refusal::Refusal;
use crate::room::FileList;
use crate::{Error, Result};

/// The most keys that one delete request takes.
pub const DELETE_BATCH: usize = 1000;
/// The largest object that is read in one piece: a metadata file, a log entry, a plan.
pub const LARGEST_WHOLE: u64 = 1 << 30;
pub const TOO_LARGE: &str = "it is larger than 1 GiB, the most that is read in one piece";
const PARALLEL_LISTINGS: usize = 32;

/// The place of a file that a table's metadata names. One that is neither on S3 nor on disk refuses the table.
pub fn locate(uri: &str) -> Result<Location> {
    Ok(Location::parse(uri).ok_or_else(|| Refusal::UnsupportedLocation(uri.to_owned()))?)
}

#[derive(Clone, Debug)]
pub struct Object {
    /// Relative to the root that was listed.
    pub key: String,
    pub size: u64,
    pub modified_ms: i64,
    /// A local symbolic link. Links are never followed.
    pub link: bool,
    pub etag: Option<String>,
    pub class: Option<Class>,
}

impl Object {
    /// Differs once the object has been written again.
    pub fn version(&self) -> String {
        self.etag.clone().unwrap_or_else(|| self.modified_ms.to_string())
    }
}

/// An object to delete. A key that ends in a slash is a folder, and goes only if it holds nothing.
#[derive(Clone, Debug)]
pub struct Target {
    pub key: String,
    /// The [`Object::version`] that it must still have.
    pub unless_changed: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Removal {
    /// It is gone, whether or not it was there.
    Done,
    Changed,
    Failed(crate::Cause),
}

/// A piece of a listing that can be done on its own, and saved for later. Its keys are relative to the root.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Part {
    /// Empty, or ending in a slash.
    pub folder: String,
    /// Report subfolders by name instead of listing what they hold.
    pub shallow: bool,
    /// Local only: give plain files as [`Page::names`]. Their size and age would take a call each.
    #[serde(default)]
    pub by_name: bool,
    /// S3 only: the range of keys, `after` excluded and `until` included.
    pub after: Option<String>,
    pub until: Option<String>,
    pub token: Option<String>,
}

impl Part {
    /// Everything below a folder.
    pub fn of(folder: String) -> Self {
        Self { folder, ..Self::default() }
    }

    pub fn directly_in(folder: &str) -> Self {
        Self { shallow: true, ..Self::of(folder.to_owned()) }
    }
}

#[derive(Debug, Default)]
pub struct Page {
    pub objects: Vec<Object>,
    /// The keys of more objects, for [`Storage::describe`], if the part was asked for by name.
    pub names: Vec<String>,
    /// Subfolders found by a shallow listing, each ending in a slash.
    pub folders: Vec<String>,
    /// Folders that exist even when empty: directories, and the objects that consoles leave on S3.
    pub markers: Vec<String>,
    /// What remains of the part.
    pub rest: Vec<Part>,
}

#[async_trait]
pub trait Storage: Send + Sync {
    /// A range of an object, as far as it goes, or all of it. `None` if it does not exist.
    async fn get(&self, at: &Location, range: Option<Range<u64>>) -> Result<Option<Bytes>>;

    /// `None` if the object does not exist.
    async fn size(&self, at: &Location) -> Result<Option<u64>>;

    /// Writes a whole object, or nothing. Without `overwrite`, answers `false` if it already exists.
    async fn put_protected(&self, at: &Location, body: Bytes, overwrite: bool, like: &Protection) -> Result<bool>;

    async fn put(&self, at: &Location, body: Bytes, overwrite: bool) -> Result<bool> {
        self.put_protected(at, body, overwrite, &Protection::default()).await
    }

    /// How an object is protected. S3 shows its tags only to those who may read them.
    async fn protection(&self, _at: &Location) -> Result<Protection> {
        Ok(Protection::default())
    }

    /// `None` where an object can only be written whole. Use it through [`NewFile`].
    async fn begin_upload(&self, _at: &Location, _: &Protection) -> Result<Option<Box<dyn Upload>>> {
        Ok(None)
    }

    async fn list(&self, root: &Location, part: Part) -> Result<Page>;

    /// Those of a page's [`Page::names`] that are still there.
    async fn describe(&self, root: &Location, _names: Vec<String>) -> Result<Page> {
        Err(Error::Failed(format!("{root} is not listed by name")))
    }

    /// Deletes up to [`DELETE_BATCH`] keys below `root`, and answers with what became of each.
    async fn delete(&self, root: &Location, targets: Vec<Target>) -> Vec<Removal>;

    /// Whether deleted objects stay behind as versions that nothing expires.
    async fn keeps_versions(&self, root: &Location) -> Result<bool>;

    /// What the bucket of a place does by itself.
    async fn bucket(&self, _at: &Location) -> Result<Bucket> {
        Ok(Bucket::default())
    }

    fn tiers(&self) -> Option<&dyn Tiers> {
        None
    }

    fn conditional(&self) -> Option<&dyn Conditional> {
        None
    }

    /// `None` where objects have no versions.
    fn versions(&self, _root: &Location) -> Option<&dyn Versions> {
        None
    }
}

impl dyn Storage + '_ {
    pub async fn read(&self, at: &Location) -> Result<Bytes> {
        self.get(at, None).await?.ok_or_else(|| Error::unreadable(at, "it does not exist"))
    }

    pub async fn write(&self, at: &Location, body: impl Into<Bytes>) -> Result<()> {
        self.put(at, body.into(), true).await.map(drop)
    }

    /// One page after another, for as long as they are asked for. A page may be empty and still not be the last.
    pub fn pages<'a>(&'a self, root: &'a Location, part: Part) -> BoxStream<'a, Result<Page>> {
        let next = move |mut parts: Vec<Part>| async move {
            let Some(part) = parts.pop() else { return Ok(None) };
            let mut page = self.list(root, part).await?;
            parts.append(&mut page.rest);
            Ok(Some((page, parts)))
        };
        stream::try_unfold(vec![part], next).boxed()
    }

    pub fn objects<'a>(&'a self, root: &'a Location, part: Part) -> BoxStream<'a, Result<Object>> {
        self.pages(root, part).map_ok(|page| stream::iter(page.objects).map(Ok)).try_flatten().boxed()
    }

    /// Everything directly inside one folder.
    pub async fn children(&self, root: &Location, folder: &str) -> Result<Page> {
        let (mut all, mut pages) = (Page::default(), self.pages(root, Part::directly_in(folder)));
        while let Some(page) = pages.try_next().await? {
            all.objects.extend(page.objects);
            all.folders.extend(page.folders);
            FileList::Facts.check(all.objects.len() + all.folders.len())?;
        }
        Ok(all)
    }

    /// Any one object below a folder.
    pub async fn first_object(&self, root: &Location, folder: &str) -> Result<Option<Object>> {
        self.objects(root, Part::of(folder.to_owned())).try_next().await
    }

    /// Any one object directly inside a folder whose key is as wanted.
    pub async fn find(&self, root: &Location, folder: &str, wanted: impl Fn(&str) -> bool) -> Result<Option<Object>> {
        self.objects(root, Part::directly_in(folder)).try_filter(|object| ready(wanted(&object.key))).try_next().await
    }

    /// Lists `parts` in parallel. When the deadline passes, they hold what is left.
    pub async fn walk(
        &self,
        root: &Location,
        parts: &mut Vec<Part>,
        deadline: Deadline,
        visitor: &mut impl Visitor,
    ) -> Result<Step> {
        let mut running = FuturesUnordered::new();
        let mut first = true;
        loop {
            while running.len() < PARALLEL_LISTINGS && (first || !deadline.passed()) {
                let Some(part) = parts.pop() else { break };
                running.push(self.list(root, part));
            }
            first = false;
            let Some(page) = running.next().await else { break };
            let mut page = page?;
            parts.append(&mut page.rest);
            let (mut names, listed) = (std::mem::take(&mut page.names), page.objects.len());
            let named = names.len();
            visitor.take_by_name(&mut names);
            progress::note(Work::Listed, listed + named - names.len());
            if !names.is_empty() {
                running.push(self.describe(root, names));
            }
            visitor.visit(page).await?;
        }
        Ok(if parts.is_empty() { Step::Done(()) } else { Step::Continue })
    }

    /// [`Self::walk`] over everything below `root`, however long that takes.
    pub async fn walk_all(&self, root: &Location, mut visit: impl FnMut(Page) + Send) -> Result<()> {
        let mut visitor = |page| {
            visit(page);
            Ok(())
        };
        self.walk(root, &mut vec![Part::default()], Deadline::NEVER, &mut visitor).await.map(drop)
    }
}

/// Receives a listing page by page, in no particular order.
#[async_trait]
pub trait Visitor: Send {
    async fn visit(&mut self, page: Page) -> Result<()>;

    /// Removes those of [`Page::names`] that it has dealt with. Those that it leaves come later, in one page.
    fn take_by_name(&mut self, _names: &mut Vec<String>) {}
}

#[async_trait]
impl<F: FnMut(Page) -> Result<()> + Send> Visitor for F {
    async fn visit(&mut self, page: Page) -> Result<()> {
        self(page)
    }
}
