//! What Iceberg's and Delta's schemas have in common.

use arrow_schema::{DataType, TimeUnit};
use lakesweep_core::Refusal;
use lakesweep_core::dating::{Clock, ColumnType, Unit};
use serde_json::Value;

/// The columns that lead to the one with this name. An exact name beats one that differs in case, and a name with a dot
/// in it beats a path. `inside` gives the names and the columns of a struct.
pub(crate) fn find_column<'a, T: Copy>(
    record: T,
    name: &str,
    inside: &impl Fn(T) -> Vec<(&'a str, T)>,
) -> Option<Vec<(usize, T)>> {
    let columns = inside(record);
    let named = |name: &str| {
        let alike = || columns.iter().position(|(own, _)| own.eq_ignore_ascii_case(name));
        columns.iter().position(|(own, _)| *own == name).or_else(alike).map(|at| (at, columns[at].1))
    };
    named(name).map(|column| vec![column]).or_else(|| {
        let (outer, inner) = name.split_once('.')?;
        let outer = named(outer)?;
        Some([vec![outer], find_column(outer.1, inner, inside)?].concat())
    })
}

/// The fields that lead to a column in a schema. Iceberg and Delta write structs alike.
pub fn field_path<'a>(schema: &'a Value, name: &str) -> Result<Vec<&'a Value>, Refusal> {
    let inside = |own: &'a Value| -> Vec<_> {
        let fields = own["fields"].as_array().or(own["type"]["fields"].as_array()).into_iter().flatten();
        fields.map(|field| (field["name"].as_str().unwrap_or_default(), field)).collect()
    };
    let path = find_column(schema, name, &inside).ok_or_else(|| {
        let names: Vec<_> = inside(schema).into_iter().map(|(name, _)| name).collect();
        Refusal::Undatable(format!("it has no column `{name}`; its columns are {}", names.join(", ")))
    })?;
    Ok(path.into_iter().map(|(_, field)| field).collect())
}

/// How a field's values may tell dates. `primitive` is the format's table of types.
pub fn column_type(field: &Value, primitive: fn(&str) -> Option<DataType>) -> ColumnType {
    let name = field["type"].as_str().or(field["type"]["type"].as_str()).unwrap_or_default();
    match primitive(name) {
        Some(DataType::Date32) => ColumnType::Date,
        Some(DataType::Timestamp(unit, zone)) => {
            let unit = if unit == TimeUnit::Nanosecond { Unit::Nano } else { Unit::Micro };
            ColumnType::Timestamp(unit, if zone.is_some() { Clock::Utc } else { Clock::Wall })
        }
        Some(DataType::Utf8) => ColumnType::Text,
        Some(kind) if kind.is_integer() => ColumnType::Integer,
        _ => ColumnType::Other(name.to_owned()),
    }
}

/// `decimal(9, 2)`, as both formats spell it.
pub fn decimal_type(name: &str) -> Option<DataType> {
    let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
    Some(DataType::Decimal128(precision.trim().parse().ok()?, scale.trim().parse().ok()?))
}
