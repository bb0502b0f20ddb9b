//! The client as a state machine: inputs and the time go in, outputs and a deadline come out.

mod entries;
mod link;
mod profile;
mod rotation;
mod watcher;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use confstorm_proto::{
    AckKind, ClientMessage, ConfigKey, Document, ErrorCode, HeldMd5, ListenEntry, Origin, Refusal, Request,
    Response, ServerMessage,
};

use link::{Link, Transition};
pub use profile::{Handshake, Pings, Profile, Reconnect, Transport};
use rotation::Rotation;
use watcher::Watcher;

#[derive(Debug)]
pub enum Input {
    /// The deadline has come. Earlier ticks do no harm.
    Tick,
    /// The dial succeeded.
    Connected,
    /// The dial failed, or the connection or its push stream ended.
    Disconnected(Arc<str>),
    Reply {
        call: CallId,
        result: Result<Response, CallError>,
    },
    Message(ServerMessage),
    /// Listen to these keys too. Each new one gets a slot: an unwatched key's, or else the next, counted from 0.
    Watch(Vec<ListenEntry>),
    Unwatch(ConfigKey),
    /// Send this once, with no time-out. [`Event::Answer`] carries the token back.
    Call {
        token: u64,
        request: Request,
    },
}

#[derive(Debug, PartialEq)]
pub enum Output {
    /// Open a connection to this entry of the server list.
    Dial(usize),
    /// Close the connection, and say nothing more about it or its calls.
    HangUp,
    Request {
        call: CallId,
        request: Request,
    },
    /// The reply is no longer wanted.
    Cancel(CallId),
    /// Send this on the push stream, which the first message opens.
    Stream(ClientMessage),
    Event(Event),
}

/// What the application gets to know.
#[derive(Debug, PartialEq)]
pub enum Event {
    /// Registered with this entry of the server list.
    Ready {
        server: usize,
    },
    /// A connection, or an attempt at one, is over. The client tries again by itself.
    Down {
        reason: Arc<str>,
    },
    /// The server asked for a reconnect. No new call is sent until the next `Ready`.
    Leaving,
    Notified {
        slot: usize,
    },
    /// A listen, a poll or a query was refused or went unanswered. The client tries again after a pause.
    Stumbled {
        reason: Arc<str>,
    },
    /// The server does not let this client read a watched key. The client asks again from time to time.
    Denied {
        key: ConfigKey,
        refusal: Refusal,
    },
    /// A query's result: no document if the config does not exist. `learned_at` is when the client
    /// first heard of the change, by a notification or else by a listen.
    Fetched {
        slot: usize,
        key: ConfigKey,
        document: Option<Arc<Document>>,
        trigger: Trigger,
        learned_at: Duration,
    },
    /// The server has confirmed the md5 of every watched key.
    InSync,
    Answer {
        token: u64,
        result: Result<Response, CallError>,
    },
}

/// Why a key was checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    Start,
    Push,
    Reconnect,
    Resync,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallId {
    Link(u32),
    Watcher(u32),
    Application(u64),
}

/// A call that got no response. A refusal is a response.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// It was never sent.
    #[error("{0}")]
    Unsent(Arc<str>),
    /// It may have been carried out.
    #[error("{0}")]
    Lost(Arc<str>),
}

impl CallError {
    pub fn not_connected() -> Self {
        Self::unsent("not connected")
    }

    pub fn unsent(cause: impl Display) -> Self {
        Self::Unsent(cause.to_string().into())
    }

    pub fn lost(cause: impl Display) -> Self {
        Self::Lost(cause.to_string().into())
    }
}

#[derive(Debug)]
pub struct Client {
    profile: Arc<Profile>,
    link: Link,
    watcher: Watcher,
    unanswered: BTreeSet<u64>,
    /// Also its name in a metrics report.
    seed: u64,
}

