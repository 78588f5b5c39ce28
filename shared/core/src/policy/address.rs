//! The addresses of catalogs. No message repeats one, since a password may have been typed into it.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

const POSTGRES_PORT: u16 = 5432;

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        // Under a scheme of its own, even an address counts as a name.
        Some(Host::Domain(name)) => {
            name == "localhost" || name.parse().is_ok_and(|own: std::net::Ipv4Addr| own.is_loopback())
        }
        None => false,
    }
}

/// `key` is what the policy calls it.
pub(super) fn web(key: &str, text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| format!("`{key}` takes an address such as https://catalog.example.com"))?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(format!("`{key}` may hold no user, password or query; a secret may not stand in the policy"));
    }
    Ok(url)
}

/// Whether a secret may be sent there.
pub fn check_private(url: &Url) -> Result<(), String> {
    if url.scheme() == "https" || is_loopback(url) {
        return Ok(());
    }
    Err(format!("no secret is sent over plain HTTP to {}; use https", url.host_str().unwrap_or_default()))
}

#[derive(Clone, Debug)]
pub struct PostgresAddress {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub database: String,
    pub schema: Option<String>,
    /// With it, the server's certificate and name are always verified.
    pub uses_tls: bool,
}

impl fmt::Display for PostgresAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}/{}", self.host, self.port, self.database)
    }
}

impl FromStr for PostgresAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let example = "`url` takes an address such as postgresql://USER@HOST/DATABASE";
        let url = Url::parse(text.trim().trim_start_matches("jdbc:")).ok();
        let url = url.filter(|url| url.scheme().starts_with("postgres")).ok_or(example)?;
        if url.password().is_some() || url.query_pairs().any(|(key, _)| key == "password") {
            return Err("a secret may not stand in the policy; take the password out of `url`, and write \
                        `password: {env: VARIABLE}` or `password: {secret: NAME_OR_ARN}`"
                .into());
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut address = Self {
            host: url.host_str().ok_or(example)?.trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(POSTGRES_PORT),
            user: decoded(url.username()),
            database: decoded(url.path().trim_start_matches('/')),
            schema: None,
            uses_tls: !is_loopback(&url),
        };
        for (key, value) in url.query_pairs() {
            match (&*key, &*value) {
                ("user", user) => user.clone_into(&mut address.user),
                ("currentSchema", schema) => address.schema = Some(schema.to_owned()),
                ("sslmode", "require" | "verify-ca" | "verify-full") | ("ssl", "true") => address.uses_tls = true,
                ("sslmode", "prefer" | "allow") => {}
                ("sslmode", "disable") if is_loopback(&url) => {}
                ("sslmode", "disable") => return Err("only a server on this machine is reached without TLS".into()),
                _ => {
                    return Err("`url` takes `user`, `currentSchema` and `sslmode` and no other parameter; \
                                certificates go in `ca_file`"
                        .into());
                }
            }
        }
        if address.user.is_empty() || address.database.is_empty() { Err(example.into()) } else { Ok(address) }
    }
}
