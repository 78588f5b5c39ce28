//! Iceberg's JDBC catalog on PostgreSQL.

use std::sync::Arc;

use async_trait::async_trait;
use lakesweep_core::catalog::{Catalog, Entry, Inventory, Pointer, Swap};
use lakesweep_core::policy::{PostgresSettings, Secret};
use lakesweep_core::{Error, Location, Result};
use tokio::sync::Mutex;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::secrets::Secrets;
use super::sight::Sight;
use super::{jdbc, tls};
use crate::aws::causes;

/// What `psql` reads too.
const PASSWORD_VARIABLE: &str = "PGPASSWORD";

struct Session {
    client: Client,
    /// One database can hold several catalogs. This is ours.
    name: String,
}

enum Failure {
    /// The server has answered, and the statement had no effect.
    Refused(SqlState, String),
    /// The connection broke, or no answer came in time.
    Unanswered(String),
}

pub struct Postgres {
    settings: PostgresSettings,
    sight: Sight,
    secrets: Secrets,
    session: Mutex<Option<Arc<Session>>>,
}

impl Failure {
    fn cause(self) -> String {
        let (Self::Refused(_, cause) | Self::Unanswered(cause)) = self;
        cause
    }
}

impl Postgres {
    pub fn new(settings: &PostgresSettings, sight: Sight) -> Self {
        Self { settings: settings.clone(), sight, secrets: Secrets::default(), session: Mutex::default() }
    }

    fn failed(&self, cause: String) -> Error {
        Error::request(format!("use the PostgreSQL catalog at {}", self.settings.address), self.secrets.scrub(&cause))
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Failure> {
        let limit = self.settings.connection.timeout;
        let Ok(result) = tokio::time::timeout(limit, work).await else {
            return Err(Failure::Unanswered(format!("no answer within {} s", limit.as_secs())));
        };
        result.map_err(|error| match error.as_db_error() {
            // A fatal error ends the session, perhaps after a commit.
            Some(own) if own.parsed_severity() == Some(tokio_postgres::error::Severity::Error) => {
                Failure::Refused(own.code().clone(), own.message().to_owned())
            }
            _ => Failure::Unanswered(causes(&error)),
        })
    }

    async fn connect(&self) -> Result<Session> {
        let PostgresSettings { address, name, password, connection } = &self.settings;
        let mut config = Config::new();
        config.host(&address.host).port(address.port).user(&address.user).dbname(&address.database);
        config.application_name("lakesweep").ssl_mode(if address.uses_tls {
            SslMode::Require
        } else {
            SslMode::Disable
        });
        let usual = std::env::var_os(PASSWORD_VARIABLE).map(|_| Secret::Environment(PASSWORD_VARIABLE.into()));
        if let Some(secret) = password.clone().or(usual) {
            config.password(self.secrets.fetch(&secret).await?);
        }
        let tls = MakeRustlsConnect::new(tls::config(connection.ca_file.as_ref()).await?);
        let open = async {
            let (client, link) = config.connect(tls).await?;
            tokio::spawn(link);
            if let Some(schema) = &address.schema {
                client.query("SELECT set_config('search_path', $1, false)", &[schema]).await?;
            }
            let names = client.query(jdbc::NAMES, &[]).await?;
            Ok((client, names.iter().map(|row| row.try_get(0)).collect::<Result<Vec<String>, _>>()?))
        };
        let (client, names) = self.in_time(open).await.map_err(|failure| self.failed(failure.cause()))?;
        Ok(Session { client, name: jdbc::choose(name.as_deref(), &names, address)? })
    }

    async fn session(&self) -> Result<Arc<Session>> {
        let mut slot = self.session.lock().await;
        match slot.as_ref().filter(|session| !session.client.is_closed()) {
            Some(session) => Ok(session.clone()),
            None => Ok(slot.insert(Arc::new(self.connect().await?)).clone()),
        }
    }

    async fn send(&self, session: &Session, statement: &str, values: &[&str]) -> Result<Vec<Row>, Failure> {
        let values: Vec<_> = values.iter().map(|value| value as &(dyn ToSql + Sync)).collect();
        let result = self.in_time(session.client.query(statement, &values)).await;
        if matches!(result, Err(Failure::Unanswered(_))) {
            *self.session.lock().await = None;
        }
        result
    }

    /// For a statement that may be sent twice: an idle connection is often closed by what lies between.
    async fn query(&self, statement: &str, values: &[&str]) -> Result<Vec<Row>> {
        let mut result = self.send(&*self.session().await?, statement, values).await;
        if matches!(result, Err(Failure::Unanswered(_))) {
            result = self.send(&*self.session().await?, statement, values).await;
        }
        result.map_err(|failure| self.failed(failure.cause()))
    }
}

fn read_table(row: &Row) -> Result<jdbc::Row, tokio_postgres::Error> {
    Ok(jdbc::Row {
        catalog: row.try_get("catalog_name")?,
        namespace: row.try_get("table_namespace")?,
        table: row.try_get("table_name")?,
        metadata: row.try_get("metadata_location")?,
        kind: row.try_get("iceberg_type").ok(),
    })
}

#[async_trait]
impl Catalog for Postgres {
    async fn inventory(&self) -> Result<Inventory> {
        let rows = self.query(jdbc::TABLES, &[]).await?.iter().map(read_table).collect::<Result<Vec<_>, _>>();
        let mut rows = rows.map_err(|error| self.failed(causes(&error)))?;
        rows.retain(|row| self.sight.has_database(&row.namespace) && self.sight.has_table(&row.table));
        let namespaces = self.query(jdbc::NAMESPACES, &[]).await.unwrap_or_default();
        let namespaces = namespaces.iter().filter_map(|row| row.try_get::<_, String>(0).ok());
        let namespaces = namespaces.filter(|name| self.sight.has_database(name)).collect();
        Ok(jdbc::inventory(&self.session().await?.name, rows, namespaces))
    }

