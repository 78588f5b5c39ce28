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

// The names that most files need.
pub use self::context::Context;
pub use self::runner::Runner;
pub use self::state::State;
pub use self::sweep::guard::Approved;
