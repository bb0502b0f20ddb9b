//! The listening clients, spread over their threads.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use confstorm_client::live::{Host, ServerList, drive};
use confstorm_client::{Client, Event, Input};
use confstorm_wire::Clock;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use rand::rngs::Xoshiro128PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;

use super::lane::{LagGauge, Lane};
use super::recorder::Reporter;
use crate::ledger::{Fetch, LEFT_BY_PLAN, Lateness, Observation};
use crate::plan::Plan;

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
    started: Duration,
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
            let shared = Arc::new(Shared { plan, reporter, flaky, thread, gauge, started });
            let servers = servers.clone();
            lane.runtime.spawn(async move {
                for index in (thread..shared.plan.members.len()).step_by(threads) {
                    let member = &shared.plan.members[index];
                    let (first, start) = (
                        member.fleet.node.map_or(index, |node| node as usize) % servers.count(),
                        started + member.starts_after,
                    );
                    let mut client =
                        Client::new(member.profile.clone(), servers.count(), first, member.seed, start);
                    client.set_origin(member.origin.clone());
                    // Not yet connected, so there is no output.
                    client.handle(started, Input::Watch(shared.plan.watched_by(member)), &mut Vec::new());
                    let mut rng = Xoshiro128PlusPlus::seed_from_u64(!member.seed);
                    let departures = member
                        .fleet
                        .reconnects_every
                        .map(|period| departures(period.0, &mut rng, shared.flaky.clone()));
                    let host = Subscriber { shared: shared.clone(), client: index as u32, rng, departures };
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
fn departures(
    period: Duration,
    rng: &mut impl rand::Rng,
    flaky: watch::Receiver<bool>,
) -> BoxStream<'static, ()> {
    let next = move |(pause, mut flaky): (Duration, watch::Receiver<bool>)| async move {
        flaky.wait_for(|&flaky| flaky).await.ok()?;
        tokio::time::sleep(pause).await;
        let still = *flaky.borrow();
        still.then_some(((), (period, flaky)))
    };
    stream::unfold((period.mul_f64(rng.random()), flaky), next).fuse().boxed()
}

struct Subscriber {
    departures: Option<BoxStream<'static, ()>>,
    shared: Arc<Shared>,
    client: u32,
    rng: Xoshiro128PlusPlus,
}

impl Host for Subscriber {
    fn event(&mut self, at: Duration, event: Event) {
        let (shared, client) = (&*self.shared, self.client);
        let member = &shared.plan.members[client as usize];
        let subscription = |slot: usize| member.subscriptions.start + slot as u32;
        shared.reporter.report(match event {
            Event::Ready { server: node } => {
                Observation::Connected { client, node, planned: shared.started + member.starts_after, at }
            }
            Event::Down { reason } => Observation::Disconnected { client, at, reason },
            Event::InSync => Observation::InSync { client },
            Event::Notified { slot } => {
                Observation::Notified { client, subscription: subscription(slot), at }
            }
            Event::Fetched { slot, document, trigger, learned_at, .. } => {
                let subscription = subscription(slot);
                let seen = shared.plan.identify(
                    shared.plan.subscriptions[subscription as usize],
                    document.as_ref().map(|document| document.content.text()),
                );
                let lateness = Lateness { thread: shared.thread, total: shared.gauge.lateness(at) };
                Observation::Fetched(Fetch { subscription, learned_at, at, seen, trigger, lateness })
            }
            Event::Stumbled { reason } => Observation::Stumbled { at, reason },
            Event::Denied { refusal, .. } => Observation::Stumbled { at, reason: refusal.to_string().into() },
            Event::Answer { .. } | Event::Leaving => return,
        });
    }

    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Option<Input>> {
        match self.departures.as_mut().map(|departures| departures.poll_next_unpin(cx)) {
            Some(Poll::Ready(Some(()))) => Poll::Ready(Some(Input::Disconnected(LEFT_BY_PLAN.into()))),
            _ => Poll::Pending,
        }
    }

    fn hears(&mut self, at: Duration, slot: usize) -> bool {
        let member = &self.shared.plan.members[self.client as usize];
        let ignores = member.fleet.drop_acks > 0.0
            && *self.shared.flaky.borrow()
            && self.rng.random_bool(member.fleet.drop_acks);
        if ignores {
            self.shared
                .reporter
                .report(Observation::Ignored { subscription: member.subscriptions.start + slot as u32, at });
        }
        !ignores
    }
}
