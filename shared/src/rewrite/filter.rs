//! The rows that a rewrite is after.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use foldhash::fast::RandomState;

use super::{Cells, Rewritable, Scalar, Shape};
use crate::Result;
use crate::dating::{Bound, Dated, Question, Reader};

/// Values, in every form in which a column may hold them.
#[derive(Default)]
pub struct Wanted {
    pub bytes: HashSet<Vec<u8>, RandomState>,
    pub numbers: HashSet<i128, RandomState>,
}

impl Wanted {
    pub fn has(&self, value: &Scalar) -> bool {
        match value {
            Scalar::Int(number) => self.numbers.contains(number),
            Scalar::Bytes(bytes) => self.bytes.contains(&**bytes),
            Scalar::Float(_) => false,
        }
    }
}

enum Test {
    Aged(Box<Reader>),
    Among(Arc<Wanted>),
}

/// A null never matches.
pub struct Filter {
    pub paths: Vec<Vec<usize>>,
    test: Test,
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

impl Filter {
    pub fn aged(table: &dyn Rewritable, shape: &Shape, question: &Question) -> Result<Self> {
        let paths = question.columns()?.0.iter().map(|name| shape.path(name)).collect::<Result<_, _>>()?;
        Ok(Self { paths, test: Test::Aged(Box::new(table.reader(question)?)) })
    }

    pub fn among(shape: &Shape, column: &str, wanted: Arc<Wanted>) -> Result<Self> {
        Ok(Self { paths: vec![shape.path(column)?], test: Test::Among(wanted) })
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.paths.iter().map(|path| path[0])
    }

    pub fn matches(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        let cells = self.paths.iter().map(|path| Cells::at(columns, path)).collect::<Result<Vec<_>>>()?;
        let mut values = Vec::new();
        Ok(BooleanBuffer::collect_bool(rows, |row| match &self.test {
            Test::Among(wanted) => cells[0].get(row).is_some_and(|value| wanted.has(&value)),
            Test::Aged(reader) => {
                values.clear();
                values.extend(cells.iter().map(|cells| cells.get(row).and_then(bound)));
                reader.values(&values) == Dated::Old
            }
        }))
    }
}
