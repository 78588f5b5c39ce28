//! As much Avro as Iceberg's manifests need.
//!
//! The Avro crates do not fit: the fast one rejects the deflate blocks that PyIceberg writes, and the complete one
//! decodes every statistic of every file. Here a value is a view of its bytes. What is not asked for is skipped, and
//! what is not changed is copied as it was.

mod container;
mod datum;
mod schema;
mod writer;

pub use self::container::Reader;
pub use self::datum::Datum;
pub use self::schema::Name;
pub use self::writer::{Value, Writer, fit};

type Result<T> = std::result::Result<T, String>;
