//! Small tables of made-up events, written by the formats' own crates, for the demo and the self-test.

pub mod delta_table;
pub mod iceberg_table;
pub mod rows;
pub mod sqlite;

pub type Built<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
