//! The publishers and readers. They have their own thread, so a wave of pushes does not delay a send.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use confstorm_client::CallError;
use confstorm_proto::{Request, Response};
use confstorm_wire::Clock;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::RunError;
use super::lane::{LagGauge, Lane};
use super::nodes::Nodes;
use super::pool::Pool;
use super::recorder::Reporter;
use crate::dispatch::{Admission, WriteGate};
use crate::ledger::{Observation, Outcome, Sent, Timing};
use crate::plan::Plan;
use crate::scenario::{Operation, Scenario};
use crate::schedule::Arrival;

/// Calls that are due and not yet picked up: room for the largest burst. Past it, a call is unsent.
const QUEUE: usize = 1_000_000;
/// Past this many unanswered calls, a read is unsent.
const MAX_CALLS_OUT: usize = 100_000;

pub struct Senders {
    pub lane: Lane,
    pub arrivals: mpsc::Sender<Arrival>,
    stop: oneshot::Sender<Duration>,
    task: JoinHandle<Finished>,
}

pub struct Finished {
    /// How late the measured calls were picked up.
    pub schedule_lag: Timing,
    /// Whether a publish was left unanswered, and so may still land.
    pub left_writes: bool,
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
        let mut pools = Vec::new();
        for (operation, name, load) in scenario.loads() {
            let (load, servers) = (load.clone(), nodes.all.clone());
            let pool = lane.runtime.spawn(async move { Pool::connect(&load, &servers, clock).await }).await;
            let failed =
                |reason| RunError(format!("{}.{name} could not connect: {reason}", operation.table()));
            pools.push(pool.map_err(io::Error::from)?.map_err(failed)?);
        }
        let patience = scenario.abort.latency.map(|limit| limit.0);
        let gate = WriteGate::new(plan.key_count());
        let (gauge, calls, schedule_lag) = (lane.gauge.clone(), FuturesUnordered::new(), Timing::default());
        let sender = Sender {
            plan,
            clock,
            reporter,
            gauge,
            client_gauges,
            pools,
            gate,
            calls,
            schedule_lag,
            patience,
        };
        let ((arrivals, due), (stop, stopped)) = (mpsc::channel(QUEUE), oneshot::channel());
        let task = lane.runtime.spawn(sender.run(due, stopped));
        Ok(Self { lane, arrivals, stop, task })
    }

    /// Sends nothing more, waits up to `grace` for answers, and ends every call in the ledger.
    pub async fn finish(self, grace: Duration) -> io::Result<Finished> {
        let _ = self.stop.send(grace);
        Ok(self.task.await?)
    }
}

/// A call that has been picked up.
#[derive(Clone, Copy)]
struct Due {
    arrival: Arrival,
    picked_at: Duration,
    lateness_then: Duration,
}

/// A call that is out.
struct Pending(Due, BoxFuture<'static, Result<Response, CallError>>);

impl Future for Pending {
    type Output = (Due, Result<Response, CallError>);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.1.poll_unpin(cx).map(|result| (self.0, result))
    }
}

struct Sender {
    plan: Arc<Plan>,
    clock: Clock,
    reporter: Reporter,
    gauge: Arc<LagGauge>,
    client_gauges: Vec<Arc<LagGauge>>,
    pools: Vec<Pool>,
    gate: WriteGate<Due>,
    calls: FuturesUnordered<Pending>,
    schedule_lag: Timing,
    /// The abort rule's limit on latency.
    patience: Option<Duration>,
}

impl Sender {
    async fn run(
        mut self,
        mut due: mpsc::Receiver<Arrival>,
        mut stopped: oneshot::Receiver<Duration>,
    ) -> Finished {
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
        // Without a grace the queue stays as it is, so that the wait of its calls is in the latency.
        if !grace.is_zero() {
            self.pools.iter().for_each(Pool::close);
            let _ = tokio::time::timeout(grace, self.collect_answers()).await;
        }
        let left_writes =
            self.calls.iter().any(|Pending(call, _)| call.arrival.operation == Operation::Publish);
        for Pending(call, _) in std::mem::take(&mut self.calls) {
            self.answered(call, &Err(CallError::lost("no answer came")));
        }
        Finished { schedule_lag: self.schedule_lag, left_writes }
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
        let mut answer = self.pools[call.arrival.load as usize].call(request);
        // The ledger knows of the writes that are out, and not of the reads.
        if let Some(patience) = self.patience.filter(|_| call.arrival.operation == Operation::Read) {
            let (planned, clock, reporter) = (call.arrival.planned, self.clock, self.reporter.clone());
            answer = Box::pin(async move {
                if let Ok(result) =
                    tokio::time::timeout_at(clock.instant(planned + patience).into(), &mut answer).await
                {
                    return result;
                }
                reporter.report(Observation::Overdue { waited: clock.now() - planned });
                answer.await
            });
        }
        self.calls.push(Pending(call, answer));
    }

    fn answered(&mut self, call: Due, result: &Result<Response, CallError>) {
        let (at, arrival) = (self.clock.now(), call.arrival);
        let (key, lag) = (arrival.key, self.lag(&call, at));
        match arrival.operation {
            Operation::Read => {
                let seen = match result {
                    Ok(Response::Config(document)) => {
                        Some(self.plan.identify(key, Some(document.content.text())))
                    }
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
