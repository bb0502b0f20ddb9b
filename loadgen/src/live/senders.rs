//! The publishers and readers. They have their own thread, so a wave of pushes does not delay a send.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use confstorm_client::CallError;
use confstorm_client::live::Caller;
use confstorm_proto::{Request, Response};
use confstorm_wire::Clock;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::RunError;
use super::lane::{LagGauge, Lane};
use super::nodes::Nodes;
use super::recorder::Reporter;
use crate::dispatch::{Admission, WriteGate};
use crate::ledger::{Observation, Outcome, Sent, Timing};
use crate::plan::Plan;
use crate::scenario::{Load, Operation, Scenario};
use crate::schedule::Arrival;

/// Calls that are due and not yet picked up: room for the largest burst. Past it, a call is unsent.
const QUEUE: usize = 1_000_000;
/// Past this many unanswered calls, a read is unsent.
const MAX_CALLS_OUT: usize = 100_000;

pub struct Senders {
    pub lane: Lane,
    pub arrivals: mpsc::Sender<Arrival>,
    stop: oneshot::Sender<Duration>,
    task: JoinHandle<Timing>,
}

impl Senders {
    /// Returns once every connection is registered. `client_gauges` are those of the clients' threads.
    pub async fn start(
        scenario: &Scenario,
        plan: Arc<Plan>,
        nodes: &Nodes,
        clock: Clock,
        reporter: Reporter,
        client_gauges: Vec<Arc<LagGauge>>,
    ) -> Result<Self, RunError> {
        let lane = Lane::spawn("senders", clock)?;
        let pools: Vec<Pool> = {
            let _on_lane = lane.runtime.enter();
            let pool = |(_, _, load): (_, _, &Load)| Pool {
                callers: (0..load.connections)
                    .map(|index| Arc::new(nodes.caller(load.node, index as usize)))
                    .collect(),
                turn: 0,
            };
            scenario.loads().map(pool).collect()
        };
        for caller in pools.iter().flat_map(|pool| &pool.callers) {
            Nodes::await_connection(caller, "a publisher or reader").await?;
        }
        let gate = WriteGate::new(plan.key_count());
        let (gauge, calls, schedule_lag) = (lane.gauge.clone(), FuturesUnordered::new(), Timing::default());
        let sender = Sender { plan, clock, reporter, gauge, client_gauges, pools, gate, calls, schedule_lag };
        let ((arrivals, due), (stop, stopped)) = (mpsc::channel(QUEUE), oneshot::channel());
        let task = lane.runtime.spawn(sender.run(due, stopped));
        Ok(Self { lane, arrivals, stop, task })
    }

    /// Sends nothing more, waits up to `grace` for answers, and ends every call in the ledger. Returns
    /// how late the measured calls were picked up.
    pub async fn finish(self, grace: Duration) -> io::Result<Timing> {
        let _ = self.stop.send(grace);
        Ok(self.task.await?)
    }
}

/// One load's connections.
struct Pool {
    callers: Vec<Arc<Caller>>,
    turn: usize,
}

impl Pool {
    /// The next one that is connected, if any is.
    fn next_caller(&mut self) -> Arc<Caller> {
        for _ in 0..self.callers.len() {
            self.turn = (self.turn + 1) % self.callers.len();
            if self.callers[self.turn].is_connected() {
                break;
            }
        }
        self.callers[self.turn].clone()
    }
}

/// A call that has been picked up.
#[derive(Clone, Copy)]
struct Due {
    arrival: Arrival,
    picked_at: Duration,
    lateness_then: Duration,
}

struct Sender {
    plan: Arc<Plan>,
    clock: Clock,
    reporter: Reporter,
    gauge: Arc<LagGauge>,
    client_gauges: Vec<Arc<LagGauge>>,
    pools: Vec<Pool>,
    gate: WriteGate<Due>,
    calls: FuturesUnordered<BoxFuture<'static, (Due, Result<Response, CallError>)>>,
    schedule_lag: Timing,
}

