//! A node's one thread that commits and loads, and the database's answers to it.

use std::fmt;

use confstorm_core::{
    Batch, Commit, Job as StoreJob, Load, Replication, Revision, Update, Write, WriteError,
};
use confstorm_loadgen::scenario::{Cut, Link};
use confstorm_proto::Response;
use rand::RngExt;

use crate::agenda::{Event, NEVER, Nanos, Timer, nanos};
use crate::cpu::Job;
use crate::database::Transaction;
use crate::message::content_bytes;
use crate::network::{Call, Stage};
use crate::work::{Unit, Work};
use crate::world::World;

/// How long a node waits for a database that says nothing.
const DATABASE_TIMEOUT: Nanos = 5_000_000_000;

/// Who waits for a write.
pub struct Writer(Call, Box<dyn FnOnce(Result<(), WriteError>) -> Response>);

pub enum Writing {
    Idle,
    AwaitingLock(Batch),
    Committing,
    /// The outcome is settled, and the node learns it at this time.
    Ending(Nanos, Outcome),
}

pub enum Outcome {
    Loaded(Load, Option<Update>),
    Committed(Result<Commit, WriteError>),
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Loaded(..)) { "loads" } else { "commits" })
    }
}

impl World {
    pub(super) fn submit(&mut self, node: u32, call: Call, write: Write) {
        let (running, refuse) = (self.nodes[node as usize].up(), write.responder());
        let writer = Writer(call, Box::new(write.responder()));
        match running.health.takes_writes().and_then(|()| running.core.submit(writer, write)) {
            Ok(()) => self.run_writer(node),
            refusal => _ = self.answer(call, refuse(refusal)),
        }
    }

    pub fn run_writer(&mut self, node: u32) {
        let (now, time) = (self.agenda.now(), self.agenda.time());
        while let Some(running) = self.awake(node) {
            let (next, waits) = match std::mem::replace(&mut running.writing, Writing::Idle) {
                Writing::Idle => match running.core.next_job(time) {
                    Some(StoreJob::Load(load)) => (self.load(node, load), true),
                    Some(StoreJob::Commit(batch)) => (Writing::AwaitingLock(batch), false),
                    None => (Writing::Idle, true),
                },
                Writing::AwaitingLock(batch) => (self.begin_commit(node, batch), true),
                Writing::Ending(at, outcome) if at <= now => {
                    self.apply(node, outcome);
                    (Writing::Idle, false)
                }
                busy => (busy, true),
            };
            self.nodes[node as usize].up().writing = next;
            if waits {
                self.let_in(node, 0);
                self.start_fanouts(node);
                return self.set_writer_timer(node);
            }
        }
    }

    /// For the poll of the database, a notify window, and connections that have waited long enough.
    pub(super) fn set_writer_timer(&mut self, node: u32) {
        let running = self.nodes[node as usize].up();
        let replication =
            running.core.replication.as_ref().filter(|_| matches!(running.writing, Writing::Idle));
        let deadlines =
            replication.map(Replication::load_deadline).into_iter().chain(running.core.deadline());
        let deadline = deadlines.map(nanos).chain(running.catching_up.front().map(|waiter| waiter.1)).min();
        self.agenda.set(Timer::Load, node, deadline.unwrap_or(NEVER));
    }

    /// How long a call to the database takes to fail, if it does.
    fn failure_of(&self, node: u32) -> Option<Nanos> {
        let cut = self.cut_of(Link::Database { from: node as usize })?;
        Some(if cut == Cut::Silent { DATABASE_TIMEOUT } else { 2 * self.links.delay })
    }

    fn end_in(&mut self, node: u32, wait: Nanos, outcome: Outcome) -> Writing {
        self.agenda.plan(self.agenda.now() + wait, Event::Writer(node));
        Writing::Ending(self.agenda.now() + wait, outcome)
    }

    /// Work on a thread of its own, which waits in no queue. Returns how long it takes.
    pub(super) fn work_aside(&mut self, node: u32, work: &[(Unit, f64)]) -> Nanos {
        let mut done = Work::default();
        work.iter().for_each(|&(unit, count)| done[unit] += count);
        let (now, cost) = (self.agenda.now(), self.processes[node as usize].charge(&done));
        self.shared_host.as_mut().map_or(cost, |host| host.run(now, cost, false) - now)
    }

    fn load(&mut self, node: u32, load: Load) -> Writing {
        if let Some(wait) = self.failure_of(node) {
            return self.end_in(node, wait, Outcome::Loaded(load, None));
        }
        let running = self.nodes[node as usize].up();
        let is_first = !running.has_loaded;
        let changes =
            self.database.changes_above(if is_first { Revision(0) } else { running.core.applied() });
        let took = self.work_aside(node, &[(Unit::Load, 1.0), (Unit::Row, changes.len() as f64)]);
        let found =
            if is_first { Update::Everything(self.database.head, changes) } else { Update::Since(changes) };
        self.end_in(node, took + 2 * self.links.delay, Outcome::Loaded(load, Some(found)))
    }

