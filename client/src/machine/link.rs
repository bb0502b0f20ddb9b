//! Keeps one registered connection: the handshake, health checks, and reconnects with back-off.

use std::sync::Arc;
use std::time::Duration;

use confstorm_proto::{ClientMessage, ErrorCode, Origin, Request, Response, Setup};

use super::{CallError, CallId, Event, Handshake, Output, Profile, Rotation, Transport};

#[derive(Debug)]
pub struct Link {
    pub origin: Origin,
    pub rotation: Rotation,
    phase: Phase,
    /// When the phase times out, or takes its next step.
    deadline: Duration,
    server: usize,
    /// Attempts that have failed since the last good connection.
    failures: u32,
    /// When it last became ready.
    ready_at: Option<Duration>,
    last_heard: Duration,
    last_call: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Waiting,
    Dialling,
    /// A health check that follows the set-up at once is out, or came too early and waits for its next try.
    Greeting {
        tries: u32,
        waiting: bool,
    },
    Checking,
    SettingUp {
        acknowledged: bool,
    },
    /// `health_tries` is 0 unless a health check is out.
    Ready {
        health_tries: u32,
    },
    /// The server asked for a reconnect, and calls are still out.
    Leaving,
}

pub enum Transition {
    Up(usize),
    Down(Arc<str>),
}

