//! The server's answers to unary calls. A failure is one of them, inside a gRPC OK.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::json::{Keyed, Text, as_str, text, unless_blank};
use crate::{Content, Document, Malformed, Payload, RequestKind, Tag, Variant, WireKey, whole_message};

#[derive(Debug, Clone, PartialEq)]
pub enum Response {
    /// `acks_setup` promises an acknowledgement of the connection's set-up.
    ServerCheck {
        connection_id: Box<str>,
        acks_setup: bool,
    },
    Healthy,
    Config(Arc<Document>),
    NotFound,
    /// The key has versions, and none for this client. It decodes as `NotFound`.
    NoSuchVersion {
        content_type: Option<Box<str>>,
        tag: Option<Tag>,
    },
    Published,
    Removed,
    /// The listened keys whose md5 differs from the client's.
    Changed(Vec<WireKey>),
    Refused(Refusal),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("error {}: {message}", code.0)]
pub struct Refusal {
    /// The request whose own response type carries it. `None` is `ErrorResponse`, which SDKs retry.
    pub of: Option<RequestKind>,
    pub code: ErrorCode,
    pub message: String,
}

/// Nacos's `errorCode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ErrorCode(pub i32);

impl ErrorCode {
    const NOT_FOUND: Self = Self(300);
    pub const UNREGISTERED: Self = Self(301);
    pub const NO_HANDLER: Self = Self(302);
    pub const BAD_PARAM: Self = Self(400);
    pub const FORBIDDEN: Self = Self(403);
    pub const SERVER_ERROR: Self = Self(500);
    pub const UNPARSEABLE: Self = Self(502);
    pub const OVERLOADED: Self = Self(503);
}

impl Refusal {
    /// Whether the request surely had no effect. After a handler crashed, nobody can tell; and Nacos reports a
    /// commit whose answer was lost as any other database error, with code 500, or 0 for a removal.
    pub fn is_definite(&self) -> bool {
        let is_read = matches!(self.of, Some(RequestKind::Query | RequestKind::Listen));
        is_read || self.is_cas_mismatch() || !matches!(self.code, ErrorCode::SERVER_ERROR | ErrorCode(0))
    }

    /// Nacos has no code for it.
    pub fn is_cas_mismatch(&self) -> bool {
        self.message.to_lowercase().contains("cas publish")
    }
}

const SUCCESS: i32 = 200;
const NOT_FOUND_MESSAGE: &str = "config data not exist";
const ERROR_RESPONSE: &str = "ErrorResponse";

impl Response {
    pub fn refused(of: Option<RequestKind>, code: ErrorCode, message: impl Into<String>) -> Self {
        Self::Refused(Refusal { of, code, message: message.into() })
    }

