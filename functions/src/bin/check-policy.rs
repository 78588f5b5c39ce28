//! Refuses a policy that `lakesweep check` would refuse.

use lakesweep_functions::{Exit, serve};
use lakesweep_shared::steps::check_policy::check_policy;

fn main() -> Exit {
    serve(async |deployment, event, _| check_policy(deployment, event))
}
