//! Errors in Azure's shapes. The SDKs act on the status, and show the code and the message.

use std::fmt::Write;

use axum::{http::StatusCode, response::Response};
use serde_json::json;

use crate::{
    gateway::{Code, Error},
    http::error::{refusal, status_of},
};

#[derive(Clone, Copy)]
pub enum Dialect {
    Namespace,
    Custom,
}

impl Dialect {
    pub fn refuse(self, error: Error) -> Response {
        let mut message = error.message.clone();
        for violation in &error.violations.listed {
            _ = write!(message, " At {}: {}.", violation.path, violation.message);
        }
        let status = match (self, error.code) {
            // Azure answers a missing role as it does a bad token.
            (Self::Custom, Code::MissingRole | Code::UnknownSubject) => StatusCode::UNAUTHORIZED,
            (_, code) => status_of(code),
        };
        let code = match (self, status) {
            (Self::Namespace, StatusCode::UNAUTHORIZED) => "Unauthenticated".into(),
            (_, StatusCode::PAYLOAD_TOO_LARGE) => "RequestEntityTooLarge".into(),
            _ => status.canonical_reason().unwrap_or_default().replace(' ', ""),
        };
        let detail = match (error.code, status) {
            (Code::InvalidToken, _) => "InvalidSas",
            (_, StatusCode::BAD_REQUEST) => "InputJsonInvalid",
            (_, StatusCode::NOT_FOUND) => "ResourceNotFound",
            (_, StatusCode::PAYLOAD_TOO_LARGE) => "PayloadTooLarge",
            _ => &code,
        };
        let body = match self {
            Self::Custom if error.code == Code::UnsupportedApiVersion => {
                json!({ "code": "UnsupportedApiVersion", "message": message })
            }
            Self::Custom => {
                json!({ "code": code, "message": message, "details": [{ "code": detail, "message": message }] })
            }
            Self::Namespace => {
                json!({
                    "code": code,
                    "message": message,
                    "timestamp_utc": chrono::Utc::now(),
                    "tracking_id": uuid::Uuid::new_v4().to_string(),
                })
            }
        };
        refusal(&error, status, json!({ "error": body }))
    }
}
