//! Rewrites data files: row retention, compaction and erasure. It also runs the tasks that a large table hands out.

use lakesweep_functions::{Exit, serve};
use lakesweep_shared::stage::Stage;
use lakesweep_shared::steps::batch;
use lakesweep_shared::steps::run_task::run_task;

fn main() -> Exit {
    serve(async |deployment, event, deadline| {
        if event.get("task").is_some() {
            run_task(deployment, event, deadline).await
        } else {
            batch::step(deployment, Stage::Rewrite, event, deadline).await
        }
    })
}
