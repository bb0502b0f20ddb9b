//! The unary calls that a client makes.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::json::{Empty, Keyed, Requested, Text, as_str, text, unless_blank};
use crate::{
    Details, ErrorCode, Header, HeldMd5, InvalidParam, Malformed, Md5, Payload, Publication, TAG_HEADER, Tag,
    WireKey,
};

#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    ServerCheck,
    HealthCheck,
    /// `notified` says that a change, not the application, asked. Nacos only logs it.
    Query {
        key: WireKey,
        tag: Option<Tag>,
        notified: bool,
    },
    Publish(Box<Publication>),
    /// Removes the tag's version, or else the formal one.
    Remove {
        key: WireKey,
        tag: Option<Tag>,
    },
    Listen(Vec<ListenEntry>),
    Unlisten(Vec<ListenEntry>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListenEntry {
    pub key: WireKey,
    pub held: HeldMd5,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequestKind {
    ServerCheck,
    HealthCheck,
    Query,
    Publish,
    Remove,
    Listen,
}

/// Why a payload is no [`Request`]. The protocol answers each case in its own way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BadRequest {
    UnknownType(String),
    Unparseable(Malformed),
    Invalid(RequestKind, InvalidParam),
    /// Decoding never gives this: a server's auth does.
    Denied(RequestKind, ErrorCode, String),
}

impl RequestKind {
    pub(crate) const ALL: [Self; 6] =
        [Self::Listen, Self::Query, Self::HealthCheck, Self::Publish, Self::Remove, Self::ServerCheck];

    /// The type names of the request and of its response.
    pub fn type_names(self) -> (&'static str, &'static str) {
        match self {
            Self::ServerCheck => ("ServerCheckRequest", "ServerCheckResponse"),
            Self::HealthCheck => ("HealthCheckRequest", "HealthCheckResponse"),
            Self::Query => ("ConfigQueryRequest", "ConfigQueryResponse"),
            Self::Publish => ("ConfigPublishRequest", "ConfigPublishResponse"),
            Self::Remove => ("ConfigRemoveRequest", "ConfigRemoveResponse"),
            Self::Listen => ("ConfigBatchListenRequest", "ConfigChangeBatchListenResponse"),
        }
    }
}

impl Request {
    pub fn kind(&self) -> RequestKind {
        match self {
            Self::ServerCheck => RequestKind::ServerCheck,
            Self::HealthCheck => RequestKind::HealthCheck,
            Self::Query { .. } => RequestKind::Query,
            Self::Publish(_) => RequestKind::Publish,
            Self::Remove { .. } => RequestKind::Remove,
            Self::Listen(_) | Self::Unlisten(_) => RequestKind::Listen,
        }
    }

    pub fn decode(payload: &Payload) -> Result<Self, BadRequest> {
        let name = payload.type_name();
        let Some(kind) = RequestKind::ALL.into_iter().find(|kind| kind.type_names().0 == name) else {
            return Err(BadRequest::UnknownType(name.chars().take(64).collect()));
        };
        let checked = match kind {
            RequestKind::ServerCheck => Ok(Ok(Self::ServerCheck)),
            RequestKind::HealthCheck => payload.parse().map(|Empty {}| Ok(Self::HealthCheck)),
            RequestKind::Query => payload.parse().map(|body: Keyed| {
                Ok(Self::Query {
                    key: body.key()?,
                    tag: Tag::parse(as_str(&body.tag))?,
                    notified: body.notify.unwrap_or(false),
                })
            }),
            RequestKind::Publish => payload.parse().map(PublishBody::check),
            RequestKind::Remove => payload.parse().map(|body: Keyed| {
                Ok(Self::Remove { key: body.key()?, tag: Tag::parse(as_str(&body.tag))? })
            }),
            RequestKind::Listen => payload.parse().map(ListenBody::check),
        };
        checked.map_err(BadRequest::Unparseable)?.map_err(|fault| BadRequest::Invalid(kind, fault))
    }

    /// The request as the Java SDK writes it.
    pub fn encode(&self, envelope: &Envelope, origin: &Origin) -> Payload {
        let name = self.kind().type_names().0;
        let mut payload = match self {
            Self::ServerCheck | Self::HealthCheck => {
                Payload::encode_json(name, &Requested::internal(Empty {}))
            }
            Self::Query { key, tag, notified } => Payload::encode_json(
                name,
                &Requested::config(Keyed { notify: Some(*notified), ..tagged(key, tag) }),
            ),
            Self::Publish(publication) => {
                Payload::encode_json(name, &Requested::config(PublishBody::of(publication)))
            }
            Self::Remove { key, tag } => Payload::encode_json(name, &Requested::config(tagged(key, tag))),
            Self::Listen(entries) | Self::Unlisten(entries) => {
                let body = ListenBody::of(entries, matches!(self, Self::Listen(_)));
                Payload::encode_json(name, &Requested::config(body))
            }
        };
        let metadata = payload.metadata.get_or_insert_default();
        metadata.client_ip = origin.0.0.clone();
        if !matches!(self, Self::ServerCheck | Self::HealthCheck) {
            let notify = match self {
                Self::Query { notified, .. } => {
                    Some(header("notify", if *notified { "true" } else { "false" }))
                }
                _ => None,
            };
            // A tagged client that sent only its label would be told of the tag's changes, and never served them.
            let reads = matches!(self, Self::Query { .. } | Self::Listen(_));
            let tag = origin.tag().filter(|_| reads).map(|tag| header(TAG_HEADER, tag.as_str().to_owned()));
            metadata.headers =
                envelope.headers.iter().chain(&envelope.token).cloned().chain(notify).chain(tag).collect();
        }
        payload
    }
}

/// What a client says of itself. A server picks the beta by its address, and a tag's version by its tag.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin(Arc<(Bytes, Option<Tag>)>);

impl Origin {
    pub fn new(ip: IpAddr, tag: Option<Tag>) -> Self {
        Self(Arc::new((ip.to_string().into(), tag)))
    }

    pub fn ip(&self) -> &str {
        str::from_utf8(&self.0.0).unwrap_or_default()
    }

    pub fn tag(&self) -> Option<&Tag> {
        self.0.1.as_ref()
    }
}

impl Default for Origin {
    fn default() -> Self {
        // A static slice has no reference count for all threads to contend on.
        Self(Arc::new((Bytes::from_static(b"127.0.0.1"), None)))
    }
}

/// What all of an application's clients add to their requests.
#[derive(Clone)]
pub struct Envelope {
    headers: [Header; 5],
    token: Option<Header>,
}

impl Envelope {
    /// The Java SDK's headers. No server needs them, but every server has to read them.
    pub fn java(app_name: &str, epoch_ms: u128) -> Self {
        let stamp = epoch_ms.to_string();
        let headers = [
            header("Client-AppName", app_name.to_owned()),
            header("Client-RequestToken", Md5::of(&stamp).to_string()),
            header("Client-RequestTS", stamp),
            header("exConfigInfo", "true"),
            header("charset", "UTF-8"),
        ];
        Self { headers, token: None }
    }

    pub fn set_token(&mut self, token: &str) {
        self.token = Some(header("accessToken", token.to_owned()));
    }

    pub fn token(&self) -> Option<&str> {
        str::from_utf8(&self.token.as_ref()?.value).ok()
    }
}

fn header(name: &'static str, value: impl Into<Bytes>) -> Header {
    Header { name: name.into(), value: value.into() }
}

fn tagged<'a>(key: &'a WireKey, tag: &'a Option<Tag>) -> Keyed<'a> {
    Keyed { tag: tag.as_ref().and_then(|tag| text(tag.as_str())), ..Keyed::of(key) }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListenBody<'a> {
    listen: Option<bool>,
    #[serde(borrow)]
    config_listen_contexts: Option<Vec<Keyed<'a>>>,
}

impl<'a> ListenBody<'a> {
    fn of(entries: &'a [ListenEntry], listen: bool) -> Self {
        let context =
            |entry: &'a ListenEntry| Keyed { md5: text(entry.held.text()), ..Keyed::of(&entry.key) };
        Self { listen: Some(listen), config_listen_contexts: Some(entries.iter().map(context).collect()) }
    }

    fn check(self) -> Result<Request, InvalidParam> {
        let entry = |context: &Keyed| {
            Ok(ListenEntry { key: context.key()?, held: HeldMd5::parse(as_str(&context.md5)) })
        };
        let entries = self.config_listen_contexts.iter().flatten().map(entry).collect::<Result<_, _>>()?;
        Ok(if self.listen.unwrap_or(true) { Request::Listen(entries) } else { Request::Unlisten(entries) })
    }
}

// No `flatten` of `Keyed` here: it would buffer the content a second time.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PublishBody<'a> {
    #[serde(borrow)]
    data_id: Option<Text<'a>>,
    #[serde(borrow)]
    group: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    tenant: Option<Text<'a>>,
    #[serde(borrow)]
    content: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    cas_md5: Option<Text<'a>>,
    #[serde(borrow)]
    addition_map: Option<std::collections::BTreeMap<&'a str, Option<Text<'a>>>>,
}

