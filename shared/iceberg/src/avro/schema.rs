//! Avro schemas, reduced to how their values are laid out.

use std::collections::HashMap;

use serde_json::Value;

use super::Result;

const DEEPEST: usize = 32;
const MOST_TYPES: usize = 100_000;

/// A field as the Iceberg specification gives it. The id decides; the name serves files that have no ids.
#[derive(Clone, Copy, Debug)]
pub struct Name(pub i64, pub &'static str);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    Null,
    /// Int, long and enum.
    Varint,
    /// Bytes and string.
    Bytes,
    /// Boolean, float, double and fixed.
    Fixed(usize),
    Record(Vec<Field>),
    Array(Box<Type>),
    Union(Vec<Type>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub id: Option<i64>,
    pub name: String,
    pub kind: Type,
}

impl Field {
    pub fn is(&self, Name(id, name): Name) -> bool {
        self.id.map_or_else(|| self.name == name, |own| own == id)
    }
}

impl Type {
    pub fn parse(schema: &Value) -> Result<Self> {
        Parser::default().parse(schema, 0)
    }

    fn takes_no_bytes(&self) -> bool {
        match self {
            Self::Record(fields) => fields.iter().all(|field| field.kind.takes_no_bytes()),
            other => matches!(other, Self::Null | Self::Fixed(0)),
        }
    }

    fn count(&self) -> usize {
        1 + match self {
            Self::Record(fields) => fields.iter().map(|field| field.kind.count()).sum(),
            Self::Union(branches) => branches.iter().map(Self::count).sum(),
            Self::Array(item) => item.count(),
            _ => 0,
        }
    }
}

#[derive(Default)]
struct Parser {
    named: HashMap<String, Type>,
    /// Named types are copied where they are used, which a hostile schema could make exponential.
    copied: usize,
}

impl Parser {
    fn parse(&mut self, schema: &Value, depth: usize) -> Result<Type> {
        if depth > DEEPEST || self.copied > MOST_TYPES {
            return Err("its schema is too large".to_owned());
        }
        let name = match schema {
            Value::String(name) => name,
            Value::Array(branches) => {
                return branches
                    .iter()
                    .map(|branch| self.parse(branch, depth + 1))
                    .collect::<Result<_>>()
                    .map(Type::Union);
            }
            _ => match &schema["type"] {
                Value::String(name) => name,
                Value::Null => return Err("its schema has an entry with no type".to_owned()),
                nested => return self.parse(nested, depth + 1),
            },
        };
        let unqualified = |name: &str| name.rsplit('.').next().unwrap_or(name).to_owned();
        let kind = match name.as_str() {
            "null" => Type::Null,
            "int" | "long" | "enum" => Type::Varint,
            "bytes" | "string" => Type::Bytes,
            "boolean" => Type::Fixed(1),
            "float" => Type::Fixed(4),
            "double" => Type::Fixed(8),
            "fixed" => {
                Type::Fixed(schema["size"].as_u64().and_then(|size| size.try_into().ok()).ok_or("a fixed has no size")?)
            }
            "array" => match self.parse(&schema["items"], depth + 1)? {
                // A few bytes could claim any number of them.
                item if item.takes_no_bytes() => return Err("its schema has an array of nothing".to_owned()),
                item => Type::Array(Box::new(item)),
            },
            "map" => {
                let field = |name: &str, kind| Field { id: None, name: name.to_owned(), kind };
                let entry = vec![field("key", Type::Bytes), field("value", self.parse(&schema["values"], depth + 1)?)];
                Type::Array(Box::new(Type::Record(entry)))
            }
            "record" => {
                let fields = schema["fields"].as_array().ok_or("a record has no fields")?;
                Type::Record(fields.iter().map(|field| self.field(field, depth + 1)).collect::<Result<_>>()?)
            }
            other => {
                let kind = self
                    .named
                    .get(&unqualified(other))
                    .ok_or_else(|| format!("its schema has the unknown type `{other}`"))?;
                self.copied += kind.count();
                return Ok(kind.clone());
            }
        };
        if let Some(name) = schema["name"].as_str() {
            self.named.insert(unqualified(name), kind.clone());
        }
        Ok(kind)
    }

    fn field(&mut self, field: &Value, depth: usize) -> Result<Field> {
        let name = field["name"].as_str().ok_or("a field has no name")?.to_owned();
        Ok(Field { id: field["field-id"].as_i64(), name, kind: self.parse(&field["type"], depth)? })
    }
}
