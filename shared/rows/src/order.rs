//! The order that compaction puts rows in, and the keys that compare as that order does.

use std::io::Cursor;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, Decimal128Array, Float64Array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, SortOptions, TimeUnit};
use jiff::civil::Date;
use lakesweep_core::policy::Compact;
use lakesweep_core::storage::file_name;
use lakesweep_core::{Refusal, Result};

use crate::{Cells, Scalar, Shape, failed};

/// What Iceberg can make of a value before sorting by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transform {
    Identity,
    Bucket(u32),
    Truncate(u32),
    Year,
    Month,
    Day,
    Hour,
}

#[derive(Clone, Debug)]
pub struct SortKey {
    pub path: Vec<usize>,
    pub transform: Transform,
    pub options: SortOptions,
    /// Whether the column's bytes are text, which is cut by characters.
    pub is_text: bool,
}

#[derive(Clone, Debug)]
pub enum Order {
    Sorted(Vec<SortKey>),
    /// Along the Z curve through these columns.
    Curve(Vec<Vec<usize>>),
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub order: Order,
    /// What files in this order are recorded as.
    pub label: String,
    pub origin: LayoutOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayoutOrigin {
    Policy,
    /// With its id. Writers follow it without always saying so, so a file is not rewritten only for its sake.
    SortOrder(i64),
    LiquidClustering,
}

pub fn mark(label: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(label.as_bytes()) as u32
}

/// The mark in the name of a file that we wrote in some order.
pub fn mark_in(uri: &str) -> Option<u32> {
    let (digits, _) = file_name(uri).strip_prefix("lakesweep-o")?.split_once('-')?;
    u32::from_str_radix(digits, 16).ok()
}

impl SortKey {
    fn ascending(path: Vec<usize>) -> Self {
        Self { path, transform: Transform::Identity, options: SortOptions::default(), is_text: false }
    }

    /// `sort_by` spells a key as SQL does: `name`, `name desc`, `name asc nulls last`.
    fn parse(text: &str) -> (&str, SortOptions) {
        fn without<'a>(text: &'a str, ending: &str) -> Option<&'a str> {
            let (start, end) = text.split_at_checked(text.len().checked_sub(ending.len())?)?;
            end.eq_ignore_ascii_case(ending).then(|| start.trim_end())
        }
        let text = text.trim();
        let (first, last) = (without(text, " nulls first"), without(text, " nulls last"));
        let rest = first.or(last).unwrap_or(text);
        let descending = without(rest, " desc");
        let options =
            SortOptions::new(descending.is_some(), first.is_some() || (last.is_none() && descending.is_none()));
        (descending.or(without(rest, " asc")).unwrap_or(rest), options)
    }

    fn transformed<'a>(&self, value: Scalar<'a>, kind: &DataType) -> Option<Scalar<'a>> {
        let per_hour = match kind {
            DataType::Timestamp(TimeUnit::Nanosecond, _) => 3_600_000_000_000,
            _ => 3_600_000_000,
        };
        let day = |number: i128| if *kind == DataType::Date32 { number } else { number.div_euclid(24 * per_hour) };
        let date =
            |number| Date::constant(1970, 1, 1).checked_add(jiff::Span::new().try_days(day(number) as i64).ok()?).ok();
        let bucket = |bytes: &[u8], buckets: u32| {
            let hash = murmur3::murmur3_32(&mut Cursor::new(bytes), 0).ok()?;
            Some(Scalar::Int((hash & 0x7fff_ffff).checked_rem(buckets)?.into()))
        };
        Some(match (self.transform, value) {
            (Transform::Bucket(buckets), Scalar::Bytes(bytes)) => bucket(&bytes, buckets)?,
            (Transform::Bucket(buckets), Scalar::Int(number)) if matches!(kind, DataType::Decimal128(..)) => {
                bucket(&crate::cells::to_big_endian(number), buckets)?
            }
            (Transform::Bucket(buckets), Scalar::Int(number)) => {
                bucket(&(number.div_euclid(per_hour / 3_600_000_000) as i64).to_le_bytes(), buckets)?
            }
            (Transform::Truncate(width), Scalar::Int(number)) => {
                Scalar::Int(number - number.checked_rem_euclid(width.into())?)
            }
            (Transform::Truncate(width), Scalar::Bytes(bytes)) => {
                let mut starts = (0..bytes.len()).filter(|at| !self.is_text || bytes[*at] & 0xc0 != 0x80);
                Scalar::Bytes(bytes[..starts.nth(width as usize).unwrap_or(bytes.len())].to_vec().into())
            }
            (Transform::Hour, Scalar::Int(number)) => Scalar::Int(number.div_euclid(per_hour)),
            (Transform::Day, Scalar::Int(number)) => Scalar::Int(day(number)),
            (Transform::Month, Scalar::Int(number)) => {
                Scalar::Int(date(number).map(|own| i128::from(own.year()) * 12 + i128::from(own.month()))?)
            }
            (Transform::Year, Scalar::Int(number)) => Scalar::Int(date(number)?.year().into()),
            (_, value) => value,
        })
    }

    fn values(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let stored = &columns[self.path[0]];
        if self.transform == Transform::Identity && self.path.len() == 1 && !stored.data_type().is_floating() {
            return Ok(stored.clone());
        }
        let (cells, kind) = (Cells::at(columns, &self.path)?, crate::cells::kind_at(columns, &self.path));
        let values = (0..cells.len()).map(|row| self.transformed(cells.get(row)?, &kind));
        let is_bytes = matches!(kind, DataType::Binary | DataType::Utf8 | DataType::FixedSizeBinary(_));
        Ok(if is_bytes && !matches!(self.transform, Transform::Bucket(_)) {
            Arc::new(
                values
                    .map(|own| if let Scalar::Bytes(bytes) = own? { Some(bytes) } else { None })
                    .collect::<BinaryArray>(),
            )
        } else if kind.is_floating() {
            // Every NaN sorts above infinity, whatever its sign.
            let number = |own| {
                if let Scalar::Float(number) = own {
                    Some(if number.is_nan() { f64::NAN } else { number })
                } else {
                    None
                }
            };
            Arc::new(values.map(|own| number(own?)).collect::<Float64Array>())
        } else {
            Arc::new(
                values
                    .map(|own| if let Scalar::Int(number) = own? { Some(number) } else { None })
                    .collect::<Decimal128Array>(),
            )
        })
    }
}

