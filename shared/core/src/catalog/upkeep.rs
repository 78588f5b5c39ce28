//! What a catalog does to a table by itself.

use jiff::SignedDuration;

use crate::Cause;

/// How long AWS takes over what a table no longer needs. `None` where that maintenance is off.
#[derive(Clone, Copy, Debug)]
pub struct Upkeep {
    pub expires_snapshots_after: Option<SignedDuration>,
    pub deletes_files_after: Option<SignedDuration>,
}

/// One of Glue's table optimizers.
pub struct Optimizer {
    /// As Glue spells it.
    pub name: String,
    /// What it does to a table, in words that the table's name can follow.
    pub effect: &'static str,
}

/// What a catalog's own services may hold against a run.
#[derive(Default)]
pub struct Checkup {
    /// Whether the table's location is registered with Lake Formation.
    pub is_governed: bool,
    /// Those that are on.
    pub optimizers: Vec<Optimizer>,
    /// The requests that failed, each with the right that it takes.
    pub failures: Vec<(&'static str, Cause)>,
}
