//! The statistics of a file that we wrote.

use std::cmp::{max_by, min_by};

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Fields};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;

use crate::cells::from_big_endian;
use crate::{Scalar, VARIANT, field_id};

pub type Bounds = (Scalar<'static>, Scalar<'static>);

pub fn wider(a: Bounds, b: Bounds) -> Bounds {
    (if b.0 < a.0 { b.0 } else { a.0 }, if b.1 > a.1 { b.1 } else { a.1 })
}

/// A column that is not nested any further, and lies in no list or map.
#[derive(Debug)]
pub struct Leaf {
    pub path: Vec<String>,
    pub id: Option<i64>,
    pub kind: DataType,
    pub bytes: i64,
    pub values: i64,
    pub nulls: Option<i64>,
    pub nans: i64,
    /// They leave NaN out.
    pub bounds: Option<Bounds>,
}

/// What we count ourselves of a column of floats. The footer has no statistics of those: its bounds would leave NaN
/// out, and Spark, to which NaN is the greatest number, would skip rows because of them.
#[derive(Clone, Default)]
pub struct Floats {
    nulls: i64,
    nans: i64,
    range: Option<(f64, f64)>,
}

impl Floats {
    pub fn add(&mut self, nulls: usize, values: impl Iterator<Item = f64>) {
        let (mut lower, mut upper) = self.range.unwrap_or((f64::INFINITY, f64::NEG_INFINITY));
        for value in values {
            if value.is_nan() {
                self.nans += 1;
            } else if !(lower < value && value < upper) {
                (lower, upper) = (min_by(lower, value, f64::total_cmp), max_by(upper, value, f64::total_cmp));
            }
        }
        (self.nulls, self.range) = (self.nulls + nulls as i64, (lower <= upper).then_some((lower, upper)));
    }

    fn add_column<T: Copy + Into<f64>>(&mut self, values: &[T], nulls: Option<NullBuffer>) {
        match nulls {
            Some(nulls) => self.add(nulls.null_count(), nulls.valid_indices().map(|row| values[row].into())),
            None => self.add(0, values.iter().map(|value| (*value).into())),
        }
    }
}

/// Adds to one count for each leaf, in the order of [`leaves`]. `hidden` are the nulls of the structs around `columns`.
pub fn count_floats(columns: &[ArrayRef], hidden: Option<&NullBuffer>, counts: &mut [Floats], next: &mut usize) {
    for column in columns {
        if let Some(inner) = column.as_struct_opt() {
            count_floats(inner.columns(), NullBuffer::union(hidden, inner.nulls()).as_ref(), counts, next);
        } else if !column.data_type().is_nested() {
            if let Some(floats) = column.as_primitive_opt::<Float32Type>() {
                counts[*next].add_column(floats.values(), NullBuffer::union(hidden, floats.nulls()));
            } else if let Some(floats) = column.as_primitive_opt::<Float64Type>() {
                counts[*next].add_column(floats.values(), NullBuffer::union(hidden, floats.nulls()));
            }
            *next += 1;
        }
    }
}

fn flat(fields: &Fields, above: &[String], found: &mut Vec<(Vec<String>, Option<i64>, DataType)>) {
    for field in fields {
        let path = [above, std::slice::from_ref(field.name())].concat();
        match field.data_type() {
            // Its two halves are counted with the others, and then left out for want of a path.
            DataType::Struct(fields) if field.metadata().contains_key(VARIANT) => {
                found.extend(fields.iter().map(|half| (Vec::new(), None, half.data_type().clone())));
            }
            DataType::Struct(fields) => flat(fields, &path, found),
            kind if kind.is_nested() => {}
            kind => found.push((path, field_id(field), kind.clone())),
        }
    }
}

pub fn chunk_bounds(chunk: &ColumnChunkMetaData, kind: &DataType) -> Option<Bounds> {
    let int = |low: i128, high: i128| (Scalar::Int(low), Scalar::Int(high));
    let bytes = |bytes: &[u8]| match kind {
        DataType::Decimal128(..) => Scalar::Int(from_big_endian(bytes)),
        _ => Scalar::Bytes(bytes.to_vec().into()),
    };
    match chunk.statistics()? {
        Statistics::Boolean(own) => Some(int((*own.min_opt()?).into(), (*own.max_opt()?).into())),
        Statistics::Int32(own) => Some(int((*own.min_opt()?).into(), (*own.max_opt()?).into())),
        Statistics::Int64(own) => Some(int((*own.min_opt()?).into(), (*own.max_opt()?).into())),
        other => Some((bytes(other.min_bytes_opt()?), bytes(other.max_bytes_opt()?))),
    }
}

