//! The config calls over Nacos's v1 HTTP API. They take and give the same values as over gRPC.

use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use confstorm_proto::{
    Content, Document, ErrorCode, ListenEntry, MAX_MESSAGE_BYTES, Origin, Publication, Refusal, Request,
    RequestKind, Response, TAG_HEADER, Tag, WireKey,
};
use http::header::CONTENT_TYPE;
use http::request::Builder;
use http::{Method, StatusCode};
use percent_encoding::percent_decode;

use super::HttpConnection;
use crate::{CallError, Profile};

pub(super) const CONFIGS_PATH: &str = "/nacos/v1/cs/configs";

/// Leaves out the fields that have no value.
pub(super) fn form<'a>(fields: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let given = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
}

pub(super) fn key_fields(key: &WireKey) -> [(&str, Option<&str>); 3] {
    let (data_id, group, tenant) = key.fields();
    [("dataId", Some(data_id)), ("group", Some(group)), ("tenant", tenant)]
}

pub(super) fn post_form(path: &str) -> Builder {
    http::Request::post(path).header(CONTENT_TYPE, "application/x-www-form-urlencoded;charset=UTF-8")
}

impl HttpConnection {
    /// A listen is a long poll. The other calls of a gRPC connection have no HTTP form, and are not sent.
    pub async fn call(&mut self, request: &Request, origin: Option<&Origin>) -> Result<Response, CallError> {
        let by_query = |method: Method, key, tag: &Option<Tag>| {
            let query = form(key_fields(key).into_iter().chain([("tag", tag.as_ref().map(Tag::as_str))]));
            (http::Request::builder().method(method).uri(format!("{CONFIGS_PATH}?{query}")), String::new())
        };
        let (mut head, body) = match request {
            Request::Query { key, tag, .. } => by_query(Method::GET, key, tag),
            Request::Remove { key, tag } => by_query(Method::DELETE, key, tag),
            Request::Publish(publication) => publish(publication),
            Request::Listen(entries) => poll(entries),
            _ => return Err(CallError::unsent("HTTP has no such call")),
        };
        if let Some(origin) = origin {
            head = head.header("x-forwarded-for", origin.ip());
            head = origin.tag().into_iter().fold(head, |head, tag| head.header(TAG_HEADER, tag.as_str()));
        }
        interpret(request.kind(), &self.send(head, body.into(), MAX_MESSAGE_BYTES).await?)
    }
}

fn publish(publication: &Publication) -> (Builder, String) {
    let fields = key_fields(&publication.key).into_iter().chain(publication.additions());
    let conditions = [
        ("betaIps", publication.details.beta_ips.as_deref().map(str::to_owned)),
        ("casMd5", publication.cas.map(|md5| md5.text())),
    ];
    let head = conditions.into_iter().fold(post_form(CONFIGS_PATH), |head, (name, value)| {
        value.into_iter().fold(head, |head, value| head.header(name, value))
    });
    (head, form(fields.chain([("content", Some(publication.content.text()))])))
}

fn poll(entries: &[ListenEntry]) -> (Builder, String) {
    let mut records = String::new();
    for ListenEntry { key, held } in entries {
        let (data_id, group, tenant) = key.fields();
        let _ = write!(records, "{data_id}\u{2}{group}\u{2}{}", held.text());
        records.extend(
            tenant.filter(|tenant| !tenant.is_empty()).into_iter().flat_map(|tenant| ["\u{2}", tenant]),
        );
        records.push('\u{1}');
    }
    let head = post_form("/nacos/v1/cs/configs/listener")
        .header("long-pulling-timeout", Profile::POLL_HOLD.as_millis() as u64);
    (head, form([("Listening-Configs", Some(&*records))]))
}

fn interpret(kind: RequestKind, reply: &http::Response<Bytes>) -> Result<Response, CallError> {
    let header = |name: &str| {
        reply.headers().get(name)?.to_str().ok().filter(|value| !value.is_empty()).map(Box::from)
    };
    Ok(match (kind, reply.status()) {
        (RequestKind::Query, StatusCode::NOT_FOUND) => Response::NotFound,
        (RequestKind::Query, StatusCode::OK) => {
            let content = Content::new(str::from_utf8(reply.body()).map_err(CallError::lost)?);
            Response::Config(Arc::new(Document::new(
                content,
                header("config-type"),
                header("encrypted-data-key"),
                0,
            )))
        }
        (RequestKind::Listen, StatusCode::OK) => {
            let text = percent_decode(reply.body().trim_ascii()).decode_utf8_lossy();
            let key = |record: &str| {
                let mut fields = record.split('\u{2}');
                WireKey::parse(fields.next(), fields.next(), fields.next())
            };
            Response::Changed(
                text.split_terminator('\u{1}').map(key).collect::<Result<_, _>>().map_err(CallError::lost)?,
            )
        }
        (_, StatusCode::OK) if reply.body().trim_ascii() != b"true" => {
            return Err(CallError::lost("the reply is not `true`"));
        }
        (RequestKind::Publish, StatusCode::OK) => Response::Published,
        (_, StatusCode::OK) => Response::Removed,
        _ => Response::Refused(refusal(kind, reply)),
    })
}

/// A reply that is no success. After most of the 500s, nobody can tell whether a write happened.
pub(super) fn refusal(kind: RequestKind, reply: &http::Response<Bytes>) -> Refusal {
    let status = reply.status();
    let (of, code) = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => (Some(kind), ErrorCode::FORBIDDEN),
        StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            (Some(kind), ErrorCode::OVERLOADED)
        }
        _ if status.is_server_error() => (None, ErrorCode::SERVER_ERROR),
        _ => (Some(kind), ErrorCode::BAD_PARAM),
    };
    let json: serde_json::Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let text = json["message"].as_str().map_or_else(|| String::from_utf8_lossy(reply.body()), Into::into);
    Refusal { of, code, message: format!("HTTP {}: {:.200}", status.as_u16(), text.trim()) }
}
