//! The one policy for requests that AWS turns away for a moment: ask again, after growing pauses with jitter.
//!
//! Any passing failure gets a few attempts. Throttling says that the service is there and will serve us later, so it
//! is borne for longer.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_sdk_s3::config::interceptors::{FinalizerInterceptorContextRef, InterceptorContext};
use aws_sdk_s3::config::retry::{ClassifyRetry, RetryAction, RetryPartition, TokenBucket};
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;
use aws_smithy_types::config_bag::{Storable, StoreReplace};
use backon::{BackoffBuilder, ExponentialBuilder};

use crate::clock::Deadline;

const ATTEMPTS: u32 = 6;
/// More than fit into [`PATIENCE`]. The SDK loops over this number before each attempt, so it cannot be unbounded.
const ATTEMPTS_WHILE_THROTTLED: u32 = 1000;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How long one request may be throttled.
const PATIENCE: Duration = Duration::from_secs(90);

/// That of the invocation that a function is serving.
static DEADLINE: Mutex<Deadline> = Mutex::new(Deadline::NEVER);

pub fn wait_no_longer_than(deadline: Deadline) {
    *DEADLINE.lock().unwrap_or_else(PoisonError::into_inner) = deadline;
}

/// Whoever sets the SDK's own variable has chosen a number of attempts.
fn chosen_attempts() -> Option<usize> {
    std::env::var("AWS_MAX_ATTEMPTS").ok()?.trim().parse().ok()
}

fn end_of_patience() -> Deadline {
    DEADLINE.lock().unwrap_or_else(PoisonError::into_inner).at_most(PATIENCE)
}

/// The pauses for throttled work that the SDK cannot send again by itself.
pub fn pauses() -> impl Iterator<Item = Duration> {
    let (end, times) = (end_of_patience(), chosen_attempts().map_or(usize::MAX, |attempts| attempts.saturating_sub(1)));
    let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE / 2);
    let pauses = pauses.with_max_times(times).with_jitter().build().zip(1..);
    pauses.take_while(move |(_, attempt)| *attempt < ATTEMPTS || !end.passed()).map(|(pause, _)| pause)
}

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
