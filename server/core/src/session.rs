//! One client connection: its registration, its listens, its pushes and its liveness.
//!
//! The driver takes messages with [`Session::next_message`] only while the stream has room. A client
//! that does not read therefore costs one waiting task for each key, however often the keys change.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use confstorm_proto::{
    BadRequest, ErrorCode, HeldMd5, ListenEntry, Request, RequestId, RequestKind, Response, ServerMessage,
    Setup, StageCounters, Tag, WireKey,
};

use crate::{
    Action, Config, Fanout, Listens, PushPolicy, Reader, SessionId, SessionPolicy, Since, Table, Tasks,
    Ticket, Write,
};

/// What all of a server's sessions share.
#[derive(Debug, Default)]
pub struct SessionRules {
    pub push: PushPolicy,
    pub session: SessionPolicy,
}

/// What all of a server's sessions add up to, closed ones included.
#[derive(Debug, Clone, Copy, Default)]
pub struct SessionTotals {
    pub streams: u64,
    /// The streams that listen to something.
    pub listening_streams: u64,
    pub polls: u64,
    pub evictions: u64,
    pub refused: u64,
    pub push: StageCounters,
}

impl SessionTotals {
    /// Call it once the session is unregistered.
    pub fn add_closed(&mut self, session: &Session) {
        self.push += session.push_counters();
        self.evictions += u64::from(session.eviction.is_some());
    }
}

#[derive(Debug)]
pub struct Session {
    id: SessionId,
    connection_id: Box<str>,
    rules: Arc<SessionRules>,
    /// The client's address, once it has registered.
    client_ip: Option<Box<str>>,
    client_version: Box<str>,
    listens: Listens,
    pushes: Tasks<PushKey, Since>,
    /// Messages that are sent once, and never retried.
    outbox: VecDeque<ServerMessage>,
    last_heard: Duration,
    probe: Option<Probe>,
    /// Since when a push has been ready and the stream has taken none.
    blocked_since: Option<Duration>,
    eviction: Option<Eviction>,
}

/// What a request needs next.
#[derive(Debug, PartialEq)]
pub enum Reply {
    Now(Response),
    /// Give it to the node, and answer with its [`Write::responder`].
    AfterWrite(Write),
}

/// Why the server closes a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Eviction {
    Silent,
    NotReading,
    PushesUnanswered,
}

/// Pushes merge when their `serial` is equal.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct PushKey {
    key: WireKey,
    serial: u64,
}

#[derive(Debug)]
struct Probe {
    expires: Duration,
    sent: bool,
}

/// Why a node whose table is stale has no answer.
pub const CANNOT_TELL: &str = "the database is down, and this node cannot tell whether the config exists";

/// No push has this id, so an answer to a probe clears none.
const PROBE_ID: RequestId = RequestId::Number(0);
/// Only an operator's calls fill the outbox. Past this, they are refused.
const MAX_OUTBOX: usize = 16;

impl Session {
    pub fn new(id: SessionId, connection_id: Box<str>, rules: Arc<SessionRules>, now: Duration) -> Self {
        Self {
            id,
            connection_id,
            rules,
            client_ip: None,
            client_version: Box::default(),
            listens: Listens::default(),
            pushes: Tasks::default(),
            outbox: VecDeque::new(),
            last_heard: now,
            probe: None,
            blocked_since: None,
            eviction: None,
        }
    }