impl<'a> PublishBody<'a> {
    fn of(publication: &'a Publication) -> Self {
        let Keyed { data_id, group, tenant, .. } = Keyed::of(&publication.key);
        let addition_map =
            publication.additions().into_iter().filter_map(|(name, value)| Some((name, text(value?))));
        Self {
            data_id,
            group,
            tenant,
            content: text(publication.content.text()),
            cas_md5: publication.cas.and_then(|md5| text(md5.text())),
            addition_map: Some(addition_map.collect()),
        }
    }

    fn check(self) -> Result<Request, InvalidParam> {
        let key = WireKey::parse(as_str(&self.data_id), as_str(&self.group), as_str(&self.tenant))?;
        let additions = self.addition_map.unwrap_or_default();
        let addition = |name| additions.get(name).unwrap_or(&None);
        let tag = Tag::parse(as_str(addition("tag")))?;
        let detail = |name| unless_blank(addition(name)).map(Box::from);
        let details = Details {
            content_type: detail("type"),
            data_key: detail("encryptedDataKey"),
            app_name: detail("appName"),
            user: detail("src_user"),
            labels: detail("config_tags"),
            description: detail("desc"),
            usage: detail("use"),
            effect: detail("effect"),
            schema: detail("schema"),
            beta_ips: detail("betaIps"),
        };
        let cas = unless_blank(&self.cas_md5).map(|md5| HeldMd5::parse(Some(md5)));
        let publication = Publication::new(key, as_str(&self.content).unwrap_or(""), cas, details)?;
        Ok(Request::Publish(Box::new(publication.tagged(tag))))
    }
}
