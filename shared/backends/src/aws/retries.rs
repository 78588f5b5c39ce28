//! Teaches the SDK our patience with throttling.

use aws_config::retry::RetryConfig;
use aws_sdk_s3::config::interceptors::{FinalizerInterceptorContextRef, InterceptorContext};
use aws_sdk_s3::config::retry::{ClassifyRetry, RetryAction, RetryPartition, TokenBucket};
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;
use aws_smithy_types::config_bag::{Storable, StoreReplace};
use lakesweep_core::Deadline;
use lakesweep_core::patience::{ATTEMPTS, FIRST_PAUSE, LONGEST_PAUSE, chosen_attempts, end_of_patience};

/// More than fit into our patience. The SDK loops over this number before each attempt, so it cannot be unbounded.
const ATTEMPTS_WHILE_THROTTLED: u32 = 1000;

pub(super) fn retries() -> Option<RetryConfig> {
    let retries = RetryConfig::standard().with_max_attempts(ATTEMPTS);
    chosen_attempts().is_none().then(|| retries.with_initial_backoff(FIRST_PAUSE).with_max_backoff(LONGEST_PAUSE))
}

/// The SDK's own budget of retries would run out in the first seconds of a backlog.
pub fn unrationed() -> RetryPartition {
    RetryPartition::custom("lakesweep").token_bucket(TokenBucket::unlimited()).build()
}

fn says_later(status: u16, body: Option<&[u8]>) -> bool {
    let names = |code: &str| body.is_some_and(|body| memchr::memmem::find(body, code.as_bytes()).is_some());
    match status {
        429 | 503 => true,
        400 => names("Throttling"),
        // Two conditional writes of one key have met, and neither has been decided.
        409 => names("ConditionalRequestConflict"),
        _ => false,
    }
}

/// Added to a client both as an interceptor and as a classifier.
#[derive(Debug)]
pub struct Patience;

#[derive(Debug)]
struct Until(Deadline);

impl Storable for Until {
    type Storer = StoreReplace<Self>;
}

impl Intercept for Patience {
    fn name(&self) -> &'static str {
        "Patience"
    }

    fn read_after_attempt(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let is_throttled =
            context.response().is_some_and(|reply| says_later(reply.status().as_u16(), reply.body().bytes()));
        let until = config.load::<Until>().map(|until| until.0);
        let may_retry = config.load::<RetryConfig>().is_some_and(RetryConfig::has_retry);
        if may_retry
            && (is_throttled || until.is_some())
            && let Some(usual) = retries()
        {
            let until = until.unwrap_or_else(end_of_patience);
            let attempts = if is_throttled && !until.passed() { ATTEMPTS_WHILE_THROTTLED } else { ATTEMPTS };
            config.interceptor_state().store_put(Until(until)).store_put(usual.with_max_attempts(attempts));
        }
        Ok(())
    }
}

impl ClassifyRetry for Patience {
    fn name(&self) -> &'static str {
        "Patience"
    }

    fn classify_retry(&self, context: &InterceptorContext) -> RetryAction {
        if context.response().is_some_and(|reply| says_later(reply.status().as_u16(), reply.body().bytes())) {
            RetryAction::throttling_error()
        } else {
            RetryAction::NoActionIndicated
        }
    }
}
