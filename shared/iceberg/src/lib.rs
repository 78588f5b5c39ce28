//! Apache Iceberg, format versions 1 to 3.

mod aged;
mod archive;
mod avro;
mod change;
mod commit;
mod dates;
mod erasure;
mod expiry;
mod fork;
mod format;
mod history;
mod holdings;
mod lost_refs;
mod manifest;
mod marks;
mod metadata;
mod outline;
mod references;
mod repair;
mod retained;
mod rewrite;
mod schema;
mod sweep;
mod table;
mod trace;
mod updates;
mod walk;

pub use self::expiry::Window;
pub use self::format::Iceberg;
pub use self::history::IcebergHistory;
pub use self::outline::{Dating, Grain, Outline};
pub use self::retained::{Owner, VACUUM_AGE, VACUUM_KEEP};
pub use self::table::IcebergTable;
