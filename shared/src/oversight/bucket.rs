//! What a bucket does by itself: versioning and lifecycle rules.

use std::collections::HashMap;
use std::sync::Arc;

use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::{ExpirationStatus, LifecycleRule};
use tokio::sync::Mutex;

use crate::aws::describe;
use crate::context::Context;
use crate::policy::Class;
use crate::storage::{Location, S3};
use crate::{Error, Result};

/// When a rule acts on an object.
#[derive(Clone, Copy, Debug)]
pub enum When {
    Days(i32),
    Date(DateTime),
}

impl When {
    fn of(days: Option<i32>, date: Option<&DateTime>) -> Option<Self> {
        date.copied().map(Self::Date).or(days.map(Self::Days))
    }
}

impl std::fmt::Display for When {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Days(days) => write!(f, "{days} days after they were written"),
            Self::Date(date) => write!(f, "from {date} on"),
        }
    }
}

/// An enabled lifecycle rule.
#[derive(Debug)]
pub struct Rule {
    pub id: String,
    pub prefix: String,
    /// The keys of the tags that an object must have.
    pub tags: Vec<String>,
    /// Both ends excluded.
    sizes: (i64, i64),
    pub expires: Option<When>,
    pub moves: Vec<(Class, When)>,
    /// `None` too if the rule spares the newest noncurrent versions, since a deleted file has only one.
    noncurrent_days: Option<i32>,
}

impl Rule {
    fn of(rule: &LifecycleRule) -> Self {
        let (filter, all) = (rule.filter(), rule.filter().and_then(|filter| filter.and()));
        #[allow(deprecated)]
        let prefix = filter.and_then(|filter| filter.prefix()).or(all.and_then(|all| all.prefix())).or(rule.prefix());
        let tags = filter.and_then(|filter| filter.tag()).into_iter().chain(all.into_iter().flat_map(|all| all.tags()));
        let above =
            filter.and_then(|own| own.object_size_greater_than).or(all.and_then(|all| all.object_size_greater_than));
        let below = filter.and_then(|own| own.object_size_less_than).or(all.and_then(|all| all.object_size_less_than));
        let moves = rule.transitions().iter().filter_map(|step| {
            Some((Class::named(step.storage_class()?.as_str())?, When::of(step.days(), step.date())?))
        });
        let noncurrent = rule.noncurrent_version_expiration();
        let noncurrent = noncurrent.filter(|how| how.newer_noncurrent_versions().unwrap_or(0) == 0);
        Self {
            id: rule.id().unwrap_or("with no name").to_owned(),
            prefix: prefix.unwrap_or_default().to_owned(),
            tags: tags.map(|tag| tag.key.clone()).collect(),
            sizes: (above.filter(|size| *size > 0).unwrap_or(-1), below.filter(|size| *size > 0).unwrap_or(i64::MAX)),
            expires: rule.expiration().and_then(|how| When::of(how.days().filter(|days| *days > 0), how.date())),
            moves: moves.collect(),
            noncurrent_days: noncurrent.and_then(|how| how.noncurrent_days()),
        }
    }
}

#[derive(Debug, Default)]
pub struct Bucket {
    /// Also when versioning is suspended, which keeps the versions that there are.
    pub versioned: bool,
    pub rules: Vec<Rule>,
}

impl Bucket {
    /// How soon a noncurrent version expires. Without a size, how soon all do whose keys start with `key`.
    pub fn noncurrent_days(&self, key: &str, size: Option<u64>) -> Option<i32> {
        let fits = |&(above, below): &(i64, i64)| match size.map(u64::cast_signed) {
            Some(size) => above < size && size < below,
            None => above < 0 && below == i64::MAX,
        };
        let own = |rule: &&Rule| rule.tags.is_empty() && key.starts_with(&rule.prefix) && fits(&rule.sizes);
        self.rules.iter().filter(own).filter_map(|rule| rule.noncurrent_days).min()
    }
}

/// An action and its cause.
type Failure = (String, crate::Cause);

/// Asks about each bucket once. A failure is remembered too.
pub struct Buckets {
    s3: S3,
    known: Mutex<HashMap<String, Result<Arc<Bucket>, Failure>>>,
}

impl Buckets {
    pub fn new(ctx: &Context) -> Self {
        Self { s3: S3::with_routes(ctx.routes.clone()), known: Mutex::default() }
    }

    /// Local disk and a table bucket have no settings that we could read.
    pub async fn of(&self, place: &Location) -> Result<Arc<Bucket>> {
        let Some(name) = place.bucket().filter(|_| !place.is_table_bucket()) else { return Ok(Arc::default()) };
        let mut known = self.known.lock().await;
        if !known.contains_key(name) {
            known.insert(name.to_owned(), self.read(name, place).await.map(Arc::new));
        }
        known[name].clone().map_err(|(action, cause)| Error::request(action, cause))
    }

    async fn read(&self, name: &str, place: &Location) -> Result<Bucket, Failure> {
        let client = self.s3.account_client(place).await;
        let failed = |right: &str, cause| (format!("read the settings of bucket {name} ({right})"), cause);
        let versioning = client.get_bucket_versioning().bucket(name).send().await;
        let versioning = versioning.map_err(|error| failed("s3:GetBucketVersioning", describe(&error)))?;
        let rules = match client.get_bucket_lifecycle_configuration().bucket(name).send().await {
            Ok(reply) => reply.rules.unwrap_or_default(),
            Err(error) if error.code() == Some("NoSuchLifecycleConfiguration") => Vec::new(),
            Err(error) => return Err(failed("s3:GetLifecycleConfiguration", describe(&error))),
        };
        let enabled = rules.iter().filter(|rule| *rule.status() == ExpirationStatus::Enabled);
        Ok(Bucket { versioned: versioning.status().is_some(), rules: enabled.map(Rule::of).collect() })
    }
}
