//! What a manifest entry proves about the dates of its file's rows.

use lakesweep_core::dating::{Bound, Clock, ColumnType, Period, Reader, Unit};
use lakesweep_core::{Dated, Question, Refusal};

use crate::avro::{Datum, Name};
use crate::manifest::{LOWER_BOUNDS, NULL_COUNTS, PARTITION, UPPER_BOUNDS, statistic};
use crate::metadata::{Spec, SpecField};
use crate::schema::{Field, Schema};

const MICROS_PER_DAY: i64 = 86_400_000_000;

pub struct Dates {
    fields: Vec<Field>,
    pub reader: Reader,
}

/// A file's value of a partition field. The outer `None` means that the entry does not say; the inner, null.
fn partition_value<'a>(file: Datum<'a>, position: usize, field: &SpecField) -> Option<Option<Bound<'a>>> {
    // Version 1 may leave ids out, and then numbers the fields in order.
    let id = field.field_id.unwrap_or(1000 + position as i64);
    let value = file.get(PARTITION)?.field(Name(id, ""))?;
    match (value.long(), value.text()) {
        _ if value.is_null() => Some(None),
        (Some(number), _) => Some(Some(Bound::Number(number))),
        (_, text) => text.map(|text| Some(Bound::Text(text.into()))),
    }
}

impl Field {
    fn bound<'a>(&self, file: Datum<'a>, which: Name) -> Option<Bound<'a>> {
        let bytes = statistic(file, which, self.id)?.bytes()?;
        let number = match (&self.column.kind, bytes.len()) {
            (ColumnType::Text, _) => return std::str::from_utf8(bytes).ok().map(|text| Bound::Text(text.into())),
            (_, 8) => i64::from_le_bytes(bytes.try_into().ok()?),
            // The column was a date when the file was written, and has since been promoted.
            (ColumnType::Timestamp(unit, _), _) => {
                let micros = i64::from(i32::from_le_bytes(bytes.try_into().ok()?)).checked_mul(MICROS_PER_DAY)?;
                micros.checked_mul(if *unit == Unit::Nano { 1000 } else { 1 })?
            }
            _ => i32::from_le_bytes(bytes.try_into().ok()?).into(),
        };
        Some(Bound::Number(number))
    }

    fn nulls(&self, file: Datum) -> Option<i64> {
        statistic(file, NULL_COUNTS, self.id).and_then(Datum::long).or(self.required.then_some(0))
    }

    /// The partition fields that are made from this column, each with its transform and its value.
    fn partitions<'a>(&self, spec: &'a Spec, file: Datum<'a>) -> impl Iterator<Item = (&'a str, Option<Bound<'a>>)> {
        let own = spec.fields.iter().enumerate().filter(|(_, field)| field.source_id == Some(self.id));
        own.filter_map(move |(position, field)| {
            Some((field.transform.as_str(), partition_value(file, position, field)?))
        })
    }

    /// The one value that all of the file's rows have.
    fn only_value<'a>(&self, spec: &'a Spec, file: Datum<'a>) -> Option<Option<Bound<'a>>> {
        let identity = self.partitions(spec, file).find(|(transform, _)| *transform == "identity");
        identity.map(|(_, value)| value).or_else(|| {
            let lower = self.bound(file, LOWER_BOUNDS).filter(|_| self.nulls(file) == Some(0))?;
            (self.bound(file, UPPER_BOUNDS)? == lower).then_some(Some(lower))
        })
    }
}

impl Dates {
    pub fn new(schema: &Schema, question: &Question) -> Result<Self, Refusal> {
        let (names, format) = question.columns()?;
        let fields = names.iter().map(|name| schema.field(name)).collect::<Result<Vec<_>, _>>()?;
        let columns: Vec<_> = fields.iter().map(|field| field.column.clone()).collect();
        Ok(Self { reader: Reader::new(&columns, format, question.cutoff)?, fields })
    }

    /// The share of a file's rows whose one numeric column is below `first_kept`, if its values are evenly spread.
    pub fn share_before(&self, file: Datum, first_kept: i64, rows: i64) -> Option<f64> {
        let field = self.fields.first()?;
        if field.nulls(file) == Some(rows) {
            return Some(0.0);
        }
        let (Bound::Number(lower), Bound::Number(upper)) =
            (field.bound(file, LOWER_BOUNDS)?, field.bound(file, UPPER_BOUNDS)?)
        else {
            return None;
        };
        let below = i128::from(first_kept) - i128::from(lower);
        Some((below as f64 / (i128::from(upper) - i128::from(lower) + 1) as f64).clamp(0.0, 1.0))
    }

    pub fn field_ids(&self) -> Vec<i64> {
        self.fields.iter().map(|field| field.id).collect()
    }

    /// `spec` is the one that the file's manifest was written under, which need not be the table's current one.
    pub fn judge(&self, spec: &Spec, file: Datum) -> Dated {
        let [field] = &self.fields[..] else {
            let values = self.fields.iter().map(|field| field.only_value(spec, file)).collect::<Option<Vec<_>>>();
            return values.map_or(Dated::Unknown, |values| self.reader.values(&values));
        };
        let by_partition =
            field.partitions(spec, file).map(|(transform, value)| self.partition(field, transform, value)).min();
        match by_partition {
            Some(settled @ (Dated::Old | Dated::Recent | Dated::Null)) => settled,
            open => {
                let by_bounds = self.reader.bounds(
                    field.bound(file, LOWER_BOUNDS),
                    field.bound(file, UPPER_BOUNDS),
                    field.nulls(file),
                );
                open.map_or(by_bounds, |open| open.min(by_bounds))
            }
        }
    }

    fn partition(&self, field: &Field, transform: &str, value: Option<Bound>) -> Dated {
        let unit = match transform {
            "identity" => return self.reader.values(&[value]),
            "year" => Unit::Year,
            "month" => Unit::Month,
            "day" => Unit::Day,
            "hour" => Unit::Hour,
            _ => return Dated::Unknown,
        };
        let clock = if let ColumnType::Timestamp(_, clock) = field.column.kind { clock } else { Clock::Wall };
        match value {
            None => Dated::Null,
            Some(Bound::Number(count)) => {
                Period::nth(count, unit, clock).map_or(Dated::Unreadable, |period| self.reader.cutoff.judge(period))
            }
            Some(Bound::Text(_)) => Dated::Unreadable,
        }
    }
}
