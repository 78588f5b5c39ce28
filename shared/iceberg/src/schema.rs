//! A table's current columns.

use lakesweep_core::dating::Column;
use lakesweep_core::{Error, Refusal, Result};
use lakesweep_rows::{column_type, field_path};
use serde::Deserialize;
use serde_json::Value;

use crate::rewrite::primitive;
use crate::table::IcebergTable;

#[derive(Clone, Debug)]
pub struct Field {
    pub id: i64,
    /// Whether it, and every struct around it, can never be null.
    pub required: bool,
    pub column: Column,
}

pub struct Schema {
    pub id: Option<i64>,
    pub json: Value,
}

impl IcebergTable {
    /// Every schema that the table has had, oldest first.
    pub(crate) fn all_schemas(&self) -> Result<Vec<Value>> {
        #[derive(Deserialize)]
        struct Schemas {
            schemas: Option<Vec<Value>>,
            schema: Option<Value>,
        }
        let found: Schemas =
            serde_json::from_slice(&self.json).map_err(|error| Error::unreadable(&self.pointer.metadata, error))?;
        Ok(found.schemas.into_iter().flatten().chain(found.schema).collect())
    }

    pub fn schema(&self) -> Result<Schema> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Schemas {
            current_schema_id: Option<i64>,
            schemas: Option<Vec<Value>>,
            schema: Option<Value>,
        }
        let unreadable = |cause: String| Error::unreadable(&self.pointer.metadata, cause);
        let found: Schemas = serde_json::from_slice(&self.json).map_err(|error| unreadable(error.to_string()))?;
        let id = found.current_schema_id;
        let current = found.schemas.into_iter().flatten().find(|schema| schema["schema-id"].as_i64() == id);
        Ok(Schema { id, json: current.or(found.schema).ok_or_else(|| unreadable("it has no current schema".into()))? })
    }
}

impl Schema {
    /// Dots lead into structs.
    pub fn field(&self, name: &str) -> Result<Field, Refusal> {
        let path = field_path(&self.json, name)?;
        let leaf = path.last().copied().unwrap_or(&Value::Null);
        let kind = column_type(leaf, primitive);
        let id = leaf["id"]
            .as_i64()
            .ok_or_else(|| Refusal::Unsupported(format!("the column `{name}`, which has no id,")))?;
        Ok(Field {
            id,
            required: path.iter().all(|field| field["required"] == true),
            column: Column { name: name.to_owned(), kind },
        })
    }
}
