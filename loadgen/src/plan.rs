//! A scenario worked out from its seed: the keys, the clients, and who listens to what.
//!
//! Keys, clients and subscriptions are numbered from 0 across the whole run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use confstorm_client::Profile;
use confstorm_proto::{ConfigKey, Details, HeldMd5, ListenEntry, Md5, Origin, Publication, Request, WireKey};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::content::{Seen, Template};
use crate::footprint::{self, GROUP_PREFIX};
use crate::rollout::Rollout;
use crate::scenario::{Fault, Fleet, Scenario};

#[derive(Debug)]
pub struct Plan {
    /// The group that holds every key of this run, and no other.
    pub group: String,
    keys: Vec<(ConfigKey, Arc<Template>)>,
    sets: BTreeMap<String, Range<u32>>,
    pub members: Vec<Member>,
    /// The key of each subscription.
    pub subscriptions: Vec<u32>,
    pub rollouts: Vec<Rollout>,
    /// In the order of their names.
    pub faults: Vec<Fault>,
}

/// One client of a fleet.
#[derive(Debug)]
pub struct Member {
    pub profile: Arc<Profile>,
    pub origin: Origin,
    pub fleet: Arc<Fleet>,
    /// Fleets are numbered in the order of their names.
    pub fleet_number: u32,
    /// When it connects, counted from when the first one does.
    pub starts_after: Duration,
    /// Its slots, in order.
    pub subscriptions: Range<u32>,
    pub seed: u64,
}

/// A stream of its own for each named thing, so that adding one changes no other.
pub fn rng(seed: u64, purpose: &str, name: &str) -> ChaCha8Rng {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    rng.set_stream(u128::from_le_bytes(Md5::of(&format!("{purpose}/{name}")).0) as u64);
    rng
}

impl Plan {
    /// `run` sets this run's keys and content apart from those of any other. `namespace` must be a legal one.
    pub fn new(scenario: &Scenario, run: u32, namespace: &str) -> Self {
        let mut plan = Self {
            group: format!("{GROUP_PREFIX}{run:08x}"),
            keys: Vec::new(),
            sets: BTreeMap::new(),
            members: Vec::new(),
            subscriptions: Vec::new(),
            rollouts: Vec::new(),
            faults: scenario.faults.values().cloned().collect(),
        };
        for (number, (name, set)) in scenario.configs.iter().enumerate() {
            let template =
                Arc::new(Template::new(run, set.size.0 as usize, &mut rng(scenario.seed, "configs", name)));
            plan.sets.insert(name.clone(), plan.key_count()..plan.key_count() + set.count);
            for index in 0..set.count {
                let key = ConfigKey::new(&footprint::data_id(number, index), &plan.group, namespace);
                plan.keys.push((key.expect("the names are made of legal characters"), template.clone()));
            }
        }
        for ((name, fleet), number) in scenario.clients.iter().zip(0..) {
            plan.add_fleet(fleet, number, &mut rng(scenario.seed, "clients", name));
        }
        for (name, rollout) in &scenario.rollouts {
            plan.rollouts.push(Rollout::new(scenario, name, rollout, plan.set(&rollout.configs)));
        }
        plan
    }

    fn add_fleet(&mut self, fleet: &Fleet, fleet_number: u32, rng: &mut ChaCha8Rng) {
        let mut profile = fleet.sdk.profile();
        profile.health_period = fleet.health_check.map_or(profile.health_period, |period| period.0);
        profile.resync = fleet.resync.map_or(profile.resync, |period| period.0);
        let (profile, shared) = (Arc::new(profile), Arc::new(fleet.clone()));
        let rate = fleet.connects_per_second();
        let set = self.set(&fleet.configs);
        let first_origin = fleet.origin(0);
        self.members.reserve(fleet.count as usize);
        for index in 0..fleet.count {
            let first = self.subscriptions.len() as u32;
            let picks = rand::seq::index::sample(rng, set.len(), fleet.listens as usize);
            self.subscriptions.extend(picks.iter().map(|pick| set.start + pick as u32));
            self.members.push(Member {
                profile: profile.clone(),
                origin: fleet.ips.map_or_else(|| first_origin.clone(), |_| fleet.origin(index)),
                fleet: shared.clone(),
                fleet_number,
                starts_after: Duration::from_secs_f64(f64::from(index) / rate),
                subscriptions: first..first + fleet.listens,
                seed: rng.random(),
            });
        }
    }

    pub fn key_count(&self) -> u32 {
        self.keys.len() as u32
    }

    pub fn set(&self, name: &str) -> Range<u32> {
        self.sets[name].clone()
    }

    /// For untimed calls: enough to share commits, and few enough that large configs do not pile up in memory.
    pub fn calls_at_once(&self) -> usize {
        let largest = self.sets.values().map(|set| self.keys[set.start as usize].1.size()).max();
        ((8 << 20) / largest.unwrap_or(1)).clamp(1, 128)
    }

    pub fn wire_key(&self, key: u32) -> WireKey {
        self.keys[key as usize].0.clone().into()
    }

    /// The keys of a client's slots. It holds none of them yet.
    pub fn watched_by(&self, member: &Member) -> Vec<ListenEntry> {
        let entry = |index: u32| ListenEntry {
            key: self.wire_key(self.subscriptions[index as usize]),
            held: HeldMd5::Nothing,
        };
        member.subscriptions.clone().map(entry).collect()
    }

    pub fn data_id(&self, key: u32) -> &str {
        self.keys[key as usize].0.names().0
    }

    pub fn text(&self, key: u32, sequence: u32) -> String {
        self.keys[key as usize].1.text(key, sequence)
    }

    pub fn publish(&self, key: u32, sequence: u32) -> Request {
        let text = self.text(key, sequence);
        let details = Details { content_type: Some("properties".into()), ..Details::default() };
        let publication = Publication::new(self.wire_key(key), &text, None, details);
        Request::Publish(Box::new(publication.expect("the scenario's check bounds the size")))
    }

    pub fn query(&self, key: u32) -> Request {
        Request::Query { key: self.wire_key(key), tag: None, notified: false }
    }

    pub fn identify(&self, key: u32, text: Option<&str>) -> Seen {
        self.keys[key as usize].1.identify(key, text)
    }
}
