//! What every job and format works through: the context, `state`, the guard, the journal and deletion.

pub mod context;
pub mod erasure_request;
pub mod folder;
pub mod keys;
pub mod race;
pub mod repair;
pub mod runner;
pub mod state;
pub mod sweep;
pub mod table;
pub mod tasks;
pub mod veil;
