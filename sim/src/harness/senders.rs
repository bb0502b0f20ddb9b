//! The calls that the harness makes: planned publishes and reads, and the conductor's untimed ones.

use std::collections::{BTreeMap, VecDeque};
use std::iter::Peekable;
use std::sync::Arc;
use std::time::Duration;

use confstorm_client::{CallError, CallId, Input};
use confstorm_loadgen::dispatch::{self, Dispatcher, Due, Surroundings};
use confstorm_loadgen::ledger::{Ledger, Observation, Planned};
use confstorm_loadgen::plan::Plan;
use confstorm_loadgen::scenario::{Operation, Protocol, Scenario};
use confstorm_loadgen::schedule::Schedule;
use confstorm_proto::{Request, Response};
use futures_channel::oneshot;

use crate::agenda::{Event, NEVER, Nanos, nanos};
use crate::lines::{Line, User};
use crate::message::Up;
use crate::work::Unit;
use crate::world::World;

pub type Answer = Result<Response, CallError>;

pub struct Senders {
    dispatcher: Dispatcher,
    /// By load.
    pools: Vec<Pool>,
    schedule: Option<Peekable<Schedule>>,
    pub(super) planned: Planned,
    /// By token, oldest first. An HTTP call has its line, once it has one.
    timed: BTreeMap<u64, (Due, Option<u32>)>,
    untimed: BTreeMap<u64, oneshot::Sender<Answer>>,
    last_token: u64,
    last_send: Nanos,
    /// They are taken after each event, since one may lead to another without end.
    pub answers: VecDeque<(u64, Answer)>,
}

enum Pool {
    Grpc {
        callers: Vec<u32>,
        turn: usize,
    },
    /// A call waits for an idle line.
    Http {
        idle: VecDeque<u32>,
        waiting: VecDeque<(u64, Request)>,
    },
}

struct Books<'a>(Duration, &'a mut Option<Ledger>);

impl Surroundings for Books<'_> {
    fn now(&self) -> Duration {
        self.0
    }

    fn report(&mut self, observation: Observation) {
        if let Some(ledger) = self.1 {
            ledger.record(observation);
        }
    }
}

impl Senders {
    pub fn new(plan: Arc<Plan>) -> Self {
        Self {
            dispatcher: Dispatcher::new(plan),
            pools: Vec::new(),
            schedule: None,
            planned: Planned::default(),
            timed: BTreeMap::new(),
            untimed: BTreeMap::new(),
            last_token: 0,
            last_send: NEVER,
            answers: VecDeque::new(),
        }
    }

    /// When the oldest unanswered read was planned.
    pub(super) fn oldest_read(&self) -> Option<Duration> {
        let mut arrivals = self.timed.values().map(|(call, _)| call.arrival);
        arrivals.find(|arrival| arrival.operation == Operation::Read).map(|arrival| arrival.planned)
    }

    fn next_token(&mut self) -> u64 {
        self.last_token += 1;
        self.last_token
    }
}

impl World {
    pub(super) fn start_senders(&mut self, scenario: &Scenario) {
        for (_, _, load) in scenario.loads() {
            let (servers, turns) = (load.node.map_or(self.nodes.len(), |_| 1), 0..load.connections as usize);
            let pool = match load.protocol {
                Protocol::Grpc => {
                    let now = self.agenda.time();
                    let callers =
                        turns.map(|turn| self.add_caller(dispatch::caller(turn, servers, now), load.node));
                    Pool::Grpc { callers: callers.collect(), turn: 0 }
                }
                Protocol::Http => {
                    let first = self.lines.len() as u32;
                    let line =
                        |turn| Line::new(User::Load, load.node.unwrap_or((turn % servers) as u32), NEVER);
                    self.lines.extend(turns.map(line));
                    Pool::Http { idle: (first..self.lines.len() as u32).collect(), waiting: VecDeque::new() }
                }
            };
            self.senders.pools.push(pool);
        }
    }

    /// The first load that has a connection which is not up.
    pub(super) fn unready_load(&self) -> Option<usize> {
        self.senders.pools.iter().position(|pool| {
            matches!(pool, Pool::Grpc { callers, .. } if !callers.iter().all(|&it| self.clients.is_ready(it)))
        })
    }

