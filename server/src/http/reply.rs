//! The shapes of Nacos's replies, and the one place where an error gets its status.

use std::time::{Duration, SystemTime};

use axum::Json;
use axum::response::{IntoResponse, Response};
use confstorm_core::{Version, WriteError};
use confstorm_proto::{ConfigKey, InvalidParam};
use http::StatusCode;
use serde_json::{Value, json};

use super::Call;
use crate::StoreError;
use crate::auth::Denial;
use crate::sessions::OverLimit;
use crate::state::epoch_ms;

pub type Reply = Result<Response, ApiError>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    V1,
    V2,
}

impl Api {
    pub fn of(path: &str) -> Self {
        if path.starts_with("/nacos/v2/") { Self::V2 } else { Self::V1 }
    }

    /// v1 gives the value bare, and v2 wraps it.
    pub fn plain(self, data: Value) -> Response {
        match self {
            Self::V1 if data.is_null() => ().into_response(),
            Self::V1 => Json(data).into_response(),
            Self::V2 => envelope(0, Some("success"), data),
        }
    }

    /// Both wrap the value, with different codes for success.
    pub fn wrapped(self, data: Value) -> Response {
        match self {
            Self::V1 => envelope(200, None, data),
            Self::V2 => self.plain(data),
        }
    }
}

pub fn envelope(code: u32, message: Option<&str>, data: Value) -> Response {
    let mut body = json!({ "code": code, "message": message });
    body["data"] = data;
    Json(body).into_response()
}

/// The fields that every listing of a config has.
pub fn config_fields(key: &ConfigKey, version: &Version) -> Value {
    let ((data_id, group, namespace), details) = (key.names(), &version.details);
    json!({
        "id": version.created.0.to_string(),
        "dataId": data_id,
        "group": group,
        "tenant": namespace,
        "content": version.document.content.text(),
        "md5": null,
        "encryptedDataKey": details.data_key.as_deref().unwrap_or(""),
        "appName": details.app_name.as_deref().unwrap_or(""),
        "type": details.content_type,
    })
}

pub fn system_time(epoch_ms: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(epoch_ms.max(0).cast_unsigned())
}

/// Like `2024-05-06T07:08:09.000+00:00`.
pub fn timestamp(epoch_ms: i64) -> String {
    humantime::format_rfc3339_millis(system_time(epoch_ms)).to_string().replace('Z', "+00:00")
}

/// Adds or replaces fields of an object.
pub fn with_fields(mut object: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (object.as_object_mut(), more) {
        fields.extend(more);
    }
    object
}

#[derive(Debug, Clone, Copy)]
pub struct Paging {
    number: usize,
    pub size: usize,
}

impl Paging {
    pub fn of(call: &Call, default_size: u32) -> Result<Self, ApiError> {
        let positive = |name, default| match call.numbers::<u32>(name).next().transpose()?.unwrap_or(default)
        {
            0 => Err(ApiError::Invalid(format!("{name} starts at 1"))),
            number => Ok(number as usize),
        };
        Ok(Self { number: positive("pageNo", 1)?, size: positive("pageSize", default_size)? })
    }

    pub fn skipped(self) -> usize {
        (self.number - 1).saturating_mul(self.size).min(u32::MAX as usize)
    }

    pub fn page(self, total: usize, items: impl Iterator<Item = Value>) -> Value {
        let mut page = json!({ "totalCount": total, "pageNumber": self.number, "pagesAvailable": total.div_ceil(self.size) });
        page["pageItems"] = items.collect();
        page
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the parameter {0} is required")]
    Missing(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Full(#[from] OverLimit),
    #[error("{0}")]
    Unavailable(&'static str),
    #[error("there is no such path")]
    NoSuchPath,
    #[error("config data not exist")]
    NoSuchConfig,
    #[error("there is no namespace {0:?}")]
    NoSuchNamespace(String),
    #[error("the namespace {0:?} exists already")]
    NamespaceTaken(String),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}")]
    Internal(String),
}

impl From<InvalidParam> for ApiError {
    fn from(error: InvalidParam) -> Self {
        Self::Invalid(error.0)
    }
}

impl ApiError {
    pub fn render(self, path: &str) -> Response {
        let (status, code, summary) = match &self {
            Self::Missing(_) => (StatusCode::BAD_REQUEST, 10000, "parameter missing"),
            Self::Invalid(_) => (StatusCode::BAD_REQUEST, 20002, "parameter validate error"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, 20002, "parameter validate error"),
            Self::Denied(Denial::Busy) | Self::Full(_) | Self::Unavailable(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, 30000, "server error")
            }
            Self::Forbidden(_) | Self::Denied(_) => (StatusCode::FORBIDDEN, 10001, "access denied"),
            Self::NoSuchConfig | Self::NoSuchPath => (StatusCode::NOT_FOUND, 20004, "resource not found"),
            Self::NoSuchNamespace(_) => (StatusCode::NOT_FOUND, 22001, "namespace not exist"),
            Self::NamespaceTaken(_) => (StatusCode::BAD_REQUEST, 22000, "illegal namespace"),
            // Nacos's status, which scripts test for.
            Self::Write(WriteError::CasMismatch) => {
                (StatusCode::INTERNAL_SERVER_ERROR, 20005, "resource conflict")
            }
            Self::Write(WriteError::Overloaded | WriteError::NotStored(_)) => {
                (StatusCode::SERVICE_UNAVAILABLE, 30000, "server error")
            }
            Self::Write(_) | Self::Store(_) => {
                (StatusCode::INTERNAL_SERVER_ERROR, 10002, "data access error")
            }
            Self::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, 30000, "server error"),
        };
        match (Api::of(path), &self) {
            // In Nacos these come from its web framework, in one shape for both APIs.
            (_, Self::Denied(_) | Self::NoSuchPath) => {
                let body = json!({
                    "timestamp": timestamp(epoch_ms()), "status": status.as_u16(), "error": status.canonical_reason(),
                    "message": self.to_string(), "path": path,
                });
                (status, Json(body)).into_response()
            }
            (Api::V1, Self::NoSuchConfig) => (status, format!("{self}\n")).into_response(),
            (Api::V1, _) => (status, format!("caused: {self};")).into_response(),
            (Api::V2, _) => (status, envelope(code, Some(summary), self.to_string().into())).into_response(),
        }
    }
}
