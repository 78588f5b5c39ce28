//! Parquet in and out: reading files in their table's shape, applying deletes, sorting, and writing with statistics.

mod budget;
mod calendar;
mod cells;
mod conform;
mod curve;
mod delete_files;
mod deleted_keys;
mod encoding;
mod feed;
mod files;
mod filter;

mod job;
mod many_keys;
mod mask_set;
mod masks;
mod metrics;
mod naming;
mod order;
mod paged;
mod pages;
mod parquet_batches;
mod parquet_file;
mod parquet_footer;
mod rows;
mod schema;
mod serde_row;
mod shape;
mod sink;
mod sorter;
mod stored_schema;
mod text_pages;
mod trail;
mod verbatim;
mod writer;

use lakesweep_core::Error;

pub use self::budget::Budget;
pub use self::cells::{Cells, Scalar, from_big_endian, to_big_endian};
pub use self::delete_files::{DeleteFile, DeleteForm, Deleted, follow};
pub use self::encoding::{Encoding, codec};
pub use self::feed::{Batch, Feed};
pub use self::files::{Input, Output, PartitionValue, Replacement};
pub use self::filter::{Aged, Filter, RowTest};
pub use self::job::{Job, Probe};
pub use self::mask_set::{MaskList, MaskSearch, Masks, Visited};
pub use self::masks::{Loaded, Mask, framed, referenced_files};
pub use self::metrics::{Floats, Leaf, leaves, row_group_offsets};
pub use self::order::{Layout, LayoutOrigin, Order, SortKey, Transform, mark, mark_in};
pub use self::pages::CountedTexts;
pub use self::parquet_batches::{Batches, ParquetReader};
pub use self::parquet_file::{ParquetFile, Text, may_have_spare_entries};
pub use self::rows::Reading;
pub use self::schema::{column_type, decimal_type, field_path};
pub use self::serde_row::Cell;
pub use self::shape::{ALIASES, DEFAULT, LOGICAL, Shape, UUID, VARIANT, field, field_id, variant_type, with_fact};
pub use self::sink::Spent;
pub use self::trail::{Spool, Trail};
pub use self::verbatim::Touched;

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Failed(format!("a rewrite went wrong: {error}"))
}
