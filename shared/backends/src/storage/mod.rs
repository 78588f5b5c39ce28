//! S3 and local disk.

mod any;
mod local;
mod pace;
mod routes;
mod s3;
mod s3_bucket;
mod s3_conditional;
mod s3_tiers;
mod s3_versions;
mod s3_writes;

pub use self::any::AnyStorage;
pub use self::routes::{Access, Route, Routes};
