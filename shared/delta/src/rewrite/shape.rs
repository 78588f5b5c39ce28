//! A Delta schema as Arrow fields, under the names that files use.

use std::sync::Arc;

use arrow_schema::{DataType, Field, TimeUnit};
use lakesweep_core::Refusal;
use lakesweep_rows::{Encoding, LOGICAL, Shape, VARIANT, codec, decimal_type, field, variant_type, with_fact};
use serde_json::Value;

use crate::actions::Metadata;

const LINEAGE: [&str; 2] =
    ["delta.rowTracking.materializedRowIdColumnName", "delta.rowTracking.materializedRowCommitVersionColumnName"];

pub fn primitive(name: &str) -> Option<DataType> {
    Some(match name {
        "boolean" => DataType::Boolean,
        "byte" => DataType::Int8,
        "short" => DataType::Int16,
        "integer" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "date" => DataType::Date32,
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        "timestamp_ntz" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "string" => DataType::Utf8,
        "binary" => DataType::Binary,
        "variant" => variant_type(),
        _ => decimal_type(name)?,
    })
}

/// Whether the table has column mapping.
#[derive(Clone, Copy)]
pub struct Mapping(bool);

impl Mapping {
    pub fn of(metadata: &Metadata) -> Self {
        Self(metadata.property("delta.columnMapping.mode").is_some_and(|mode| !mode.eq_ignore_ascii_case("none")))
    }

    pub fn is_on(self) -> bool {
        self.0
    }

    pub fn physical(self, column: &Value) -> &str {
        column["metadata"]["delta.columnMapping.physicalName"]
            .as_str()
            .filter(|_| self.0)
            .or(column["name"].as_str())
            .unwrap_or_default()
    }

    fn kind(self, name: &str, kind: &Value) -> Result<DataType, Refusal> {
        let part = |own: &str, key: &str| {
            let field = Field::new(own, self.kind(name, &kind[key])?, own != "key");
            Ok::<_, Refusal>(with_fact(field, VARIANT, (kind[key] == "variant").then(String::new)))
        };
        Ok(match kind["type"].as_str() {
            Some("struct") => {
                DataType::Struct(stored(kind).map(|column| self.column(column)).collect::<Result<_, _>>()?)
            }
            Some("array") => DataType::List(Arc::new(part("element", "elementType")?)),
            Some("map") => DataType::Map(
                Arc::new(Field::new_struct(
                    "key_value",
                    vec![part("key", "keyType")?, part("value", "valueType")?],
                    false,
                )),
                false,
            ),
            other => kind.as_str().and_then(primitive).ok_or_else(|| {
                Refusal::NotRewritable(format!(
                    "the column `{name}`, of the type {},",
                    kind.as_str().or(other).unwrap_or("?")
                ))
            })?,
        })
    }

    fn named(self, column: &Value, kind: DataType) -> Field {
        let id = column["metadata"]["delta.columnMapping.id"].as_i64().filter(|_| self.0);
        let field = with_fact(
            field(self.physical(column), kind, true, id),
            VARIANT,
            (column["type"] == "variant").then(String::new),
        );
        with_fact(field, LOGICAL, column["name"].as_str().map(str::to_owned))
    }

    fn column(self, column: &Value) -> Result<Field, Refusal> {
        Ok(self.named(column, self.kind(column["name"].as_str().unwrap_or_default(), &column["type"])?))
    }
}

fn stored(record: &Value) -> impl Iterator<Item = &Value> {
    record["fields"].as_array().into_iter().flatten().filter(|column| column["type"] != "void")
}

fn is_partition(metadata: &Metadata, column: &Value) -> bool {
    let name = column["name"].as_str().unwrap_or_default();
    metadata.partition_columns.iter().flatten().any(|own| own.eq_ignore_ascii_case(name))
}

/// The keys of a file's partition values.
pub fn partition_keys(metadata: &Metadata) -> Vec<String> {
    let (mapping, schema) = (Mapping::of(metadata), metadata.schema());
    stored(&schema)
        .filter(|column| is_partition(metadata, column))
        .map(|column| mapping.physical(column).to_owned())
        .collect()
}

/// Partition columns are not in the files. They are read as the text that the log has.
pub fn shape(metadata: &Metadata) -> Result<Shape, Refusal> {
    let (mapping, schema) = (Mapping::of(metadata), metadata.schema());
    let (partitions, data): (Vec<_>, Vec<_>) = stored(&schema).partition(|column| is_partition(metadata, column));
    let mut fields = data.iter().map(|column| mapping.column(column)).collect::<Result<Vec<_>, _>>()?;
    let has_lineage = metadata.is_on("delta.enableRowTracking");
    for key in LINEAGE.into_iter().filter(|_| has_lineage) {
        let name = metadata
            .property(key)
            .ok_or_else(|| Refusal::NotRewritable(format!("a table with row tracking but no `{key}`")))?;
        fields.push(Field::new(name, DataType::Int64, true));
    }
    fields.extend(partitions.iter().map(|column| mapping.named(column, DataType::Utf8)));
    let by_id = metadata.property("delta.columnMapping.mode").is_some_and(|mode| mode.eq_ignore_ascii_case("id"));
    Ok(Shape {
        fields: fields.into(),
        data_columns: data.len(),
        has_lineage,
        by_name: !by_id,
        footer_tells_calendar: true,
        encoding: Encoding {
            codec: codec(metadata.property("delta.parquet.compression.codec"), None),
            ..Encoding::default()
        },
        ..Shape::default()
    })
}
