//! Gathers every table's result into the report of the run.

use lakesweep_functions::{Exit, serve};
use lakesweep_shared::steps::report_run::report_run;

fn main() -> Exit {
    serve(async |deployment, event, deadline| report_run(deployment, event, deadline).await)
}
