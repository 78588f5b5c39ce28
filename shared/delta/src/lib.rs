//! Delta Lake.
//!
//! The log is replayed here and not by the `deltalake` crate. That crate holds every live file in memory, respells
//! paths, and turns away the tables that current Databricks writes; a vacuum needs none of what it adds.

mod actions;
mod aged;
mod archive;
mod backlog;
mod carrier;
mod checkpoint;
mod checkpoint_writer;
mod cleanup;
mod commit;
mod dates;
mod erasure;
mod features;
mod format;
mod history;
mod holdings;
mod live;
mod log;
mod metrics;
mod quiet;
mod references;
mod removed;
mod repair;
mod replay;
mod rewrite;
mod skim;
mod sweep;
mod table;
mod window;

pub use self::format::Delta;