    fn begin_commit(&mut self, node: u32, batch: Batch) -> Writing {
        let failure = self.failure_of(node);
        let running = self.nodes[node as usize].up();
        if let Err(refusal) = running.health.takes_writes() {
            return self.end_in(node, 0, Outcome::Committed(Err(refusal)));
        } else if let Some(wait) = failure {
            let error = WriteError::NotStored("the database did not answer".into());
            return self.end_in(node, wait, Outcome::Committed(Err(error)));
        } else if self.database.open.is_some() {
            return Writing::AwaitingLock(batch);
        }
        let (missed, epoch_ms) =
            (self.database.changes_above(batch.applied), self.agenda.time().as_millis() as i64);
        let commit = Commit::plan(&running.table, self.database.head, missed, &batch.writes, epoch_ms);
        let (rows, bytes) =
            (batch.writes.len() + commit.missed.len(), batch.writes.iter().map(content_bytes).sum::<usize>());
        let took = self.work_aside(
            node,
            &[(Unit::Commit, 1.0), (Unit::Row, rows as f64), (Unit::Kib, bytes as f64 / 1024.0)],
        );
        let sync = self.database.rng.random_range(self.commit_time * 3 / 4..=self.commit_time * 5 / 4);
        self.agenda.plan(self.agenda.now() + took + sync, Event::Database);
        self.database.open = Some(Transaction { node, orphaned: false, commit });
        Writing::Committing
    }

    /// A commit whose node has died or lost the database may have landed, or not.
    pub fn end_transaction(&mut self) {
        let Some(Transaction { node, orphaned, commit }) = self.database.open.take() else { return };
        let failure = self.failure_of(node);
        if !orphaned && failure.is_none() || self.database.rng.random() {
            self.database.store(&commit);
        }
        if !orphaned {
            let result = failure
                .map_or(Ok(commit), |_| Err(WriteError::Unknown("the database did not answer".into())));
            self.nodes[node as usize].up().writing =
                self.end_in(node, failure.unwrap_or(0), Outcome::Committed(result));
        }
        let count = self.nodes.len() as u32;
        for next in (1..count).map(|step| (node + step) % count).chain([node]) {
            if self.awake(next).is_some_and(|next| matches!(next.writing, Writing::AwaitingLock(_))) {
                self.run_writer(next);
            }
        }
    }

    fn apply(&mut self, node: u32, outcome: Outcome) {
        let now = self.agenda.time();
        self.trace_changes(node, &outcome);
        let running = self.nodes[node as usize].up();
        match outcome {
            Outcome::Loaded(load, found) => {
                let succeeded = found.is_some();
                if let Some(update) = found {
                    running.core.loaded(now, &running.table, update);
                    running.health.has_configs.set(true);
                    running.has_loaded = true;
                }
                running.health.database_down.set(!succeeded);
                running.core.load_ended(now, &running.table, load, succeeded);
                self.let_in(node, load.number);
            }
            Outcome::Committed(result) => {
                for (Writer(call, respond), answer) in running.core.committed(now, &running.table, result) {
                    self.enqueue(node, Job::Answer(Box::new((call, respond(answer)))));
                }
                self.do_chores(node);
            }
        }
    }

    fn trace_changes(&mut self, node: u32, outcome: &Outcome) {
        let changes: Vec<_> = match outcome {
            _ if self.tracer.is_none() => return,
            Outcome::Loaded(_, Some(Update::Since(changes) | Update::Everything(_, changes))) => {
                changes.iter().collect()
            }
            Outcome::Committed(Ok(commit)) => {
                commit.missed.iter().chain(commit.outcomes.iter().flatten().flatten()).collect()
            }
            _ => return,
        };
        for change in changes {
            self.trace_key(&change.key, format_args!("node {node} {outcome} revision {}", change.revision.0));
        }
    }

    /// Goes on with the connections whose load has ended, or that have waited long enough.
    fn let_in(&mut self, node: u32, loads_ended: u64) {
        let now = self.agenda.now();
        let is_over = |(load, until, _): &mut (u64, Nanos, _)| *load <= loads_ended || *until <= now;
        while let Some((.., id)) = self.nodes[node as usize].up().catching_up.pop_front_if(is_over) {
            if let Some(slot) = self.find(id) {
                self.connections[slot as usize].stage = Stage::CaughtUp;
                self.serve_soon(slot);
            }
        }
    }
}
