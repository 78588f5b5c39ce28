//! The `stats` of an `add`.

use arrow_schema::DataType;
use jiff::Timestamp;
use lakesweep_rows::{Leaf, Output, Scalar, field_path};
use serde_json::{Value, json};

use super::shape::Mapping;
use crate::actions::Metadata;

const DEFAULT_COLUMNS: usize = 32;
const TEXT_LENGTH: usize = 32;
/// A decimal of more digits may not survive being a JSON number.
const EXACT_DIGITS: u8 = 15;

/// `None` leaves the bound out, and readers then assume nothing.
fn bound(leaf: &Leaf, value: &Scalar, is_upper: bool) -> Option<Value> {
    let time = |micros: i128, pattern: &str| {
        let time = Timestamp::from_nanosecond(micros.checked_mul(1000)?).ok()?.strftime(pattern).to_string();
        (!time.starts_with('-') && !time.starts_with("0000")).then(|| time.into())
    };
    match (value, &leaf.kind) {
        (Scalar::Bytes(bytes), DataType::Utf8) => {
            String::from_utf8(leaf.cut(bytes, TEXT_LENGTH, is_upper)?).ok().map(Value::from)
        }
        (Scalar::Float(number), _) => (leaf.nans == 0 && number.is_finite()).then(|| json!(number)),
        (Scalar::Int(days), DataType::Date32) => time(days * 86_400_000_000, "%F"),
        (Scalar::Int(micros), DataType::Timestamp(_, zone)) => {
            // Readers take these to be exact to a millisecond, so the upper one is rounded up.
            let millis = (micros + if is_upper { 999 } else { 0 }).div_euclid(1000);
            time(millis * 1000, if zone.is_some() { "%FT%T%.3fZ" } else { "%FT%T%.3f" })
        }
        (Scalar::Int(unscaled), DataType::Decimal128(..=EXACT_DIGITS, scale)) => {
            format!("{unscaled}e{}", -scale).parse::<f64>().ok().map(Value::from)
        }
        (Scalar::Int(number), kind) if kind.is_integer() => i64::try_from(*number).ok().map(Value::from),
        _ => None,
    }
}

/// The leaves that the table's owner wants statistics of, as paths of physical names.
pub enum Indexed {
    First(usize),
    Named(Vec<Vec<String>>),
}

impl Indexed {
    pub fn of(metadata: &Metadata) -> Self {
        let Some(names) = metadata.property("delta.dataSkippingStatsColumns") else {
            let number = metadata.property("delta.dataSkippingNumIndexedCols");
            return Self::First(number.map_or(DEFAULT_COLUMNS, |number| number.parse().unwrap_or(usize::MAX)));
        };
        let (mapping, schema) = (Mapping::of(metadata), metadata.schema());
        let paths = names.split(',').filter_map(|name| field_path(&schema, &name.trim().replace('`', "")).ok());
        Self::Named(
            paths.map(|path| path.into_iter().map(|column| mapping.physical(column).to_owned()).collect()).collect(),
        )
    }

    /// `columns` are the names of the table's data columns. A vector may hide the rows at the bounds.
    pub fn stats(&self, output: &Output, columns: &[&String], has_vector: bool) -> String {
        let mut stats = json!({"numRecords": output.rows, "minValues": {}, "maxValues": {}, "nullCount": {}});
        let own = output.leaves.iter().filter(|leaf| columns.contains(&&leaf.path[0])).enumerate();
        for (_, leaf) in own.filter(|(index, leaf)| match self {
            Self::First(number) => index < number,
            Self::Named(paths) => paths.iter().any(|path| leaf.path.starts_with(path)),
        }) {
            let both =
                leaf.bounds.as_ref().and_then(|(lower, upper)| bound(leaf, lower, false).zip(bound(leaf, upper, true)));
            let (lower, upper) = both.unzip();
            for (kind, value) in
                [("minValues", lower), ("maxValues", upper), ("nullCount", leaf.nulls.map(Value::from))]
            {
                if let Some(value) = value {
                    *leaf.path.iter().fold(&mut stats[kind], |inside, name| &mut inside[name]) = value;
                }
            }
        }
        if has_vector {
            stats["tightBounds"] = false.into();
        }
        stats.to_string()
    }
}
