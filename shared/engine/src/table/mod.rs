//! What a table format offers the jobs. They reach Iceberg and Delta through these traits alone.

mod archivable;
pub mod calendar;
mod erasable;
mod format;
pub mod holdings;
mod rewritable;
mod sql_type;
pub mod text_dates;

pub use self::archivable::{Answers, Archivable, Archival};
pub use self::erasable::{Due, Erasable, Seal, Sealed, Traces};
pub use self::format::{Formats, TableFormat, VersionedTable};
pub use self::rewritable::{Finished, Purpose, Rewound, Rewritable, Search, Since};
pub use self::sql_type::{SqlType, quoted};
