//! The messages of the push stream, in both directions.

use std::fmt;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::json::{Keyed, Requested, Text, as_str, text};
use crate::{Malformed, Payload, Spelling, TAG_HEADER, Tag, WireKey};

/// Ties an answer to the server's request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RequestId {
    Number(u64),
    /// Whatever another server chose, to be echoed as it came.
    Other(Box<str>),
}

impl RequestId {
    fn parse(field: &Option<Text>) -> Self {
        let text = as_str(field).unwrap_or("");
        let canonical = text == "0" || text.starts_with(|first| matches!(first, '1'..='9'));
        text.parse().ok().filter(|_| canonical).map_or_else(|| Self::Other(text.into()), Self::Number)
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Other(text) => text.fmt(f),
        }
    }
}

/// What the server sends on the stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ServerMessage {
    SetupAck,
    /// The key changed. It carries no content and no version: the client fetches.
    Notify {
        id: RequestId,
        key: WireKey,
    },
    /// Is the client alive?
    Probe {
        id: RequestId,
    },
    /// Reconnect: to this host and main port if the client knows them, or else to any server.
    Reset {
        id: RequestId,
        redirect: Option<(Box<str>, u16)>,
    },
    /// Report on yourself, and on what you hold of this key.
    Inquiry {
        id: RequestId,
        key: Option<WireKey>,
    },
}

const SETUP: &str = "ConnectionSetupRequest";
const SETUP_ACK: &str = "SetupAckRequest";
const NOTIFY: &str = "ConfigChangeNotifyRequest";
const PROBE: &str = "ClientDetectionRequest";
const RESET: &str = "ConnectResetRequest";
const INQUIRY: &str = "ClientConfigMetricRequest";
const METRICS: &str = "ClientConfigMetricResponse";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResetBody {
    server_ip: Option<Box<str>>,
    server_port: Option<String>,
}

impl ServerMessage {
    pub fn encode(&self) -> Payload {
        match self {
            // Python does not connect without an `abilityTable`.
            Self::SetupAck => {
                Payload::encode_json(SETUP_ACK, &Requested::internal(json!({ "abilityTable": {} })))
            }
            Self::Notify { id, key } => {
                let mut fields = Keyed { request_id: text(id.to_string()), ..Keyed::of(key) };
                fields.tenant.take_if(|tenant| tenant.0.is_empty());
                Payload::encode_json(NOTIFY, &Requested::config(fields))
            }
            Self::Probe { id } => {
                Payload::encode_json(PROBE, &Requested::internal(json!({ "requestId": id.to_string() })))
            }
            Self::Reset { id, redirect } => {
                let mut fields = json!({ "requestId": id.to_string() });
                if let Some((host, port)) = redirect {
                    (fields["serverIp"], fields["serverPort"]) = (json!(host), json!(port.to_string()));
                }
                Payload::encode_json(RESET, &Requested::internal(fields))
            }
            Self::Inquiry { id, key } => {
                let asked = |key: &WireKey| {
                    let public = if key.spelling == Spelling::Public { "+public" } else { "" };
                    ["cacheData", "snapshotData"]
                        .map(|kind| json!({ "type": kind, "key": format!("{}{public}", key.key) }))
                };
                let keys: Vec<_> = key.iter().flat_map(asked).collect();
                let fields = json!({ "requestId": id.to_string(), "metricsKeys": keys });
                Payload::encode_json(INQUIRY, &Requested::config(fields))
            }
        }
    }

    pub fn decode(payload: &Payload) -> Result<Self, Malformed> {
        let fields: Keyed = payload.parse()?;
        let id = RequestId::parse(&fields.request_id);
        match payload.type_name() {
            NOTIFY => Ok(Self::Notify { id, key: fields.key()? }),
            SETUP_ACK => Ok(Self::SetupAck),
            PROBE => Ok(Self::Probe { id }),
            RESET => {
                let ResetBody { server_ip, server_port } = payload.parse()?;
                let port = server_port.and_then(|port| port.parse().ok());
                Ok(Self::Reset { id, redirect: server_ip.zip(port) })
            }
            // Our client reports only on itself.
            INQUIRY => Ok(Self::Inquiry { id, key: None }),
            other => Err(Malformed(format!("unknown stream message {other:?}"))),
        }
    }
}

/// What a client sends on the stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ClientMessage {
    Setup(Setup),
    Ack {
        kind: AckKind,
        id: RequestId,
        ok: bool,
    },
    /// The answer to an inquiry.
    Metrics {
        id: RequestId,
        metrics: ClientMetrics,
    },
}

