//! The wiring that the Lambda functions share: logs, the deadline, and error names.

use jiff::Timestamp;
use lakesweep_shared::steps::deployed::Deployment;
use lakesweep_shared::{Deadline, Result};
use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use serde::Serialize;
use serde_json::Value;
use tracing_subscriber::EnvFilter;

pub type Exit = std::result::Result<(), lambda_runtime::Error>;

/// Answers invocations with `step` until the sandbox is shut down.
pub fn serve<T: Serialize>(step: impl AsyncFn(&Deployment, Value, Deadline) -> Result<T>) -> Exit {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,lakesweep=info"));
    tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false).with_env_filter(filter).init();
    let deployment = Deployment::from_env();
    let handler = async |event: LambdaEvent<Value>| {
        let end = i64::try_from(event.context.deadline).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
        let deadline = end.map_or(Deadline::NEVER, Deadline::ahead_of);
        lakesweep_shared::patience::wait_no_longer_than(deadline);
        let diagnostic = |error: &lakesweep_shared::Error| Diagnostic {
            error_type: error.name().to_owned(),
            error_message: error.to_string(),
        };
        step(deployment.as_ref().map_err(diagnostic)?, event.payload, deadline)
            .await
            .map_err(|error| diagnostic(&error))
    };
    lakesweep_shared::workers::runtime()?.block_on(lambda_runtime::run(service_fn(&handler)))
}
