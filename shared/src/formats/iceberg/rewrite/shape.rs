//! An Iceberg schema as Arrow fields.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow_schema::{DataType, Field, TimeUnit};
use serde_json::Value;

use crate::Result;
use crate::formats::decimal_type;
use crate::formats::iceberg::table::IcebergTable;
use crate::rewrite::{ALIASES, DEFAULT, Shape, UUID, field, with_fact};
use crate::sweep::refusal::Refusal;

const ROW_ID: i64 = 2_147_483_540;
const ROW_SEQUENCE: i64 = 2_147_483_539;

/// The names that the table's name mapping gives each id.
pub struct Aliases(pub HashMap<i64, Vec<String>>);

fn primitive(name: &str) -> Option<DataType> {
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
        _ => match name.strip_prefix("fixed[") {
            Some(length) => DataType::FixedSizeBinary(length.strip_suffix(']')?.trim().parse().ok()?),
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
        let uuid = (kind == "uuid").then(String::new);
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
        Ok(with_fact(with_fact(field(name, kind, *required != true, Some(id)), UUID, uuid), ALIASES, Some(aliases)))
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
    Ok(Shape { fields: fields.into(), data_columns, has_lineage, mapped_names, ..Shape::default() })
}
