//! Each kind of catalog, and all of a policy's as one.

mod all;
mod glue;
mod glue_checkup;
mod glue_partition;
mod glue_scratch;
mod glue_table;
mod glue_view;
mod jdbc;
mod postgres;
mod rest;
mod s3_tables;
mod secrets;
mod sight;
mod sqlite;
mod tls;

pub use self::all::Catalogs;
