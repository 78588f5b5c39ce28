//! The data files that go into a rewrite, and those that come out.

use std::sync::Arc;

use arrow_schema::Field;
use lakesweep_core::Dated;

use crate::trail::Trail;
use crate::{Layout, Leaf, Masks, Touched, field_id};

/// A data file, with all that decides what a reader sees of it.
#[derive(Clone, Debug, Default)]
pub struct Input {
    pub uri: String,
    pub size: u64,
    pub rows: Option<u64>,
    /// Equal for files that may be merged.
    pub partition: u128,
    pub masks: Masks,
    /// Columns that the table records beside the file, as text.
    pub constants: Vec<(String, Option<String>)>,
    /// The ids of columns that would not be null if the file lacked them.
    pub must_have: Vec<i64>,
    /// By a column's id, what its partition says of it. Files migrated from Hive do not repeat that.
    pub partition_values: Vec<(i64, PartitionValue)>,
    pub first_row_id: Option<i64>,
    /// The commit that its rows date from.
    pub row_version: Option<i64>,
    pub answers: Vec<Dated>,
    /// The [`Layout::mark`] of the order that its rows are known to be in.
    pub ordered_by: Option<u32>,
    /// Another engine has clustered it, and only that engine may do so again.
    pub is_clustered: bool,
    pub modified_ms: i64,
    /// The row groups that a job copies, and so does not read. They are in order.
    pub copied: Vec<usize>,
    /// Set if a job takes columns as pages where it can.
    pub paging: Option<Paging>,
    /// What keeps us from rewriting it faithfully.
    pub flaw: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub struct Paging {
    /// The row groups that may lose rows.
    pub touched: Touched,
    /// The columns that must be decoded in those.
    pub decoded: Vec<usize>,
    /// A larger row group is decoded whole.
    pub most_bytes: u64,
    /// Whether a row group that loses no row is taken at its footer's word, as one that is copied is.
    pub trusts_footers: bool,
}

#[derive(Clone, Debug)]
pub enum PartitionValue {
    Null,
    Number(i64),
    /// As Avro has it.
    Bytes(Vec<u8>),
}

impl Input {
    pub(crate) fn partition_value(&self, field: &Field) -> Option<&PartitionValue> {
        self.partition_values.iter().find(|(id, _)| Some(*id) == field_id(field)).map(|(_, value)| value)
    }
}

#[derive(Debug)]
pub struct Output {
    pub uri: String,
    pub size: u64,
    pub rows: u64,
    pub leaves: Vec<Leaf>,
    pub row_group_offsets: Vec<i64>,
    pub trail: Option<Trail>,
}

/// Files of one partition, and those that take their place.
#[derive(Debug, Default)]
pub struct Replacement {
    pub inputs: Vec<Arc<Input>>,
    pub outputs: Vec<Output>,
    /// The deleted rows, for a change feed.
    pub changes: Vec<Output>,
    pub deleted_rows: u64,
    pub layout: Option<Arc<Layout>>,
    /// For an undo: the inputs themselves return.
    pub revived: bool,
    /// The table's sequence number at which the inputs were read, if that was in an earlier invocation.
    pub read_at: Option<i64>,
}
