//! Everything that talks to a service or a disk: S3, local files, each kind of catalog, and Athena.

mod athena;
pub mod aws;
mod catalog;
mod storage;

pub use self::athena::{Athena, QueryState};
pub use self::catalog::Catalogs;
pub use self::storage::{AnyStorage, Routes};