    /// The `errorCode`, unless it is a success.
    pub fn error_code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused(refusal) => Some(refusal.code),
            Self::NotFound | Self::NoSuchVersion { .. } => Some(ErrorCode::NOT_FOUND),
            _ => None,
        }
    }

    /// The response as a gRPC message. The frequent ones are encoded only once.
    pub fn to_frame(&self) -> Bytes {
        static HEALTHY: LazyLock<Bytes> = LazyLock::new(|| Response::Healthy.encode().to_frame());
        static UNCHANGED: LazyLock<Bytes> =
            LazyLock::new(|| Response::Changed(Vec::new()).encode().to_frame());
        match self {
            Self::Config(document) => document.frame.get_or_init(|| self.encode().to_frame()).clone(),
            // Static slices have no reference count for all threads to contend on.
            Self::Healthy => Bytes::from_static(&HEALTHY),
            Self::Changed(keys) if keys.is_empty() => Bytes::from_static(&UNCHANGED),
            _ => self.encode().to_frame(),
        }
    }

    /// The response as a payload, from the same shared encodings.
    pub fn to_payload(&self) -> Payload {
        let shared = whole_message(&self.to_frame()).and_then(|message| Payload::from_message(message).ok());
        shared.unwrap_or_else(|| self.encode())
    }

    fn encode(&self) -> Payload {
        let mut body = ResponseBody { result_code: Some(SUCCESS), error_code: Some(0), ..Default::default() };
        let kind = match self {
            Self::ServerCheck { connection_id, acks_setup } => {
                body.connection_id = text(&**connection_id);
                body.support_ability_negotiation = Some(*acks_setup);
                Some(RequestKind::ServerCheck)
            }
            Self::Healthy => Some(RequestKind::HealthCheck),
            Self::Config(document) => {
                body.content = text(document.content.text());
                body.md5 = text(document.content.md5().to_string());
                body.content_type = text(document.content_type.as_deref().unwrap_or("text"));
                body.encrypted_data_key = text(document.data_key.as_deref().unwrap_or(""));
                body.last_modified = Some(document.modified_ms);
                body.beta = Some(document.variant == Variant::Beta);
                body.tag = document.variant.tag().and_then(text);
                Some(RequestKind::Query)
            }
            Self::NotFound => {
                body.fail(ErrorCode::NOT_FOUND, NOT_FOUND_MESSAGE);
                Some(RequestKind::Query)
            }
            Self::NoSuchVersion { content_type, tag } => {
                body.fail(ErrorCode::NOT_FOUND, NOT_FOUND_MESSAGE);
                body.content_type = text(content_type.as_deref().unwrap_or("text"));
                match tag {
                    Some(tag) => (body.tag, body.last_modified) = (text(tag.as_str()), Some(-1)),
                    None => body.md5 = text(""),
                }
                Some(RequestKind::Query)
            }
            Self::Published => Some(RequestKind::Publish),
            Self::Removed => Some(RequestKind::Remove),
            Self::Changed(keys) => {
                body.changed_configs = Some(keys.iter().map(Keyed::of).collect());
                Some(RequestKind::Listen)
            }
            Self::Refused(refusal) => {
                body.fail(refusal.code, &refusal.message);
                refusal.of
            }
        };
        // The Rust SDK needs these in failures too.
        if kind == Some(RequestKind::Query) {
            body.last_modified.get_or_insert(0);
            body.beta.get_or_insert(false);
        } else if kind == Some(RequestKind::Listen) {
            body.changed_configs.get_or_insert_default();
        }
        body.success = body.result_code == Some(SUCCESS);
        Payload::encode_json(kind.map_or(ERROR_RESPONSE, |kind| kind.type_names().1), &body)
    }

    pub fn decode(payload: &Payload) -> Result<Self, Malformed> {
        let name = payload.type_name();
        let kind = RequestKind::ALL.into_iter().find(|kind| kind.type_names().1 == name);
        let body: ResponseBody = payload.parse()?;
        let code = ErrorCode(body.error_code.unwrap_or(0));
        let succeeded = body.result_code.unwrap_or(SUCCESS) == SUCCESS;
        Ok(match kind {
            None if name != ERROR_RESPONSE => {
                return Err(Malformed(format!("unknown response type {name:?}")));
            }
            Some(RequestKind::Query) if !succeeded && code == ErrorCode::NOT_FOUND => Self::NotFound,
            Some(kind) if succeeded => body.into_success(kind)?,
            _ => Self::refused(kind, code, as_str(&body.message).unwrap_or("")),
        })
    }
}

/// The fields of all responses. Nulls are never written, nor a `tag` that nobody asked for: both break SDKs.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResponseBody<'a> {
    result_code: Option<i32>,
    error_code: Option<i32>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    message: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    connection_id: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    support_ability_negotiation: Option<bool>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    content: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    encrypted_data_key: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    content_type: Option<Text<'a>>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    md5: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_modified: Option<i64>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    beta: Option<bool>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    tag: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    changed_configs: Option<Vec<Keyed<'a>>>,
    /// Derived: clients judge by `resultCode` alone.
    #[serde(skip_deserializing)]
    success: bool,
}

impl<'a> ResponseBody<'a> {
    fn fail(&mut self, code: ErrorCode, message: &'a str) {
        (self.result_code, self.error_code, self.message) = (Some(500), Some(code.0), text(message));
    }

    fn into_success(self, kind: RequestKind) -> Result<Response, Malformed> {
        Ok(match kind {
            RequestKind::ServerCheck => Response::ServerCheck {
                connection_id: as_str(&self.connection_id).unwrap_or("").into(),
                acks_setup: self.support_ability_negotiation.unwrap_or(false),
            },
            RequestKind::HealthCheck => Response::Healthy,
            // Like the Java SDK, hash what arrived and ignore the md5 that came with it.
            RequestKind::Query => match as_str(&self.content) {
                Some(content) => Response::Config(Arc::new(Document::new(
                    Content::new(content),
                    unless_blank(&self.content_type).map(Box::from),
                    unless_blank(&self.encrypted_data_key).map(Box::from),
                    self.last_modified.unwrap_or(0),
                ))),
                None => Response::NotFound,
            },
            RequestKind::Publish => Response::Published,
            RequestKind::Remove => Response::Removed,
            RequestKind::Listen => Response::Changed(
                self.changed_configs.iter().flatten().map(Keyed::key).collect::<Result<_, _>>()?,
            ),
        })
    }
}