    async fn pointer(&self, entry: &Entry) -> Result<Pointer> {
        let rows = self.query(jdbc::POINTER, &[&self.session().await?.name, &entry.database, &entry.table]).await?;
        let row = rows.first().ok_or_else(jdbc::left_the_catalog)?;
        let metadata = row.try_get(0).map_err(|error| Error::Failed(format!("the catalog has no pointer: {error}")))?;
        Ok(Pointer { metadata, previous: row.try_get(1).ok(), ..Pointer::default() })
    }

    async fn swap(&self, entry: &Entry, from: &str, to: &str) -> Result<Swap> {
        let (session, statement) = (self.session().await?, format!("{} RETURNING 1", jdbc::SWAP));
        match self.send(&session, &statement, &[to, &session.name, &entry.database, &entry.table, from]).await {
            Ok(rows) => Ok(if rows.is_empty() { Swap::Rejected } else { Swap::Done }),
            Err(Failure::Refused(code, _)) if code == SqlState::T_R_SERIALIZATION_FAILURE => Ok(Swap::Rejected),
            Err(Failure::Refused(_, cause)) => Err(self.failed(cause)),
            Err(Failure::Unanswered(cause)) => Ok(Swap::Unknown(self.secrets.scrub(&cause))),
        }
    }

    async fn create_scratch(&self, entry: &Entry, _: &Location, metadata_file: Option<&str>) -> Result<()> {
        let (session, file) = (self.session().await?, metadata_file.unwrap_or_default());
        self.query(jdbc::CREATE, &[&session.name, &entry.database, &entry.table, file]).await.map(drop)
    }

    async fn drop_scratch(&self, entry: &Entry) -> Result<()> {
        self.query(jdbc::DROP, &[&self.session().await?.name, &entry.database, &entry.table]).await.map(drop)
    }
}
