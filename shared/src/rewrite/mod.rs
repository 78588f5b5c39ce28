//! Rewrites of data files: row retention and compaction here, and the copying that erasure and undo build on.
//!
//! A format says which files it has and commits what replaces them. All that lies between is the same for every format.

mod budget;
mod calendar;
mod cells;
mod conform;
mod curve;
mod delete_files;
mod deleted_keys;
mod encoding;
mod feed;
mod filter;
mod groups;
mod job;
pub(crate) mod ledger;
mod many_keys;
mod mask_set;
mod masks;
mod metrics;
mod naming;
pub(crate) mod order;
mod pass;
mod rows;
mod shape;
mod sink;
mod sorter;
mod step;
mod table;
pub(crate) mod text_dates;
mod trail;
mod verbatim;
mod writer;

pub(crate) use self::budget::Budget;
pub(crate) use self::cells::{Cells, Scalar, from_big_endian, to_big_endian};
pub(crate) use self::delete_files::{DeleteFile, DeleteForm, Deleted, follow};
pub(crate) use self::encoding::{Encoding, codec};
pub(crate) use self::feed::{Batch, Feed};
pub(crate) use self::filter::{Filter, RowTest, aged_rows};
pub(crate) use self::job::Job;
pub(crate) use self::mask_set::{MaskList, MaskSearch, Masks, Visited};
pub(crate) use self::masks::{Loaded, Mask, referenced_files};
pub(crate) use self::metrics::Leaf;
pub(crate) use self::order::{Layout, LayoutOrigin};
pub(crate) use self::pass::{Goal, Progress, Rewrite, protection_of, run_task};
pub(crate) use self::rows::Reading;
pub(crate) use self::shape::{
    ALIASES, DEFAULT, LOGICAL, Shape, UUID, VARIANT, field, field_id, variant_type, with_fact,
};
pub use self::step::run;
pub(crate) use self::table::{
    Input, Output, PartitionValue, Purpose, Replacement, Rewound, Rewritable, Search, Since, open,
};

fn failed(error: impl std::fmt::Display) -> crate::Error {
    crate::Error::Failed(format!("a rewrite went wrong: {error}"))
}
