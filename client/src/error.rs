//! Why an operation failed, by what the caller can do about it.

use std::fmt::Display;
use std::path::PathBuf;

use confstorm_proto::{ErrorCode, InvalidParam, Refusal};

use crate::CallError;

/// A missing config is no error: reads give `None`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, the content or a setting breaks a rule. Trying again cannot help.
    #[error("{0}")]
    Invalid(String),
    /// The login is wrong, or its user lacks the permission.
    #[error("{0}")]
    Denied(String),
    /// A compare-and-swap found another md5. Read the config again, and decide anew.
    #[error("the config no longer has the expected md5")]
    Conflict,
    /// No server could do it, and nothing was changed. Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    /// The write was sent and not answered, so it may have happened. It is never sent again by itself.
    #[error("the outcome is unknown: {0}")]
    Unknown(String),
    /// A failover file is there, and cannot be used.
    #[error("cannot read {path}: {cause}")]
    Failover { path: PathBuf, cause: String },
}

impl Error {
    pub(crate) fn invalid(cause: impl Display) -> Self {
        Self::Invalid(cause.to_string())
    }

    pub(crate) fn timed_out() -> Self {
        Self::Unavailable("no server answered in time".to_owned())
    }

    /// A read changes nothing, so its outcome is never in doubt.
    pub(crate) fn of_read(self) -> Self {
        match self {
            Self::Unknown(cause) => Self::Unavailable(cause),
            other => other,
        }
    }
}

impl From<InvalidParam> for Error {
    fn from(error: InvalidParam) -> Self {
        Self::Invalid(error.0)
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Unsent(cause) => Self::Unavailable(cause.to_string()),
            CallError::Lost(cause) => Self::Unknown(cause.to_string()),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        // The text is the server's, and may end up on a terminal.
        let message: String = refusal.message.chars().filter(|c| !c.is_control()).collect();
        match refusal.code {
            ErrorCode::BAD_PARAM => Self::Invalid(message),
            ErrorCode::FORBIDDEN => Self::Denied(message),
            _ if refusal.is_cas_mismatch() => Self::Conflict,
            _ if refusal.is_definite() => Self::Unavailable(message),
            _ => Self::Unknown(message),
        }
    }
}
