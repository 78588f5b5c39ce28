//! The paths and replies of Iceberg's REST protocol.

use std::collections::{HashMap, HashSet};

use lakesweep_core::catalog::Entry;
use lakesweep_core::{Cause, Error, Failure, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::OnceCell;
use url::Url;

use super::http::{Answer, Http, Reply};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const PAGE_SIZE: &str = "500";
const MOST_PAGES: usize = 100_000;

pub type Properties = HashMap<String, Value>;

/// What the server's configuration makes of paths.
struct Layout {
    base: String,
    /// Between a namespace's levels, as a path spells it.
    separator: String,
}

#[derive(Deserialize)]
struct Configuration {
    defaults: Properties,
    overrides: Properties,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Loaded {
    pub metadata_location: String,
    pub metadata: Box<RawValue>,
    pub config: Option<Properties>,
    pub storage_credentials: Option<Vec<StorageCredential>>,
}

#[derive(Deserialize)]
pub struct StorageCredential {
    pub prefix: String,
    pub config: Properties,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Load {
    /// Where it lies. Most of its snapshots are left out, so nothing may be traced from this.
    Outline,
    Keys,
    Whole,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Page<T> {
    #[serde(alias = "namespaces", alias = "identifiers")]
    items: Vec<T>,
    next_page_token: Option<String>,
}

pub struct Api {
    pub http: Http,
    layout: OnceCell<Layout>,
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl Api {
    pub fn new(http: Http) -> Self {
        Self { http, layout: OnceCell::new() }
    }

    pub fn failed(&self, what: &str, cause: impl Into<Cause>) -> Error {
        Error::request(format!("{what} at {}", self.http.settings.uri), cause)
    }

    /// The reply to a request that has succeeded.
    pub fn success(&self, what: &str, answer: Answer) -> Result<Reply> {
        let reply = answer.map_err(|silence| self.failed(what, silence.cause))?;
        match reply.status {
            200..300 => Ok(reply),
            403 => Err(self.failed(
                what,
                Cause { kind: Failure::Denied, said: format!("AccessDenied: {}", self.http.describe(&reply)) },
            )),
            _ => Err(self.failed(what, self.http.describe(&reply))),
        }
    }

    fn read<T: DeserializeOwned>(&self, what: &str, answer: Answer) -> Result<T> {
        self.success(what, answer)?.parse().map_err(|cause| self.failed(what, cause))
    }

    fn parse_url(&self, text: &str, query: &[(&str, &str)]) -> Result<Url> {
        let query: Vec<_> = query.iter().map(|(key, value)| format!("{key}={}", escaped(value))).collect();
        let text = if query.is_empty() { text.to_owned() } else { format!("{text}?{}", query.join("&")) };
        Url::parse(&text).map_err(|error| self.failed("form a request", error.to_string()))
    }

    async fn configure(&self) -> Result<Layout> {
        let (settings, what) = (&self.http.settings, "read the REST catalog's configuration");
        let root = format!("{}/v1", settings.uri.as_str().trim_end_matches('/'));
        let query = Vec::from_iter(settings.warehouse.as_deref().map(|name| ("warehouse", name)));
        let answer =
            self.http.send(Method::GET, self.parse_url(&format!("{root}/config"), &query)?, None, false).await?;
        // It is about no one table, so not even a denial may pass for that table's own fault.
        let answer = answer.map_err(|silence| self.failed(what, silence.cause))?;
        if answer.status != 200 {
            return Err(self.failed(what, self.http.describe(&answer)));
        }
        let Configuration { defaults, overrides } = self.read(what, Ok(answer))?;
        let setting = |key: &str, ours: Option<&str>| {
            let theirs = |from: &Properties| Some(from.get(key)?.as_str()?.to_owned());
            theirs(&overrides).or(ours.map(str::to_owned)).or(theirs(&defaults)).filter(|value| !value.is_empty())
        };
        let prefix = setting("prefix", settings.prefix.as_deref());
        Ok(Layout {
            base: prefix.map_or(root.clone(), |prefix| format!("{root}/{}", prefix.trim_matches('/'))),
            separator: setting("namespace-separator", None).unwrap_or_else(|| "%1F".to_owned()),
        })
    }

    async fn layout(&self) -> Result<&Layout> {
        self.layout.get_or_try_init(|| self.configure()).await
    }

    /// `rest` follows the namespace in the path.
    pub async fn url(&self, levels: &[String], rest: &str, query: &[(&str, &str)]) -> Result<Url> {
        let Layout { base, separator } = self.layout().await?;
        let namespace = levels.iter().map(|level| escaped(level)).collect::<Vec<_>>().join(separator);
        let path = if levels.is_empty() {
            format!("{base}/namespaces")
        } else {
            format!("{base}/namespaces/{namespace}/{rest}")
        };
        self.parse_url(&path, query)
    }

    pub async fn table_url(&self, entry: &Entry, query: &[(&str, &str)]) -> Result<Url> {
        self.url(&super::levels(entry), &format!("tables/{}", escaped(&entry.table)), query).await
    }

    /// Every page of a listing. `is_empty` knows the failures which mean that there is nothing to list.
    async fn list<T: DeserializeOwned>(
        &self,
        what: &str,
        (levels, parent): (&[String], Option<&str>),
        is_empty: fn(&Reply) -> bool,
    ) -> Result<Vec<T>> {
        let (mut items, mut token, mut seen) = (Vec::new(), String::new(), HashSet::new());
        while seen.len() < MOST_PAGES && seen.insert(token.clone()) {
            let mut query = vec![("pageToken", token.as_str()), ("pageSize", PAGE_SIZE)];
            query.extend(parent.map(|parent| ("parent", parent)));
            let answer = self.http.send(Method::GET, self.url(levels, "tables", &query).await?, None, false).await?;
            if token.is_empty() && answer.as_ref().is_ok_and(is_empty) {
                return Ok(items);
            }
            let page: Page<T> = self.read(what, answer)?;
            items.extend(page.items);
            match page.next_page_token.filter(|next| !next.is_empty()) {
                Some(next) => token = next,
                None => return Ok(items),
            }
        }
        Err(self.failed(what, "its pages never end"))
    }

    /// The namespaces directly below one, or at the top.
    pub async fn namespaces(&self, parent: &[String]) -> Result<Vec<Vec<String>>> {
        let separator = percent_decode_str(&self.layout().await?.separator).decode_utf8_lossy().into_owned();
        let (what, joined) = ("list the REST catalog's namespaces", parent.join(&separator));
        let mut found: Vec<Vec<String>> = match parent.len() {
            0 => self.list(what, (&[], None), |_| false).await?,
            // A catalog whose namespaces have one level may turn `parent` down.
            1 => {
                self.list(what, (&[], Some(&joined)), |reply| is_gone(reply) || matches!(reply.status, 400 | 406 | 501))
                    .await?
            }
            _ => self.list(what, (&[], Some(&joined)), is_gone).await?,
        };
        // Or it may ignore it.
        found.retain(|levels| levels.len() > parent.len() && levels.starts_with(parent));
        Ok(found)
    }

    pub async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Identifier {
            name: String,
        }
        let found: Vec<Identifier> = self.list("list a namespace's tables", (namespace, None), is_gone).await?;
        Ok(found.into_iter().map(|table| table.name).collect())
    }

    /// `None` if there is no such table.
    pub async fn load(&self, entry: &Entry, load: Load) -> Result<Option<Loaded>> {
        let url = self.table_url(entry, &[("snapshots", if load == Load::Whole { "all" } else { "refs" })]).await?;
        let asks_for_keys = load != Load::Outline && self.http.settings.vended_credentials;
        match self.http.send(Method::GET, url, None, asks_for_keys).await? {
            Ok(reply) if is_gone(&reply) => Ok(None),
            Ok(reply) if reply.error_type().is_some_and(|kind| kind.ends_with("NotFoundException")) => Err(
                Error::Failed(format!("the catalog cannot find the table's metadata: {}", self.http.describe(&reply))),
            ),
            answer => self.read(&format!("load {}.{}", entry.database, entry.table), answer).map(Some),
        }
    }
}

pub fn is_gone(reply: &Reply) -> bool {
    reply.status == 404 && reply.error_type().is_some_and(|kind| kind.starts_with("NoSuch"))
}
