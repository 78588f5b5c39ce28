//! Partitions in words.

use std::collections::HashMap;

use jiff::Timestamp;
use lakesweep_core::Result;

use crate::avro::Datum;
use crate::change::Listed;
use crate::manifest::PARTITION;
use crate::metadata::{Spec, SpecField};
use crate::table::IcebergTable;

/// The types of the table's columns, by their ids.
pub struct Partitions(HashMap<i64, String>);

impl Partitions {
    pub fn of(table: &IcebergTable) -> Result<Self> {
        let schema = table.schema()?.json;
        let fields = schema["fields"].as_array().into_iter().flatten();
        Ok(Self(fields.filter_map(|field| Some((field["id"].as_i64()?, field["type"].as_str()?.to_owned()))).collect()))
    }

    /// A transform's name, or the column's type where its values stay as they are.
    fn kind<'a>(&'a self, field: &'a SpecField) -> &'a str {
        if field.transform != "identity" && !field.transform.starts_with("truncate") {
            return &field.transform;
        }
        field.source_id.and_then(|id| self.0.get(&id)).map_or("", String::as_str)
    }

    fn number(&self, field: &SpecField, number: i64) -> String {
        let time = |unit: i64, format| {
            Some(Timestamp::from_second(number.checked_mul(unit)?).ok()?.strftime(format).to_string())
        };
        let known = match self.kind(field) {
            "date" | "day" => time(86_400, "%F"),
            "hour" => time(3600, "%F-%H"),
            "month" => Some(format!("{}-{:02}", 1970 + number.div_euclid(12), 1 + number.rem_euclid(12))),
            "year" => Some(number.saturating_add(1970).to_string()),
            _ => None,
        };
        known.unwrap_or_else(|| number.to_string())
    }

    fn bytes(&self, field: &SpecField, bytes: &[u8]) -> String {
        match (self.kind(field), bytes.try_into().map(i32::from_le_bytes), bytes.try_into().map(i64::from_le_bytes)) {
            ("string", ..) => String::from_utf8_lossy(bytes).into_owned(),
            (kind, ..)
                if ["float", "double", "decimal", "binary", "fixed", ""]
                    .contains(&kind.split(['(', '[']).next().unwrap_or(kind)) =>
            {
                format!("{bytes:02x?}")
            }
            (_, Ok(number), _) => self.number(field, number.into()),
            (_, _, Ok(number)) => self.number(field, number),
            _ => format!("{bytes:02x?}"),
        }
    }

    /// Nothing for a table with no partitions.
    pub fn of_file(&self, spec: &Spec, file: Datum) -> Option<String> {
        let show = |(field, value): (&SpecField, Datum)| {
            let text =
                value.long().map(|number| self.number(field, number)).or(value.flag().map(|flag| flag.to_string()));
            let text = text.or_else(|| value.bytes().map(|bytes| self.bytes(field, bytes)));
            format!("{}={}", field.name, text.as_deref().unwrap_or("null"))
        };
        let parts: Vec<_> = spec.fields.iter().zip(file.get(PARTITION)?.values()).map(show).collect();
        (!parts.is_empty()).then(|| parts.join("/"))
    }

    /// The range that its list has for a manifest.
    pub fn of_manifest(&self, spec: &Spec, listed: &Listed) -> Option<String> {
        let parts = spec.fields.iter().zip(listed.partitions.as_ref()?).filter_map(|(field, range)| {
            let (lower, upper) = (self.bytes(field, range.lower.as_ref()?), self.bytes(field, range.upper.as_ref()?));
            Some(if lower == upper {
                format!("{}={lower}", field.name)
            } else {
                format!("{}={lower}..{upper}", field.name)
            })
        });
        Some(parts.collect::<Vec<_>>().join("/")).filter(|text| !text.is_empty())
    }
}
