//! The range of each partition field over a manifest's entries.

use lakesweep_rows::{from_big_endian, to_big_endian};
use serde_json::Value as Json;

use super::list::Summary;
use crate::avro::Datum;
use crate::manifest::{DATA_FILE, PARTITION};

/// A partition value, in a form that orders as Iceberg orders it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Null,
    /// For a float, its bits in their total order.
    Number(i128),
    Bytes(Vec<u8>),
    NaN,
}

#[derive(Clone, Copy)]
enum Kind {
    /// With the bytes that it takes in a bound.
    Whole(usize),
    Float(usize),
    Decimal,
    Bytes,
    /// Java's readers compare these as signed numbers and others as bytes, so only a single one is a bound to both.
    Uuid,
}

#[derive(Clone)]
struct Range {
    kind: Kind,
    has_null: bool,
    has_nan: bool,
    bounds: Option<(Value, Value)>,
}

#[derive(Clone)]
pub struct Summaries(Vec<Range>);

/// Turns a float's bits into a number with the float's order, and back.
fn flipped(bits: i64) -> i64 {
    bits ^ ((bits >> 63).cast_unsigned() >> 1).cast_signed()
}

impl Kind {
    fn of(field: &Json) -> Option<Self> {
        let kind =
            field["type"].as_array().map_or(Some(&field["type"]), |union| union.iter().find(|kind| *kind != "null"))?;
        Some(match (kind.as_str().or(kind["type"].as_str())?, kind["logicalType"].as_str()) {
            (_, Some("decimal")) => Self::Decimal,
            ("fixed", Some("uuid")) => Self::Uuid,
            ("boolean", _) => Self::Whole(1),
            ("int", _) => Self::Whole(4),
            ("long", _) => Self::Whole(8),
            ("float", _) => Self::Float(4),
            ("double", _) => Self::Float(8),
            ("string" | "bytes" | "fixed", None) => Self::Bytes,
            _ => return None,
        })
    }

    fn read(self, value: Datum) -> Option<Value> {
        Some(match self {
            Self::Whole(_) => Value::Number(value.long().or(value.flag().map(i64::from))?.into()),
            Self::Float(_) => {
                let bytes = value.bytes()?;
                let number = bytes
                    .try_into()
                    .map(f64::from_le_bytes)
                    .or_else(|_| bytes.try_into().map(|four| f32::from_le_bytes(four).into()));
                let number: f64 = number.ok()?;
                if number.is_nan() { Value::NaN } else { Value::Number(flipped(number.to_bits().cast_signed()).into()) }
            }
            Self::Decimal => Value::Number(from_big_endian(value.bytes()?)),
            Self::Bytes | Self::Uuid => Value::Bytes(value.bytes()?.to_vec()),
        })
    }

    fn bound(self, value: Value) -> Vec<u8> {
        match (self, value) {
            (Self::Whole(width), Value::Number(number)) => number.to_le_bytes()[..width].to_vec(),
            (Self::Float(width), Value::Number(bits)) => {
                let number = f64::from_bits(flipped(bits as i64).cast_unsigned());
                if width == 4 { (number as f32).to_le_bytes().to_vec() } else { number.to_le_bytes().to_vec() }
            }
            (_, Value::Number(unscaled)) => to_big_endian(unscaled),
            (_, Value::Bytes(bytes)) => bytes,
            (_, Value::Null | Value::NaN) => Vec::new(),
        }
    }
}

impl Summaries {
    /// `None` if a field is of a type that we do not know.
    pub fn new(manifest_schema: &Json) -> Option<Self> {
        let child = |record: &Json, name: &str| {
            Some(record["fields"].as_array()?.iter().find(|field| field["name"] == name)?["type"].clone())
        };
        let partition = child(&child(manifest_schema, DATA_FILE.1)?, PARTITION.1)?;
        let range = |field| Some(Range { kind: Kind::of(field)?, has_null: false, has_nan: false, bounds: None });
        partition["fields"].as_array()?.iter().map(range).collect::<Option<_>>().map(Self)
    }

    /// A file's partition.
    pub fn values(&self, file: Datum) -> Vec<Value> {
        let values = self.0.iter().zip(file.get(PARTITION).into_iter().flat_map(Datum::values));
        values.map(|(range, value)| range.kind.read(value).unwrap_or(Value::Null)).collect()
    }

    pub fn add(&mut self, partition: &[Value]) {
        for (range, value) in self.0.iter_mut().zip(partition) {
            match value {
                Value::Null => range.has_null = true,
                Value::NaN => range.has_nan = true,
                value => {
                    let (lower, upper) = range.bounds.take().unwrap_or((value.clone(), value.clone()));
                    range.bounds = Some((lower.min(value.clone()), upper.max(value.clone())));
                }
            }
        }
    }

    /// `None` where no bounds are right for every reader.
    pub fn finish(self) -> Option<Vec<Summary>> {
        let summary = |Range { kind, has_null, has_nan, bounds }| {
            let is_agreed = |(lower, upper): &(Value, Value)| !matches!(kind, Kind::Uuid) || lower == upper;
            let is_agreed = bounds.as_ref().is_none_or(is_agreed);
            let (lower, upper) = bounds.map(|(lower, upper)| (kind.bound(lower), kind.bound(upper))).unzip();
            is_agreed.then_some(Summary { contains_null: has_null, contains_nan: Some(has_nan), lower, upper })
        };
        self.0.into_iter().map(summary).collect()
    }
}
