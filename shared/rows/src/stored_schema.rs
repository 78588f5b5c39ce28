//! A table's columns as Parquet's schema.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::LogicalType;
use parquet::errors::Result;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::{UUID, VARIANT, field_id};

/// The ids of the columns that have this fact.
fn ids_of(fact: &str, field: &Field) -> Vec<i64> {
    match field.data_type() {
        _ if field.metadata().contains_key(fact) => field_id(field).into_iter().collect(),
        DataType::Struct(fields) => fields.iter().flat_map(|field| ids_of(fact, field)).collect(),
        DataType::List(inner) | DataType::Map(inner, _) => ids_of(fact, inner),
        _ => Vec::new(),
    }
}

/// Arrow has neither UUIDs nor variants, so their annotations are put on afterwards.
fn annotate(kind: &TypePtr, uuids: &[i64], variants: &[i64]) -> Result<TypePtr> {
    let facts = kind.get_basic_info();
    let is_among = |ids: &[i64]| facts.has_id() && ids.contains(&facts.id().into());
    Ok(Arc::new(match &**kind {
        Type::GroupType { fields, .. } if is_among(variants) => Type::group_type_builder(facts.name())
            .with_logical_type(Some(LogicalType::Variant { specification_version: Some(1) }))
            .with_repetition(facts.repetition())
            .with_id(Some(facts.id()))
            .with_fields(fields.clone())
            .build()?,
        Type::GroupType { fields, .. } => {
            let fields = fields.iter().map(|field| annotate(field, uuids, variants)).collect::<Result<_>>()?;
            Type::GroupType { basic_info: facts.clone(), fields }
        }
        Type::PrimitiveType { physical_type, .. } if is_among(uuids) => {
            let uuid =
                Type::primitive_type_builder(facts.name(), *physical_type).with_logical_type(Some(LogicalType::Uuid));
            uuid.with_length(16).with_repetition(facts.repetition()).with_id(Some(facts.id())).build()?
        }
        other => other.clone(),
    }))
}

/// How these columns are stored.
pub fn parquet_schema(fields: &Fields) -> Result<SchemaDescriptor> {
    let [uuids, variants] =
        [UUID, VARIANT].map(|fact| fields.iter().flat_map(|field| ids_of(fact, field)).collect::<Vec<_>>());
    let plain = ArrowSchemaConverter::new().convert(&Schema::new(fields.clone()))?;
    annotate(&plain.root_schema_ptr(), &uuids, &variants).map(SchemaDescriptor::new)
}
