//! Files that no log or manifest lists: plain folders, and Hive tables.

mod hive;
mod plain;
mod projection;

pub use self::hive::{HivePartitions, PartitionDates};
pub use self::plain::Folder;
pub use self::projection::projected_layout;
