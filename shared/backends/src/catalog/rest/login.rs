//! How a request to a REST catalog says who we are.

use std::time::Duration;

use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use jiff::Timestamp;
use lakesweep_core::policy::{Login, Setting};
use lakesweep_core::{Error, Result, clock};
use reqwest::Request;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use url::Url;

use super::http::Http;
use crate::aws::{self, causes};

/// A pass is renewed once this share of its life has gone.
const TRUSTED_SHARE: f64 = 0.8;

/// What is sent with each request, for as long as it lasts.
pub struct Pass {
    headers: HeaderMap,
    signer: Option<Signer>,
    renew_at: Option<Timestamp>,
}

struct Signer {
    keys: Credentials,
    service: String,
    region: String,
}

#[derive(Deserialize)]
struct Token {
    access_token: String,
    expires_in: Option<u64>,
}

fn renewal(life: Duration) -> Option<Timestamp> {
    clock::now().checked_add(life.mul_f64(TRUSTED_SHARE)).ok()
}

fn add(headers: &mut HeaderMap, name: &str, value: &str) -> Result<()> {
    let unfit = || Error::Policy(format!("the header `{name}` has a character that HTTP does not allow"));
    let mut value = HeaderValue::from_str(value).map_err(|_| unfit())?;
    value.set_sensitive(true);
    headers.insert(HeaderName::try_from(name).map_err(|_| unfit())?, value);
    Ok(())
}

impl Pass {
    pub async fn obtain(http: &Http) -> Result<Self> {
        let mut pass = Self { headers: HeaderMap::new(), signer: None, renew_at: None };
        for (name, value) in &http.settings.headers {
            match value {
                Setting::Plain(value) => add(&mut pass.headers, name, value)?,
                Setting::Secret(secret) => add(&mut pass.headers, name, &http.secrets.fetch(secret).await?)?,
            }
        }
        match &http.settings.login {
            Login::None => {}
            Login::Token(secret) => pass.bear(&http.secrets.fetch(secret).await?)?,
            Login::SigV4(service) => pass.take_keys(http, service).await?,
            Login::OAuth2 { uri, client_id, client_secret, scope } => {
                let secret = http.secrets.fetch(client_secret).await?;
                let form = [("client_id", client_id), ("client_secret", &secret), ("scope", scope)];
                pass.log_in(http, uri, &form).await?;
            }
        }
        Ok(pass)
    }

    fn bear(&mut self, token: &str) -> Result<()> {
        add(&mut self.headers, AUTHORIZATION.as_str(), &format!("Bearer {token}"))
    }

    async fn log_in(&mut self, http: &Http, uri: &Url, form: &[(&str, &String)]) -> Result<()> {
        let body = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .extend_pairs(form)
            .finish();
        let mut request = Request::new(reqwest::Method::POST, uri.clone());
        // The catalog's own headers are for the catalog alone.
        if uri.origin() == http.settings.uri.origin() {
            request.headers_mut().clone_from(&self.headers);
        }
        add(request.headers_mut(), CONTENT_TYPE.as_str(), "application/x-www-form-urlencoded")?;
        *request.body_mut() = Some(body.into());
        let failed = |cause: String| Error::request(format!("log in at {uri}"), cause);
        let reply = http.send_patiently(request).await?.map_err(|silence| failed(silence.cause))?;
        if reply.status != 200 {
            return Err(failed(http.describe(&reply)));
        }
        let token: Token = reply.parse().map_err(failed)?;
        http.secrets.remember(&token.access_token);
        self.renew_at = token.expires_in.and_then(|seconds| renewal(Duration::from_secs(seconds.min(u32::MAX.into()))));
        self.bear(&token.access_token)
    }

    async fn take_keys(&mut self, http: &Http, service: &str) -> Result<()> {
        let failed = |cause: String| Error::request("sign a request to the catalog", cause);
        let config = aws::config_for(&http.account).await;
        let region = config.region().ok_or_else(|| failed("no region is set; add `region`".into()))?.to_string();
        let provider = config.credentials_provider().ok_or_else(|| failed("there are no AWS keys".into()))?;
        let keys = provider.provide_credentials().await.map_err(|error| failed(causes(&error)))?;
        keys.session_token().into_iter().for_each(|token| http.secrets.remember(token));
        let life = keys.expiry().map(|end| end.duration_since(clock::system_now()).unwrap_or_default());
        (self.renew_at, self.signer) =
            (life.and_then(renewal), Some(Signer { keys, service: service.to_owned(), region }));
        Ok(())
    }

    pub fn is_due(&self) -> bool {
        self.renew_at.is_some_and(|time| clock::now() >= time)
    }

    pub fn show(&self, request: &mut Request) -> Result<()> {
        request.headers_mut().extend(self.headers.clone());
        let Some(signer) = &self.signer else { return Ok(()) };
        let signature =
            signer.sign(request).map_err(|error| Error::request("sign a request to the catalog", error.to_string()))?;
        signature.iter().try_for_each(|(name, value)| add(request.headers_mut(), name, value))
    }
}

impl Signer {
    /// The headers to add.
    fn sign(&self, request: &Request) -> Result<Vec<(String, String)>, Box<dyn std::error::Error>> {
        let (identity, mut settings) = (self.keys.clone().into(), SigningSettings::default());
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        let terms = v4::SigningParams::builder().identity(&identity).region(&self.region).name(&self.service);
        let terms = terms.time(clock::system_now()).settings(settings).build()?.into();
        let body = SignableBody::Bytes(request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
        let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let signable = SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body)?;
        let (additions, _) = sign(signable, &terms)?.into_parts();
        Ok(additions.headers().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }
}
