use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    auth,
    broker::{self, TokenRefusal},
    contracts::Violations,
    policy::Denial,
    store,
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal. The message says what to change; the code is for programs, and is stable.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub violations: Violations,
    /// For the log only.
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ErrorCode)]
pub enum Code {
    InvalidRequest,
    InvalidJson,
    UnsupportedApiVersion,
    SchemaViolation,
    TypeMismatch,
    InvalidToken,
    LockLost,
    Unauthenticated,
    UnknownSubject,
    MissingRole,
    AddressNotAllowed,
    UnknownType,
    TypeRetired,
    NoSubscription,
    NotFound,
    MethodNotAllowed,
    RequestTimeout,
    Conflict,
    IdempotencyConflict,
    TooManySubscriptions,
    TooLarge,
    UnsupportedEncoding,
    RateLimited,
    Overloaded,
    Internal,
    Unavailable,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), violations: Violations::default(), cause: None }
    }

    pub fn out_of_memory() -> Self {
        Self::new(
            Code::Overloaded,
            "Too many bytes are on their way in or out (limits.pending_bytes); try again shortly.",
        )
    }

    /// For a task that has panicked.
    pub fn failed_halfway() -> Self {
        Self::new(Code::Internal, "Postern failed halfway; its log has the cause.")
    }

    pub fn retired(message_type: &str) -> Self {
        let advice = "it takes no new messages or subscriptions, and those that it has can be drained";
        Self::new(Code::TypeRetired, format!("The type {message_type} is retired: {advice}."))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidRequest, message)
    }
}

impl From<auth::Error> for Error {
    fn from(error: auth::Error) -> Self {
        let code =
            if matches!(error, auth::Error::IssuerAway) { Code::Unavailable } else { Code::Unauthenticated };
        Self::new(code, error.to_string())
    }
}

impl From<TokenRefusal> for Error {
    fn from(refusal: TokenRefusal) -> Self {
        Self::new(
            if refusal == TokenRefusal::Invalid { Code::InvalidToken } else { Code::LockLost },
            refusal.to_string(),
        )
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        Self::new(Code::MissingRole, denial.to_string())
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        broker::Error::from(error).into()
    }
}

impl From<broker::Error> for Error {
    fn from(error: broker::Error) -> Self {
        match error {
            broker::Error::NoSubscription => {
                Self::new(Code::NoSubscription, "There is no such subscription; call subscribe first.")
            }
            broker::Error::Token(refusal) => refusal.into(),
            broker::Error::Pushed | broker::Error::OtherHome(_) => Self::invalid(error.to_string()),
            broker::Error::Settings(problem) => Self::invalid(problem),
            broker::Error::Store(store::Error::TooManySubscriptions) => Self::new(
                Code::TooManySubscriptions,
                "The system has as many subscriptions as it may (limits.subscriptions_per_system); unsubscribe from one.",
            ),
            broker::Error::Unreadable(_) => {
                Self { cause: Some(error.to_string()), ..Self::new(Code::Unavailable, error.to_string()) }
            }
            broker::Error::Store(_) | broker::Error::Stopped => Self {
                cause: Some(error.to_string()),
                ..Self::new(
                    Code::Unavailable,
                    "Postern cannot reach its database now, and the call may or may not have taken effect; try again.",
                )
            },
        }
    }
}
