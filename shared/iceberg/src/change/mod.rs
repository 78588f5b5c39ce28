//! A new snapshot that takes files out of the table, or puts others in their place.

mod added;
mod deletes;
mod list;
mod rewrite;
mod snapshot;
mod summaries;

pub use self::added::{Added, Addition, NewFile, SORT_ORDER};
pub use self::deletes::{CONTENT_OFFSET, CONTENT_SIZE, Deletes, Entry, REFERENCED_FILE};
pub use self::list::{Counts, Listed, write_list};
pub use self::rewrite::{ADDED, FIRST_ROW_ID, Rewriting, SNAPSHOT_ID, writer_like};
pub use self::snapshot::{Edit, NewSnapshot, Totals};