impl Link {
    pub fn new(rotation: Rotation, start: Duration) -> Self {
        Self {
            origin: Origin::default(),
            phase: Phase::Waiting,
            deadline: start,
            rotation,
            server: 0,
            failures: 0,
            ready_at: None,
            last_heard: start,
            last_call: 0,
        }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Ready { .. })
    }

    pub fn is_leaving(&self) -> bool {
        self.phase == Phase::Leaving
    }

    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    pub fn heard(&mut self, now: Duration) {
        self.last_heard = now;
    }

    pub fn tick(&mut self, now: Duration, profile: &Profile, out: &mut Vec<Output>) -> Option<Transition> {
        if now < self.deadline {
            return None;
        }
        match self.phase {
            Phase::Waiting => self.dial(now, profile, out),
            Phase::SettingUp { acknowledged: false } => return Some(self.become_ready(now, profile)),
            Phase::Greeting { tries, waiting: true } => self.greet(now, profile, tries + 1, out),
            Phase::Leaving => return self.finish_leaving(now, profile, out),
            Phase::Dialling | Phase::Greeting { .. } | Phase::Checking | Phase::SettingUp { .. } => {
                return self.lose(now, profile, "the handshake timed out".into(), out);
            }
            // A poll is its own health check.
            Phase::Ready { .. } if profile.polls() => self.deadline = now + profile.resync,
            Phase::Ready { health_tries: 0 } if now < self.last_heard + profile.health_period => {
                self.deadline = now + profile.health_period;
            }
            Phase::Ready { health_tries: 0 } => return self.check_health(now, profile, out),
            Phase::Ready { health_tries } => {
                out.push(Output::Cancel(CallId::Link(self.last_call)));
                return self.health_check_lost(now, profile, health_tries, out);
            }
        }
        None
    }

    pub fn connected(
        &mut self,
        now: Duration,
        profile: &Profile,
        out: &mut Vec<Output>,
    ) -> Option<Transition> {
        match profile.transport {
            _ if self.phase != Phase::Dialling => {}
            Transport::LongPoll { .. } => return Some(self.become_ready(now, profile)),
            Transport::Grpc(Handshake::SetupFirst) => {
                self.set_up(profile, out);
                self.greet(now, profile, 1, out);
            }
            Transport::Grpc(_) => self.check_server(now, profile, out),
        }
        None
    }

    pub fn reply(
        &mut self,
        now: Duration,
        profile: &Profile,
        call: u32,
        result: Result<Response, CallError>,
        out: &mut Vec<Output>,
    ) -> Option<Transition> {
        match (self.phase, result) {
            _ if call != self.last_call || self.is_leaving() => None,
            (Phase::Greeting { .. }, Ok(Response::Healthy)) => {
                self.check_server(now, profile, out);
                None
            }
            (Phase::Greeting { tries, .. }, Ok(Response::Refused(refusal)))
                if refusal.code == ErrorCode::UNREGISTERED && tries < profile.tries =>
            {
                (self.phase, self.deadline) =
                    (Phase::Greeting { tries, waiting: true }, now + profile.setup_pause);
                None
            }
            (Phase::Checking, Ok(Response::ServerCheck { .. }))
                if profile.transport == Transport::Grpc(Handshake::SetupFirst) =>
            {
                Some(self.become_ready(now, profile))
            }
            (Phase::Checking, Ok(Response::ServerCheck { acks_setup, .. })) => {
                let acknowledged = self.set_up(profile, out) && acks_setup;
                self.phase = Phase::SettingUp { acknowledged };
                self.deadline = now + if acknowledged { profile.setup_timeout } else { profile.setup_pause };
                None
            }
            (Phase::Ready { .. }, Ok(Response::Healthy)) => {
                (self.phase, self.deadline) = (Phase::Ready { health_tries: 0 }, now + profile.health_period);
                None
            }
            (Phase::Ready { health_tries }, Err(_)) => {
                self.health_check_lost(now, profile, health_tries, out)
            }
            (_, Ok(Response::Refused(refusal))) => self.lose(now, profile, refusal.to_string().into(), out),
            (_, Ok(_)) => {
                self.lose(now, profile, "the server answered a check with another type".into(), out)
            }
            (_, Err(error)) => self.lose(now, profile, error.to_string().into(), out),
        }
    }

    pub fn setup_acknowledged(&mut self, now: Duration, profile: &Profile) -> Option<Transition> {
        matches!(self.phase, Phase::SettingUp { .. }).then(|| self.become_ready(now, profile))
    }

    /// Starts a health check, unless one is out. A client that polls has none, and connects again.
    pub fn check_health(
        &mut self,
        now: Duration,
        profile: &Profile,
        out: &mut Vec<Output>,
    ) -> Option<Transition> {
        if profile.polls() {
            return self.lose(now, profile, "a request went unanswered".into(), out);
        }
        if self.phase == (Phase::Ready { health_tries: 0 }) {
            self.phase = Phase::Ready { health_tries: 1 };
            self.call(now, profile, Request::HealthCheck, out);
        }
        None
    }

    /// Takes no more calls, and gives those that are out their time: to hang up would leave a write's outcome unknown.
    pub fn begin_leaving(&mut self, now: Duration, profile: &Profile, out: &mut Vec<Output>) {
        if self.is_ready() {
            (self.phase, self.deadline) = (Phase::Leaving, now + profile.call_timeout);
            out.push(Output::Event(Event::Leaving));
        }
    }

    pub fn finish_leaving(
        &mut self,
        now: Duration,
        profile: &Profile,
        out: &mut Vec<Output>,
    ) -> Option<Transition> {
        self.lose(now, profile, "the server asked for a reconnect".into(), out)
    }

    /// Gives up the connection or the attempt, and plans the next.
    pub fn lose(
        &mut self,
        now: Duration,
        profile: &Profile,
        reason: Arc<str>,
        out: &mut Vec<Output>,
    ) -> Option<Transition> {
        if self.phase == Phase::Waiting {
            return None;
        }
        let was_stable = self.is_ready() && self.ready_at.is_some_and(|at| at + profile.stable_after <= now);
        self.failures = if was_stable || self.is_leaving() { 0 } else { self.failures.saturating_add(1) };
        // The first gRPC connection has several tries without a pause; a lost one has one.
        let pause =
            match self.failures.saturating_sub(if self.ready_at.is_some() { 0 } else { profile.tries }) {
                0 if !profile.polls() => Duration::ZERO,
                failures => profile.reconnect.pause(failures, self.rotation.servers().max(1) as u32),
            };
        (self.phase, self.deadline) = (Phase::Waiting, now + pause);
        self.last_call = self.last_call.wrapping_add(1);
        out.push(Output::HangUp);
        Some(Transition::Down(reason))
    }

    fn dial(&mut self, now: Duration, profile: &Profile, out: &mut Vec<Output>) {
        self.server = self.rotation.next_server();
        (self.phase, self.deadline) = (Phase::Dialling, now + profile.call_timeout);
        out.push(Output::Dial(self.server));
    }

    /// Returns whether it asked for an acknowledgement.
    fn set_up(&self, profile: &Profile, out: &mut Vec<Output>) -> bool {
        let wants_ack = profile.transport == Transport::Grpc(Handshake::Acknowledged);
        out.push(Output::Stream(ClientMessage::Setup(Setup {
            client_ip: self.origin.ip().into(),
            version: profile.version.into(),
            wants_ack,
            tag: self.origin.tag().cloned(),
        })));
        wants_ack
    }

    fn greet(&mut self, now: Duration, profile: &Profile, tries: u32, out: &mut Vec<Output>) {
        self.phase = Phase::Greeting { tries, waiting: false };
        self.call(now, profile, Request::HealthCheck, out);
    }

    fn check_server(&mut self, now: Duration, profile: &Profile, out: &mut Vec<Output>) {
        self.phase = Phase::Checking;
        self.call(now, profile, Request::ServerCheck, out);
    }

    fn become_ready(&mut self, now: Duration, profile: &Profile) -> Transition {
        (self.phase, self.deadline) = (Phase::Ready { health_tries: 0 }, now + profile.health_period);
        self.ready_at = Some(now);
        Transition::Up(self.server)
    }

    fn health_check_lost(
        &mut self,
        now: Duration,
        profile: &Profile,
        tries: u32,
        out: &mut Vec<Output>,
    ) -> Option<Transition> {
        if tries >= profile.tries {
            return self.lose(now, profile, "health checks went unanswered".into(), out);
        }
        self.phase = Phase::Ready { health_tries: tries + 1 };
        self.call(now, profile, Request::HealthCheck, out);
        None
    }

    fn call(&mut self, now: Duration, profile: &Profile, request: Request, out: &mut Vec<Output>) {
        self.last_call = self.last_call.wrapping_add(1);
        self.deadline = now + profile.call_timeout;
        out.push(Output::Request { call: CallId::Link(self.last_call), request });
    }
}
