//! The messages of the push stream, in both directions.

use std::fmt;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::json::{Keyed, Requested, Text, as_str, text};
use crate::{Malformed, Payload, TAG_HEADER, Tag, WireKey};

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
    /// Reconnect elsewhere.
    Reset {
        id: RequestId,
    },
}

const SETUP: &str = "ConnectionSetupRequest";
const SETUP_ACK: &str = "SetupAckRequest";
const NOTIFY: &str = "ConfigChangeNotifyRequest";
const PROBE: &str = "ClientDetectionRequest";
const RESET: &str = "ConnectResetRequest";

impl ServerMessage {
    pub fn encode(&self) -> Payload {
        let bare = |name, id: &RequestId| {
            let fields = Keyed { request_id: text(id.to_string()), ..Keyed::default() };
            Payload::encode_json(name, &Requested::internal(fields))
        };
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
            Self::Probe { id } => bare(PROBE, id),
            Self::Reset { id } => bare(RESET, id),
        }
    }

    pub fn decode(payload: &Payload) -> Result<Self, Malformed> {
        let fields: Keyed = payload.parse()?;
        let id = RequestId::parse(&fields.request_id);
        match payload.type_name() {
            NOTIFY => Ok(Self::Notify { id, key: fields.key()? }),
            SETUP_ACK => Ok(Self::SetupAck),
            PROBE => Ok(Self::Probe { id }),
            RESET => Ok(Self::Reset { id }),
            other => Err(Malformed(format!("unknown stream message {other:?}"))),
        }
    }
}

/// What a client sends on the stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ClientMessage {
    Setup(Setup),
    Ack { kind: AckKind, id: RequestId, ok: bool },
}

/// A client's introduction.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Setup {
    /// The client's own idea of its address.
    pub client_ip: Box<str>,
    /// Only a client that sends an `abilityTable` expects an acknowledgement.
    pub wants_ack: bool,
    /// The tag whose changes it wants to hear of.
    pub tag: Option<Tag>,
}

/// The response type of an ack. Servers must not rely on it: Go and Python send the wrong one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AckKind {
    Notify,
    Probe,
    Reset,
}

impl AckKind {
    fn type_name(self) -> &'static str {
        match self {
            Self::Notify => "ConfigChangeNotifyResponse",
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
    #[serde(default)]
    labels: serde_json::Value,
}

/// Longer than any IP address, so a session never holds a large string of the client's choosing.
const MAX_IP_CHARS: usize = 64;

impl ClientMessage {
    pub fn encode(&self) -> Payload {
        match self {
            Self::Setup(setup) => {
                let mut fields = json!({
                    "clientVersion": "Nacos-Java-Client:v2.4.3",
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
        }
    }

    pub fn decode(payload: &Payload) -> Result<Self, Malformed> {
        match payload.type_name() {
            SETUP => {
                let SetupBody { ability_table, labels } = payload.parse()?;
                let ip = payload.metadata.as_ref().map_or(&[][..], |metadata| &metadata.client_ip);
                let client_ip = String::from_utf8_lossy(ip).chars().take(MAX_IP_CHARS).collect();
                // No version can have an illegal tag, so such a label asks for nothing.
                let tag = Tag::parse(labels[TAG_HEADER].as_str()).unwrap_or(None);
                Ok(Self::Setup(Setup { client_ip, wants_ack: ability_table.is_some(), tag }))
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
