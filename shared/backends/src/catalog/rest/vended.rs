//! Keys for a table's files that its catalog hands out. They are held in memory alone, and renewed before they expire.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use lakesweep_core::catalog::Entry;
use lakesweep_core::clock::system_now;
use lakesweep_core::policy::check_private;
use lakesweep_core::{Error, Location, Result};
use parking_lot::Mutex;
use serde_json::Value;

use super::api::{Api, Load, Loaded, Properties};
use crate::aws;

fn text(properties: &Properties, key: &str) -> Option<String> {
    properties.get(key).map(|value| value.as_str().map_or_else(|| Value::to_string(value), str::to_owned))
}

impl Loaded {
    /// The table's settings, overridden by those of the longest prefix that covers the place.
    fn settings_for(&self, place: &Location) -> Properties {
        let uri = format!("{place}/");
        let covers = |prefix: &str| uri.starts_with(&prefix.replacen("s3a:", "s3:", 1));
        let own = self.storage_credentials.iter().flatten().filter(|own| covers(&own.prefix));
        let longest = own.max_by_key(|own| own.prefix.len()).map(|own| own.config.clone());
        self.config.clone().into_iter().chain(longest).flatten().collect()
    }

    fn keys_for(&self, place: &Location, api: &Api) -> Option<Credentials> {
        let settings = self.settings_for(place);
        let (id, secret) = text(&settings, "s3.access-key-id").zip(text(&settings, "s3.secret-access-key"))?;
        let token = text(&settings, "s3.session-token");
        token.iter().chain([&secret]).for_each(|own| api.http.secrets.remember(own));
        let end_ms = text(&settings, "s3.session-token-expires-at-ms").and_then(|ms| ms.parse().ok());
        let end = end_ms.and_then(|ms| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(ms)));
        Some(Credentials::new(id, secret, token, end, "the REST catalog"))
    }
}

struct Vendor {
    api: Arc<Api>,
    entry: Entry,
    place: Location,
    /// Those that came with the table, until they are first asked for.
    first: Mutex<Option<Credentials>>,
}

impl fmt::Debug for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Vendor")
    }
}

impl Vendor {
    async fn keys(&self) -> Result<Credentials> {
        let first = self.first.lock().take();
        let lasts = |keys: &Credentials| keys.expiry().is_none_or(|end| end > system_now());
        if let Some(keys) = first.filter(lasts) {
            return Ok(keys);
        }
        let keys = self.api.load(&self.entry, Load::Keys).await?.and_then(|own| own.keys_for(&self.place, &self.api));
        keys.ok_or_else(|| self.api.failed("renew the keys to a table's files", "the catalog gave none"))
    }
}

impl ProvideCredentials for Vendor {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async { self.keys().await.map_err(CredentialsError::provider_error) })
    }
}

/// `None` if the catalog gave no keys for the place. Its endpoint and region go only with its own keys.
pub async fn config(api: &Arc<Api>, entry: &Entry, loaded: &Loaded, place: &Location) -> Result<Option<SdkConfig>> {
    let Some(keys) = loaded.keys_for(place, api) else { return Ok(None) };
    let (settings, first) = (loaded.settings_for(place), Mutex::new(Some(keys)));
    let vendor = Vendor { api: api.clone(), entry: entry.clone(), place: place.clone(), first };
    let mut config = aws::config().await.to_builder().credentials_provider(SharedCredentialsProvider::new(vendor));
    let region = text(&settings, "client.region").or(text(&settings, "s3.region")).or(api.http.account.region.clone());
    if let Some(region) = region {
        config = config.region(Region::new(region));
    }
    if let Some(endpoint) = text(&settings, "s3.endpoint") {
        let checked = endpoint.parse().map_err(|_| "it is no address".to_owned()).and_then(|url| check_private(&url));
        checked.map_err(|cause| Error::request("use the catalog's `s3.endpoint`", cause))?;
        config = config.endpoint_url(endpoint);
    }
    Ok(Some(config.build()))
}