    pub(super) fn follow(&mut self, schedule: Schedule) {
        (self.senders.schedule, self.senders.planned) = (Some(schedule.peekable()), Planned::default());
        self.agenda.plan(0, Event::Arrival);
    }

    pub fn release_arrivals(&mut self) {
        let now = self.agenda.time();
        while let Some(schedule) = &mut self.senders.schedule {
            let Some(arrival) = schedule.next_if(|arrival| arrival.planned <= now) else {
                return schedule
                    .peek()
                    .into_iter()
                    .for_each(|next| self.agenda.plan(nanos(next.planned), Event::Arrival));
            };
            self.senders.planned.count(arrival.operation);
            let call = self.senders.dispatcher.pick_up(&mut Books(now, &mut self.ledger), arrival);
            call.into_iter().for_each(|(call, request)| self.send_timed(call, request));
        }
    }

    fn send_timed(&mut self, call: Due, request: Request) {
        let (token, load) = (self.senders.next_token(), call.arrival.load as usize);
        self.senders.timed.insert(token, (call, None));
        match &mut self.senders.pools[load] {
            Pool::Grpc { callers, turn } => {
                let caller = callers
                    [dispatch::take_turn(turn, callers.len(), |next| self.clients.is_ready(callers[next]))];
                self.tell(caller, Input::Call { token, request });
            }
            Pool::Http { waiting, .. } => {
                waiting.push_back((token, request));
                self.use_idle_line(load, None);
            }
        }
    }

    fn use_idle_line(&mut self, load: usize, freed: Option<u32>) {
        let Pool::Http { idle, waiting } = &mut self.senders.pools[load] else { return };
        idle.extend(freed);
        if let Some((line, (token, request))) =
            idle.pop_front_if(|_| !waiting.is_empty()).and_then(|line| Some((line, waiting.pop_front()?)))
        {
            self.senders.timed.entry(token).and_modify(|call| call.1 = Some(line));
            self.job = Default::default();
            self.send_on_line(
                line,
                token,
                Up::Request { call: Some(CallId::Application(token)), request, origin: None },
            );
            self.charge_senders();
        }
    }

    /// Counts what the generator has just sent of its own accord. The calls of a burst share their packets.
    pub(super) fn charge_senders(&mut self) {
        if let Some(process) = self.senders_process() {
            let is_first =
                std::mem::replace(&mut self.senders.last_send, self.agenda.now()) != self.agenda.now();
            [Unit::Packet, Unit::ColdWake].into_iter().for_each(|unit| self.job[unit] += f64::from(is_first));
            self.processes[process as usize].charge(&self.job);
        }
    }

    pub(super) fn send_untimed(
        &mut self,
        node: u32,
        message: impl FnOnce(CallId) -> Up,
    ) -> oneshot::Receiver<Answer> {
        let (token, (answer, answered)) = (self.senders.next_token(), oneshot::channel());
        self.senders.untimed.insert(token, answer);
        self.send_on_line(node, token, message(CallId::Application(token)));
        answered
    }

    pub fn take_answers(&mut self) {
        while let Some((token, answer)) = self.senders.answers.pop_front() {
            if let Some((call, line)) = self.senders.timed.remove(&token) {
                self.use_idle_line(call.arrival.load as usize, line);
                let books = &mut Books(self.agenda.time(), &mut self.ledger);
                let next = self.senders.dispatcher.answered(books, call, &answer);
                next.into_iter().for_each(|(call, request)| self.send_timed(call, request));
            } else if let Some(caller) = self.senders.untimed.remove(&token) {
                // The conductor may have stopped waiting.
                let _ = caller.send(answer);
            }
        }
    }

    /// Sends nothing more, and ends every call in the ledger.
    pub(super) fn stop_senders(&mut self) {
        let (senders, books) = (&mut self.senders, &mut Books(self.agenda.time(), &mut self.ledger));
        senders.dispatcher.abandon(books);
        std::mem::take(&mut senders.timed)
            .into_values()
            .for_each(|(call, _)| senders.dispatcher.give_up(books, call));
        (senders.schedule, senders.pools) = (None, Vec::new());
    }
}
