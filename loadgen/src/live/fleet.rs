//! The listening clients, spread over their threads.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use confstorm_client::live::{Host, ServerList, drive};
use confstorm_client::{Event, Input};
use confstorm_wire::Clock;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;

use super::lane::{LagGauge, Lane};
use super::recorder::Reporter;
use crate::ledger::{LEFT_BY_PLAN, Lateness};
use crate::plan::Plan;
use crate::subscriber::Subscriber;

pub struct Fleet {
    pub lanes: Vec<Lane>,
    flaky: watch::Sender<bool>,
}

/// What the clients of one thread share.
struct Shared {
    plan: Arc<Plan>,
    reporter: Reporter,
    flaky: watch::Receiver<bool>,
    thread: usize,
    gauge: Arc<LagGauge>,
}

impl Fleet {
    /// Clients begin to connect at once, at their fleets' rates, taking the servers in turn.
    pub fn start(
        plan: &Arc<Plan>,
        threads: usize,
        servers: &Arc<ServerList>,
        clock: Clock,
        reporter: &Reporter,
    ) -> io::Result<Self> {
        let lanes = (0..threads).map(|_| Lane::spawn("clients", clock)).collect::<io::Result<Vec<_>>>()?;
        let (flaky, started) = (watch::Sender::new(false), clock.now());
        for (thread, lane) in lanes.iter().enumerate() {
            let (plan, reporter, flaky, gauge) =
                (plan.clone(), reporter.clone(), flaky.subscribe(), lane.gauge.clone());
            let shared = Arc::new(Shared { plan, reporter, flaky, thread, gauge });
            let servers = servers.clone();
            lane.runtime.spawn(async move {
                for index in (thread..shared.plan.members.len()).step_by(threads) {
                    let member = &shared.plan.members[index];
                    let (mut subscriber, client) =
                        Subscriber::new(&shared.plan, index, servers.count(), started);
                    let departures = member.fleet.reconnects_every.map(|period| {
                        departures(subscriber.first_departure(period.0), period.0, shared.flaky.clone())
                    });
                    let host = Application { shared: shared.clone(), subscriber, departures };
                    let driven = drive(client, servers.clone(), clock, host);
                    match member.fleet.reads_every {
                        Some(period) => tokio::spawn(slowly(driven, period.0, shared.flaky.clone())),
                        None => tokio::spawn(driven),
                    };
                    tokio::task::consume_budget().await;
                }
            });
        }
        Ok(Self { lanes, flaky })
    }

    /// Turns `drop_acks`, `reads_every` and `reconnects_every` on or off.
    pub fn set_flaky(&self, flaky: bool) {
        self.flaky.send_replace(flaky);
    }
}

/// While the fleet is flaky, the client gets one turn a period.
async fn slowly(driven: impl Future<Output = ()>, period: Duration, mut flaky: watch::Receiver<bool>) {
    let mut driven = std::pin::pin!(driven);
    let mut until = async |wanted: bool| flaky.wait_for(|&flaky| flaky == wanted).await.is_ok();
    tokio::select! {
        () = &mut driven => return,
        _ = until(true) => {}
    }
    while tokio::time::timeout(period, until(false)).await.is_err() {
        std::future::poll_fn(|cx| Poll::Ready(driven.poll_unpin(cx).is_ready())).await;
    }
    driven.await;
}

/// While the fleet is flaky: once a period, at a moment of this client's own.
fn departures(first: Duration, period: Duration, flaky: watch::Receiver<bool>) -> BoxStream<'static, ()> {
    let next = move |(pause, mut flaky): (Duration, watch::Receiver<bool>)| async move {
        flaky.wait_for(|&flaky| flaky).await.ok()?;
        tokio::time::sleep(pause).await;
        let still = *flaky.borrow();
        still.then_some(((), (period, flaky)))
    };
    stream::unfold((first, flaky), next).fuse().boxed()
}

struct Application {
    departures: Option<BoxStream<'static, ()>>,
    shared: Arc<Shared>,
    subscriber: Subscriber,
}

impl Host for Application {
    fn event(&mut self, at: Duration, event: Event) {
        let Shared { plan, reporter, thread, gauge, .. } = &*self.shared;
        let observation = self.subscriber.observe(at, event, |subscription, document| {
            let text = document.map(|document| document.content.text());
            let seen = plan.identify(plan.subscriptions[subscription as usize], text);
            (seen, Lateness { thread: *thread, total: gauge.lateness(at) })
        });
        observation.into_iter().for_each(|observation| reporter.report(observation));
    }

    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Option<Input>> {
        match self.departures.as_mut().map(|departures| departures.poll_next_unpin(cx)) {
            Some(Poll::Ready(Some(()))) => Poll::Ready(Some(Input::Disconnected(LEFT_BY_PLAN.into()))),
            _ => Poll::Pending,
        }
    }

    fn hears(&mut self, at: Duration, slot: usize) -> bool {
        let ignores = *self.shared.flaky.borrow() && self.subscriber.ignores();
        if ignores {
            self.shared.reporter.report(self.subscriber.ignored(at, slot));
        }
        !ignores
    }
}
