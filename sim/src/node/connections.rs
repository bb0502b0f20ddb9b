//! A node's turn on one connection: it reads what has arrived, answers, and pushes.

use confstorm_client::{CallId, Profile};
use confstorm_core::{Reply, Report, Session, SessionPolicy};
use confstorm_proto::{ClientMessage, ErrorCode, Origin, Request, Response, Setup, Tag};

use crate::agenda::{NEVER, Timer, nanos};
use crate::message::{Down, Message, Up};
use crate::network::{Call, Stage};
use crate::work::Unit;
use crate::world::World;

impl World {
    /// Returns the connection, if it may have something to send.
    pub fn serve(&mut self, node: u32, slot: u32) -> Option<u32> {
        let connection = self.connections.get_mut(slot as usize).filter(|it| it.queued && it.node == node)?;
        connection.queued = false;
        let served = match connection.stage {
            Stage::Open => self.exchange(node, slot),
            _ => self.admit(node, slot),
        };
        match served {
            Ok(()) if self.connections[slot as usize].session.is_none() => self.release(slot),
            Ok(()) => {}
            Err(why) => self.close(slot, why),
        }
        Some(slot)
    }

    pub fn session_rings(&mut self, slot: u32) {
        if self.connections.get(slot as usize).is_some_and(|it| it.session.is_some() || it.held.is_some()) {
            self.serve_now(slot);
        }
    }

