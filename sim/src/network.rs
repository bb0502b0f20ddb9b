//! TCP connections. Each keeps its order; loss shows as delay, and a cut as silence or a reset.

use std::collections::VecDeque;
use std::hash::Hasher;

use confstorm_client::CallId;
use confstorm_core::{Session, SessionId};
use confstorm_loadgen::scenario::{Cut, Link};

use crate::agenda::{Event, Nanos};
use crate::cpu::Job;
use crate::message::{Down, Message, Up};
use crate::pipe::Pipe;
use crate::work::Unit;
use crate::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Client(u32),
    Line(u32),
}

/// How far a node has got with a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Dialled,
    /// The kernel has it, and the process has not looked yet.
    Backlog,
    CatchingUp,
    CaughtUp,
    Open,
    Closed,
}

#[derive(Debug)]
pub struct Connection {
    pub owner: Owner,
    pub node: u32,
    /// Tells it from others that have had its place.
    pub serial: u32,
    pub is_grpc: bool,
    pub stage: Stage,
    /// Whether it has a job in its node's queue.
    pub queued: bool,
    caller_is_open: bool,
    severed: bool,
    pub up: Pipe<Up>,
    pub down: Pipe<Down>,
    /// On HTTP, only while a poll is held.
    pub session: Option<Session>,
    /// A poll's call, and when it is answered at the latest.
    pub held: Option<Box<(CallId, Nanos)>>,
}

/// The way back to a caller, for an answer that comes later.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub session: SessionId,
    pub id: Option<CallId>,
}

impl Connection {
    pub fn has_unsent(&self) -> bool {
        self.up.has_unsent() || self.down.has_unsent()
    }

    /// Oldest first, as a node's own ids are.
    pub fn session_id(&self, slot: u32) -> SessionId {
        SessionId(u64::from(self.serial) << 32 | u64::from(slot))
    }
}

pub fn slot_of(session: SessionId) -> u32 {
    session.0 as u32
}

impl World {
    /// The connection, if it is still there and open at its node.
    pub fn find(&self, id: SessionId) -> Option<u32> {
        let (slot, connection) = (slot_of(id), self.connections.get(slot_of(id) as usize)?);
        (connection.session_id(slot) == id && connection.stage != Stage::Closed).then_some(slot)
    }

    pub fn dial(&mut self, owner: Owner, node: u32, is_grpc: bool) -> u32 {
        self.dials = self.dials.wrapping_add(1);
        self.job[Unit::Connect] += 1.0;
        let slot = self.connections.insert(Connection {
            owner,
            node,
            serial: self.dials,
            is_grpc,
            stage: Stage::Dialled,
            queued: false,
            caller_is_open: true,
            severed: false,
            up: Pipe(VecDeque::new()),
            down: Pipe(VecDeque::new()),
            session: None,
            held: None,
        }) as u32;
        self.send_up(slot, Up::Open);
        slot
    }

    /// It leaves at the next [`Self::flush`].
    pub fn send_up(&mut self, slot: u32, message: Up) {
        self.trace_message(slot, true, &message);
        message.count(&mut self.job);
        let connection = &mut self.connections[slot as usize];
        if !connection.severed && connection.stage != Stage::Closed {
            connection.up.push(message, &mut self.spares.0);
        }
    }

    pub fn send_down(&mut self, slot: u32, message: Down) {
        self.trace_message(slot, false, &message);
        message.count(&mut self.job);
        let connection = &mut self.connections[slot as usize];
        if !connection.severed && connection.caller_is_open {
            connection.down.push(message, &mut self.spares.1);
        }
    }

    pub fn flush(&mut self, slot: u32, leaves: Nanos) {
        let Some(connection) = self.connections.get_mut(slot as usize) else { return };
        let (port, now) = (&mut self.nodes[connection.node as usize].port, self.agenda.now());
        let mut travel = |direction: usize, bytes: usize| {
            self.hash.write_u64(bytes as u64);
            port.carry(&self.links, direction, bytes, now..leaves)
        };
        let (up, down) =
            (connection.up.send(|bytes| travel(1, bytes)), connection.down.send(|bytes| travel(0, bytes)));
        up.into_iter().for_each(|at| self.agenda.plan(at, Event::Up(slot)));
        down.into_iter().for_each(|at| self.agenda.plan(at, Event::Down(slot)));
    }

    pub fn arrived_up(&mut self, slot: u32) {
        let now = self.agenda.now();
        let Some(connection) = self.connections.get_mut(slot as usize) else { return };
        if connection.stage == Stage::Dialled && connection.up.receive(now, &mut self.spares.0).is_some() {
            self.accept(slot);
        } else if connection.stage == Stage::Open && connection.up.has_arrived(now) {
            self.serve_now(slot);
        }
    }

