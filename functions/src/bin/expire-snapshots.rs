//! Expires history and removes orphans with the native engine.

use lakesweep_functions::{Exit, serve};
use lakesweep_shared::stage::Stage;
use lakesweep_shared::steps::batch;

fn main() -> Exit {
    serve(async |deployment, event, deadline| batch::step(deployment, Stage::Native, event, deadline).await)
}
