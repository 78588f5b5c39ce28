//! The bounds of the columns that equality deletes compare, which say what files a delete cannot touch.

use lakesweep_rows::Scalar;
use serde_json::Value;

use crate::avro::Datum;
use crate::manifest::{LOWER_BOUNDS, NULL_COUNTS, UPPER_BOUNDS, statistic};

/// A column whose bounds we know how to order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Compared {
    id: i64,
    /// The least number of bytes that a bound of today's type has. `None` for text and bytes.
    width: Option<usize>,
}

impl Compared {
    pub fn of(schema: &Value, id: i64) -> Option<Self> {
        let width = match schema["fields"].as_array()?.iter().find(|field| field["id"] == id)?["type"].as_str()? {
            "int" | "long" | "date" => Some(4),
            // A bound of four bytes would be from when the column was a date.
            "time" | "timestamp" | "timestamptz" | "timestamp_ns" | "timestamptz_ns" => Some(8),
            "string" | "binary" => None,
            _ => return None,
        };
        Some(Self { id, width })
    }

    pub fn id(self) -> i64 {
        self.id
    }
}

#[derive(Clone)]
pub struct Range {
    id: i64,
    lower: Scalar<'static>,
    upper: Scalar<'static>,
    may_be_null: bool,
}

impl Range {
    pub fn read(file: Datum, Compared { id, width }: Compared) -> Option<Self> {
        let bound = |which| {
            let bytes = statistic(file, which, id)?.bytes()?;
            let Some(least) = width else { return Some(Scalar::Bytes(bytes.to_vec().into())) };
            let number = bytes
                .try_into()
                .map(i64::from_le_bytes)
                .or_else(|_| bytes.try_into().map(|four| i32::from_le_bytes(four).into()));
            number.ok().filter(|_| bytes.len() >= least).map(|number| Scalar::Int(number.into()))
        };
        let may_be_null = statistic(file, NULL_COUNTS, id).and_then(Datum::long) != Some(0);
        Some(Self { id, lower: bound(LOWER_BOUNDS)?, upper: bound(UPPER_BOUNDS)?, may_be_null })
    }

    pub fn start(&self) -> (i64, &Scalar<'static>) {
        (self.id, &self.lower)
    }
}

/// Ranges that hold those of both files.
pub fn hull(first: Vec<Range>, second: &[Range]) -> Vec<Range> {
    let wider = |own: Range| {
        let other = second.iter().find(|other| other.id == own.id)?;
        Some(Range {
            id: own.id,
            lower: if other.lower < own.lower { other.lower.clone() } else { own.lower },
            upper: if other.upper > own.upper { other.upper.clone() } else { own.upper },
            may_be_null: own.may_be_null || other.may_be_null,
        })
    };
    first.into_iter().filter_map(wider).collect()
}

/// Whether some column shows that no row of the one file can equal a row of the other. Null equals null.
pub fn are_apart(delete: &[Range], data: &[Range]) -> bool {
    delete.iter().any(|own| {
        let is_apart = |other: &Range| {
            (own.upper < other.lower || other.upper < own.lower) && !(own.may_be_null && other.may_be_null)
        };
        data.iter().find(|other| other.id == own.id).is_some_and(is_apart)
    })
}
