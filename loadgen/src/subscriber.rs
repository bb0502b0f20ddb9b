//! One client of a fleet, as the ledger sees it and as its fleet's habits make it misbehave.

use std::time::Duration;

use confstorm_client::{Client, Event, Input};
use confstorm_proto::Document;
use rand::rngs::Xoshiro128PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::content::Seen;
use crate::ledger::{Fetch, Lateness, Observation};
use crate::plan::Plan;

#[derive(Debug)]
pub struct Subscriber {
    client: u32,
    first_subscription: u32,
    planned_start: Duration,
    drop_acks: f64,
    rng: Xoshiro128PlusPlus,
}

impl Subscriber {
    /// The plan's member of this number, in a run whose fleets begin to connect at `started`, taking the servers in turn.
    pub fn new(plan: &Plan, index: usize, servers: usize, started: Duration) -> (Self, Client) {
        let member = &plan.members[index];
        let first = member.fleet.node.map_or(index, |node| node as usize) % servers;
        let planned_start = started + member.starts_after;
        let mut client = Client::new(member.profile.clone(), servers, first, member.seed, planned_start);
        client.set_origin(member.origin.clone());
        // Not yet connected, so there is no output.
        client.handle(started, Input::Watch(plan.watched_by(member)), &mut Vec::new());
        let subscriber = Self {
            client: index as u32,
            first_subscription: member.subscriptions.start,
            planned_start,
            drop_acks: member.fleet.drop_acks,
            rng: Xoshiro128PlusPlus::seed_from_u64(!member.seed),
        };
        (subscriber, client)
    }

    /// The wait until it first drops its connection, if it does so once a `period`.
    pub fn first_departure(&mut self, period: Duration) -> Duration {
        period.mul_f64(self.rng.random())
    }

    /// Decides whether it loses a notification. Ask only while the fleets are flaky.
    pub fn ignores(&mut self) -> bool {
        self.drop_acks > 0.0 && self.rng.random_bool(self.drop_acks)
    }

    pub fn ignored(&self, at: Duration, slot: usize) -> Observation {
        Observation::Ignored { subscription: self.first_subscription + slot as u32, at }
    }

    /// `identify` is given a subscription and what was fetched for it, and adds how late this client's thread is.
    pub fn observe(
        &self,
        at: Duration,
        event: Event,
        identify: impl FnOnce(u32, Option<&Document>) -> (Seen, Lateness),
    ) -> Option<Observation> {
        let (client, subscription) = (self.client, |slot: usize| self.first_subscription + slot as u32);
        Some(match event {
            Event::Ready { server: node } => {
                Observation::Connected { client, node, planned: self.planned_start, at }
            }
            Event::Down { reason } => Observation::Disconnected { client, at, reason },
            Event::InSync => Observation::InSync { client },
            Event::Notified { slot } => {
                Observation::Notified { client, subscription: subscription(slot), at }
            }
            Event::Fetched { slot, document, trigger, learned_at, .. } => {
                let subscription = subscription(slot);
                let (seen, lateness) = identify(subscription, document.as_deref());
                Observation::Fetched(Fetch { client, subscription, learned_at, at, seen, trigger, lateness })
            }
            Event::Stumbled { reason } => Observation::Stumbled { at, reason },
            Event::Denied { refusal, .. } => Observation::Stumbled { at, reason: refusal.to_string().into() },
            Event::Answer { .. } | Event::Leaving => return None,
        })
    }
}
