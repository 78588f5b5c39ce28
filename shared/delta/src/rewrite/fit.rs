//! Whether files that were written under a table's earlier definition may be added under its present one.

use serde_json::Value;

use super::shape::{Mapping, partition_keys};
use crate::actions::Metadata;

const CONSTRAINTS: &str = "delta.constraints.";
/// What a column's metadata can demand of every row.
const DEMANDS: [&str; 3] = ["delta.invariants", "delta.generationExpression", "delta.identity.start"];

struct Versions {
    then: Mapping,
    now: Mapping,
}

fn fields(record: &Value) -> &[Value] {
    record["fields"].as_array().map_or(&[], Vec::as_slice)
}

fn name(column: &Value) -> &str {
    column["name"].as_str().unwrap_or_default()
}

impl Versions {
    fn check_struct(&self, then: &Value, now: &Value) -> Result<(), String> {
        let is_same =
            |earlier: &Value, later: &Value| self.then.physical(earlier).eq_ignore_ascii_case(self.now.physical(later));
        let (kept, gone): (Vec<_>, Vec<_>) =
            fields(then).iter().partition(|earlier| fields(now).iter().any(|later| is_same(earlier, later)));
        // Without column mapping, a column goes only when the schema is overwritten.
        if let Some(gone) = gone.first().filter(|_| kept.is_empty() || !self.now.is_on()) {
            return Err(format!("the column `{}` has been replaced", name(gone)));
        }
        for column in fields(now) {
            let earlier = kept.iter().copied().find(|earlier| is_same(earlier, column)).unwrap_or(&Value::Null);
            if column["nullable"] == false && earlier["nullable"] != false {
                return Err(format!("the column `{}` has become NOT NULL", name(column)));
            }
            if DEMANDS
                .iter()
                .any(|key| !column["metadata"][key].is_null() && column["metadata"][key] != earlier["metadata"][key])
            {
                return Err(format!("the column `{}` has become generated or constrained", name(column)));
            }
            if !earlier.is_null() {
                self.check_type(column, &earlier["type"], &column["type"])?;
            }
        }
        Ok(())
    }

    fn check_type(&self, column: &Value, then: &Value, now: &Value) -> Result<(), String> {
        let changes = column["metadata"]["delta.typeChanges"].as_array();
        let was_widened = changes.is_some_and(|changes| changes.iter().any(|change| change["fromType"] == *then));
        match now["type"].as_str().filter(|_| then["type"] == now["type"]) {
            Some("struct") => self.check_struct(then, now),
            Some(_) => ["elementType", "keyType", "valueType"]
                .iter()
                .try_for_each(|part| self.check_type(column, &then[part], &now[part])),
            None if then == now || was_widened => Ok(()),
            None => Err(format!("the type of the column `{}` has changed", name(column))),
        }
    }
}

/// The error says what has changed.
pub fn check(then: &Metadata, now: &Metadata) -> Result<(), String> {
    if partition_keys(then) != partition_keys(now) {
        return Err("the partition columns have changed".to_owned());
    }
    let is_new = |(key, value): &(&str, &str)| {
        key.to_lowercase().starts_with(CONSTRAINTS) && then.property(key) != Some(value.trim())
    };
    if let Some((key, _)) = now.properties().find(is_new) {
        return Err(format!("the constraint `{}` has been added", &key[CONSTRAINTS.len()..]));
    }
    Versions { then: Mapping::of(then), now: Mapping::of(now) }.check_struct(&then.schema(), &now.schema())
}
