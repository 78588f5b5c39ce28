//! What is to be done to a table. A job reaches formats, storage and catalogs through its context alone.

pub mod advice;
pub mod archive;
pub mod discover;
pub mod erasure;
pub mod leftovers;
pub mod opened;
pub mod oversight;
pub mod repair;
pub mod retain;
pub mod rewrite;
pub mod run;
pub mod stage;
pub mod undo;