/// By an id of the client's choosing: a string that holds JSON.
pub type ClientMetrics = serde_json::Map<String, serde_json::Value>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MetricsBody<'a> {
    #[serde(borrow)]
    request_id: Option<Text<'a>>,
    metrics: Option<ClientMetrics>,
}

/// A client's introduction.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Setup {
    /// The client's own idea of its address.
    pub client_ip: Box<str>,
    /// The SDK's name and version.
    pub version: Box<str>,
    /// Only a client that sends an `abilityTable` expects an acknowledgement.
    pub wants_ack: bool,
    /// The tag whose changes it wants to hear of.
    pub tag: Option<Tag>,
}

/// The response type of an ack. Servers must not rely on it: Go and Python send the wrong one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AckKind {
    Notify,
    /// What Go and Python answer a config push with.
    NotifySubscriber,
    Probe,
    Reset,
}

impl AckKind {
    fn type_name(self) -> &'static str {
        match self {
            Self::Notify => "ConfigChangeNotifyResponse",
            Self::NotifySubscriber => "NotifySubscriberResponse",
            Self::Probe => "ClientDetectionResponse",
            Self::Reset => "ConnectResetResponse",
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AckBody<'a> {
    result_code: Option<i32>,
    #[serde(skip_deserializing)]
    error_code: i32,
    #[serde(borrow)]
    request_id: Option<Text<'a>>,
    #[serde(skip_deserializing)]
    success: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SetupBody {
    ability_table: Option<IgnoredAny>,
    client_version: Option<String>,
    #[serde(default)]
    labels: serde_json::Value,
}

/// Longer than any IP address or version, so a session never holds a large string of the client's choosing.
const MAX_NAME_CHARS: usize = 64;

impl ClientMessage {
    pub fn encode(&self) -> Payload {
        match self {
            Self::Setup(setup) => {
                let mut fields = json!({
                    "clientVersion": setup.version,
                    "tenant": "",
                    "labels": {
                        "source": "sdk", "module": "config", "AppName": "confstorm", "taskId": "0", "tls.enable": "false",
                    },
                });
                if let Some(tag) = &setup.tag {
                    fields["labels"][TAG_HEADER] = tag.as_str().into();
                }
                if setup.wants_ack {
                    fields["abilityTable"] = json!({});
                }
                let mut payload = Payload::encode_json(SETUP, &Requested::internal(fields));
                payload.metadata.get_or_insert_default().client_ip = setup.client_ip.to_string().into();
                payload
            }
            Self::Ack { kind, id, ok } => {
                let result_code = Some(if *ok { 200 } else { 500 });
                let body =
                    AckBody { result_code, error_code: 0, request_id: text(id.to_string()), success: *ok };
                Payload::encode_json(kind.type_name(), &body)
            }
            Self::Metrics { id, metrics } => Payload::encode_json(
                METRICS,
                &json!({ "resultCode": 200, "errorCode": 0, "requestId": id.to_string(), "metrics": metrics }),
            ),
        }
    }

    pub fn decode(payload: &Payload) -> Result<Self, Malformed> {
        match payload.type_name() {
            SETUP => {
                let SetupBody { ability_table, client_version, labels } = payload.parse()?;
                let ip = payload.metadata.as_ref().map_or(&[][..], |metadata| &metadata.client_ip);
                let [client_ip, version] =
                    [&*String::from_utf8_lossy(ip), &client_version.unwrap_or_default()]
                        .map(|name| name.chars().take(MAX_NAME_CHARS).collect());
                // No version can have an illegal tag, so such a label asks for nothing.
                let tag = Tag::parse(labels[TAG_HEADER].as_str()).unwrap_or(None);
                Ok(Self::Setup(Setup { client_ip, version, wants_ack: ability_table.is_some(), tag }))
            }
            METRICS => {
                let MetricsBody { request_id, metrics } = payload.parse()?;
                Ok(Self::Metrics { id: RequestId::parse(&request_id), metrics: metrics.unwrap_or_default() })
            }
            name if name.ends_with("Response") => {
                let body: AckBody = payload.parse()?;
                let kind = [AckKind::Probe, AckKind::Reset].into_iter().find(|kind| kind.type_name() == name);
                Ok(Self::Ack {
                    kind: kind.unwrap_or(AckKind::Notify),
                    id: RequestId::parse(&body.request_id),
                    ok: body.result_code.unwrap_or(200) == 200,
                })
            }
            other => Err(Malformed(format!("unknown stream message {other:?}"))),
        }
    }
}
