//! Delta Lake.
//!
//! The log is replayed here and not by the `deltalake` crate. That crate holds every live file in memory, respells
//! paths, and turns away the tables that current Databricks writes; a vacuum needs none of what it adds.

mod actions;
mod aged;
mod backlog;
mod checkpoint;
mod checkpoint_writer;
mod cleanup;
mod commit;
mod dates;
mod erasure;
mod features;
mod history;
pub mod holdings;
mod live;
mod log;
mod metrics;
mod quiet;
mod references;
mod removed;
mod repair;
mod rewrite;
mod rows;
mod skim;
mod table;
mod window;

pub use self::aged::drop_aged;
pub use self::history::DeltaHistory;
pub use self::log::LogFile;
pub use self::quiet::is_quiet;
pub use self::references::read_references;
pub(crate) use self::repair::DeltaRepair;
pub(crate) use self::rewrite::DeltaRewrite;
pub(crate) use self::rows::Cell;
pub use self::table::{DeltaTable, is_delta};
