//! Plain HTTP connections, which dial when they have to: between peers, and the harness's own.

use std::collections::BTreeSet;

use confstorm_client::{CallError, CallId};

use crate::agenda::{NEVER, Nanos, Timer};
use crate::cpu::Job;
use crate::message::{Down, Message, Up};
use crate::network::Owner;
use crate::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum User {
    Node(u32),
    /// By its place among the scenario's loads.
    Load,
    /// For seeds, rollouts and reading back.
    Conductor,
}

#[derive(Debug)]
pub struct Line {
    user: User,
    to: u32,
    /// After this long without an answer, it gives up its calls and its connection.
    patience: Nanos,
    expires: Nanos,
    connection: Option<u32>,
    accepted: bool,
    calls: BTreeSet<u64>,
}

impl Line {
    pub fn new(user: User, to: u32, patience: Nanos) -> Self {
        Self { user, to, patience, expires: NEVER, connection: None, accepted: false, calls: BTreeSet::new() }
    }

    pub fn peer_of(&self) -> Option<u32> {
        if let User::Node(node) = self.user { Some(node) } else { None }
    }
}

impl World {
    /// The conductor has the first line to each node, and each node a line to each node after those.
    pub fn peer_line(&self, from: u32, to: u32) -> u32 {
        (from + 1) * self.nodes.len() as u32 + to
    }

    pub fn send_on_line(&mut self, line: u32, token: u64, message: Up) {
        let Line { connection, to, .. } = self.lines[line as usize];
        let slot = connection.unwrap_or_else(|| self.dial(Owner::Line(line), to, false));
        let state = &mut self.lines[line as usize];
        state.connection = Some(slot);
        state.calls.insert(token);
        if state.calls.len() == 1 {
            self.renew_patience(line);
        }
        self.send_up(slot, message);
        self.flush(slot, self.agenda.now());
    }

    pub fn wake_line(&mut self, line: u32) {
        match (self.lines[line as usize].user, self.senders_process()) {
            (User::Node(node), _) if self.nodes[node as usize].running.is_none() => {}
            (User::Node(process), _) | (User::Load, Some(process)) => self.begin(process, Job::Line(line)),
            _ => _ = self.read_line(line),
        }
    }

    /// It sends nothing itself.
    pub fn read_line(&mut self, line: u32) -> Option<u32> {
        let now = self.agenda.now();
        while let Some(slot) = self.lines[line as usize].connection
            && let Some(message) = self.connections[slot as usize].down.receive(now, &mut self.spares.1)
        {
            message.count(&mut self.job);
            let state = &mut self.lines[line as usize];
            match (message, state.user) {
                (Down::Accepted, _) => state.accepted = true,
                (Down::Closed(why), _) => self.fail_line(line, why),
                (Down::Report(report), User::Node(node)) => {
                    let peer = state.to;
                    state.calls.clear();
                    self.renew_patience(line);
                    self.peer_answered(node, peer, Some(*report));
                }
                (Down::Reply { call: CallId::Application(token), response }, _) => {
                    state.calls.remove(&token);
                    self.renew_patience(line);
                    self.senders.answers.push_back((token, Ok(response)));
                }
                _ => {}
            }
        }
        if self.lines[line as usize].expires <= now {
            self.fail_line(line, "no answer came in time");
        }
        None
    }

    /// For a node that has died.
    pub fn drop_lines_of(&mut self, node: u32) {
        (0..self.nodes.len() as u32).for_each(|peer| _ = self.drop_line(self.peer_line(node, peer)));
    }

    fn renew_patience(&mut self, line: u32) {
        let state = &mut self.lines[line as usize];
        state.expires =
            if state.calls.is_empty() { NEVER } else { self.agenda.now().saturating_add(state.patience) };
        self.agenda.set(Timer::Line, line, state.expires);
    }

    /// Returns the calls that were out.
    fn drop_line(&mut self, line: u32) -> BTreeSet<u64> {
        let state = &mut self.lines[line as usize];
        let (calls, connection) = (std::mem::take(&mut state.calls), state.connection.take());
        state.accepted = false;
        self.renew_patience(line);
        connection.into_iter().for_each(|slot| self.hang_up(slot));
        calls
    }

    fn fail_line(&mut self, line: u32, why: &str) {
        let Line { user, to, accepted, .. } = self.lines[line as usize];
        let error = if accepted { CallError::lost(why) } else { CallError::unsent(why) };
        for token in self.drop_line(line) {
            match user {
                User::Node(node) => self.peer_answered(node, to, None),
                _ => self.senders.answers.push_back((token, Err(error.clone()))),
            }
        }
    }
}