    /// The error is why the node closes it.
    fn admit(&mut self, node: u32, slot: u32) -> Result<(), &'static str> {
        let (connection, host) = (&mut self.connections[slot as usize], &mut self.nodes[node as usize]);
        let (patience, running) = (nanos(host.settings.load.catch_up.0), host.up());
        if connection.stage == Stage::Backlog {
            self.job[Unit::Connect] += 1.0;
            running.health.unready().filter(|_| connection.is_grpc).map_or(Ok(()), Err)?;
            // A client that comes from another node must not find this one behind.
            if let Some(replication) = &mut running.core.replication
                && !running.health.database_down.get()
            {
                let load = replication.want_load(self.agenda.time());
                running.catching_up.push_back((
                    load,
                    self.agenda.now() + patience,
                    connection.session_id(slot),
                ));
                connection.stage = Stage::CatchingUp;
                self.run_writer(node);
                return Ok(());
            }
        }
        connection.stage = Stage::Open;
        if connection.is_grpc && !self.open_session(node, slot) {
            return Err("the server has reached session.max_connections");
        }
        self.exchange(node, slot)
    }

    fn exchange(&mut self, node: u32, slot: u32) -> Result<(), &'static str> {
        let now = self.agenda.time();
        while let Some(message) =
            self.connections[slot as usize].up.receive(self.agenda.now(), &mut self.spares.0)
        {
            message.count(&mut self.job);
            let connection = &mut self.connections[slot as usize];
            let session = connection.session_id(slot);
            match (message, &mut connection.session) {
                (Up::Close, _) => return Err("the client has gone"),
                (Up::Request { call, request, origin }, _) => {
                    self.request(node, slot, Call { session, id: call }, request, origin.as_ref())
                }
                (Up::Write { call, write }, _) => self.submit(node, Call { session, id: Some(call) }, *write),
                (Up::Peer { is_sync }, _) => self.answer_peer(node, slot, is_sync),
                (Up::Stream(ClientMessage::Setup(setup)), Some(session)) => _ = session.register(now, setup),
                (Up::Stream(ClientMessage::Ack { id, ok, .. }), Some(session)) => {
                    session.acknowledge(now, &id, ok);
                    self.audit.iter_mut().for_each(|audit| audit.acknowledged(slot, &id));
                }
                (Up::Open | Up::Stream(_), _) => {}
            }
        }
        if self.connections[slot as usize].is_grpc {
            return self.push(node, slot);
        }
        self.answer_poll(node, slot);
        Ok(())
    }

    fn push(&mut self, node: u32, slot: u32) -> Result<(), &'static str> {
        let now = self.agenda.time();
        loop {
            let connection = &mut self.connections[slot as usize];
            let Some(session) = &mut connection.session else { return Ok(()) };
            if session.has_message()
                && !connection.down.is_full()
                && let Some(message) = session.next_message(now)
            {
                let policy = &self.nodes[node as usize].settings.push;
                self.audit.iter_mut().for_each(|audit| audit.sent(now, slot, &message, policy));
                self.send_down(slot, Down::Stream(message));
                continue;
            }
            if session.eviction().is_some() {
                return Err("the server evicted the client");
            }
            let deadline = session.deadline();
            if now < deadline {
                self.agenda.set(Timer::Session, slot, nanos(deadline));
                let policy = &self.nodes[node as usize].settings.push;
                self.audit.iter_mut().for_each(|audit| audit.inspect(now, slot, session, policy));
                return Ok(());
            }
            session.tick(now);
        }
    }

    fn request(&mut self, node: u32, slot: u32, call: Call, request: Request, origin: Option<&Origin>) {
        let (now, is_grpc) = (self.agenda.time(), self.connections[slot as usize].is_grpc);
        let is_poll = !is_grpc && matches!(request, Request::Listen(_));
        if is_poll && !self.open_session(node, slot) {
            return self.hold(slot, call.id, SessionPolicy::PAUSE_WHEN_FULL);
        }
        let (running, mut one_call) = (self.nodes[node as usize].up(), None);
        let session = match &mut self.connections[slot as usize].session {
            Some(session) => session,
            None => one_call.insert(Session::new(call.session, "".into(), running.rules.clone(), now)),
        };
        if !is_grpc {
            let client_ip = origin.map_or("127.0.0.1", Origin::ip).into();
            session.register(now, Setup { client_ip, ..Setup::default() });
        }
        let reply = match running.health.has_configs.get() {
            true => session.request(
                now,
                &running.table,
                Ok(request),
                origin.and_then(Origin::tag).map(Tag::as_str),
            ),
            false => Reply::Now(unavailable("the node is not ready")),
        };
        match reply {
            Reply::AfterWrite(write) => self.submit(node, call, write),
            Reply::Now(Response::Changed(keys)) if is_poll && keys.is_empty() => {
                self.hold(slot, call.id, SessionPolicy::poll_hold(Profile::POLL_HOLD))
            }
            Reply::Now(response) => {
                if is_poll {
                    self.end_session(slot);
                }
                call.id
                    .into_iter()
                    .zip([response])
                    .for_each(|(call, response)| self.send_down(slot, Down::Reply { call, response }));
            }
        }
    }

    fn hold(&mut self, slot: u32, call: Option<CallId>, time: std::time::Duration) {
        let until = self.agenda.now() + nanos(time);
        self.connections[slot as usize].held = call.map(|call| Box::new((call, until)));
        self.agenda.set(Timer::Session, slot, until);
    }

    fn answer_poll(&mut self, node: u32, slot: u32) {
        let (now, connection) = (self.agenda.time(), &mut self.connections[slot as usize]);
        let Some(&(call, until)) = connection.held.as_deref() else { return };
        let changes =
            |session: &mut Session| std::iter::from_fn(|| Some(session.take_change(now)?.0)).collect();
        let changed: Option<Vec<_>> = connection.session.as_mut().map(changes);
        let has_changes = changed.as_ref().is_some_and(|keys| !keys.is_empty());
        if has_changes || until <= self.agenda.now() || self.nodes[node as usize].up().is_stopping {
            self.end_session(slot);
            let response = changed.map_or_else(|| unavailable("the server is full"), Response::Changed);
            self.send_down(slot, Down::Reply { call, response });
        }
    }

    /// It answers without waiting for the load.
    fn answer_peer(&mut self, node: u32, slot: u32, is_sync: bool) {
        let running = self.nodes[node as usize].up();
        self.job[Unit::PeerCall] += 1.0;
        let (applied, streams) = (running.core.applied(), running.totals.streams);
        // A node's number stands for its port.
        let report = Report::new(&running.boot_id, node as u16, applied, streams, &running.health);
        if is_sync {
            running.core.peer_wrote(self.agenda.time(), &running.table);
            self.run_writer(node);
        }
        self.send_down(slot, Down::Report(report.into()));
    }

    pub fn answer(&mut self, call: Call, response: Response) -> Option<u32> {
        let slot = self.find(call.session)?;
        self.send_down(slot, Down::Reply { call: call.id?, response });
        Some(slot)
    }

    /// False if the node is full.
    fn open_session(&mut self, node: u32, slot: u32) -> bool {
        let (running, connection) = (self.nodes[node as usize].up(), &mut self.connections[slot as usize]);
        if running.rules.session.is_full(running.session_count() as usize) {
            running.totals.refused += 1;
            return false;
        }
        *if connection.is_grpc { &mut running.totals.streams } else { &mut running.totals.polls } += 1;
        let id = connection.session_id(slot);
        connection.session = Some(Session::new(id, "".into(), running.rules.clone(), self.agenda.time()));
        true
    }

    pub fn end_session(&mut self, slot: u32) {
        let connection = &mut self.connections[slot as usize];
        connection.held = None;
        self.agenda.set(Timer::Session, slot, NEVER);
        if let Some(mut session) = connection.session.take() {
            let running = self.nodes[connection.node as usize].up();
            session.unregister(&running.table);
            running.totals.add_closed(&session);
            *if connection.is_grpc { &mut running.totals.streams } else { &mut running.totals.polls } -= 1;
            self.audit.iter_mut().for_each(|audit| audit.closed(slot));
        }
    }
}

fn unavailable(why: &str) -> Response {
    Response::refused(None, ErrorCode::OVERLOADED, why)
}