/// For each row, bytes that compare as the rows are to.
pub(crate) fn sort_keys(keys: &[SortKey], columns: &[ArrayRef]) -> Result<BinaryArray> {
    let values = keys.iter().map(|key| key.values(columns)).collect::<Result<Vec<_>>>()?;
    let fields =
        keys.iter().zip(&values).map(|(key, own)| SortField::new_with_options(own.data_type().clone(), key.options));
    let rows = RowConverter::new(fields.collect()).and_then(|converter| converter.convert_columns(&values));
    rows.and_then(|rows| rows.try_into_binary()).map_err(failed)
}

impl Layout {
    pub fn mark(&self) -> u32 {
        mark(&self.label)
    }

    /// With one column, the curve is a straight line.
    pub fn clustered(mut paths: Vec<Vec<usize>>, label: String, origin: LayoutOrigin) -> Self {
        let order = if paths.len() == 1 {
            Order::Sorted(vec![SortKey::ascending(paths.remove(0))])
        } else {
            Order::Curve(paths)
        };
        Self { order, label, origin }
    }

    /// The order that a rule asks for.
    pub fn of_policy(compact: &Compact, shape: &Shape) -> Result<Option<Self>, Refusal> {
        let path = |key: &str, name: &str| match shape.path(name)? {
            path if path[0] >= shape.data_columns => {
                Err(Refusal::Forbidden(format!("`{key}` names `{name}`, which is a partition column")))
            }
            path if shape.field(&path).data_type().is_nested() => {
                Err(Refusal::Forbidden(format!("`{key}` names `{name}`, whose values have no order")))
            }
            path => Ok(path),
        };
        if !compact.zorder_by.is_empty() {
            let paths = compact.zorder_by.iter().map(|name| path("zorder_by", name)).collect::<Result<_, _>>()?;
            return Ok(Some(Self::clustered(paths, compact.zorder_by.join(","), LayoutOrigin::Policy)));
        }
        let key = |text: &String| {
            let (name, options) =
                if shape.path(text).is_ok() { (text.as_str(), SortOptions::default()) } else { SortKey::parse(text) };
            Ok(SortKey { options, ..SortKey::ascending(path("sort_by", name)?) })
        };
        let keys = compact.sort_by.iter().map(key).collect::<Result<Vec<_>, Refusal>>()?;
        let label = format!("sort {}", compact.sort_by.join(","));
        Ok((!keys.is_empty()).then_some(Self { order: Order::Sorted(keys), label, origin: LayoutOrigin::Policy }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hashes are those of the Iceberg specification's examples.
    #[test]
    fn buckets_are_icebergs() {
        let key = SortKey { transform: Transform::Bucket(1 << 31), ..SortKey::ascending(Vec::new()) };
        for (value, kind, hash) in [
            (Scalar::Int(34), DataType::Int32, 2_017_239_379),
            (Scalar::Int(1420), DataType::Decimal128(9, 2), -500_754_589),
            (Scalar::Bytes(b"iceberg"[..].into()), DataType::Binary, 1_210_000_089),
        ] {
            assert_eq!(key.transformed(value, &kind), Some(Scalar::Int(hash & 0x7fff_ffff)));
        }
    }
}
