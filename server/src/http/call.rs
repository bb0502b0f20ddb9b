//! One HTTP request, with its parameters gathered from the query and the body.

use std::borrow::Cow;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{ConnectInfo, FromRequest, Request};
use axum::response::Response;
use bytes::Bytes;
use confstorm_core::{Action, Write, WriteError};
use confstorm_proto::{ConfigKey, MAX_MESSAGE_BYTES, Tag};
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::guard;
use super::reply::{Api, ApiError};
use crate::state::State;

/// The largest content with every byte percent-encoded, and room for the other fields.
const MAX_FORM_BYTES: usize = 3 * MAX_MESSAGE_BYTES + (1 << 20);
const MAX_UPLOAD_BYTES: usize = 256 << 20;
/// No call has a fifth as many.
const MAX_PARAMS: usize = 100;

pub struct Call {
    pub state: Arc<State>,
    pub api: Api,
    pub peer: SocketAddr,
    headers: HeaderMap,
    params: Vec<(String, String)>,
    /// The uploaded file, or a body that is not a form.
    pub body: Bytes,
}

impl FromRequest<Arc<State>> for Call {
    type Rejection = Response;

    async fn from_request(request: Request, state: &Arc<State>) -> Result<Self, Response> {
        let (head, body) = request.into_parts();
        let api = if head.uri.path().starts_with("/nacos/v2/") { Api::V2 } else { Api::V1 };
        let peer = head.extensions.get().map_or((Ipv4Addr::UNSPECIFIED, 0).into(), |ConnectInfo(peer)| *peer);
        let mut call = Self {
            state: state.clone(),
            api,
            peer,
            headers: head.headers,
            params: Vec::new(),
            body: Bytes::new(),
        };
        call.read(head.uri.query().unwrap_or(""), body).await.map_err(|error| error.render(api))?;
        Ok(call)
    }
}

impl Call {
    async fn read(&mut self, query: &str, body: Body) -> Result<(), ApiError> {
        guard::admit(&self.headers, &self.state.settings.http.allowed_hosts)?;
        self.add_form(query.as_bytes())?;
        let Some(content_type) = self.header(CONTENT_TYPE.as_str()) else { return Ok(()) };
        if let Ok(boundary) = multer::parse_boundary(content_type) {
            return Box::pin(self.add_parts(body, boundary)).await;
        }
        let is_form = content_type.to_lowercase().starts_with("application/x-www-form-urlencoded");
        let too_large =
            |_| ApiError::TooLarge(format!("the body was cut off, or is over {MAX_FORM_BYTES} bytes"));
        let body = axum::body::to_bytes(body, MAX_FORM_BYTES).await.map_err(too_large)?;
        if is_form {
            return self.add_form(&body);
        }
        self.body = body;
        Ok(())
    }

    fn add_form(&mut self, form: &[u8]) -> Result<(), ApiError> {
        for pair in form.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()) {
            let mut halves = pair.splitn(2, |&byte| byte == b'=').map(|half| {
                let spaced: Vec<u8> =
                    half.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
                percent_encoding::percent_decode(&spaced).collect::<Vec<u8>>()
            });
            let name = String::from_utf8_lossy(&halves.next().unwrap_or_default()).into_owned();
            self.add(name, halves.next().unwrap_or_default())?;
        }
        Ok(())
    }

    async fn add_parts(&mut self, body: Body, boundary: String) -> Result<(), ApiError> {
        let limit = multer::Constraints::new()
            .size_limit(multer::SizeLimit::new().whole_stream(MAX_UPLOAD_BYTES as u64));
        let mut parts = multer::Multipart::with_constraints(body.into_data_stream(), boundary, limit);
        let unreadable =
            |error: multer::Error| ApiError::Invalid(format!("the upload cannot be read: {error}"));
        while let Some(part) = parts.next_field().await.map_err(unreadable)? {
            let (name, value) =
                (part.name().unwrap_or("").to_owned(), part.bytes().await.map_err(unreadable)?);
            if name == "file" {
                self.body = value;
            } else {
                self.add(name, value.into())?;
            }
        }
        Ok(())
    }

    /// Refuses what is not UTF-8, where form libraries would replace it: that would damage content.
    fn add(&mut self, name: String, value: Vec<u8>) -> Result<(), ApiError> {
        if self.params.len() >= MAX_PARAMS {
            return Err(ApiError::Invalid(format!("a request may have at most {MAX_PARAMS} parameters")));
        }
        let value =
            String::from_utf8(value).map_err(|_| ApiError::Invalid(format!("{name:.64} is not UTF-8")))?;
        self.params.push((name, value));
        Ok(())
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.params.iter().filter(move |(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn required(&self, name: &'static str) -> Result<&str, ApiError> {
        self.values(name).next().ok_or(ApiError::Missing(name))
    }

    /// Blank means absent.
    pub fn optional(&self, name: &str) -> Option<&str> {
        self.values(name).find(|value| !value.trim().is_empty())
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.optional(name) == Some(value)
    }

    /// The items of a parameter that is comma-separated, repeated, or both.
    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        self.values(name).flat_map(|value| value.split(',')).map(str::trim).filter(|item| !item.is_empty())
    }

    pub fn numbers<T: FromStr>(&self, name: &str) -> impl Iterator<Item = Result<T, ApiError>> {
        self.list(name).map(move |text| {
            text.parse().map_err(|_| ApiError::Invalid(format!("{name} takes whole numbers, not {text:.32}")))
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().filter(|value| !value.trim().is_empty())
    }

    /// The stored id of the namespace, under either API's name for it.
    pub fn namespace(&self) -> Result<&str, ApiError> {
        Ok(ConfigKey::namespace_id(
            self.optional("namespaceId").or_else(|| self.optional("tenant")).unwrap_or(""),
        )?)
    }

    pub fn key(&self) -> Result<ConfigKey, ApiError> {
        Ok(ConfigKey::new(self.required("dataId")?, self.required("group")?, self.namespace()?)?)
    }

    pub fn tag(&self) -> Result<Option<Tag>, ApiError> {
        Ok(Tag::parse(self.optional("tag"))?)
    }

    /// As in Nacos, a client may name its address. It chooses the beta, and grants nothing.
    pub fn client_ip(&self) -> Cow<'_, str> {
        let forwarded = self.header("x-forwarded-for").and_then(|chain| chain.split(',').next());
        let named = forwarded.or_else(|| self.header("x-real-ip")).map(str::trim).filter(|ip| ip.len() <= 64);
        named.map_or_else(|| self.peer.ip().to_canonical().to_string().into(), Cow::from)
    }

    /// Queues the write at once.
    pub fn write(&self, action: Action) -> impl Future<Output = Result<(), WriteError>> + use<> {
        self.state.writes.submit(Write { action, source_ip: self.client_ip().into() })
    }

    /// Runs work that scans the table or waits for the database, off the threads that push.
    pub async fn off_runtime<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<(Self, T), ApiError> {
        let turn = self.state.slow_calls.clone().acquire_owned().await;
        let outcome = tokio::task::spawn_blocking(move || {
            // The work goes on if the caller leaves, so it holds the turn.
            let _turn = turn;
            work(&self).map(|output| (self, output))
        })
        .await;
        outcome.map_err(|error| ApiError::Internal(error.to_string()))?
    }

    /// The same, for work that makes the whole reply.
    pub async fn reply_off_runtime(
        self,
        work: impl FnOnce(&Self) -> super::Reply + Send + 'static,
    ) -> super::Reply {
        Ok(self.off_runtime(work).await?.1)
    }
}
