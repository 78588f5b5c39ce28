//! The rows that a rewrite is after.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use lakesweep_core::dating::{Bound, Reader};
use lakesweep_core::{Dated, Result};

use crate::{Cells, Scalar};

pub trait RowTest: Send + Sync {
    /// The positions that lead to each column that it looks at.
    fn paths(&self) -> Vec<Vec<usize>>;

    fn columns(&self) -> Vec<usize> {
        self.paths().iter().map(|path| path[0]).collect()
    }

    fn matches(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer>;
}

pub type Filter = Arc<dyn RowTest>;

/// The rows that are past a cutoff. A null never matches.
pub struct Aged {
    pub paths: Vec<Vec<usize>>,
    pub reader: Reader,
}

fn bound(value: Scalar<'_>) -> Option<Bound<'_>> {
    match value {
        Scalar::Int(number) => number.try_into().ok().map(Bound::Number),
        Scalar::Bytes(std::borrow::Cow::Borrowed(bytes)) => {
            std::str::from_utf8(bytes).ok().map(|text| Bound::Text(text.into()))
        }
        _ => None,
    }
}

impl RowTest for Aged {
    fn paths(&self) -> Vec<Vec<usize>> {
        self.paths.clone()
    }

    fn matches(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        let cells = self.paths.iter().map(|path| Cells::at(columns, path)).collect::<Result<Vec<_>>>()?;
        let mut values = Vec::new();
        Ok(BooleanBuffer::collect_bool(rows, |row| {
            values.clear();
            values.extend(cells.iter().map(|cells| cells.get(row).and_then(bound)));
            self.reader.values(&values) == Dated::Old
        }))
    }
}