    /// Handles a unary call. The checks run in Nacos's order.
    pub fn request(
        &mut self,
        now: Duration,
        table: &Table,
        request: Result<Request, BadRequest>,
        header_tag: Option<&str>,
    ) -> Reply {
        self.heard(now);
        Reply::Now(match (request, &self.client_ip) {
            (Ok(Request::ServerCheck), _) => {
                Response::ServerCheck { connection_id: self.connection_id.clone(), acks_setup: true }
            }
            (Err(BadRequest::UnknownType(name)), _) => {
                let message =
                    format!("no handler for {name:?}: this server has configs and no service discovery");
                Response::refused(None, ErrorCode::NO_HANDLER, message)
            }
            (_, None) => Response::refused(None, ErrorCode::UNREGISTERED, "Connection is unregistered."),
            (Err(BadRequest::Unparseable(fault)), _) => {
                Response::refused(None, ErrorCode::UNPARSEABLE, fault.0)
            }
            (Err(BadRequest::Invalid(kind, fault)), _) => {
                Response::refused(Some(kind), ErrorCode::BAD_PARAM, fault.0)
            }
            (Err(BadRequest::Denied(kind, code, why)), _) => Response::refused(Some(kind), code, why),
            (Ok(Request::HealthCheck), _) => Response::Healthy,
            (Ok(Request::Query { key, tag, .. }), Some(ip)) => {
                let reader = Reader { ip, tag: tag.as_ref().map(Tag::as_str), header_tag };
                let respond = |config: &Config| match config.select(reader) {
                    Some(version) => Response::Config(version.document.clone()),
                    None => Response::NoSuchVersion {
                        content_type: config.content_type().map(Box::from),
                        tag: tag.clone(),
                    },
                };
                match (table.is_stale(), table.read(&key.key, respond).unwrap_or(Response::NotFound)) {
                    // Told "not found", an SDK would delete its snapshot.
                    (true, Response::NotFound | Response::NoSuchVersion { .. }) => {
                        Response::refused(Some(RequestKind::Query), ErrorCode::OVERLOADED, CANNOT_TELL)
                    }
                    (_, response) => response,
                }
            }
            (Ok(Request::Listen(entries)), _) => self.listen(table, entries, header_tag),
            (Ok(Request::Unlisten(entries)), _) => {
                entries.iter().for_each(|entry| self.listens.remove(table, self.id, &entry.key));
                Response::Changed(Vec::new())
            }
            (Ok(Request::Publish(publication)), Some(ip)) => {
                return Reply::AfterWrite(Write::new(Action::Publish(publication), ip));
            }
            (Ok(Request::Remove { key, tag }), Some(ip)) => {
                return Reply::AfterWrite(Write::new(Action::Remove(key.key, tag.into()), ip));
            }
        })
    }

    /// A batch listen by a registered client.
    pub fn listen(&mut self, table: &Table, entries: Vec<ListenEntry>, header_tag: Option<&str>) -> Response {
        let limit = self.rules.session.max_listens;
        if self.listens.would_exceed(&entries, limit) {
            let message = format!("a connection may listen to at most {limit} keys (session.max_listens)");
            return Response::refused(Some(RequestKind::Listen), ErrorCode::BAD_PARAM, message);
        }
        if let Ok(Some(tag)) = Tag::parse(header_tag) {
            self.listens.add_tag(tag.as_str());
        }
        let reader = Reader { ip: self.client_ip.as_deref().unwrap_or(""), tag: None, header_tag };
        let md5 = |config: &Config| Some(config.select(reader)?.document.content.md5());
        let changed = entries.into_iter().filter(|entry| {
            // Register first and compare second, or a write between the two would be missed.
            self.listens.add(table, self.id, entry);
            // A stale table may be older than what the client holds.
            let may_judge = entry.held == HeldMd5::Nothing || !table.is_stale();
            may_judge && !entry.held.matches(table.read(&entry.key.key, md5).flatten())
        });
        Response::Changed(changed.map(|entry| entry.key).collect())
    }

    /// Returns whether this set-up registered the connection. An earlier one stays in force.
    pub fn register(&mut self, now: Duration, setup: Setup) -> bool {
        self.heard(now);
        let first = self.client_ip.is_none();
        if first {
            (self.client_ip, self.client_version) = (Some(setup.client_ip), setup.version);
            self.outbox.extend(setup.wants_ack.then_some(ServerMessage::SetupAck));
            setup.tag.iter().for_each(|tag| self.listens.add_tag(tag.as_str()));
        }
        first
    }

    /// The address that the client declared, while it is registered.
    pub fn client_ip(&self) -> Option<&str> {
        self.client_ip.as_deref()
    }

    pub fn client_version(&self) -> &str {
        &self.client_version
    }

    pub fn connection_id(&self) -> &str {
        &self.connection_id
    }

    /// Queues a reset or an inquiry, whose id must be no push's. False if the client cannot take it.
    pub fn send(&mut self, message: ServerMessage) -> bool {
        let fits = self.client_ip.is_some() && self.outbox.len() < MAX_OUTBOX;
        self.outbox.extend(fits.then_some(message));
        fits
    }

    pub fn listens(&self) -> &Listens {
        &self.listens
    }

    /// The push stream or the socket has closed. A socket that lives on may register again.
    pub fn unregister(&mut self, table: &Table) {
        self.listens.clear(table, self.id);
        self.pushes.clear();
        (self.client_ip, self.outbox, self.blocked_since) = (None, VecDeque::new(), None);
    }

