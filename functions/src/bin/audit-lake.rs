//! Audits the lake against the policy, and prints the result as metrics.

use lakesweep_functions::{Exit, serve};
use lakesweep_shared::steps::audit_lake::audit_lake;

fn main() -> Exit {
    serve(audit_lake)
}
