//! Errors, sorted by what the caller should do about them.

use std::fmt::Display;
use std::io;

use parquet::errors::ParquetError;

use crate::refusal::Refusal;

/// What a failed request means. The backend that sent it says which, so that nothing is decided by a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// We lack the right or the key, or the bucket is in another region.
    Denied,
    /// The object is in a storage class that needs a restore.
    Offline,
    /// What was asked for does not exist, or cannot.
    Absent,
    /// The request held only if something was unchanged.
    Changed,
    /// The service asks for a pause.
    Busy,
    Other,
}

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{said}")]
pub struct Cause {
    pub kind: Failure,
    pub said: String,
}

impl From<String> for Cause {
    fn from(said: String) -> Self {
        Self { kind: Failure::Other, said }
    }
}

impl From<&str> for Cause {
    fn from(said: &str) -> Self {
        said.to_owned().into()
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        let kind = if error.kind() == io::ErrorKind::PermissionDenied { Failure::Denied } else { Failure::Other };
        Self { kind, said: error.to_string() }
    }
}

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
    Request { action: String, cause: Cause },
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
    pub fn request(action: impl Display, cause: impl Into<Cause>) -> Self {
        Self::Request { action: action.to_string(), cause: cause.into() }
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
            Self::Request { cause, .. } => matches!(cause.kind, Failure::Denied | Failure::Offline | Failure::Absent),
            Self::Unreadable { .. } | Self::Refused(_) | Self::Failed(_) => true,
            _ => false,
        }
    }

    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Request { cause, .. } if cause.kind == Failure::Denied)
    }

    pub fn is_offline(&self) -> bool {
        matches!(self, Self::Request { cause, .. } if cause.kind == Failure::Offline)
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
