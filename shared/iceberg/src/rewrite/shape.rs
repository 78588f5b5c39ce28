//! An Iceberg schema as Arrow fields.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow_schema::{DataType, Field, TimeUnit};
use lakesweep_core::{Refusal, Result};
use lakesweep_rows::{
    ALIASES, DEFAULT, Encoding, Shape, UUID, VARIANT, codec, decimal_type, field, variant_type, with_fact,
};
use serde_json::Value;

use crate::table::IcebergTable;

/// A file that lacks such a column is given this many bytes for each row.
const LONGEST_FIXED: i32 = 16 << 10;
const ROW_ID: i64 = 2_147_483_540;
const ROW_SEQUENCE: i64 = 2_147_483_539;

/// The names that the table's name mapping gives each id.
pub struct Aliases(pub HashMap<i64, Vec<String>>);

pub fn primitive(name: &str) -> Option<DataType> {
    let utc = || Some("UTC".into());
    Some(match name {
        "boolean" => DataType::Boolean,
        "int" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "date" => DataType::Date32,
        "time" => DataType::Time64(TimeUnit::Microsecond),
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, utc()),
        "timestamp_ns" => DataType::Timestamp(TimeUnit::Nanosecond, None),
        "timestamptz_ns" => DataType::Timestamp(TimeUnit::Nanosecond, utc()),
        "string" => DataType::Utf8,
        "binary" => DataType::Binary,
        "uuid" => DataType::FixedSizeBinary(16),
        "variant" => variant_type(),
        _ => match name.strip_prefix("fixed[") {
            Some(length) => DataType::FixedSizeBinary(
                length.strip_suffix(']')?.trim().parse().ok().filter(|length| (1..=LONGEST_FIXED).contains(length))?,
            ),
            None => decimal_type(name)?,
        },
    })
}

impl Aliases {
    pub fn of(table: &IcebergTable) -> Self {
        let mapping = table.metadata.property("schema.name-mapping.default");
        let mut waiting: Vec<Value> = mapping.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let mut names = HashMap::new();
        while let Some(mapped) = waiting.pop() {
            let own =
                mapped["names"].as_array().into_iter().flatten().filter_map(|name| name.as_str().map(str::to_owned));
            names.extend(mapped["field-id"].as_i64().map(|id| (id, own.collect())));
            waiting.extend(mapped["fields"].as_array().into_iter().flatten().cloned());
        }
        Self(names)
    }

    fn field(&self, name: &str, kind: &Value, id: &Value, required: &Value) -> Result<Field, Refusal> {
        let refuse = || {
            Refusal::NotRewritable(format!(
                "the column `{name}`, of the type {},",
                kind.as_str().or(kind["type"].as_str()).unwrap_or("?")
            ))
        };
        let part = |name: &str| {
            self.field(
                name,
                &kind[name],
                &kind[format!("{name}-id")],
                kind.get(format!("{name}-required")).unwrap_or(&Value::Bool(true)),
            )
        };
        let [uuid, variant] = ["uuid", "variant"].map(|name| (kind == name).then(String::new));
        let kind = match kind["type"].as_str() {
            Some("struct") => DataType::Struct(self.fields(kind)?.into()),
            Some("list") => DataType::List(Arc::new(part("element")?)),
            Some("map") => DataType::Map(
                Arc::new(Field::new_struct("key_value", vec![part("key")?, part("value")?], false)),
                false,
            ),
            _ => kind.as_str().and_then(primitive).ok_or_else(refuse)?,
        };
        let id = id.as_i64().ok_or_else(refuse)?;
        let aliases = self.0.get(&id).map(|names| names.join("\n")).unwrap_or_default();
        let facts = [(UUID, uuid), (VARIANT, variant), (ALIASES, Some(aliases))];
        Ok(facts
            .into_iter()
            .fold(field(name, kind, *required != true, Some(id)), |field, (key, fact)| with_fact(field, key, fact)))
    }

    fn column(&self, own: &Value) -> Result<Field, Refusal> {
        let default = Some(&own["initial-default"]).filter(|value| !value.is_null());
        let field = self.field(own["name"].as_str().unwrap_or_default(), &own["type"], &own["id"], &own["required"])?;
        Ok(with_fact(
            field,
            DEFAULT,
            default.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)),
        ))
    }

    /// A column of the type `unknown` is never stored.
    fn fields(&self, record: &Value) -> Result<Vec<Field>, Refusal> {
        record["fields"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|own| own["type"] != "unknown")
            .map(|own| self.column(own))
            .collect()
    }
}

fn encoding(table: &IcebergTable) -> Encoding {
    let setting = |name: &str| table.metadata.property(&format!("write.parquet.{name}"));
    let bloom_filter = |key: &String| {
        let column = key.strip_prefix("write.parquet.bloom-filter-enabled.column.")?;
        setting(&format!("bloom-filter-enabled.column.{column}"))
            .filter(|on| on.trim().eq_ignore_ascii_case("true"))?;
        let share = setting(&format!("bloom-filter-fpp.column.{column}")).and_then(|share| share.trim().parse().ok());
        Some((
            column.split('.').map(str::to_owned).collect(),
            share.filter(|share| *share > 0.0 && *share < 1.0).unwrap_or(0.01),
        ))
    };
    let row_group_bytes = setting("row-group-size-bytes").and_then(|bytes| bytes.trim().parse().ok());
    Encoding {
        codec: codec(setting("compression-codec").as_deref(), setting("compression-level").as_deref()),
        row_group_bytes,
        bloom_filters: table.metadata.properties.keys().filter_map(bloom_filter).collect(),
    }
}

/// `compared` are the ids that equality deletes look at. They bind even once their column has been dropped.
pub fn shape(table: &IcebergTable, compared: &BTreeSet<i64>) -> Result<Shape> {
    let aliases = Aliases::of(table);
    let mut fields = aliases.fields(&table.schema()?.json)?;
    let (data_columns, has_lineage) = (fields.len(), table.format_version() >= 3);
    if has_lineage {
        let lineage = [("_row_id", ROW_ID), ("_last_updated_sequence_number", ROW_SEQUENCE)];
        fields.extend(
            lineage.map(|(name, id)| {
                with_fact(field(name, DataType::Int64, true, Some(id)), ALIASES, Some(String::new()))
            }),
        );
    }
    let current = Shape { fields: fields.clone().into(), ..Shape::default() };
    let schemas = table.all_schemas()?;
    for id in compared.iter().filter(|id| current.path_of_id(**id).is_none()) {
        let dropped = schemas
            .iter()
            .rev()
            .filter_map(|schema| schema["fields"].as_array())
            .flatten()
            .find(|own| own["id"] == *id);
        fields.extend(
            dropped
                .map(|own| aliases.column(own))
                .transpose()?
                .map(|field| field.with_name(format!("\0{id}")).with_nullable(true)),
        );
    }
    let mapped_names = aliases.0.into_values().flatten().collect();
    Ok(Shape {
        fields: fields.into(),
        data_columns,
        has_lineage,
        mapped_names,
        encoding: encoding(table),
        ..Shape::default()
    })
}
