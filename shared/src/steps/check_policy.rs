//! `lakesweep check` for Terraform, which asks before it lets any other function see a policy.

use lakesweep_core::policy::{Policy, Source};
use lakesweep_core::{Result, clock};
use serde::Deserialize;
use serde_json::{Value, json};

use super::deployed::{Deployment, parse_event};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    name: String,
    policy: String,
}

pub fn check_policy(deployment: &Deployment, event: Value) -> Result<Value> {
    let Event { name, policy } = parse_event("the event", event)?;
    let source = Source { name: &name, folder: None, state: Some(&deployment.state.root) };
    Ok(json!({"warnings": Policy::parse(policy.as_bytes(), &source, clock::now())?.warnings()}))
}
