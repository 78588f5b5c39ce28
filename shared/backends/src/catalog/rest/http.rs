//! Requests to a REST catalog: signed, limited in time and size, and never redirected.

use std::sync::Arc;
use std::time::Duration;

use lakesweep_core::policy::{Account, Login, RestSettings};
use lakesweep_core::storage::LARGEST_WHOLE;
use lakesweep_core::{Error, Result, patience};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, Method, Request, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};
use url::Url;

use super::login::Pass;
use crate::aws::causes;
use crate::catalog::secrets::Secrets;
use crate::catalog::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a read is sent again after a failure other than throttling.
const RETRIES: usize = 4;
const LONGEST_MESSAGE: usize = 400;

pub struct Reply {
    pub status: u16,
    body: Vec<u8>,
}

/// Why there is no reply.
pub struct Silence {
    pub cause: String,
    /// Whether the request can have reached the server.
    pub may_have_arrived: bool,
    is_timeout: bool,
}

pub type Answer = Result<Reply, Silence>;

pub struct Http {
    pub settings: RestSettings,
    pub account: Account,
    pub secrets: Secrets,
    client: OnceCell<Client>,
    pass: Mutex<Option<Arc<Pass>>>,
}

impl Reply {
    /// The parser's own words are left out: they quote the reply, which may hold keys.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        serde_json::from_slice(&self.body).map_err(|error| match error.is_data() {
            true => "the reply is JSON, but not what Iceberg's REST protocol asks for".to_owned(),
            false => "the reply is not JSON, or is cut short".to_owned(),
        })
    }

    fn error(&self) -> Value {
        self.parse::<Value>()
            .map(|mut reply| reply.get_mut("error").map(Value::take).unwrap_or(reply))
            .unwrap_or_default()
    }

    /// The protocol's name for what went wrong. A proxy's own 404 has none, and so says nothing of any table.
    pub fn error_type(&self) -> Option<String> {
        self.error()["type"].as_str().filter(|_| self.status >= 400).map(str::to_owned)
    }
}

impl Http {
    pub fn new(settings: &RestSettings, account: &Account) -> Self {
        let (secrets, client, pass) = Default::default();
        Self { settings: settings.clone(), account: account.clone(), secrets, client, pass }
    }

    async fn connect(&self) -> Result<Client> {
        let connection = &self.settings.connection;
        let mut builder = Client::builder()
            .use_preconfigured_tls(tls::config(connection.ca_file.as_ref()).await?)
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(connection.timeout)
            .user_agent(concat!("lakesweep/", env!("CARGO_PKG_VERSION")));
        // A proxy would read whatever is sent in the plain, even to this machine.
        if self.is_ever_plain() {
            builder = builder.no_proxy();
        }
        builder.build().map_err(|error| Error::request("set up HTTP", causes(&error)))
    }

    fn is_ever_plain(&self) -> bool {
        let login = if let Login::OAuth2 { uri, .. } = &self.settings.login { Some(uri) } else { None };
        login.into_iter().chain([&self.settings.uri]).any(|uri| uri.scheme() == "http")
    }

    async fn send_once(&self, request: Request) -> Result<Answer> {
        let client = self.client.get_or_try_init(|| self.connect()).await?;
        let exchange = async {
            let (mut reply, mut body) = (client.execute(request).await?, Vec::new());
            while body.len() as u64 <= LARGEST_WHOLE
                && let Some(chunk) = reply.chunk().await?
            {
                body.extend_from_slice(&chunk);
            }
            Ok(Reply { status: reply.status().as_u16(), body })
        };
        Ok(exchange.await.map_err(|error: reqwest::Error| {
            let (may_have_arrived, is_timeout) = (!error.is_connect(), error.is_timeout());
            let cause = if is_timeout && may_have_arrived {
                format!("no answer within {} s", self.settings.connection.timeout.as_secs())
            } else {
                self.secrets.scrub(&causes(&error.without_url()))
            };
            Silence { cause, may_have_arrived, is_timeout }
        }))
    }

    /// For a request that may be sent twice.
    pub async fn send_patiently(&self, request: Request) -> Result<Answer> {
        let (mut pauses, mut failures, mut timeouts) = (patience::pauses(), 0, 0);
        loop {
            let copy = request.try_clone().ok_or_else(|| Error::Failed("a request cannot be sent again".into()))?;
            let answer = self.send_once(copy).await?;
            match &answer {
                Ok(Reply { status: 429, .. }) => {}
                Ok(Reply { status: 500 | 502..=504, .. }) | Err(Silence { is_timeout: false, .. }) => failures += 1,
                Err(Silence { is_timeout: true, .. }) => timeouts += 1,
                Ok(_) => return Ok(answer),
            }
            match pauses.next().filter(|_| failures <= RETRIES && timeouts <= 1) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Ok(answer),
            }
        }
    }

    /// `refused` is one that the server has just turned down. Of many requests that say so, only the first renews it.
    async fn pass(&self, refused: Option<&Arc<Pass>>) -> Result<Arc<Pass>> {
        let mut slot = self.pass.lock().await;
        let is_good = |pass: &&Arc<Pass>| !pass.is_due() && refused.is_none_or(|refused| !Arc::ptr_eq(pass, refused));
        match slot.as_ref().filter(is_good) {
            Some(pass) => Ok(pass.clone()),
            None => Ok(slot.insert(Arc::new(Pass::obtain(self).await?)).clone()),
        }
    }

    /// Only a GET is sent again after a failure. An error means that nothing was sent that the server acted on.
    pub async fn send(&self, method: Method, url: Url, body: Option<&Value>, asks_for_keys: bool) -> Result<Answer> {
        let mut refused = None;
        loop {
            let (pass, mut request) = (self.pass(refused.as_ref()).await?, Request::new(method.clone(), url.clone()));
            if let Some(body) = body {
                request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                *request.body_mut() = Some(body.to_string().into());
            }
            if asks_for_keys {
                request
                    .headers_mut()
                    .insert("x-iceberg-access-delegation", HeaderValue::from_static("vended-credentials"));
            }
            pass.show(&mut request)?;
            let answer = if method == Method::GET {
                self.send_patiently(request).await?
            } else {
                self.send_once(request).await?
            };
            if refused.is_some() || !matches!(answer, Ok(Reply { status: 401 | 419, .. })) {
                return Ok(answer);
            }
            refused = Some(pass);
        }
    }

    /// A reply that is not the one asked for, in words.
    pub fn describe(&self, reply: &Reply) -> String {
        let error = reply.error();
        let words = [&error["type"], &error["message"], &error].into_iter().filter_map(Value::as_str);
        let said = self.secrets.scrub(&words.collect::<Vec<_>>().join(": "));
        let said = match reply.status {
            300..400 => "a redirect, which is not followed; give its target as the `uri`".to_owned(),
            _ if said.is_empty() => "no explanation in the protocol's form".to_owned(),
            _ => said.chars().take(LONGEST_MESSAGE).collect(),
        };
        format!("HTTP {}, {said}", reply.status)
    }
}
