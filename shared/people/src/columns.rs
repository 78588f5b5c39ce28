//! A table's columns as an erasure needs them, and how a request is bound to them.

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::spelling;
use crate::values::is_same_name;

/// A double holds whole numbers of this many digits exactly.
const EXACT_DIGITS: usize = 15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyType {
    #[default]
    Text,
    /// With its number of bits.
    Integer(u32),
    /// With its scale.
    Decimal(u32),
    Uuid,
    Date,
    /// Nobody is known by a value of this type.
    Other,
}

impl KeyType {
    /// From the type's name in Iceberg, Delta or Hive.
    pub fn named(name: &str) -> Self {
        let name = name.trim().to_lowercase();
        let (base, size) = name.split_once('(').unwrap_or((&name, ""));
        match base {
            "string" | "char" | "varchar" => Self::Text,
            "byte" | "tinyint" => Self::Integer(8),
            "short" | "smallint" => Self::Integer(16),
            "int" | "integer" => Self::Integer(32),
            "long" | "bigint" => Self::Integer(64),
            "decimal" => {
                let scale = size.split_once(',').and_then(|(_, scale)| scale.trim_matches([' ', ')']).parse().ok());
                Self::Decimal(scale.unwrap_or(0))
            }
            "uuid" => Self::Uuid,
            "date" => Self::Date,
            _ => Self::Other,
        }
    }

    pub fn fits(self, value: &str) -> bool {
        // `4217.0` has been through a double, which may have changed a longer number.
        let number = || spelling::number(value).filter(|plain| !value.ends_with(".0") || plain.len() <= EXACT_DIGITS);
        match self {
            Self::Text => true,
            Self::Integer(bits) => number()
                .and_then(|number| number.parse::<i128>().ok())
                .is_some_and(|number| (-(1 << (bits - 1))..1 << (bits - 1)).contains(&number)),
            Self::Decimal(scale) => number()
                .is_some_and(|number| number.split_once('.').is_none_or(|(_, rest)| rest.len() <= scale as usize)),
            Self::Uuid => spelling::uuid(value).is_some(),
            Self::Date => value.parse::<Date>().is_ok_and(|date| date.to_string() == value),
            Self::Other => false,
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self::Text => "text".to_owned(),
            Self::Integer(bits) => format!("a whole number of {bits} bits"),
            Self::Decimal(scale) => format!("a number with {scale} decimals"),
            Self::Uuid => "a UUID".to_owned(),
            Self::Date => "a date, written as 2026-01-15".to_owned(),
            Self::Other => "neither text, a whole or decimal number, a UUID nor a date".to_owned(),
        }
    }
}

/// A column that is no struct, and lies in no list or map.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Column {
    /// What people call it today, with dots into structs.
    pub name: String,
    pub kind: KeyType,
    /// Iceberg's id of it.
    pub id: Option<i64>,
    /// All that files have called it, today's first.
    pub paths: Vec<Vec<String>>,
    /// The partition fields that copy it.
    pub partitions: Vec<PartitionField>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PartitionField {
    pub name: String,
    pub id: i64,
    pub spec: i64,
    pub position: usize,
}

impl Column {
    pub fn named(name: &str, kind: KeyType) -> Self {
        let mut paths = vec![vec![name.to_owned()], name.split('.').map(str::to_owned).collect()];
        paths.dedup();
        Self { name: name.to_owned(), kind, paths, ..Self::default() }
    }

    /// A rename changes neither Iceberg's id nor the name that Delta's files have.
    pub fn is(&self, other: &Self) -> bool {
        self.id == other.id && (self.id.is_some() || self.paths.first() == other.paths.first())
    }

    pub fn was_called(&self, name: &str) -> bool {
        self.paths.iter().any(|path| path.join(".").eq_ignore_ascii_case(name))
    }

    /// Whether `name=value` folders hold its values.
    pub fn names_folder(&self, name: &str) -> bool {
        self.partitions.iter().any(|field| field.name == name) || self.was_called(name)
    }
}

/// An exact name beats one that differs in case.
pub fn find<'a>(columns: &'a [Column], name: &str) -> Option<&'a Column> {
    let alike = || columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
    columns.iter().find(|column| column.name == name).or_else(alike)
}

/// The column that a header of the file of identifiers names, if people can be told apart by it.
pub fn find_key_like<'a>(columns: &'a [Column], header: &str) -> Option<&'a Column> {
    let is_key_like = |column: &&Column| !matches!(column.kind, KeyType::Date | KeyType::Other);
    columns.iter().filter(is_key_like).find(|column| is_same_name(header, &column.name))
}

/// What a request means by one of its tables, so that no later rename or swap can turn it on somebody else.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Binding {
    /// The table's name when the request was made.
    pub asked_as: String,
    /// Iceberg's UUID or Delta's id of it.
    pub identity: Option<String>,
    /// For each part of an identifier, the column, if the table has one.
    pub columns: Vec<Option<Column>>,
    /// Columns that had the key's name before the request. They may hold the same people's numbers, or other people's.
    pub namesakes: Vec<Column>,
}
