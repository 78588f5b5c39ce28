//! Fetches a catalog's secrets, and keeps them out of whatever the catalog says back.

use std::collections::HashSet;

use aws_config::Region;
use lakesweep_core::policy::Secret;
use lakesweep_core::{Error, Result};
use parking_lot::Mutex;

use crate::aws::{self, describe};

#[derive(Default)]
pub struct Secrets(Mutex<HashSet<String>>);

async fn from_secrets_manager(id: &str, field: Option<&str>) -> Result<String> {
    let mut config = aws_sdk_secretsmanager::config::Builder::from(aws::config().await);
    if let Some(region) = id.strip_prefix("arn:").and_then(|rest| rest.split(':').nth(2)) {
        config = config.region(Region::new(region.to_owned()));
    }
    let client = aws_sdk_secretsmanager::Client::from_conf(config.build());
    // The cause is wrapped, so that a denial is never taken for one table's lasting fault.
    let failed = |cause| Error::request("fetch a secret (secretsmanager:GetSecretValue)", format!("{id}: {cause}"));
    let reply = client.get_secret_value().secret_id(id).send().await.map_err(|error| failed(describe(&error).said))?;
    let text = reply.secret_string.ok_or_else(|| failed("it holds no text".into()))?;
    let Some(field) = field else { return Ok(text) };
    let fields: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
    fields[field]
        .as_str()
        .map(str::to_owned)
        .ok_or_else(|| failed(format!("it is no JSON object with a text `{field}`")))
}

impl Secrets {
    /// Reads it afresh each time, since it may have been rotated.
    pub async fn fetch(&self, secret: &Secret) -> Result<String> {
        let value = match secret {
            Secret::SecretsManager { id, field } => from_secrets_manager(id, field.as_deref()).await?,
            Secret::Environment(name) => std::env::var(name)
                .ok()
                .filter(|value| !value.is_empty())
                .ok_or_else(|| Error::Policy(format!("the environment variable {name} is not set")))?,
        };
        let value = value.trim_end_matches(['\r', '\n']);
        self.remember(value);
        Ok(value.to_owned())
    }

    pub fn remember(&self, value: &str) {
        let in_form = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
        // Of a header such as `Bearer x`, a server may repeat the last word alone.
        let last_word = value.rsplit(' ').next().unwrap_or(value).to_owned();
        let spellings = [value.to_owned(), in_form, last_word].into_iter().filter(|own| !own.is_empty());
        self.0.lock().extend(spellings);
    }

    pub fn scrub(&self, said: &str) -> String {
        let known = self.0.lock();
        let mut longest_first = Vec::from_iter(known.iter());
        longest_first.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        longest_first.into_iter().fold(said.to_owned(), |text, secret| text.replace(secret, "[secret]"))
    }
}
