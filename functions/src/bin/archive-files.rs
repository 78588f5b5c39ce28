//! Tags cold data files for the lifecycle rules, and keeps the views of recent rows.

use lakesweep_functions::{Exit, serve};
use lakesweep_shared::stage::Stage;
use lakesweep_shared::steps::batch;

fn main() -> Exit {
    serve(async |deployment, event, deadline| batch::step(deployment, Stage::Archive, event, deadline).await)
}
