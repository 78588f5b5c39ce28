//! A table's current columns, as every file is read and written.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};
use lakesweep_core::Refusal;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::Encoding;
use crate::schema::find_column;

/// The name that people know a column by, where files have another.
pub const LOGICAL: &str = "logical";
/// The names, one a line, that a column has in files without ids. If this is absent, its own name serves.
pub const ALIASES: &str = "aliases";
/// Present if a column's 16 bytes are a UUID.
pub const UUID: &str = "uuid";
/// What a column holds in files from before it was added.
pub const DEFAULT: &str = "default";
/// Present if a column's struct is how a variant is stored.
pub const VARIANT: &str = "variant";
/// Present if a column's bytes are text.
pub(crate) const TEXT: &str = "text";

#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// The data columns, then the row id and row version if the table has them, then columns that are only read.
    pub fields: Fields,
    pub data_columns: usize,
    pub has_lineage: bool,
    /// Whether ids in files mean nothing.
    pub by_name: bool,
    /// Every name that the table's name mapping has, those of dropped columns too.
    pub mapped_names: HashSet<String>,
    /// Whether Spark goes by a file's footer to tell the calendar of its early dates.
    pub footer_tells_calendar: bool,
    pub encoding: Encoding,
}

pub fn field(name: &str, kind: DataType, nullable: bool, id: Option<i64>) -> Field {
    with_fact(Field::new(name, kind, nullable), PARQUET_FIELD_ID_META_KEY, id.map(|id| id.to_string()))
}

pub fn with_fact(mut field: Field, key: &str, value: Option<String>) -> Field {
    field.metadata_mut().extend(value.map(|value| (key.to_owned(), value)));
    field
}

pub fn field_id(field: &Field) -> Option<i64> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

/// A variant that is not shredded.
pub fn variant_type() -> DataType {
    DataType::Struct(["metadata", "value"].map(|name| Field::new(name, DataType::Binary, false)).into_iter().collect())
}

/// Text is carried as bytes: that copies one that is no UTF-8 as it is, and spares checking the others.
pub(crate) fn carried(field: &FieldRef) -> FieldRef {
    let own = field.as_ref().clone();
    Arc::new(match field.data_type() {
        DataType::Utf8 => with_fact(own.with_data_type(DataType::Binary), TEXT, Some(String::new())),
        DataType::Struct(fields) => own.with_data_type(DataType::Struct(fields.iter().map(carried).collect())),
        DataType::List(item) => own.with_data_type(DataType::List(carried(item))),
        DataType::Map(entry, sorted) => own.with_data_type(DataType::Map(carried(entry), *sorted)),
        _ => return field.clone(),
    })
}

fn inner(field: &Field) -> Option<&Fields> {
    if let DataType::Struct(fields) = field.data_type() { Some(fields) } else { None }
}

fn find_id(fields: &Fields, id: i64) -> Option<Vec<usize>> {
    fields.iter().enumerate().find_map(|(index, field)| match field_id(field) == Some(id) {
        true => Some(vec![index]),
        false => Some([vec![index], find_id(inner(field)?, id)?].concat()),
    })
}

impl Shape {
    pub fn written_columns(&self) -> usize {
        self.data_columns + 2 * usize::from(self.has_lineage)
    }

    /// The positions that lead to a column. Dots lead into structs.
    pub fn path(&self, name: &str) -> Result<Vec<usize>, Refusal> {
        fn inside(fields: Option<&Fields>) -> Vec<(&str, Option<&Fields>)> {
            let fields = fields.into_iter().flatten();
            fields.map(|field| (field.metadata().get(LOGICAL).unwrap_or(field.name()).as_str(), inner(field))).collect()
        }
        let path = find_column(Some(&self.fields), name, &inside);
        let path = path.ok_or_else(|| Refusal::Forbidden(format!("it has no column `{name}`")))?;
        Ok(path.into_iter().map(|(position, _)| position).collect())
    }

    /// `path` must be one of this shape's.
    pub fn field(&self, path: &[usize]) -> &Field {
        path[1..]
            .iter()
            .fold(&self.fields[path[0]], |outer, index| inner(outer).map_or(outer, |fields| &fields[*index]))
    }

    /// [`Shape::path`] by the names that files have.
    pub fn stored_path(&self, names: &[&str]) -> Option<Vec<usize>> {
        let mut fields = Some(&self.fields);
        let step = |name: &&str| {
            let (index, field) = fields?.find(name)?;
            fields = inner(field);
            Some(index)
        };
        names.iter().map(step).collect()
    }

    pub fn path_of_id(&self, id: i64) -> Option<Vec<usize>> {
        find_id(&self.fields, id)
    }
}