    /// The client answered one of the server's requests. If that ends a push, returns the time since its change.
    pub fn acknowledge(&mut self, now: Duration, id: &RequestId, ok: bool) -> Option<Duration> {
        self.heard(now);
        let &RequestId::Number(ticket) = id else { return None };
        let pushed = if ok { self.pushes.succeed(now, Ticket(ticket)) } else { None };
        if !ok && self.pushes.fail(now, Ticket(ticket), &self.rules.push) {
            self.eviction = Some(Eviction::PushesUnanswered);
        }
        self.note_backlog(now);
        pushed.map(|since| now.saturating_sub(since.0))
    }

    /// A listened key changed. Returns whether [`Self::next_message`] has something.
    pub fn changed(&mut self, now: Duration, Fanout { key, audience, since, .. }: &Fanout) -> bool {
        if !self.client_ip().is_some_and(|ip| self.listens.is_in(audience, ip)) {
            return false;
        }
        for spelling in self.listens.spellings(key) {
            let (policy, counters) = (&self.rules.push, self.pushes.counters());
            let merges = policy.merge || counters.pending >= policy.max_unmerged;
            let serial = if merges { 0 } else { counters.submitted + 1 };
            self.pushes.submit(
                now,
                now,
                PushKey { key: WireKey { key: key.clone(), spelling }, serial },
                *since,
            );
        }
        self.note_backlog(now);
        self.pushes.has_ready()
    }

    /// Whether [`Self::next_message`] may have something.
    pub fn has_message(&self) -> bool {
        !self.outbox.is_empty()
            || self.pushes.has_ready()
            || self.probe.as_ref().is_some_and(|probe| !probe.sent)
    }

    /// The next message for the push stream. A push's time-out starts here.
    pub fn next_message(&mut self, now: Duration) -> Option<ServerMessage> {
        if let Some(message) = self.outbox.pop_front() {
            self.outbox.shrink_to_fit();
            return Some(message);
        }
        if let Some(probe) = self.probe.as_mut().filter(|probe| !probe.sent) {
            probe.sent = true;
            return Some(ServerMessage::Probe { id: PROBE_ID });
        }
        while let Some(attempt) = self.pushes.start(Some(now + self.rules.push.timeout.0)) {
            self.blocked_since = self.pushes.has_ready().then_some(now);
            let key = attempt.key.key;
            if self.listens.spellings(&key.key).any(|spelling| spelling == key.spelling) {
                return Some(ServerMessage::Notify { id: RequestId::Number(attempt.ticket.0), key });
            }
            self.pushes.discard(now, attempt.ticket);
        }
        None
    }

    /// For a long poll: a changed key, and the time since its change. A poll that is lost is made again with
    /// its md5s, so nothing needs retrying.
    pub fn take_change(&mut self, now: Duration) -> Option<(WireKey, Duration)> {
        let ServerMessage::Notify { id, key } = self.next_message(now)? else { return None };
        Some((key, self.acknowledge(now, &id, true)?))
    }

    /// Call at [`Self::deadline`]. Earlier calls do no harm.
    pub fn tick(&mut self, now: Duration) {
        let policy = &self.rules.session;
        if self.pushes.expire(now, &self.rules.push) {
            self.eviction = Some(Eviction::PushesUnanswered);
        } else if self.blocked_since.is_some_and(|since| since + policy.blocked.0 <= now) {
            self.eviction = Some(Eviction::NotReading);
        } else if self.probe.as_ref().is_some_and(|probe| probe.expires <= now) {
            self.eviction = Some(Eviction::Silent);
        } else if self.probe.is_none() && self.last_heard + policy.idle.0 <= now {
            self.probe = Some(Probe { expires: now + policy.probe_timeout.0, sent: false });
        }
        self.pushes.advance(now);
        self.note_backlog(now);
    }

    pub fn deadline(&self) -> Duration {
        let policy = &self.rules.session;
        let liveness = self.probe.as_ref().map_or(self.last_heard + policy.idle.0, |probe| probe.expires);
        let blocked = self.blocked_since.map(|since| since + policy.blocked.0);
        self.pushes.deadline().into_iter().chain(blocked).fold(liveness, Duration::min)
    }

    /// Once this is set, the driver must close the connection.
    pub fn eviction(&self) -> Option<Eviction> {
        self.eviction
    }

    pub fn push_counters(&self) -> StageCounters {
        self.pushes.counters()
    }

    fn heard(&mut self, now: Duration) {
        self.last_heard = now;
        self.probe = None;
    }

    fn note_backlog(&mut self, now: Duration) {
        if self.pushes.has_ready() {
            self.blocked_since.get_or_insert(now);
        }
    }
}
