//! Starting the deployed state machine, and following an execution to its report.

use std::time::Duration;

use aws_sdk_sfn::Client;
use aws_sdk_sfn::types::ExecutionStatus;
use lakesweep_backends::aws::{self, describe};
use lakesweep_core::clock::{self, new_id};
use lakesweep_core::report::RunReport;
use lakesweep_core::{Error, Result, Storage};
use lakesweep_engine::state::{encode, run_id};

use super::input::Input;
use super::report_run::Ending;

const LONGEST_POLL: Duration = Duration::from_secs(10);

pub struct Execution {
    client: Client,
    pub arn: String,
}

impl Execution {
    pub async fn start(machine: &str, input: &Input) -> Result<Self> {
        let ["arn", _, "states", region, _, "stateMachine", ..] = machine.split(':').collect::<Vec<_>>()[..] else {
            return Err(Error::Usage(format!(
                "`{machine}` is not a state machine's ARN; the Terraform module outputs it"
            )));
        };
        let region = aws_config::Region::new(region.to_owned());
        let client = Client::from_conf(aws_sdk_sfn::config::Builder::from(aws::config().await).region(region).build());
        // With a name, a request that the SDK repeats starts one execution.
        let name = format!("cli-{}", run_id(clock::now(), &new_id().to_string()));
        let request = client.start_execution().state_machine_arn(machine).name(name);
        let reply = request.input(String::from_utf8_lossy(&encode(input)?)).send().await;
        let arn = reply.map_err(|error| Error::request("start the state machine", describe(&error)))?.execution_arn;
        Ok(Self { client, arn })
    }

    pub async fn follow(&self, storage: &dyn Storage) -> Result<RunReport> {
        let mut pause = Duration::from_millis(300);
        let ended = loop {
            let reply = self.client.describe_execution().execution_arn(&self.arn).send().await;
            let reply = reply.map_err(|error| Error::request(format!("follow {}", self.arn), describe(&error)))?;
            if reply.status != ExecutionStatus::Running {
                break reply;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 5 / 4).min(LONGEST_POLL);
        };
        let said = [ended.output(), ended.cause()]
            .into_iter()
            .flatten()
            .find_map(|text| serde_json::from_str::<Ending>(text).ok());
        let Some(ending) = said else {
            let why: Vec<_> = [ended.error(), ended.cause()].into_iter().flatten().collect();
            return Err(Error::Failed(format!(
                "{} ended as {} with no report: {}",
                self.arn,
                ended.status,
                why.join(": ")
            )));
        };
        serde_json::from_slice(&storage.read(&ending.report).await?)
            .map_err(|error| Error::unreadable(&ending.report, error))
    }
}
