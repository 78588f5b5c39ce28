//! Apache Iceberg, format versions 1 to 3.

mod aged;
mod avro;
mod change;
mod commit;
mod dates;
mod erasure;
mod expiry;
mod fork;
mod history;
pub mod holdings;
mod live;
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
mod table;
mod trace;
mod updates;

pub use self::aged::drop_aged;
pub(crate) use self::erasure::inspect_avro;
pub use self::expiry::Window;
pub use self::history::IcebergHistory;
pub use self::metadata::{DATA_PATHS, METADATA_PATH, declared_locations, is_view};
pub(crate) use self::outline::{Dating, Grain, Outline};
pub use self::references::{ReadVersion, read_references};
pub(crate) use self::repair::IcebergRepair;
pub use self::retained::{Owner, VACUUM_AGE, VACUUM_KEEP};
pub(crate) use self::rewrite::IcebergRewrite;
pub use self::table::IcebergTable;
