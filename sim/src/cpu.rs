//! Processes with cores. Work waits its turn, so overload shows as queues and latency.

use std::collections::VecDeque;

use confstorm_proto::Response;

use crate::agenda::{Event, NEVER, Nanos};
use crate::network::Call;
use crate::work::{Unit, Work};
use crate::world::World;

/// About this many connections, at 30 KiB each, fit in a server processor's last cache.
const CACHED_CONNECTIONS: f64 = 1000.0;

#[derive(Debug)]
pub enum Job {
    /// A node's turn on a connection.
    Serve(u32),
    Fanout,
    /// A node answers a write.
    Answer(Box<(Call, Response)>),
    Client(u32),
    Line(u32),
}

/// The nodes come first. With `--like-live` the generator's senders follow, and then its threads of clients.
#[derive(Debug)]
pub struct Process {
    /// When each core is next free, soonest first.
    cores: Vec<Nanos>,
    queue: VecDeque<Job>,
    /// When its next [`Event::Core`] is.
    next_look: Nanos,
    pub paused: bool,
    prices: Work,
    pub done: Work,
}

impl Process {
    pub fn new(cores: u32, prices: Work) -> Self {
        let (cores, queue) = (vec![0; cores as usize], VecDeque::new());
        Self { cores, queue, next_look: NEVER, paused: false, prices, done: Work::default() }
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// The connection of its next job, if that is a turn on one.
    pub fn next_served(&self) -> Option<u32> {
        if let Job::Serve(connection) = self.queue.front()? { Some(*connection) } else { None }
    }

    pub fn kill(&mut self) {
        self.queue = VecDeque::new();
    }

    /// Counts work, and returns how long it takes on a core of its own.
    pub fn charge(&mut self, work: &Work) -> Nanos {
        self.done += work;
        (work.micros_at(&self.prices) * 1e3) as Nanos
    }

    /// Takes the free core that was busy last, which is the likeliest to be awake.
    fn occupy(&mut self, now: Nanos, until: Nanos) {
        self.cores.remove(self.last_free(now));
        self.cores.insert(self.cores.partition_point(|&free| free <= until), until);
    }

    fn last_free(&self, now: Nanos) -> usize {
        self.cores.partition_point(|&free| free <= now).saturating_sub(1)
    }
}

impl World {
    pub fn enqueue(&mut self, process: u32, job: Job) {
        let state = &mut self.processes[process as usize];
        state.queue.push_back(job);
        let free = state.cores[0].max(self.agenda.now());
        if free < state.next_look {
            state.next_look = free;
            self.agenda.plan(free, Event::Core(process));
        }
    }

    /// The same for an event's own job, which needs no further event if a core is free.
    pub fn begin(&mut self, process: u32, job: Job) {
        let state = &mut self.processes[process as usize];
        match state.queue.is_empty() && !state.paused && state.cores[0] <= self.agenda.now() {
            true => self.run_job(process, job),
            false => self.enqueue(process, job),
        }
    }

    pub fn run_queue(&mut self, process: u32) {
        let now = self.agenda.now();
        // Jobs that are added meanwhile need no event of their own.
        let planned = std::mem::replace(&mut self.processes[process as usize].next_look, 0);
        loop {
            let state = &mut self.processes[process as usize];
            if state.paused || state.cores[0] > now || state.queue.is_empty() {
                state.next_look = if planned > now { planned } else { NEVER };
                if !state.paused && !state.queue.is_empty() && state.cores[0] < state.next_look {
                    state.next_look = state.cores[0];
                    self.agenda.plan(state.next_look, Event::Core(process));
                }
                return;
            }
            state.queue.pop_front().into_iter().for_each(|job| self.run_job(process, job));
        }
    }

    /// A job's effects are immediate, and what it sends leaves when it ends.
    fn run_job(&mut self, process: u32, job: Job) {
        self.job = Work::default();
        let sent_on = match job {
            Job::Serve(connection) => self.serve(process, connection),
            Job::Fanout => self.fan_out(process),
            Job::Answer(answer) => self.answer(answer.0, answer.1),
            Job::Client(client) => self.run_client(client),
            Job::Line(line) => self.read_line(line),
        };
        let connections = match &self.shared_host {
            Some(_) => self.connections.len() as u64,
            None => self.nodes[process as usize].running.as_ref().map_or(0, |node| node.session_count()),
        };
        let (now, state, job) = (self.agenda.now(), &mut self.processes[process as usize], &mut self.job);
        job[Unit::Turn] = 1.0;
        job[Unit::ColdTurn] = (1.0 - CACHED_CONNECTIONS / connections as f64).max(0.0);
        let idle = now - state.cores[state.last_free(now)];
        (job[Unit::Wake], job[Unit::ColdWake]) = (f64::from(idle > 0), (idle as f64 / 1e6).min(1.0));
        job[Unit::Packet] = f64::from(sent_on.is_some_and(|connection| {
            self.connections.get(connection as usize).is_some_and(|connection| connection.has_unsent())
        }));
        let cost = state.charge(job);
        let end = self
            .shared_host
            .as_mut()
            .map_or(now + cost, |host| host.run(now, cost, process as usize > self.nodes.len()));
        state.occupy(now, end);
        sent_on.into_iter().for_each(|connection| self.flush(connection, end));
    }
}