impl Client {
    /// A client that dials entry `first` of `servers` at `start`. `seed` orders its later choices.
    pub fn new(profile: Arc<Profile>, servers: usize, first: usize, seed: u64, start: Duration) -> Self {
        Self {
            link: Link::new(Rotation::new(servers, first, seed), start),
            watcher: Watcher::new(start, &profile),
            profile,
            unanswered: BTreeSet::new(),
            seed,
        }
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn origin(&self) -> &Origin {
        &self.link.origin
    }

    /// It counts from the next connection.
    pub fn set_origin(&mut self, origin: Origin) {
        self.link.origin = origin;
    }

    /// The next dial goes to this entry of the server list.
    pub fn prefer(&mut self, server: usize) {
        self.link.rotation.prefer(server);
    }

    pub fn slot_of(&self, key: &ConfigKey) -> Option<usize> {
        self.watcher.slot_of(key)
    }

    /// What it holds of each watched key, in their order.
    pub fn held(&self) -> impl Iterator<Item = &HeldMd5> {
        self.watcher.held()
    }

    pub fn handle(&mut self, now: Duration, input: Input, out: &mut Vec<Output>) {
        let transition = match input {
            Input::Tick => {
                let timed_out = self.watcher.tick(now, &self.profile, out);
                let lost = timed_out.then(|| self.link.check_health(now, &self.profile, out)).flatten();
                lost.or_else(|| self.link.tick(now, &self.profile, out))
            }
            Input::Connected => self.link.connected(now, &self.profile, out),
            Input::Disconnected(reason) => self.link.lose(now, &self.profile, reason, out),
            Input::Reply { call, result } => self.reply(now, call, result, out),
            Input::Message(message) => self.message(now, message, out),
            Input::Watch(keys) => {
                self.watcher.watch(&self.profile, keys);
                None
            }
            Input::Unwatch(key) => {
                self.watcher.unwatch(&key, out);
                None
            }
            Input::Call { token, request } => {
                out.push(if self.link.is_ready() {
                    self.unanswered.insert(token);
                    Output::Request { call: CallId::Application(token), request }
                } else {
                    Output::Event(Event::Answer { token, result: Err(CallError::not_connected()) })
                });
                None
            }
        };
        let may_leave = self.link.is_leaving() && self.unanswered.is_empty();
        match if may_leave { self.link.finish_leaving(now, &self.profile, out) } else { transition } {
            Some(Transition::Up(server)) => out.push(Output::Event(Event::Ready { server })),
            Some(Transition::Down(reason)) => {
                self.watcher.disconnected(now, &self.profile);
                out.push(Output::Event(Event::Down { reason: reason.clone() }));
                for token in std::mem::take(&mut self.unanswered) {
                    out.push(Output::Event(Event::Answer {
                        token,
                        result: Err(CallError::Lost(reason.clone())),
                    }));
                }
            }
            None => {}
        }
        if self.link.is_ready() {
            self.watcher.proceed(now, &self.profile, out);
        }
    }

    pub fn deadline(&self) -> Duration {
        self.link.deadline().min(self.watcher.deadline())
    }

    fn reply(
        &mut self,
        now: Duration,
        call: CallId,
        result: Result<Response, CallError>,
        out: &mut Vec<Output>,
    ) -> Option<Transition> {
        let unregistered =
            matches!(&result, Ok(Response::Refused(refusal)) if refusal.code == ErrorCode::UNREGISTERED);
        if result.is_ok() {
            self.link.heard(now);
        }
        match call {
            CallId::Link(id) => return self.link.reply(now, &self.profile, id, result, out),
            CallId::Watcher(_) if unregistered => {}
            CallId::Watcher(id) => {
                if self.watcher.reply(now, &self.profile, id, result, out) {
                    return self.link.check_health(now, &self.profile, out);
                }
            }
            CallId::Application(token) => {
                if self.unanswered.remove(&token) {
                    out.push(Output::Event(Event::Answer { token, result }));
                }
            }
        }
        unregistered
            .then(|| self.link.lose(now, &self.profile, "the server forgot this connection".into(), out))?
    }

    fn message(
        &mut self,
        now: Duration,
        message: ServerMessage,
        out: &mut Vec<Output>,
    ) -> Option<Transition> {
        self.link.heard(now);
        let ack = |kind, id| Output::Stream(ClientMessage::Ack { kind, id, ok: true });
        match message {
            ServerMessage::SetupAck => return self.link.setup_acknowledged(now, &self.profile),
            // Acknowledged before the fetch, and for an unknown key too.
            ServerMessage::Notify { id, key } => {
                out.push(ack(self.profile.ack, id));
                self.watcher.notified(now, &key.key, out);
            }
            ServerMessage::Probe { id } => out.push(ack(AckKind::Probe, id)),
            ServerMessage::Reset { id, .. } => {
                out.push(ack(AckKind::Reset, id));
                self.link.begin_leaving(now, &self.profile, out);
            }
            ServerMessage::Inquiry { id, .. } => {
                let report = serde_json::json!({ "listenConfigSize": self.watcher.key_count().to_string(), "clientVersion": self.profile.version });
                let metrics =
                    [(format!("{:016x}", self.seed), report.to_string().into())].into_iter().collect();
                out.push(Output::Stream(ClientMessage::Metrics { id, metrics }));
            }
        }
        None
    }
}
