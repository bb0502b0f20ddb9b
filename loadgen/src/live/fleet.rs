//! The listening clients, spread over their threads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use confstorm_client::live::{Host, ServerList, drive};
use confstorm_client::{Client, Event, Input};
use confstorm_wire::Clock;
use rand::rngs::Xoshiro128PlusPlus;
use rand::{RngExt, SeedableRng};

use super::lane::{LagGauge, Lane};
use super::recorder::Reporter;
use crate::ledger::{Fetch, Lateness, Observation};
use crate::plan::Plan;

pub struct Fleet {
    pub lanes: Vec<Lane>,
    flaky: Arc<AtomicBool>,
}

/// What the clients of one thread share.
struct Shared {
    plan: Arc<Plan>,
    reporter: Reporter,
    flaky: Arc<AtomicBool>,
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
        let (flaky, started) = (Arc::<AtomicBool>::default(), clock.now());
        for (thread, lane) in lanes.iter().enumerate() {
            let (plan, reporter, flaky, gauge) =
                (plan.clone(), reporter.clone(), flaky.clone(), lane.gauge.clone());
            let shared = Arc::new(Shared { plan, reporter, flaky, thread, gauge, started });
            let servers = servers.clone();
            lane.runtime.spawn(async move {
                for index in (thread..shared.plan.members.len()).step_by(threads) {
                    let member = &shared.plan.members[index];
                    let (first, start) = (index % servers.count(), started + member.starts_after);
                    let mut client =
                        Client::new(member.profile.clone(), servers.count(), first, member.seed, start);
                    client.set_origin(member.origin.clone());
                    // Not yet connected, so there is no output.
                    client.handle(started, Input::Watch(shared.plan.watched_by(member)), &mut Vec::new());
                    let rng = Xoshiro128PlusPlus::seed_from_u64(!member.seed);
                    let host = Subscriber { shared: shared.clone(), client: index as u32, rng };
                    tokio::spawn(drive(client, servers.clone(), clock, host));
                    tokio::task::consume_budget().await;
                }
            });
        }
        Ok(Self { lanes, flaky })
    }

    /// Turns `drop_acks` on or off.
    pub fn set_flaky(&self, flaky: bool) {
        self.flaky.store(flaky, Ordering::Relaxed);
    }
}

struct Subscriber {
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
            Event::Ready { .. } => {
                Observation::Connected { client, planned: shared.started + member.starts_after, at }
            }
            Event::Down { reason } => Observation::Disconnected { client, reason },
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
            Event::Stumbled { reason } => Observation::Stumbled { reason },
            Event::Denied { refusal, .. } => Observation::Stumbled { reason: refusal.to_string().into() },
            Event::Answer { .. } | Event::Leaving => return,
        });
    }

    fn hears(&mut self, at: Duration, slot: usize) -> bool {
        let member = &self.shared.plan.members[self.client as usize];
        let ignores = self.shared.flaky.load(Ordering::Relaxed) && self.rng.random_bool(member.drop_acks);
        if ignores {
            self.shared
                .reporter
                .report(Observation::Ignored { subscription: member.subscriptions.start + slot as u32, at });
        }
        !ignores
    }
}
