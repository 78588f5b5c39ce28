//! Column types as a view must declare them: once in Trino's spelling, and once in Hive's.

use lakesweep_core::Refusal;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlType {
    pub trino: String,
    pub hive: String,
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn unsupported(kind: &str) -> Refusal {
    Refusal::Forbidden(format!("an Athena view cannot have a column of type {kind}; remove `view` for this table"))
}

impl SqlType {
    fn new(trino: &str, hive: &str) -> Self {
        Self { trino: trino.to_owned(), hive: hive.to_owned() }
    }

    fn array(item: Self) -> Self {
        Self { trino: format!("array({})", item.trino), hive: format!("array<{}>", item.hive) }
    }

    fn map(key: Self, value: Self) -> Self {
        Self { trino: format!("map({},{})", key.trino, value.trino), hive: format!("map<{},{}>", key.hive, value.hive) }
    }

    fn row(fields: &[(String, Self)]) -> Self {
        let trino: Vec<_> = fields.iter().map(|(name, kind)| format!("{} {}", quoted(name), kind.trino)).collect();
        let hive: Vec<_> = fields.iter().map(|(name, kind)| format!("{name}:{}", kind.hive)).collect();
        Self { trino: format!("row({})", trino.join(",")), hive: format!("struct<{}>", hive.join(",")) }
    }

    /// The names that mean the same in Iceberg, Delta and Hive.
    fn primitive(name: &str) -> Result<Self, Refusal> {
        let name = name.to_lowercase().replace(' ', "");
        Ok(match name.as_str() {
            "boolean" | "double" | "date" => Self::new(&name, &name),
            "byte" | "tinyint" => Self::new("tinyint", "tinyint"),
            "short" | "smallint" => Self::new("smallint", "smallint"),
            "int" | "integer" => Self::new("integer", "int"),
            "long" | "bigint" => Self::new("bigint", "bigint"),
            "float" => Self::new("real", "float"),
            "string" => Self::new("varchar", "string"),
            "uuid" => Self::new("uuid", "string"),
            "time" => Self::new("time(6)", "string"),
            _ if name == "binary" || name.starts_with("fixed[") => Self::new("varbinary", "binary"),
            _ if ["decimal(", "varchar(", "char("].iter().any(|start| name.starts_with(start)) => {
                Self::new(&name, &name)
            }
            _ => return Err(unsupported(&name)),
        })
    }

    /// The columns of an Iceberg or Delta schema. `zoned` is the format's name for a timestamp with a time zone.
    pub fn of_schema(schema: &Value, zoned: &str) -> Result<Vec<(String, Self)>, Refusal> {
        let column = |field: &Value| {
            Ok((field["name"].as_str().unwrap_or_default().to_owned(), Self::of_json(&field["type"], zoned)?))
        };
        schema["fields"].as_array().into_iter().flatten().map(column).collect()
    }

    fn of_json(kind: &Value, zoned: &str) -> Result<Self, Refusal> {
        let part = |iceberg: &str, delta: &str| Self::of_json(kind.get(iceberg).unwrap_or(&kind[delta]), zoned);
        match kind.as_str().or(kind["type"].as_str()).unwrap_or_default() {
            "struct" => Ok(Self::row(&Self::of_schema(kind, zoned)?)),
            "list" | "array" => Ok(Self::array(part("element", "elementType")?)),
            "map" => Ok(Self::map(part("key", "keyType")?, part("value", "valueType")?)),
            name if name == zoned => Ok(Self::new("timestamp(6) with time zone", "timestamp")),
            "timestamp" | "timestamp_ntz" => Ok(Self::new("timestamp(6)", "timestamp")),
            name => Self::primitive(name),
        }
    }

    pub fn of_hive(text: &str) -> Result<Self, Refusal> {
        let Some((outer, inner)) = text.trim().strip_suffix('>').and_then(|text| text.split_once('<')) else {
            return if text.trim().eq_ignore_ascii_case("timestamp") {
                Ok(Self::new("timestamp(3)", "timestamp"))
            } else {
                Self::primitive(text)
            };
        };
        let mut depth = 0;
        let between_parts = |c: char| {
            depth += i32::from(matches!(c, '<' | '(')) - i32::from(matches!(c, '>' | ')'));
            c == ',' && depth == 0
        };
        let field = |part: &&str| {
            let (name, kind) = part.split_once(':').ok_or_else(|| unsupported(text))?;
            Ok((name.trim().trim_matches('`').to_owned(), Self::of_hive(kind)?))
        };
        match (outer.trim().to_lowercase().as_str(), &inner.split(between_parts).collect::<Vec<_>>()[..]) {
            ("array", [item]) => Ok(Self::array(Self::of_hive(item)?)),
            ("map", [key, value]) => Ok(Self::map(Self::of_hive(key)?, Self::of_hive(value)?)),
            ("struct", fields) => Ok(Self::row(&fields.iter().map(field).collect::<Result<Vec<_>, _>>()?)),
            _ => Err(unsupported(text)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_types_are_spelled_both_ways() {
        let hive = "struct<a:map<string,decimal(9,2)>,b:array<float>>";
        let expected = SqlType::new("row(\"a\" map(varchar,decimal(9,2)),\"b\" array(real))", hive);
        assert_eq!(SqlType::of_hive(hive).unwrap(), expected);
        let iceberg = serde_json::json!({"type": "struct", "fields": [
            {"name": "a", "type": {"type": "map", "key": "string", "value": "decimal(9, 2)"}},
            {"name": "b", "type": {"type": "list", "element": "float"}},
        ]});
        assert_eq!(SqlType::of_json(&iceberg, "timestamptz").unwrap(), expected);
    }
}
