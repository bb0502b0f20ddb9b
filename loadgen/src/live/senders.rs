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

use super::lane::{LagGauge, Lane};
use super::nodes::Nodes;
use super::pool::Pool;
use super::recorder::Reporter;
use crate::conduct::RunError;
use crate::dispatch::{Dispatcher, Due, Surroundings};
use crate::ledger::{Observation, Timing};
use crate::plan::Plan;
use crate::scenario::{Operation, Scenario};
use crate::schedule::Arrival;

/// Calls that are due and not yet picked up: room for the largest burst. Past it, a call is unsent.
const QUEUE: usize = 1_000_000;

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
        let sender = Sender {
            dispatcher: Dispatcher::new(plan),
            thread: Thread { clock, reporter, gauge: lane.gauge.clone(), client_gauges },
            pools,
            calls: FuturesUnordered::new(),
            schedule_lag: Timing::default(),
            patience: scenario.abort.latency.map(|limit| limit.0),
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

/// A call that is out.
struct Pending(Due, BoxFuture<'static, Result<Response, CallError>>);

impl Future for Pending {
    type Output = (Due, Result<Response, CallError>);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.1.poll_unpin(cx).map(|result| (self.0, result))
    }
}

struct Thread {
    clock: Clock,
    reporter: Reporter,
    gauge: Arc<LagGauge>,
    client_gauges: Vec<Arc<LagGauge>>,
}

impl Surroundings for Thread {
    fn now(&self) -> Duration {
        self.clock.now()
    }

    fn report(&mut self, observation: Observation) {
        self.reporter.report(observation);
    }

    fn lateness(&self, now: Duration) -> Duration {
        self.gauge.lateness(now)
    }

    fn client_lateness(&self, now: Duration) -> Box<[Duration]> {
        self.client_gauges.iter().map(|gauge| gauge.lateness(now)).collect()
    }
}

struct Sender {
    dispatcher: Dispatcher,
    thread: Thread,
    pools: Vec<Pool>,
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
        self.dispatcher.abandon(&mut self.thread);
        while let Ok(arrival) = due.try_recv() {
            self.thread.report(Observation::Unsent { arrival, at: self.thread.now() });
        }
        // Without a grace the queue stays as it is, so that the wait of its calls is in the latency.
        if !grace.is_zero() {
            self.pools.iter().for_each(Pool::close);
            let _ = tokio::time::timeout(grace, self.collect_answers()).await;
        }
        let left_writes =
            self.calls.iter().any(|Pending(call, _)| call.arrival.operation == Operation::Publish);
        for Pending(call, _) in std::mem::take(&mut self.calls) {
            self.dispatcher.give_up(&mut self.thread, call);
        }
        Finished { schedule_lag: self.schedule_lag, left_writes }
    }

    async fn collect_answers(&mut self) {
        while let Some((call, result)) = self.calls.next().await {
            self.answered(call, &result);
        }
    }

    fn pick_up(&mut self, arrival: Arrival) {
        let now = self.thread.now();
        self.thread.gauge.took_up(arrival.planned, now);
        if arrival.measured {
            self.schedule_lag.record(now.saturating_sub(arrival.planned));
        }
        if let Some((call, request)) = self.dispatcher.pick_up(&mut self.thread, arrival) {
            self.send(call, request);
        }
    }

    fn send(&mut self, call: Due, request: Request) {
        let mut answer = self.pools[call.arrival.load as usize].call(request);
        // The ledger knows of the writes that are out, and not of the reads.
        if let Some(patience) = self.patience.filter(|_| call.arrival.operation == Operation::Read) {
            let (planned, clock, reporter) =
                (call.arrival.planned, self.thread.clock, self.thread.reporter.clone());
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
        if let Some((next, request)) = self.dispatcher.answered(&mut self.thread, call, result) {
            self.send(next, request);
        }
    }
}
