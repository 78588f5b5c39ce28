//! Brings back what the retention steps of a run dropped.

use lakesweep_functions::{Exit, serve};
use lakesweep_shared::steps::undo_run::undo_run;

fn main() -> Exit {
    serve(undo_run)
}
