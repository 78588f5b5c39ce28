//! A bucket's lifecycle rules, as S3 has them.

use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::{ExpirationStatus, LifecycleRule as StoredRule};
use jiff::Timestamp;
use lakesweep_core::storage::{LifecycleRule, When};
use lakesweep_core::{Error, Location, Result};

use super::s3::{S3, bucket};
use crate::aws::describe;

fn when(days: Option<i32>, date: Option<&DateTime>) -> Option<When> {
    date.and_then(|date| Timestamp::from_second(date.secs()).ok()).map(When::Date).or(days.map(When::Days))
}

fn rule_of(rule: &StoredRule) -> LifecycleRule {
    let (filter, all) = (rule.filter(), rule.filter().and_then(|filter| filter.and()));
    #[allow(deprecated)]
    let prefix = filter.and_then(|filter| filter.prefix()).or(all.and_then(|all| all.prefix())).or(rule.prefix());
    let tags = filter.and_then(|filter| filter.tag()).into_iter().chain(all.into_iter().flat_map(|all| all.tags()));
    let above =
        filter.and_then(|own| own.object_size_greater_than).or(all.and_then(|all| all.object_size_greater_than));
    let below = filter.and_then(|own| own.object_size_less_than).or(all.and_then(|all| all.object_size_less_than));
    let moves = rule
        .transitions()
        .iter()
        .filter_map(|step| Some((step.storage_class()?.as_str().parse().ok()?, when(step.days(), step.date())?)));
    let noncurrent = rule.noncurrent_version_expiration();
    let noncurrent = noncurrent.filter(|how| how.newer_noncurrent_versions().unwrap_or(0) == 0);
    LifecycleRule {
        id: rule.id().unwrap_or("with no name").to_owned(),
        prefix: prefix.unwrap_or_default().to_owned(),
        tags: tags.map(|tag| tag.key.clone()).collect(),
        sizes: (above.filter(|size| *size > 0).unwrap_or(-1), below.filter(|size| *size > 0).unwrap_or(i64::MAX)),
        expires: rule.expiration().and_then(|how| when(how.days().filter(|days| *days > 0), how.date())),
        moves: moves.collect(),
        noncurrent_days: noncurrent.and_then(|how| how.noncurrent_days()),
    }
}

impl S3 {
    pub(super) async fn lifecycle_rules(&self, at: &Location) -> Result<Vec<LifecycleRule>> {
        let request = self.account_client(at).await.get_bucket_lifecycle_configuration().bucket(bucket(at));
        let rules = match request.send().await {
            Ok(reply) => reply.rules.unwrap_or_default(),
            Err(error) if error.code() == Some("NoSuchLifecycleConfiguration") => Vec::new(),
            Err(error) => {
                let action = format!("read the settings of bucket {} (s3:GetLifecycleConfiguration)", bucket(at));
                return Err(Error::request(action, describe(&error)));
            }
        };
        Ok(rules.iter().filter(|rule| *rule.status() == ExpirationStatus::Enabled).map(rule_of).collect())
    }
}