pub fn row_group_offsets(footer: &ParquetMetaData) -> Vec<i64> {
    let starts = footer.row_groups().iter().filter_map(|group| group.columns().first());
    starts.map(|chunk| chunk.byte_range().0.cast_signed()).collect()
}

pub fn leaves(fields: &Fields, footer: &ParquetMetaData, floats: &[Floats]) -> Vec<Leaf> {
    let mut found = Vec::new();
    flat(fields, &[], &mut found);
    let stored = footer.file_metadata().schema_descr().columns().iter().enumerate();
    let positions = stored.filter(|(_, column)| column.max_rep_level() == 0).map(|(position, _)| position);
    let leaf = |(((path, id, kind), position), floats): (((_, _, DataType), usize), &Floats)| {
        let chunks = || footer.row_groups().iter().map(|group| group.column(position));
        let nulls = |chunk: &ColumnChunkMetaData| Some(chunk.statistics()?.null_count_opt()?.cast_signed());
        let filled = chunks().filter(|chunk| nulls(chunk) != Some(chunk.num_values()));
        let bounds = filled.map(|chunk| chunk_bounds(chunk, &kind)).collect::<Option<Vec<_>>>().unwrap_or_default();
        Leaf {
            bytes: chunks().map(ColumnChunkMetaData::compressed_size).sum(),
            values: chunks().map(ColumnChunkMetaData::num_values).sum(),
            nulls: if kind.is_floating() { Some(floats.nulls) } else { chunks().map(nulls).sum() },
            nans: floats.nans,
            bounds: floats
                .range
                .map(|(lower, upper)| (Scalar::Float(lower), Scalar::Float(upper)))
                .or(bounds.into_iter().reduce(wider)),
            path,
            id,
            kind,
        }
    };
    found.into_iter().zip(positions).zip(floats).map(leaf).filter(|leaf| !leaf.path.is_empty()).collect()
}

/// A bound of text or bytes that is at most `length` characters or bytes long. A cut upper bound is raised.
pub fn cut(is_text: bool, bytes: &[u8], length: usize, is_upper: bool) -> Option<Vec<u8>> {
    if !is_text {
        let mut cut = bytes[..bytes.len().min(length)].to_vec();
        if is_upper && cut.len() < bytes.len() {
            cut.truncate(cut.iter().rposition(|byte| *byte < u8::MAX)? + 1);
            *cut.last_mut()? += 1;
        }
        return Some(cut);
    }
    let mut cut: String = std::str::from_utf8(bytes).ok()?.chars().take(length).collect();
    if is_upper && cut.len() < bytes.len() {
        let raised = loop {
            if let Some(raised) = (cut.pop()?..=char::MAX).nth(1) {
                break raised;
            }
        };
        cut.push(raised);
    }
    Some(cut.into_bytes())
}

impl Leaf {
    pub fn cut(&self, bytes: &[u8], length: usize, is_upper: bool) -> Option<Vec<u8>> {
        cut(self.kind == DataType::Utf8, bytes, length, is_upper)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_bound_still_bounds() {
        let mut dice = fastrand::Rng::with_seed(1);
        for kind in [DataType::Utf8, DataType::Binary] {
            let leaf =
                Leaf { path: Vec::new(), id: None, kind, bytes: 0, values: 0, nulls: None, nans: 0, bounds: None };
            for _ in 0..2000 {
                let text: String =
                    (0..dice.usize(..6)).map(|_| dice.choice(['a', 'ÿ', '\u{d7ff}', char::MAX]).unwrap()).collect();
                let (value, length) = (text.as_bytes(), dice.usize(1..5));
                assert!(leaf.cut(value, length, false).unwrap().as_slice() <= value);
                assert!(leaf.cut(value, length, true).is_none_or(|upper| upper.as_slice() >= value));
            }
        }
    }
}
