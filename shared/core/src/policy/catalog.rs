//! The keys of `catalog`, and of each entry of `catalogs`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use super::address::{self, PostgresAddress};
use super::parse::one_or_many;
use super::{Age, Pattern, Secret, Setting};
use crate::storage::Location;

const TIMEOUT: Duration = Duration::from_mins(1);
/// A header whose name has one of these carries a secret.
const SECRET_WORDS: [&str; 6] = ["auth", "cookie", "key", "password", "secret", "token"];

#[derive(Clone, Debug)]
pub struct CatalogChoice {
    pub server: Server,
    pub account: Account,
    pub ignore_databases: Vec<Pattern>,
}

#[derive(Clone, Debug)]
pub enum Server {
    Glue,
    Sqlite { path: Location, name: Option<String> },
    Postgres(Box<PostgresSettings>),
    Rest(Box<RestSettings>),
    S3Tables { arn: String },
}

/// As whom and where AWS is called, for the catalog and for its tables' files. The default is ourselves, here.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    pub role: Option<String>,
    pub external_id: Option<String>,
    pub region: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Connection {
    /// Certificates to trust besides the system's.
    pub ca_file: Option<Location>,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct PostgresSettings {
    pub address: PostgresAddress,
    pub name: Option<String>,
    pub password: Option<Secret>,
    pub connection: Connection,
}

#[derive(Clone, Debug)]
pub struct RestSettings {
    pub uri: Url,
    pub warehouse: Option<String>,
    pub prefix: Option<String>,
    pub login: Login,
    pub headers: BTreeMap<String, Setting>,
    pub vended_credentials: bool,
    pub connection: Connection,
}

#[derive(Clone, Debug)]
pub enum Login {
    None,
    Token(Secret),
    OAuth2 {
        uri: Url,
        client_id: String,
        client_secret: Secret,
        scope: String,
    },
    /// With the service's signing name.
    SigV4(String),
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    Glue,
    Sqlite,
    #[serde(alias = "postgresql")]
    Postgres,
    Rest,
    S3Tables,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OAuth2Keys {
    uri: Option<String>,
    client_id: String,
    client_secret: Secret,
    scope: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CatalogKeys {
    r#type: Type,
    path: Option<String>,
    name: Option<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    ignore_databases: Vec<Pattern>,
    role: Option<String>,
    external_id: Option<String>,
    region: Option<String>,
    arn: Option<String>,
    url: Option<String>,
    password: Option<Secret>,
    uri: Option<String>,
    warehouse: Option<String>,
    prefix: Option<String>,
    token: Option<Secret>,
    oauth2: Option<OAuth2Keys>,
    sigv4: Option<String>,
    headers: Option<BTreeMap<String, Setting>>,
    vended_credentials: Option<bool>,
    ca_file: Option<String>,
    timeout: Option<Age>,
}

impl CatalogChoice {
    /// Whether Athena, which we call in our own account and region, has its tables.
    pub fn is_own_glue(&self) -> bool {
        matches!(self.server, Server::Glue) && self.account == Account::default()
    }

    /// Tells it from any other catalog that may hold the same table. Metadata files are named after it.
    pub fn identity(&self) -> String {
        let Account { role, region, .. } = &self.account;
        match &self.server {
            Server::Glue => {
                let account = role.as_ref().and_then(|role| role.split(':').nth(4));
                account.into_iter().chain(region.as_deref()).collect::<Vec<_>>().join(" ")
            }
            Server::Sqlite { path, name } => format!("{path} {}", name.as_deref().unwrap_or_default()),
            Server::Postgres(own) => format!("{} {}", own.address, own.name.as_deref().unwrap_or_default()),
            Server::Rest(own) => format!("{} {}", own.uri, own.warehouse.as_deref().unwrap_or_default()),
            Server::S3Tables { arn } => arn.clone(),
        }
    }
}

impl fmt::Display for CatalogChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.server {
            Server::Glue => write!(f, "Glue"),
            Server::Sqlite { path, .. } => write!(f, "SQLite at {path}"),
            Server::Postgres(own) => write!(f, "PostgreSQL at {}", own.address),
            Server::Rest(own) => write!(f, "REST at {}", own.uri),
            Server::S3Tables { arn } => write!(f, "S3 Tables at {arn}"),
        }?;
        self.account.region.iter().try_for_each(|region| write!(f, ", in {region}"))?;
        self.account.role.iter().try_for_each(|role| write!(f, ", as {role}"))
    }
}

impl CatalogKeys {
    fn check_belonging(&self) -> Result<(), String> {
        use Type::{Glue, Postgres, Rest, S3Tables, Sqlite};
        let keys: [(&str, bool, &[Type], &str); 16] = [
            ("path", self.path.is_some(), &[Sqlite], "a sqlite"),
            ("name", self.name.is_some(), &[Sqlite, Postgres], "a sqlite or postgres"),
            ("ignore_databases", !self.ignore_databases.is_empty(), &[Glue, Postgres, Rest, S3Tables], "any other"),
            ("arn", self.arn.is_some(), &[S3Tables], "an s3tables"),
            ("url", self.url.is_some(), &[Postgres], "a postgres"),
            ("password", self.password.is_some(), &[Postgres], "a postgres"),
            ("uri", self.uri.is_some(), &[Rest], "a rest"),
            ("warehouse", self.warehouse.is_some(), &[Rest], "a rest"),
            ("prefix", self.prefix.is_some(), &[Rest], "a rest"),
            ("token", self.token.is_some(), &[Rest], "a rest"),
            ("oauth2", self.oauth2.is_some(), &[Rest], "a rest"),
            ("sigv4", self.sigv4.is_some(), &[Rest], "a rest"),
            ("headers", self.headers.is_some(), &[Rest], "a rest"),
            ("vended_credentials", self.vended_credentials.is_some(), &[Rest], "a rest"),
            ("ca_file", self.ca_file.is_some(), &[Rest, Postgres], "a rest or postgres"),
            ("timeout", self.timeout.is_some(), &[Rest, Postgres], "a rest or postgres"),
        ];
        let stray = keys.into_iter().find(|(_, is_set, types, _)| *is_set && !types.contains(&self.r#type));
        stray.map_or(Ok(()), |(key, .., owner)| Err(format!("`{key}` belongs to {owner} catalog; remove it")))
    }

    fn account(&self) -> Result<Account, String> {
        let is_role = |arn: &str| matches!(arn.splitn(6, ':').collect::<Vec<_>>()[..], ["arn", _, "iam", "", _, name] if name.starts_with("role/"));
        if self.role.as_deref().is_some_and(|arn| !is_role(arn)) {
            return Err("`role` takes an ARN such as arn:aws:iam::111122223333:role/lakesweep".into());
        }
        if self.external_id.is_some() && self.role.is_none() {
            return Err("`external_id` goes with a `role`".into());
        }
        let region = self.region.clone().or_else(|| Some(self.arn.as_ref()?.split(':').nth(3)?.to_owned()));
        let is_region = |name: &str| name.contains('-') && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if self.region.as_deref().is_some_and(|name| !is_region(name)) {
            return Err("`region` takes a name such as eu-west-1".into());
        }
        Ok(Account { role: self.role.clone(), external_id: self.external_id.clone(), region })
    }

    fn connection(&self, folder: Option<&Path>) -> Result<Connection, String> {
        let timeout =
            self.timeout.as_ref().map_or(TIMEOUT, |age| Duration::from_millis(age.shortest_ms().unsigned_abs()));
        if timeout.is_zero() {
            return Err("`timeout` must be at least 1s".into());
        }
        Ok(Connection {
            ca_file: self.ca_file.as_deref().map(|file| Location::resolve(file, folder)).transpose()?,
            timeout,
        })
    }

    fn login(&self, uri: &Url) -> Result<Login, String> {
        Ok(match (&self.token, &self.oauth2, &self.sigv4) {
            (None, None, None) => Login::None,
            (Some(token), None, None) => Login::Token(token.clone()),
            (None, None, Some(service)) => Login::SigV4(service.clone()),
            (None, Some(keys), None) => {
                let own = format!("{}/v1/oauth/tokens", uri.as_str().trim_end_matches('/'));
                let uri = address::web("oauth2.uri", keys.uri.as_deref().unwrap_or(&own))?;
                address::check_private(&uri)?;
                let scope = keys.scope.clone().unwrap_or_else(|| "catalog".to_owned());
                Login::OAuth2 {
                    uri,
                    client_id: keys.client_id.clone(),
                    client_secret: keys.client_secret.clone(),
                    scope,
                }
            }
            _ => return Err("choose one of `token`, `oauth2` and `sigv4`".into()),
        })
    }

    fn rest(&self, folder: Option<&Path>) -> Result<RestSettings, String> {
        let uri = address::web("uri", self.uri.as_deref().ok_or("a rest catalog needs its `uri`")?)?;
        let (login, headers) = (self.login(&uri)?, self.headers.clone().unwrap_or_default());
        let is_secret = |value: &Setting| matches!(value, Setting::Secret(_));
        for (name, _) in headers.iter().filter(|(_, value)| !is_secret(value)) {
            if SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word)) {
                return Err(format!(
                    "the header `{name}` looks like a secret, which may not stand in the policy; \
                     write `{{env: VARIABLE}}` or `{{secret: NAME_OR_ARN}}`"
                ));
            }
        }
        if !matches!(login, Login::None) || headers.values().any(is_secret) || self.vended_credentials == Some(true) {
            address::check_private(&uri)?;
        }
        Ok(RestSettings {
            vended_credentials: self.vended_credentials.unwrap_or(address::check_private(&uri).is_ok()),
            uri,
            warehouse: self.warehouse.clone(),
            prefix: self.prefix.clone(),
            login,
            headers,
            connection: self.connection(folder)?,
        })
    }

    fn server(&self, folder: Option<&Path>) -> Result<Server, String> {
        Ok(match self.r#type {
            Type::Glue => Server::Glue,
            Type::Rest => Server::Rest(Box::new(self.rest(folder)?)),
            Type::Sqlite => {
                let path = self.path.as_deref().ok_or("a sqlite catalog needs the `path` of its database file")?;
                let path = Location::resolve(path, folder)?;
                if !path.is_local() {
                    return Err(format!("a sqlite catalog is a local file, which {path} is not"));
                }
                Server::Sqlite { path, name: self.name.clone() }
            }
            Type::Postgres => Server::Postgres(Box::new(PostgresSettings {
                address: self.url.as_deref().ok_or("a postgres catalog needs its `url`")?.parse()?,
                name: self.name.clone(),
                password: self.password.clone(),
                connection: self.connection(folder)?,
            })),
            Type::S3Tables => match self.arn.as_deref().unwrap_or_default().split(':').collect::<Vec<_>>()[..] {
                ["arn", _, "s3tables", _, _, name] if name.starts_with("bucket/") && name.matches('/').count() == 1 => {
                    Server::S3Tables { arn: self.arn.clone().unwrap_or_default() }
                }
                _ => {
                    return Err("an s3tables catalog needs its table bucket's `arn`, such as \
                                arn:aws:s3tables:eu-west-1:111122223333:bucket/lake"
                        .into());
                }
            },
        })
    }

    /// `folder` is what relative paths are relative to.
    pub fn check(&self, folder: Option<&Path>) -> Result<CatalogChoice, String> {
        self.check_belonging()?;
        let (server, account) = (self.server(folder)?, self.account()?);
        Ok(CatalogChoice { server, account, ignore_databases: self.ignore_databases.clone() })
    }
}
