//! Errors, sorted by what the caller should do about them.

use std::fmt::Display;

use parquet::errors::ParquetError;

use crate::sweep::refusal::Refusal;

/// How S3, Glue and the operating system begin their answer.
const LASTING_CAUSES: [&str; 14] = [
    "AccessDenied",
    "AccountProblem",
    "AllAccessDisabled",
    "AuthorizationHeaderMalformed",
    "EntityNotFoundException",
    "IllegalLocationConstraintException",
    "InvalidBucketName",
    "InvalidInputException",
    "InvalidObjectState",
    "KMS.DisabledException",
    "KMS.NotFoundException",
    "NoSuchBucket",
    "PermanentRedirect",
    "Permission denied",
];

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The policy must be corrected. Nothing was touched.
    #[error("{0}")]
    Policy(String),
    /// An argument or event must be corrected. Nothing was touched.
    #[error("{0}")]
    Usage(String),
    /// Somebody asked that this table be left alone.
    #[error("{0}")]
    Skipped(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A request failed. The same request may work later.
    #[error("could not {action}: {cause}")]
    Request { action: String, cause: String },
    /// A file that we depend on is absent or makes no sense.
    #[error("cannot read {file}: {cause}")]
    Unreadable { file: String, cause: String },
    /// The work was tried and did not succeed.
    #[error("{0}")]
    Failed(String),
    /// Athena's quota of active queries is used up.
    #[error("Athena is busy: {0}")]
    Throttled(String),
    /// A statement lost a race with a writer and should be sent again after a pause.
    #[error("{0}")]
    RetryLater(String),
}

impl Error {
    pub fn request(action: impl Display, cause: impl Display) -> Self {
        Self::Request { action: action.to_string(), cause: cause.to_string() }
    }

    pub fn unreadable(file: impl Display, cause: impl Display) -> Self {
        Self::Unreadable { file: file.to_string(), cause: cause.to_string() }
    }

    /// A failed request stays what it is on its way through the Parquet reader.
    pub fn of_parquet(file: impl Display, error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => {
                cause.downcast().map_or_else(|cause| Self::unreadable(file, cause), |own| *own)
            }
            other => Self::unreadable(file, other),
        }
    }

    /// Whether the same read is sure to fail again until somebody changes the table, its bucket or our rights.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::Request { cause, .. } => LASTING_CAUSES.iter().any(|known| cause.starts_with(known)),
            Self::Unreadable { .. } | Self::Refused(_) | Self::Failed(_) => true,
            _ => false,
        }
    }

    /// Whether the request failed because we lack the right, or the bucket is in another region.
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Request { cause, .. } if self.is_lasting() && !cause.starts_with("NoSuchBucket"))
    }

    /// Whether an object could not be read because it is in an offline storage class.
    pub fn is_offline(&self) -> bool {
        self.to_string().contains("InvalidObjectState")
    }

    /// The name that the state machines match in `Retry` and `Catch`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Policy(_) => "Lakesweep.BadPolicy",
            Self::Usage(_) => "Lakesweep.BadEvent",
            Self::Request { .. } => "Lakesweep.Transient",
            Self::Throttled(_) => "TooManyRequestsException",
            Self::RetryLater(_) => "Lakesweep.RetryLater",
            Self::Skipped(_) | Self::Refused(_) | Self::Unreadable { .. } | Self::Failed(_) => "Lakesweep.Failed",
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Failed(format!("a worker stopped unexpectedly: {error}"))
    }
}
