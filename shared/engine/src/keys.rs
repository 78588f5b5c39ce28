//! What an object's key alone says of it.

/// The folders in which Delta, Hudi and Spark's streaming sink list a table's files.
pub const TABLE_LOGS: [&str; 3] = ["_delta_log", ".hoodie", "_spark_metadata"];

/// Names that start with `_` or `.` are hidden, unless they are a change feed's or `is_partition` knows their column.
pub fn is_hidden_unless(key: &str, has_feed: bool, is_partition: impl Fn(&str) -> bool) -> bool {
    let is_data = |name: &str| {
        (has_feed && name == "_change_data") || name.split_once('=').is_some_and(|(column, _)| is_partition(column))
    };
    key.split('/').any(|name| name.starts_with(['_', '.']) && !is_data(name))
}

/// For a Hive table or a folder.
pub fn is_hidden(key: &str) -> bool {
    is_hidden_unless(key, false, |_| true)
}

/// For a table of any format, whose partition columns are not known.
pub fn is_hidden_in_any(key: &str) -> bool {
    is_hidden_unless(key, true, |_| true)
}

pub fn in_table_log(key: &str) -> bool {
    key.split('/').rev().skip(1).any(|folder| TABLE_LOGS.contains(&folder))
}

pub fn is_iceberg_metadata(key: &str) -> bool {
    key.ends_with(".metadata.json") || key.ends_with(".metadata.json.gz")
}

/// Whether it shows that a table of some format lives here.
pub fn is_table_metadata(key: &str) -> bool {
    in_table_log(key) || is_iceberg_metadata(key)
}
