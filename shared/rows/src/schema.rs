//! What Iceberg's and Delta's schemas have in common.

use lakesweep_core::refusal::Refusal;
use serde_json::Value;

/// The fields that lead to a column in a schema. Iceberg and Delta write structs alike. An exact name beats one that
/// differs in case, and a name with a dot in it beats a path.
pub fn field_path<'a>(schema: &'a Value, name: &str) -> Result<Vec<&'a Value>, Refusal> {
    fn find<'a>(schema: &'a Value, name: &str) -> Option<Vec<&'a Value>> {
        let fields = schema["fields"].as_array()?;
        let named = |name: &str| {
            let alike = |field: &&Value| field["name"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(name));
            fields.iter().find(|field| field["name"] == name).or_else(|| fields.iter().find(alike))
        };
        named(name).map(|field| vec![field]).or_else(|| {
            let (outer, inner) = name.split_once('.')?;
            let outer = named(outer)?;
            Some([vec![outer], find(&outer["type"], inner)?].concat())
        })
    }
    find(schema, name).ok_or_else(|| {
        let names: Vec<_> =
            schema["fields"].as_array().into_iter().flatten().filter_map(|field| field["name"].as_str()).collect();
        Refusal::Undatable(format!("it has no column `{name}`; its columns are {}", names.join(", ")))
    })
}

/// `decimal(9, 2)`, as both formats spell it.
pub fn decimal_type(name: &str) -> Option<arrow_schema::DataType> {
    let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
    Some(arrow_schema::DataType::Decimal128(precision.trim().parse().ok()?, scale.trim().parse().ok()?))
}
