//! What a finished vacuum remembers, so that the next can tell with one listing that nothing has come due.

use lakesweep_core::policy::Snapshots;
use lakesweep_core::{Location, Result};
use lakesweep_engine::Context;
use lakesweep_engine::sweep::record::Record;
use serde::{Deserialize, Serialize};

use crate::actions::Metadata;
use crate::log::Log;
use crate::window::Window;

#[derive(Serialize, Deserialize)]
pub(crate) struct Quiet {
    pub version: i64,
    pub metadata: Metadata,
    pub keep_last: Option<i64>,
    /// The earliest time at which a file that is still kept left the table.
    pub oldest_retired_ms: i64,
    /// The time of the first checkpoint that the log could next be cleaned up to.
    pub next_checkpoint_ms: i64,
}

/// A wrong yes only puts a deletion off until the next orphan pass.
pub async fn is_quiet(ctx: &Context, root: &Location, record: &Record, wanted: Option<&Snapshots>) -> Result<bool> {
    let Some(wanted) = wanted else { return Ok(true) };
    let Some(quiet) = record.quiet.as_ref().and_then(|quiet| Quiet::deserialize(quiet).ok()) else { return Ok(false) };
    let (window, _) = Window::of(ctx, &quiet.metadata, wanted)?;
    let due = window.keep_last != quiet.keep_last
        || window.files_before_ms > quiet.oldest_retired_ms
        || window.log_before_ms.is_some_and(|before| before >= quiet.next_checkpoint_ms);
    Ok(!due && Log::list(&*ctx.storage, root, Some(quiet.version)).await?.versioned.is_empty())
}
