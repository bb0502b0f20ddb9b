//! Accounts for every pair of a publish and a subscriber of its key.
//!
//! A pair ends as exactly one of delivered, superseded, undelivered or excluded. Its latency runs from
//! the publish's planned send until the subscriber holds that version or a newer one. Memory follows
//! the subscriptions and the publishes that someone still waits for, not the length of the run.

mod calls;
mod closing;
mod connections;
mod deliveries;
mod faults;
mod key_log;
mod observation;
mod rollouts;
mod tally;
mod timeline;
mod timing;

use std::ops::Range;
use std::time::Duration;

pub use closing::{Accounts, Planned};
pub use connections::{LAST_CALL, LEFT_BY_PLAN};
use faults::{FaultLog, Seat};
use key_log::KeyLog;
pub use observation::{Fetch, Lateness, Observation, Outcome, Sent};
use rollouts::Expectations;
use tally::Tally;
pub use timing::Timing;

use crate::abort::Strain;
use crate::content::Seen;
use crate::plan::{Member, Plan};

#[derive(Debug)]
pub struct Ledger {
    keys: Vec<KeyLog>,
    subscriptions: Vec<Subscription>,
    clients: Vec<ClientState>,
    rollouts: Vec<Expectations>,
    tally: Tally,
    strain: Strain,
    clients_in_sync: usize,
    /// Subscriptions that have made their first fetch.
    started: u64,
    /// Calls that have come to an end, those of the warm-up included.
    concluded: u64,
}

#[derive(Debug, Clone, Default)]
struct ClientState {
    subscriptions: Range<usize>,
    seat: Option<Seat>,
    has_connected: bool,
    in_sync: bool,
}

#[derive(Debug)]
struct Subscription {
    key: u32,
    /// The newest version that it has ever held.
    cursor: u32,
    holds: Seen,
    has_fetched: bool,
    /// Its fleet's number, unless that is untimed.
    timed: Option<u32>,
    notifications: u32,
    /// Boxed, because few ever ignore a notification.
    losses: Option<Box<Losses>>,
}

#[derive(Debug, Default)]
struct Losses {
    /// When an ignored notification last came again.
    repeated_at: Option<Duration>,
    /// When the last notification was ignored, and the key's newest publish at that time.
    ignored: Option<(Duration, u32)>,
}

/// The figures of a progress line.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    pub connected: u64,
    /// Subscriptions that have made their first fetch.
    pub started: u64,
    pub published: u64,
    pub delivered: u64,
    pub read: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct StepProgress {
    /// Subscriptions that the step gives something else.
    pub affected: u64,
    /// Subscriptions that do not hold what is due to them.
    pub stale: u64,
    pub last_arrival: Duration,
}

impl Ledger {
    /// Every key starts at version 0, its seed.
    pub fn new(plan: &Plan) -> Self {
        let mut keys: Vec<KeyLog> = (0..plan.key_count()).map(|_| KeyLog::default()).collect();
        let timed = plan.members.iter().flat_map(|member| {
            member.subscriptions.clone().map(|_| member.fleet.timed.then_some(member.fleet_number))
        });
        let client = |Member { subscriptions: own, .. }: &Member| ClientState {
            subscriptions: own.start as usize..own.end as usize,
            ..ClientState::default()
        };
        let subscribe = |(&key, timed): (&u32, Option<u32>)| {
            keys[key as usize].subscribers += u32::from(timed.is_some());
            Subscription {
                key,
                cursor: 0,
                holds: Seen::Absent,
                has_fetched: false,
                timed,
                notifications: 0,
                losses: None,
            }
        };
        Self {
            subscriptions: plan.subscriptions.iter().zip(timed).map(subscribe).collect(),
            keys,
            clients: plan.members.iter().map(client).collect(),
            rollouts: Expectations::of(plan),
            tally: Tally { faults: FaultLog::new(&plan.faults), ..Tally::default() },
            strain: Strain::default(),
            clients_in_sync: 0,
            started: 0,
            concluded: 0,
        }
    }

    /// Says when the measured calls are planned.
    pub fn measure(&mut self, window: Range<Duration>) {
        self.tally.timeline.start = Some(window.start);
        self.tally.window = window;
    }

