//! What travels on a connection: the typed messages themselves, with no encoding.

use confstorm_client::CallId;
use confstorm_core::{Action, Report, Write};
use confstorm_proto::{
    ClientMessage, ConfigKey, HeldMd5, ListenEntry, Origin, Request, Response, ServerMessage,
};

use crate::work::{Unit, Work};

/// Roughly what a message takes on the wire with its frames and headers, and what each key adds.
const MESSAGE_BYTES: usize = 300;
const KEY_BYTES: usize = 120;

/// From a caller to a node.
#[derive(Debug)]
pub enum Up {
    Open,
    /// No `call` if it was cancelled on its way. The `origin` is what travels in headers.
    Request {
        call: Option<CallId>,
        request: Request,
        origin: Option<Origin>,
    },
    Stream(ClientMessage),
    /// One of the harness's untimed writes.
    Write {
        call: CallId,
        write: Box<Write>,
    },
    Peer {
        is_sync: bool,
    },
    Close,
}

#[derive(Debug)]
pub enum Down {
    Accepted,
    Reply { call: CallId, response: Response },
    Stream(ServerMessage),
    Report(Box<Report>),
    Closed(&'static str),
}

pub trait Message {
    /// The keys that it lists and its bytes of content, or `None` if it is only TCP's.
    fn payload(&self) -> Option<(usize, usize)>;

    fn mentions(&self, key: &ConfigKey) -> bool;

    fn describe(&self) -> String;

    fn bytes(&self) -> usize {
        self.payload().map_or(0, |(keys, content)| MESSAGE_BYTES + keys * KEY_BYTES + content)
    }

    /// Adds what it costs to send or to receive.
    fn count(&self, work: &mut Work) {
        if let Some((keys, content)) = self.payload() {
            work[Unit::Message] += 1.0;
            work[Unit::Key] += keys as f64;
            work[Unit::Kib] += content as f64 / 1024.0;
        }
    }
}

impl Message for Up {
    fn payload(&self) -> Option<(usize, usize)> {
        Some(match self {
            Self::Open | Self::Close => return None,
            Self::Request { request: Request::Listen(keys) | Request::Unlisten(keys), .. } => (keys.len(), 0),
            Self::Request { request: Request::Publish(publication), .. } => {
                (0, publication.content.text().len())
            }
            Self::Write { write, .. } => (0, content_bytes(write)),
            _ => (0, 0),
        })
    }

    fn mentions(&self, wanted: &ConfigKey) -> bool {
        match self {
            Self::Request { request: Request::Listen(keys), .. } => {
                keys.iter().any(|entry| entry.key.key == *wanted)
            }
            Self::Request { request: Request::Query { key, .. }, .. } => key.key == *wanted,
            Self::Request { request: Request::Publish(publication), .. } => publication.key.key == *wanted,
            Self::Write { write, .. } => write.target().0 == wanted,
            _ => false,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Open => "dial".to_owned(),
            Self::Close => "hang up".to_owned(),
            Self::Request { request: Request::Listen(keys), .. } => {
                let held = keys.iter().map(|ListenEntry { key, held }| match held {
                    HeldMd5::Nothing => key.key.names().0.to_owned(),
                    _ => format!("{} at {:.8}", key.key.names().0, held.text()),
                });
                format!("listen to {}", held.collect::<Vec<_>>().join(", "))
            }
            Self::Request { request: Request::Query { key, .. }, .. } => {
                format!("query {}", key.key.names().0)
            }
            Self::Request { request: Request::Publish(publication), .. } => {
                format!(
                    "publish {} as {:.8}",
                    publication.key.key.names().0,
                    publication.content.md5().to_string()
                )
            }
            Self::Request { request, .. } => request.kind().type_names().0.to_owned(),
            Self::Stream(ClientMessage::Ack { id, .. }) => format!("ack {id}"),
            Self::Stream(_) => "set up".to_owned(),
            Self::Write { write, .. } => {
                format!("write {} ({:?})", write.target().0.names().0, write.target().1)
            }
            Self::Peer { is_sync } => if *is_sync { "sync" } else { "heartbeat" }.to_owned(),
        }
    }
}

impl Message for Down {
    fn payload(&self) -> Option<(usize, usize)> {
        Some(match self {
            Self::Accepted | Self::Closed(_) => return None,
            Self::Reply { response: Response::Changed(keys), .. } => (keys.len(), 0),
            Self::Reply { response: Response::Config(document), .. } => (0, document.content.text().len()),
            _ => (0, 0),
        })
    }

    fn mentions(&self, wanted: &ConfigKey) -> bool {
        match self {
            Self::Reply { response: Response::Changed(keys), .. } => {
                keys.iter().any(|key| key.key == *wanted)
            }
            Self::Stream(ServerMessage::Notify { key, .. }) => key.key == *wanted,
            _ => false,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Accepted => "accept".to_owned(),
            Self::Closed(why) => format!("close: {why}"),
            Self::Reply { response: Response::Changed(keys), .. } => {
                format!("changed: {:?}", keys.iter().map(|key| key.key.names().0).collect::<Vec<_>>())
            }
            Self::Reply { response: Response::Config(document), .. } => {
                format!("content {:.8}", document.content.md5().to_string())
            }
            Self::Reply { response: Response::Refused(refusal), .. } => refusal.to_string(),
            Self::Reply { response: Response::ServerCheck { .. }, .. } => "ServerCheck".to_owned(),
            Self::Reply { response, .. } => format!("{response:?}"),
            Self::Stream(ServerMessage::Notify { id, key }) => format!("notify {id}: {}", key.key.names().0),
            Self::Stream(ServerMessage::Reset { .. }) => "reconnect elsewhere".to_owned(),
            Self::Stream(ServerMessage::Probe { .. }) => "probe".to_owned(),
            Self::Stream(message) => format!("{message:?}"),
            Self::Report(report) => format!("at revision {}", report.revision),
        }
    }
}

pub fn content_bytes(write: &Write) -> usize {
    match &write.action {
        Action::Publish(publication) => publication.content.text().len(),
        Action::Remove(..) => 0,
    }
}
