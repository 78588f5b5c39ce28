//! Brings back a file that delete markers hide.

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::Result;
use lakesweep_core::storage::Version;
use lakesweep_engine::sweep::apply::remove_markers;
use lakesweep_engine::{Approved, Context};

const PARALLEL_COPIES: usize = 32;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Revival {
    /// The file is as it was, with its age.
    #[default]
    RemoveMarkers,
    /// Whoever may remove a marker may destroy any version, so a deployed role copies instead.
    CopyVersion,
}

/// A deleted file, with the delete markers that hide it. Their keys are relative to the table's location.
pub struct Hidden {
    pub file: Version,
    pub markers: Vec<Version>,
}

impl Revival {
    pub(super) async fn bring_back(self, ctx: &Context, approved: &Approved, files: &[Hidden]) -> Result<()> {
        let root = approved.root();
        let (Self::CopyVersion, Some(versions)) = (self, ctx.storage.versions(root)) else {
            let markers: Vec<_> = files.iter().flat_map(|hidden| &hidden.markers).cloned().collect();
            return remove_markers(ctx, approved, &markers).await;
        };
        approved.confirm(ctx).await?;
        let copy = async |Hidden { file, .. }: &Hidden| versions.copy_version(&root.join(&file.key), &file.id).await;
        stream::iter(files).map(copy).buffer_unordered(PARALLEL_COPIES).try_collect().await
    }
}
