//! AWS configuration, loaded on first use so that a local lake needs no credentials.

mod account;
mod meter;
mod retries;

use std::error::Error as StdError;
use std::time::Duration;

use aws_config::meta::region::RegionProviderChain;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_s3::error::ProvideErrorMetadata;
use lakesweep_core::{Cause, Failure};
use tokio::sync::OnceCell;

pub use self::account::config_for;
pub use self::meter::Meter;
pub use self::retries::{Patience, unrationed};

static CONFIG: OnceCell<SdkConfig> = OnceCell::const_new();

pub async fn config() -> &'static SdkConfig {
    CONFIG.get_or_init(load).await
}

/// The wait for a reply begins with the request, so it grows with the `bytes` to send. A body that stands still is cut
/// off by the SDK much sooner.
pub fn timeouts(bytes: usize) -> TimeoutConfig {
    const SLOWEST_BYTES_PER_SECOND: u64 = 4 << 10;
    let reply = Duration::from_secs(60 + bytes as u64 / SLOWEST_BYTES_PER_SECOND);
    TimeoutConfig::builder().connect_timeout(Duration::from_secs(5)).read_timeout(reply).build()
}

async fn load() -> SdkConfig {
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts(0));
    if let Some(retries) = retries::retries() {
        loader = loader.retry_config(retries);
    }
    if std::env::var_os("AWS_ENDPOINT_URL").is_some() {
        // An emulator takes any region, but requests cannot be signed without one.
        loader = loader.region(RegionProviderChain::default_provider().or_else(Region::new("us-east-1")));
    }
    loader.load().await
}

/// What a service has answered.
pub fn answered(code: &str, message: Option<&str>) -> Cause {
    let kind = match code {
        "AccessDenied" | "AccessDeniedException" | "AccountProblem" | "AllAccessDisabled" => Failure::Denied,
        "AuthorizationHeaderMalformed" | "IllegalLocationConstraintException" | "PermanentRedirect" => Failure::Denied,
        "InvalidBucketName" | "KMS.DisabledException" | "KMS.NotFoundException" => Failure::Denied,
        "InvalidObjectState" => Failure::Offline,
        "EntityNotFoundException" | "InvalidInputException" | "NoSuchBucket" => Failure::Absent,
        "PreconditionFailed" => Failure::Changed,
        "InternalError" | "SlowDown" => Failure::Busy,
        _ => Failure::Other,
    };
    Cause { kind, said: message.map_or_else(|| code.to_owned(), |message| format!("{code}: {message}")) }
}

/// The service's code and message, or the chain of causes when no service answered.
pub fn describe<E: ProvideErrorMetadata + StdError>(error: &E) -> Cause {
    error.code().map_or_else(|| causes(error).into(), |code| answered(code, error.message()))
}

/// An error with all that lies behind it.
pub fn causes(error: &dyn StdError) -> String {
    let causes = std::iter::successors(Some(error), |&cause| cause.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