    pub fn record(&mut self, observation: Observation) {
        match observation {
            Observation::Connected { client, node, planned, at } => {
                self.connected(client, Seat { node, since: at }, planned)
            }
            Observation::Disconnected { client, at, reason } => self.disconnected(client, at, &reason),
            Observation::FaultBegan { fault, at } => self.tally.faults.began(fault, at),
            Observation::FaultHealed { fault, at, boot } => self.tally.faults.healed(fault, at, boot),
            Observation::Overdue { waited } => self.strain.took(waited),
            Observation::Stumbled { at, .. } if self.tally.faults.excuses(at, at) => {}
            Observation::Stumbled { reason, .. } => self.strain.error(&reason),
            Observation::StepBegun { rollout, at } => {
                let rollout = &mut self.rollouts[rollout];
                (rollout.begun, rollout.open_since) = (rollout.begun + 1, Some(at));
            }
            Observation::StepEnded { rollout, took, error } => {
                (self.rollouts[rollout].open_since, self.rollouts[rollout].broken) = (None, error.is_some());
                self.strain.took(took);
                error.iter().for_each(|error| self.strain.error(error));
            }
            Observation::InSync { client } => self.set_in_sync(client, true),
            Observation::Notified { client, subscription, at } => {
                self.set_in_sync(client, false);
                self.notification(subscription, at, true);
            }
            Observation::Ignored { subscription, at } => self.notification(subscription, at, false),
            Observation::Fetched(fetch) => {
                self.fetched(fetch);
                if self.tally.faults.any_recovering() {
                    self.check_recovery(fetch.client, fetch.at);
                }
            }
            Observation::Sent(sent) => self.sent(*sent),
            Observation::Answered { key, at, outcome, lag } => self.answered(key, at, &outcome, lag),
            Observation::Read { arrival, at, outcome, seen, lag } => {
                self.conclude(arrival, at, &outcome);
                self.tally.invented +=
                    u64::from(seen.is_some_and(|seen| self.keys[arrival.key as usize].is_invented(seen)));
                if arrival.measured {
                    self.tally.reads.answered(arrival.planned, at, &outcome, lag);
                    self.tally.lag.record(lag);
                }
            }
            Observation::Unsent { arrival, at } => self.unsent(arrival, at),
        }
    }

    /// Whether all `planned` calls have ended, and every client is at rest on the newest versions.
    pub fn is_settled(&self, planned: u64) -> bool {
        self.concluded == planned
            && self.clients_in_sync == self.clients.len()
            && self.stale_subscriptions().next().is_none()
    }

    /// Whether `seen` is the key's newest acknowledged value, or one that may have replaced it.
    pub fn is_current(&self, key: u32, seen: Seen) -> bool {
        self.is_current_for(None, key, seen)
    }

    fn is_current_for(&self, subscription: Option<u32>, key: u32, seen: Seen) -> bool {
        match self.rollouts.iter().find(|rollout| rollout.keys.contains(&key)) {
            Some(rollout) => rollout.is_current(subscription, seen),
            None => self.keys[key as usize].is_current(seen),
        }
    }

    fn is_stale(&self, subscription: u32) -> bool {
        let Subscription { key, holds, .. } = self.subscriptions[subscription as usize];
        !self.is_current_for(Some(subscription), key, holds)
    }

    fn stale_subscriptions(&self) -> impl Iterator<Item = u32> {
        (0..self.subscriptions.len() as u32).filter(|&subscription| self.is_stale(subscription))
    }

    /// How far a rollout's newest step has got.
    pub fn step_progress(&self, rollout: usize) -> StepProgress {
        let rollout = &self.rollouts[rollout];
        let stale =
            rollout.subscriptions().filter(|&subscription| self.is_stale(subscription)).count() as u64;
        StepProgress { affected: rollout.affected(), stale, last_arrival: rollout.last_arrival }
    }

    pub fn strain(&self, now: Duration) -> Strain {
        let publishes = self.keys.iter().filter_map(|log| Some(log.open.front()?.sent.arrival.planned));
        let oldest_open =
            publishes.chain(self.rollouts.iter().filter_map(|rollout| rollout.open_since)).min();
        let mut strain = self.strain.clone();
        strain.took(now.saturating_sub(oldest_open.unwrap_or(now)));
        strain
    }

    pub fn counts(&self) -> Counts {
        Counts {
            connected: self.tally.connect.count(),
            started: self.started,
            published: self.tally.publishes.acked,
            delivered: self.tally.delivered,
            read: self.tally.reads.acked,
        }
    }

    /// The publishes that are still kept because someone waits for them.
    pub fn open_publishes(&self) -> usize {
        self.keys.iter().map(|log| log.open.len()).sum()
    }

    fn set_in_sync(&mut self, client: u32, in_sync: bool) {
        let was = std::mem::replace(&mut self.clients[client as usize].in_sync, in_sync);
        self.clients_in_sync = self.clients_in_sync + usize::from(in_sync) - usize::from(was);
    }
}
