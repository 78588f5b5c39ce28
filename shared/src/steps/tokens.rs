//! Waiting for Athena at no cost: `start-vacuum` stores a task token, and `poll-query` completes it.

use aws_sdk_sfn::Client;
use aws_sdk_sfn::error::ProvideErrorMetadata;
use lakesweep_backends::aws::{self, Meter, describe};
use lakesweep_backends::{Athena, QueryState};
use lakesweep_core::report::Request;
use lakesweep_core::{Deadline, Error, Result};
use lakesweep_engine::State;
use lakesweep_engine::state::check_id;
use lakesweep_jobs::stage::Stage;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::batch::{self, Cursor, Event};
use super::deployed::{Deployment, parse_event};
use super::stage::Task;
use crate::athena::Turn;

/// Ends the state machine's loop. A Choice after every statement would double the transitions.
const NO_MORE_QUERIES: &str = "Lakesweep.NoMoreQueries";

#[derive(Serialize, Deserialize)]
struct Wait {
    task_token: String,
}

fn wait_key(query: &str) -> Result<String> {
    check_id("query", query).map(|()| format!("waits/{query}.json"))
}

fn required_token(event: &Event) -> Result<&str> {
    event.task_token.as_deref().ok_or_else(|| Error::Usage("the event has no `task_token`".into()))
}

pub async fn start_vacuum(deployment: &Deployment, event: Value, deadline: Deadline) -> Result<Value> {
    let event: Event = parse_event("the event", event)?;
    let token = if event.error.is_none() { Some(required_token(&event)?) } else { None };
    let turn = batch::advance(deployment, Stage::Athena, &event, deadline, Task::vacuum).await?;
    match (token, &turn) {
        (None, _) => {}
        (Some(token), Turn::Again | Turn::HandedOut) => wake(token).await?,
        (Some(token), Turn::Wait(query)) => wait(&deployment.state, query, token).await?,
        (Some(token), Turn::Done) => {
            let request = client().await.send_task_failure().task_token(token).error(NO_MORE_QUERIES);
            settled(request.cause("every table of the batch is finished").send().await)?;
        }
    }
    Ok(batch::answer(&turn))
}

/// Takes Athena's state-change event, or the state machine's timed poll.
pub async fn poll_query(deployment: &Deployment, event: Value) -> Result<Value> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Change {
        query_execution_id: String,
        current_state: String,
    }
    let state = &deployment.state;
    if let Some(detail) = event.get("detail") {
        let change: Change = parse_event("the event's `detail`", detail.clone())?;
        let ended = matches!(change.current_state.as_str(), "SUCCEEDED" | "FAILED" | "CANCELLED" | "CANCELED");
        // A shared workgroup also tells us of other people's queries.
        if ended && let Some(wait) = state.load::<Wait>(&wait_key(&change.query_execution_id)?).await? {
            wake(&wait.task_token).await?;
        }
    } else {
        let event: Event = parse_event("the event", event)?;
        let token = required_token(&event)?;
        match Cursor::load(state, &event.run, event.batch, Stage::Athena).await?.query_id() {
            Some(query) => wait(state, query, token).await?,
            None => wake(token).await?,
        }
    }
    Ok(json!({}))
}

/// The token is stored before the query is looked at, so an event that came earlier is not missed.
async fn wait(state: &State, query: &str, token: &str) -> Result<()> {
    state.save(&wait_key(query)?, &Wait { task_token: token.to_owned() }).await?;
    match Athena::connect().await.state(query).await {
        Ok(QueryState::Running) | Err(Error::Throttled(_)) => Ok(()),
        // The next step asks again, and knows what to do with any answer.
        _ => wake(token).await,
    }
}

async fn client() -> Client {
    Client::from_conf(
        aws_sdk_sfn::config::Builder::from(aws::config().await).interceptor(Meter::Of(Request::States)).build(),
    )
}

async fn wake(token: &str) -> Result<()> {
    settled(client().await.send_task_success().task_token(token).output("{}").send().await)
}

/// The event and the poll may both complete a token, and one of them comes second.
fn settled<T, E: ProvideErrorMetadata + std::error::Error>(result: Result<T, E>) -> Result<()> {
    match result {
        Err(error) if !matches!(error.code(), Some("TaskTimedOut" | "TaskDoesNotExist" | "InvalidToken")) => {
            Err(Error::request("complete the task token", describe(&error)))
        }
        _ => Ok(()),
    }
}