    pub fn arrived_down(&mut self, slot: u32) {
        let connection = self.connections.get(slot as usize);
        match connection
            .filter(|connection| connection.down.has_arrived(self.agenda.now()))
            .map(|it| it.owner)
        {
            Some(Owner::Client(client)) => self.wake_client(client),
            Some(Owner::Line(line)) => self.wake_line(line),
            None => {}
        }
    }

    /// The kernel's part, which a frozen node does too.
    fn accept(&mut self, slot: u32) {
        let cut = self.link_of(slot).and_then(|link| self.cut_of(link));
        let node = &self.nodes[self.connections[slot as usize].node as usize];
        if cut.is_none() && node.running.as_ref().is_none_or(|node| node.is_stopping) {
            return self.close(slot, "the connection was refused");
        }
        self.connections[slot as usize].stage = Stage::Backlog;
        self.send_down(slot, Down::Accepted);
        self.flush(slot, self.agenda.now());
        match cut {
            None => self.serve_now(slot),
            Some(Cut::Reset) => self.close(slot, "the connection was reset"),
            Some(Cut::Silent) => {
                let connection = &mut self.connections[slot as usize];
                (connection.severed, connection.stage) = (true, Stage::Closed);
                connection.up.clear();
                self.release(slot);
            }
        }
    }

    pub fn serve_now(&mut self, slot: u32) {
        let connection = &mut self.connections[slot as usize];
        if !std::mem::replace(&mut connection.queued, true) {
            let node = connection.node;
            self.begin(node, Job::Serve(slot));
        }
    }

    /// For use inside another job.
    pub fn serve_soon(&mut self, slot: u32) {
        let connection = &mut self.connections[slot as usize];
        if !std::mem::replace(&mut connection.queued, true) {
            let node = connection.node;
            self.enqueue(node, Job::Serve(slot));
        }
    }

    /// The caller closes its end, after what it has queued.
    pub fn hang_up(&mut self, slot: u32) {
        self.send_up(slot, Up::Close);
        self.flush(slot, self.agenda.now());
        let connection = &mut self.connections[slot as usize];
        connection.caller_is_open = false;
        connection.down.clear();
        self.release(slot);
    }

    /// The node closes its end.
    pub fn close(&mut self, slot: u32, why: &'static str) {
        self.end_session(slot);
        let connection = &mut self.connections[slot as usize];
        (connection.stage, connection.queued) = (Stage::Closed, false);
        connection.up.clear();
        self.send_down(slot, Down::Closed(why));
        self.flush(slot, self.agenda.now());
        self.release(slot);
    }

    /// Forgets a connection that neither end will ever look at again.
    pub fn release(&mut self, slot: u32) {
        let connection = &self.connections[slot as usize];
        let is_forgotten =
            connection.stage == Stage::Closed || connection.severed && connection.session.is_none();
        if !connection.caller_is_open && is_forgotten {
            self.connections.remove(slot as usize);
        }
    }

    pub fn cut(&mut self, slot: u32, cut: Cut) {
        match cut {
            Cut::Reset => self.close(slot, "the connection was reset"),
            Cut::Silent => {
                let connection = &mut self.connections[slot as usize];
                connection.severed = true;
                connection.up.clear();
                connection.down.clear();
                self.release(slot);
            }
        }
    }

    /// Those that their nodes have not closed, by place.
    pub fn open_connections(&self, wanted: impl Fn(u32, &Connection) -> bool) -> Vec<u32> {
        let open = self.connections.iter().filter(|(_, connection)| connection.stage != Stage::Closed);
        open.filter(|(slot, connection)| wanted(*slot as u32, connection))
            .map(|(slot, _)| slot as u32)
            .collect()
    }

    /// `None` for the harness's own connections, which no fault cuts.
    pub fn link_of(&self, slot: u32) -> Option<Link> {
        let Connection { owner, node, .. } = self.connections[slot as usize];
        match owner {
            Owner::Client(client) => {
                ((client as usize) < self.plan.members.len()).then_some(Link::Clients { to: node as usize })
            }
            Owner::Line(line) => self.lines[line as usize]
                .peer_of()
                .map(|from| Link::Peers { from: from as usize, to: node as usize }),
        }
    }

    /// The newest fault that holds this link shut decides how.
    pub fn cut_of(&self, link: Link) -> Option<Cut> {
        let fault = self
            .cutting
            .iter()
            .rev()
            .map(|&fault| &self.plan.faults[fault])
            .find(|fault| fault.cuts(link))?;
        Some(fault.cut())
    }
}
