//! The files of an Iceberg table's current snapshot.

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::refusal::Refusal;
use lakesweep_core::storage::locate;
use lakesweep_core::workers::decode;
use lakesweep_core::{Error, Result};
use lakesweep_engine::context::Context;

use crate::avro::Datum;
use crate::change::Listed;
use crate::manifest::read_list;
use crate::metadata::{MAIN, Snapshot, Spec};
use crate::table::IcebergTable;

pub const PARALLEL_READS: usize = 16;

/// `files` is how many the list must account for at least.
pub(crate) async fn list_at(ctx: &Context, uri: &str, files: i64) -> Result<Vec<Listed>> {
    let bytes = ctx.storage.read(&locate(uri)?).await?;
    read_list(&bytes, files, Listed::from_entry).map_err(|cause| Error::unreadable(uri, cause))
}

/// Version 1 may name its manifests with no list, and each then says its own spec.
pub(crate) async fn list_of(ctx: &Context, snapshot: &Snapshot) -> Result<Vec<Listed>> {
    if let Some(uri) = &snapshot.manifest_list {
        return list_at(ctx, uri, snapshot.summary.files()).await;
    }
    let describe = |path: String| async move {
        let bytes = ctx.storage.read(&locate(&path)?).await?;
        Listed::of_manifest(path.clone(), &bytes, snapshot.snapshot_id).map_err(|cause| Error::unreadable(path, cause))
    };
    let paths =
        snapshot.manifests.clone().ok_or_else(|| Refusal::Unsupported("a snapshot that names no manifests".into()))?;
    stream::iter(paths).map(describe).buffered(PARALLEL_READS).try_collect().await
}

impl IcebergTable {
    pub(crate) async fn manifests(&self, ctx: &Context) -> Result<Vec<Listed>> {
        self.manifests_of(ctx, MAIN).await
    }

    pub(crate) async fn manifests_of(&self, ctx: &Context, branch: &str) -> Result<Vec<Listed>> {
        let Some(head) = self.metadata.head_of(branch) else { return Ok(Vec::new()) };
        list_of(ctx, head).await
    }

    /// What `read` makes of each live entry of a manifest. It is given the manifest's own spec, the entry and its file.
    pub(crate) async fn entries<T: Send + 'static>(
        &self,
        ctx: &Context,
        listed: Listed,
        read: impl Fn(&Listed, &Spec, Datum, Datum) -> Result<T, String> + Send + 'static,
    ) -> Result<Vec<T>> {
        let path = listed.manifest.path.clone();
        let spec = self.metadata.partition_specs.iter().find(|spec| spec.spec_id == listed.spec_id).cloned();
        let spec = spec
            .ok_or_else(|| Error::unreadable(&path, format!("the table has no partition spec {}", listed.spec_id)))?;
        let bytes = ctx.storage.read(&locate(&path)?).await?;
        decode(move || {
            let mut found = Vec::new();
            let visit = |entry: Datum, file: Datum| read(&listed, &spec, entry, file).map(|item| found.push(item));
            listed.manifest.for_each_live(&bytes, visit).map_err(|cause| Error::unreadable(path, cause))?;
            Ok(found)
        })
        .await
    }
}
