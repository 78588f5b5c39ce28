//! Starting a query and learning how it ended.

use aws_sdk_athena::Client;
use aws_sdk_athena::config::retry::RetryConfig;
use aws_sdk_athena::error::ProvideErrorMetadata;
use aws_sdk_athena::types::{QueryExecutionContext, QueryExecutionState, ResultConfiguration};
use lakesweep_core::policy::AthenaSettings;
use lakesweep_core::report::Request;
use lakesweep_core::{Error, Result};

use crate::aws::{self, Meter, describe};

#[derive(Debug, PartialEq, Eq)]
pub enum QueryState {
    Running,
    Succeeded,
    /// It failed after making progress, and the same statement will go on from there.
    MoreRunsNeeded(String),
    /// It failed, but may succeed if sent again.
    Stumbled(String),
    Failed(String),
}

pub struct Athena {
    client: Client,
}

impl Athena {
    pub async fn connect() -> Self {
        // Long waits belong to the caller: in a state machine they cost nothing.
        let config = aws_sdk_athena::config::Builder::from(aws::config().await).interceptor(Meter::Of(Request::Athena));
        Self { client: Client::from_conf(config.retry_config(RetryConfig::standard().with_max_attempts(2)).build()) }
    }

    /// Athena answers a repeated `token` with the first query's id, so a retry never runs a statement twice.
    pub async fn start(&self, settings: &AthenaSettings, database: &str, sql: &str, token: &str) -> Result<String> {
        let results =
            settings.output_location.as_ref().map(|at| ResultConfiguration::builder().output_location(at).build());
        let request = self.client.start_query_execution().query_string(sql).client_request_token(token);
        let reply = request
            .query_execution_context(QueryExecutionContext::builder().database(database).build())
            .work_group(&settings.workgroup)
            .set_result_configuration(results)
            .send()
            .await
            .map_err(|error| classify(&error, "start the query"))?;
        reply.query_execution_id.ok_or_else(|| Error::Failed("Athena gave no query id".into()))
    }

    pub async fn state(&self, id: &str) -> Result<QueryState> {
        let reply = self.client.get_query_execution().query_execution_id(id).send().await;
        let reply = reply.map_err(|error| classify(&error, "report on the query"))?;
        let status = reply.query_execution.and_then(|query| query.status);
        let status = status.ok_or_else(|| Error::Failed(format!("Athena has no status for query {id}")))?;
        let detail = status.athena_error();
        let texts = [status.state_change_reason(), detail.and_then(|error| error.error_message())];
        let says = |code: &str| texts.iter().flatten().any(|text| text.contains(code));
        let message = format!("{} (query {id})", texts.into_iter().flatten().next().unwrap_or("no reason given"));
        Ok(match status.state() {
            Some(QueryExecutionState::Succeeded) => QueryState::Succeeded,
            Some(QueryExecutionState::Queued | QueryExecutionState::Running) => QueryState::Running,
            Some(QueryExecutionState::Cancelled) => QueryState::Failed(format!("cancelled: {message}")),
            _ if says("_MORE_RUNS_NEEDED") => QueryState::MoreRunsNeeded(message),
            _ if says("ICEBERG_COMMIT_ERROR") || detail.is_some_and(|error| error.retryable()) => {
                QueryState::Stumbled(message)
            }
            _ => QueryState::Failed(message),
        })
    }
}

fn classify<E: ProvideErrorMetadata + std::error::Error>(error: &E, action: &str) -> Error {
    let message = format!("Athena did not {action}: {}", describe(error));
    match error.code() {
        Some("TooManyRequestsException" | "ThrottlingException") => Error::Throttled(describe(error).said),
        // The query may be running, so the table must not be given up yet.
        None | Some("InternalServerException" | "InternalFailure" | "ServiceUnavailable") => Error::RetryLater(message),
        Some(_) => Error::Failed(message),
    }
}
