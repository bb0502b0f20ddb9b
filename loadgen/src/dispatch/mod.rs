//! Turns the calls that come due into requests, and their answers into observations.

mod write_gate;

use std::sync::Arc;
use std::time::Duration;

use confstorm_client::{CallError, Client, Profile};
use confstorm_proto::{Request, Response};

use crate::ledger::{Observation, Outcome, Sent};
use crate::plan::Plan;
use crate::scenario::Operation;
use crate::schedule::Arrival;
use write_gate::{Admission, WriteGate};

/// Past this many unanswered calls, a read is unsent.
const MAX_CALLS_OUT: usize = 100_000;

/// The clock, the ledger and the generator's view of itself. A generator that cannot be late keeps the defaults.
pub trait Surroundings {
    fn now(&self) -> Duration;

    fn report(&mut self, observation: Observation);

    /// How long the senders have been running late in all.
    fn lateness(&self, _now: Duration) -> Duration {
        Duration::ZERO
    }

    /// The same for each thread of clients.
    fn client_lateness(&self, _now: Duration) -> Box<[Duration]> {
        Box::default()
    }
}

/// A call that has been picked up.
#[derive(Debug, Clone, Copy)]
pub struct Due {
    pub arrival: Arrival,
    picked_at: Duration,
    lateness_then: Duration,
}

impl Due {
    /// How much of the time since it was planned the generator was late.
    fn lag(&self, around: &impl Surroundings, now: Duration) -> Duration {
        self.picked_at.saturating_sub(self.arrival.planned)
            + around.lateness(now).saturating_sub(self.lateness_then)
    }
}

/// The driver sends each request that this returns, and brings back how it ended.
#[derive(Debug)]
pub struct Dispatcher {
    plan: Arc<Plan>,
    gate: WriteGate<Due>,
    calls_out: usize,
}

/// The machine of one of a load's gRPC connections. They take the servers in turn.
pub fn caller(turn: usize, servers: usize, start: Duration) -> Client {
    Client::new(Arc::new(Profile::java()), servers, turn % servers, turn as u64, start)
}

/// Moves `turn` on to a load's next connection that is up, if any is.
pub fn take_turn(turn: &mut usize, connections: usize, is_up: impl Fn(usize) -> bool) -> usize {
    let mut next = (1..=connections).map(|step| (*turn + step) % connections);
    *turn = next.find(|&next| is_up(next)).unwrap_or(*turn);
    *turn
}

impl Dispatcher {
    pub fn new(plan: Arc<Plan>) -> Self {
        Self { gate: WriteGate::new(plan.key_count()), plan, calls_out: 0 }
    }

    pub fn pick_up(&mut self, around: &mut impl Surroundings, arrival: Arrival) -> Option<(Due, Request)> {
        let now = around.now();
        let call = Due { arrival, picked_at: now, lateness_then: around.lateness(now) };
        match arrival.operation {
            Operation::Read if self.calls_out < MAX_CALLS_OUT => {
                self.calls_out += 1;
                return Some((call, self.plan.query(arrival.key)));
            }
            Operation::Read => {}
            Operation::Publish => match self.gate.admit(arrival.key, call) {
                Admission::Send(call, sequence) => return Some(self.publish(around, call, sequence, now)),
                Admission::Waits => return None,
                Admission::Full(_) => {}
            },
        }
        around.report(Observation::Unsent { arrival, at: now });
        None
    }

    /// Returns the write that was waiting for this one.
    pub fn answered(
        &mut self,
        around: &mut impl Surroundings,
        call: Due,
        result: &Result<Response, CallError>,
    ) -> Option<(Due, Request)> {
        self.calls_out -= 1;
        let (at, arrival) = (around.now(), call.arrival);
        let (key, lag) = (arrival.key, call.lag(around, at));
        if arrival.operation == Operation::Publish {
            let outcome = Outcome::of(result, |response| *response == Response::Published);
            around.report(Observation::Answered { key, at, outcome, lag });
            return self.gate.release(key).map(|(next, sequence)| self.publish(around, next, sequence, at));
        }
        let seen = match result {
            Ok(Response::Config(document)) => Some(self.plan.identify(key, Some(document.content.text()))),
            _ => None,
        };
        let outcome = Outcome::of(result, |_| seen.is_some());
        around.report(Observation::Read { arrival, at, outcome, seen, lag });
        None
    }

    /// The writes that still wait for their keys are never sent.
    pub fn abandon(&mut self, around: &mut impl Surroundings) {
        let at = around.now();
        self.gate.abandon().for_each(|call| around.report(Observation::Unsent { arrival: call.arrival, at }));
    }

    /// Ends a call that is still out. Call [`Self::abandon`] first.
    pub fn give_up(&mut self, around: &mut impl Surroundings, call: Due) {
        self.answered(around, call, &Err(CallError::lost("no answer came")));
    }

    fn publish(
        &mut self,
        around: &mut impl Surroundings,
        call: Due,
        sequence: u32,
        admitted_at: Duration,
    ) -> (Due, Request) {
        self.calls_out += 1;
        let request = self.plan.publish(call.arrival.key, sequence);
        let at = around.now();
        around.report(Observation::Sent(Box::new(Sent {
            arrival: call.arrival,
            sequence,
            at,
            key_wait: admitted_at - call.picked_at,
            lag: call.lag(around, at),
            lateness: around.client_lateness(at),
        })));
        (call, request)
    }
}
