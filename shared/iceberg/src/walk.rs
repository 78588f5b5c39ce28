//! The one way from a snapshot to its files. It notices a list or a manifest that is cut short.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use lakesweep_core::workers::decode;
use lakesweep_core::{Error, Result, Storage, locate, room};
use lakesweep_engine::Context;
use tokio::sync::Semaphore;

use crate::avro::{Datum, Reader};
use crate::change::Listed;
use crate::manifest::{self, File, List, Manifest};
use crate::metadata::{MAIN, Snapshot, Spec};
use crate::table::IcebergTable;

pub const PARALLEL_READS: usize = 16;
const MIB_IN_FLIGHT: u64 = 64;
const SHARE_BYTES: usize = 1 << 20;
const MOST_SHARES: usize = 16;

/// Many tables are read at once, and share this room for their manifests.
static ROOM: Semaphore = Semaphore::const_new(MIB_IN_FLIGHT as usize);

/// How a snapshot names its manifests.
pub enum Named<'a> {
    InList(List),
    /// Version 1 may do without a list.
    Directly(&'a [String]),
}

impl Snapshot {
    pub fn named_manifests(&self) -> Result<Named<'_>> {
        match (&self.manifest_list, &self.manifests) {
            (Some(uri), _) => Ok(Named::InList(List {
                uri: uri.clone(),
                files: self.summary.files(),
                manifests: self.summary.manifests(),
            })),
            (None, Some(paths)) => Ok(Named::Directly(paths)),
            (None, None) => Err(Error::unreadable(format!("snapshot {}", self.snapshot_id), "it names no manifests")),
        }
    }
}

/// What `work` makes of a file of about `length` bytes. It goes on whether or not it is waited for.
async fn with_bytes<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
    storage: Arc<dyn Storage>,
    (uri, length): (String, u64),
    work: impl FnOnce(String, Bytes) -> F + Send + 'static,
) -> Result<T> {
    let reading = tokio::spawn(async move {
        let _room = ROOM.acquire_many((length >> 20).min(MIB_IN_FLIGHT) as u32).await;
        let bytes = storage.read(&locate(&uri)?).await?;
        work(uri, bytes).await
    });
    reading.await?
}

/// What `parse` makes of a file, on another core.
pub async fn read<T: Send + 'static>(
    storage: Arc<dyn Storage>,
    place: (String, u64),
    parse: impl FnOnce(&[u8]) -> Result<T, String> + Send + 'static,
) -> Result<T> {
    let work = |uri, bytes: Bytes| decode(move || parse(&bytes).map_err(|cause| Error::unreadable(uri, cause)));
    with_bytes(storage, place, work).await
}

/// A manifest's size and its live files. The cores share the blocks of a large one.
pub async fn read_files(storage: Arc<dyn Storage>, manifest: Manifest) -> Result<(u64, Vec<File>)> {
    let place = manifest.place();
    let work = async move |uri: String, bytes: Bytes| {
        let shares = bytes.len().div_ceil(SHARE_BYTES).clamp(1, MOST_SHARES);
        let read = |share| {
            let (uri, bytes) = (uri.clone(), bytes.clone());
            decode(move || {
                manifest::files_of_share(&bytes, share, shares).map_err(|cause| Error::unreadable(uri, cause))
            })
        };
        let files: Vec<_> = try_join_all((0..shares).map(read)).await?.into_iter().flatten().collect();
        manifest.check_whole(&bytes, files.len()).map_err(|cause| Error::unreadable(uri, cause))?;
        Ok((bytes.len() as u64, files))
    };
    with_bytes(storage, place, work).await
}

/// [`read`] for a manifest list, which is refused unread if it has too many entries.
pub async fn read_counted<T: Send + 'static>(
    storage: Arc<dyn Storage>,
    list: List,
    parse: impl FnOnce(&List, &[u8]) -> Result<T, String> + Send + 'static,
) -> Result<T> {
    let place = (list.uri.clone(), 0);
    let counted = move |bytes: &[u8]| match room::check_manifests(Reader::new(bytes)?.check_blocks()?) {
        Ok(()) => parse(&list, bytes).map(Ok),
        Err(refusal) => Ok(Err(refusal.into())),
    };
    read(storage, place, counted).await?
}

