//! Takes data that is past its retention out of Iceberg, Delta and Hive tables and plain folders.

use lakesweep_functions::{Exit, serve};
use lakesweep_shared::stage::Stage;
use lakesweep_shared::steps::batch;

fn main() -> Exit {
    serve(async |deployment, event, deadline| batch::step(deployment, Stage::Retention, event, deadline).await)
}
