//! What an `add` proves about the dates of its file's rows.

use lakesweep_core::dating::{Bound, Column, ColumnType, Reader};
use lakesweep_core::{Dated, Question, Refusal};
use lakesweep_rows::{column_type, field_path};
use serde_json::Value;

use crate::actions::{Add, Metadata};
use crate::rewrite::shape::{Mapping, primitive};

struct Field {
    /// The names that partition values and statistics go by, which column mapping makes differ from the column's.
    physical: Vec<String>,
    is_partition: bool,
    column: Column,
}

pub struct Dates {
    fields: Vec<Field>,
    pub reader: Reader,
}

impl Field {
    fn find(metadata: &Metadata, schema: &Value, name: &str) -> Result<Self, Refusal> {
        let path = field_path(schema, name)?;
        let leaf = path.last().copied().unwrap_or(&Value::Null);
        let (kind, mapping) = (column_type(leaf, primitive), Mapping::of(metadata));
        let physical = |field: &&Value| mapping.physical(field).to_owned();
        let is_partition =
            path.len() == 1 && metadata.partition_columns.iter().flatten().any(|column| leaf["name"] == **column);
        Ok(Self {
            physical: path.iter().map(physical).collect(),
            is_partition,
            column: Column { name: name.to_owned(), kind },
        })
    }

    /// Values come from the log, never from the folder's name. An empty one is null.
    fn partition_value<'a>(&self, add: &'a Add) -> Option<Bound<'a>> {
        let value = add.partition_values.as_ref()?.get(self.physical.first()?)?.as_deref();
        value.filter(|value| !value.is_empty()).map(|value| Bound::Text(value.into()))
    }

    fn statistic<'a>(&self, stats: &'a Value, kind: &str) -> &'a Value {
        self.physical.iter().fold(&stats[kind], |value, name| &value[name])
    }

    /// The lower bound, the upper bound and the number of nulls.
    fn bounds<'a>(&self, stats: &'a Value) -> (Option<Bound<'a>>, Option<Bound<'a>>, Option<i64>) {
        let bound = |kind| match (self.statistic(stats, kind), &self.column.kind) {
            (Value::String(text), _) => Some(Bound::Text(text.into())),
            (number, ColumnType::Integer) => number.as_i64().map(Bound::Number),
            _ => None,
        };
        (bound("minValues"), bound("maxValues"), self.statistic(stats, "nullCount").as_i64())
    }
}

impl Dates {
    pub fn new(metadata: &Metadata, question: &Question) -> Result<Self, Refusal> {
        let (names, format) = question.columns()?;
        let schema = metadata.schema();
        let fields = names.iter().map(|name| Field::find(metadata, &schema, name)).collect::<Result<Vec<_>, _>>()?;
        let columns: Vec<_> = fields.iter().map(|field| field.column.clone()).collect();
        Ok(Self { reader: Reader::new(&columns, format, question.cutoff)?, fields })
    }

    /// The columns of a checkpoint that hold the statistics of the date's columns.
    pub fn checkpoint_columns(&self) -> Vec<String> {
        let unpartitioned = self.fields.iter().filter(|field| !field.is_partition);
        let parsed = |field: &Field| {
            ["minValues", "maxValues", "nullCount"]
                .map(|kind| format!("add.stats_parsed.{kind}.{}", field.physical.join(".")))
        };
        unpartitioned.flat_map(|field| parsed(field).into_iter().chain(["add.stats".to_owned()])).collect()
    }

    pub fn judge(&self, add: &Add) -> Dated {
        let text = add.stats.as_deref().filter(|_| self.fields.iter().any(|field| !field.is_partition));
        let parsed = text.and_then(|text| serde_json::from_str(text).ok());
        let stats = parsed.as_ref().or(add.stats_parsed.as_ref()).unwrap_or(&Value::Null);
        if let [field @ Field { is_partition: false, .. }] = &self.fields[..] {
            let (lower, upper, nulls) = field.bounds(stats);
            return self.reader.bounds(lower, upper, nulls);
        }
        let only_value = |field: &Field| match field.bounds(stats) {
            _ if field.is_partition => Some(field.partition_value(add)),
            (Some(lower), Some(upper), Some(0)) if lower == upper => Some(Some(lower)),
            _ => None,
        };
        self.fields
            .iter()
            .map(only_value)
            .collect::<Option<Vec<_>>>()
            .map_or(Dated::Unknown, |values| self.reader.values(&values))
    }
}