pub async fn read_list(ctx: &Context, list: List) -> Result<Vec<Listed>> {
    read_counted(ctx.storage.clone(), list, |list, bytes| list.entries(bytes, Listed::from_entry)).await
}

/// [`list_of`] for those who need no spec, and so no look into manifests that have no list.
pub async fn names_of(ctx: &Context, snapshot: &Snapshot) -> Result<Vec<Listed>> {
    match snapshot.named_manifests()? {
        Named::InList(list) => read_list(ctx, list).await,
        Named::Directly(paths) => {
            Ok(paths.iter().map(|path| Listed::unread(path.clone(), snapshot.snapshot_id)).collect())
        }
    }
}

pub async fn list_of(ctx: &Context, snapshot: &Snapshot) -> Result<Vec<Listed>> {
    let (Named::Directly(paths), id) = (snapshot.named_manifests()?, snapshot.snapshot_id) else {
        return names_of(ctx, snapshot).await;
    };
    let describe =
        |path: String| read(ctx.storage.clone(), (path.clone(), 0), move |bytes| Listed::of_manifest(path, bytes, id));
    stream::iter(paths.to_vec()).map(describe).buffered(PARALLEL_READS).try_collect().await
}

/// The path and the live files of each manifest, in any order.
pub fn files_in(ctx: &Context, manifests: Vec<Manifest>) -> BoxStream<'static, Result<(String, Vec<File>)>> {
    let storage = ctx.storage.clone();
    let files = move |manifest: Manifest| {
        let path = manifest.path.clone();
        read_files(storage.clone(), manifest).map_ok(|(_, files)| (path, files))
    };
    stream::iter(manifests).map(files).buffer_unordered(PARALLEL_READS).boxed()
}

/// Makes something of a live entry. It is given the entry's manifest, that manifest's spec, the entry and its file.
pub trait ReadEntry<T>: Fn(&Listed, &Spec, Datum, Datum) -> Result<T, String> + Send + 'static {}

impl<T, F: Fn(&Listed, &Spec, Datum, Datum) -> Result<T, String> + Send + 'static> ReadEntry<T> for F {}

impl IcebergTable {
    pub(crate) async fn manifests(&self, ctx: &Context) -> Result<Vec<Listed>> {
        self.manifests_of(ctx, MAIN).await
    }

    pub(crate) async fn manifests_of(&self, ctx: &Context, branch: &str) -> Result<Vec<Listed>> {
        let Some(head) = self.metadata.head_of(branch) else { return Ok(Vec::new()) };
        list_of(ctx, head).await
    }

    pub(crate) async fn entries<T: Send + 'static>(
        &self,
        ctx: &Context,
        listed: Listed,
        read_entry: impl ReadEntry<T>,
    ) -> Result<Vec<T>> {
        let spec = self.metadata.partition_specs.iter().find(|spec| spec.spec_id == listed.spec_id).cloned();
        read(ctx.storage.clone(), listed.manifest.place(), move |bytes| {
            let (spec, mut found) =
                (spec.ok_or(format!("the table has no partition spec {}", listed.spec_id))?, Vec::new());
            let visit = |entry: Datum, file: Datum| read_entry(&listed, &spec, entry, file).map(|own| found.push(own));
            listed.manifest.for_each_live(bytes, visit).map(|()| found)
        })
        .await
    }

    /// The path and the [`IcebergTable::entries`] of each manifest, in any order.
    pub(crate) fn walk<T: Send + 'static>(
        &self,
        ctx: &Context,
        manifests: Vec<Listed>,
        read_entry: impl ReadEntry<T> + Clone,
    ) -> impl Stream<Item = Result<(String, Vec<T>)>> {
        let one = move |listed: Listed| {
            let (path, entries) = (listed.manifest.path.clone(), self.entries(ctx, listed, read_entry.clone()));
            async move { Ok((path, entries.await?)) }
        };
        stream::iter(manifests).map(one).buffer_unordered(PARALLEL_READS)
    }
}