impl Sender {
    async fn run(
        mut self,
        mut due: mpsc::Receiver<Arrival>,
        mut stopped: oneshot::Receiver<Duration>,
    ) -> Timing {
        let grace = loop {
            tokio::select! {
                biased;
                grace = &mut stopped => break grace.unwrap_or_default(),
                Some((call, result)) = self.calls.next() => self.answered(call, &result),
                Some(arrival) = due.recv() => self.pick_up(arrival),
            }
        };
        due.close();
        let at = self.clock.now();
        let unsent =
            self.gate.abandon().map(|call| call.arrival).chain(std::iter::from_fn(|| due.try_recv().ok()));
        unsent.for_each(|arrival| self.reporter.report(Observation::Unsent { arrival, at }));
        let _ = tokio::time::timeout(grace, self.collect_answers()).await;
        self.pools.iter().flat_map(|pool| &pool.callers).for_each(|caller| caller.close());
        self.collect_answers().await;
        self.schedule_lag
    }

    async fn collect_answers(&mut self) {
        while let Some((call, result)) = self.calls.next().await {
            self.answered(call, &result);
        }
    }

    fn pick_up(&mut self, arrival: Arrival) {
        let now = self.clock.now();
        self.gauge.took_up(arrival.planned, now);
        let call = Due { arrival, picked_at: now, lateness_then: self.gauge.lateness(now) };
        if arrival.measured {
            self.schedule_lag.record(now.saturating_sub(arrival.planned));
        }
        let unsent = Observation::Unsent { arrival, at: now };
        match arrival.operation {
            Operation::Read if self.calls.len() < MAX_CALLS_OUT => {
                self.send(call, self.plan.query(arrival.key))
            }
            Operation::Read => self.reporter.report(unsent),
            Operation::Publish => match self.gate.admit(arrival.key, call) {
                Admission::Send(call, sequence) => self.publish(call, sequence, now),
                Admission::Waits => {}
                Admission::Full(_) => self.reporter.report(unsent),
            },
        }
    }

    fn publish(&mut self, call: Due, sequence: u32, admitted_at: Duration) {
        let request = self.plan.publish(call.arrival.key, sequence);
        let at = self.clock.now();
        self.reporter.report(Observation::Sent(Box::new(Sent {
            arrival: call.arrival,
            sequence,
            at,
            key_wait: admitted_at - call.picked_at,
            lag: self.lag(&call, at),
            lateness: self.client_gauges.iter().map(|gauge| gauge.lateness(at)).collect(),
        })));
        self.send(call, request);
    }

    fn send(&mut self, call: Due, request: Request) {
        let caller = self.pools[call.arrival.load as usize].next_caller();
        self.calls.push(Box::pin(async move { (call, caller.call(request).await) }));
    }

    fn answered(&mut self, call: Due, result: &Result<Response, CallError>) {
        let (at, arrival) = (self.clock.now(), call.arrival);
        let (key, lag) = (arrival.key, self.lag(&call, at));
        match arrival.operation {
            Operation::Read => {
                let seen = match result {
                    Ok(Response::Config(document)) => Some(self.plan.identify(key, Some(document))),
                    _ => None,
                };
                let outcome = Outcome::of(result, |_| seen.is_some());
                self.reporter.report(Observation::Read { arrival, at, outcome, seen, lag });
            }
            Operation::Publish => {
                let outcome = Outcome::of(result, |response| *response == Response::Published);
                self.reporter.report(Observation::Answered { key, at, outcome, lag });
                if let Some((next, sequence)) = self.gate.release(key) {
                    self.publish(next, sequence, at);
                }
            }
        }
    }

    /// How much of the time since the call was planned the generator was late.
    fn lag(&self, call: &Due, now: Duration) -> Duration {
        call.picked_at.saturating_sub(call.arrival.planned)
            + self.gauge.lateness(now).saturating_sub(call.lateness_then)
    }
}
