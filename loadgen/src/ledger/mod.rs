//! Accounts for every pair of a publish and a subscriber of its key.
//!
//! A pair ends as exactly one of delivered, superseded, undelivered or excluded. Its latency runs from
//! the publish's planned send until the subscriber holds that version or a newer one. Memory follows
//! the subscriptions and the publishes that someone still waits for, not the length of the run.

mod closing;
mod connections;
mod faults;
mod key_log;
mod observation;
mod rollouts;
mod tally;
mod timeline;
mod timing;

use std::ops::Range;
use std::time::Duration;

use confstorm_client::Trigger;

pub use closing::{Accounts, Planned};
pub use connections::{LAST_CALL, LEFT_BY_PLAN};
use faults::{FaultLog, Seat};
use key_log::{Entry, Fate, KeyLog, Reached};
pub use observation::{Fetch, Lateness, Observation, Outcome, Sent};
use rollouts::Expectations;
use tally::{Cause, Tally};
pub use timing::Timing;

use crate::abort::Strain;
use crate::content::Seen;
use crate::plan::{Member, Plan};
use crate::scenario::Operation;
use crate::schedule::Arrival;

/// Servers wait seconds for an ack. Sooner than this, a notification is taken for another publish's.
const SHORTEST_DOUBTFUL_GAP: Duration = Duration::from_secs(1);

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
    /// When an ignored notification last came again.
    repeated_at: Option<Duration>,
    /// When its last notification was ignored, and the key's newest publish at that time.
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
                repeated_at: None,
                ignored: None,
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
                    self.check_recovery(self.owner_of(fetch.subscription), fetch.at);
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

    fn conclude(&mut self, arrival: Arrival, at: Duration, outcome: &Outcome) {
        let (tally, is_publish) = (&mut self.tally, arrival.operation == Operation::Publish);
        self.concluded += 1;
        self.strain.took(at.saturating_sub(arrival.planned));
        match outcome {
            Outcome::Acked if is_publish => {
                tally.timeline.count(arrival.planned, |second| &mut second.published)
            }
            Outcome::Acked => {}
            Outcome::Failed(error) | Outcome::Unknown(error) => {
                tally.timeline.count(arrival.planned, |second| &mut second.errors);
                if !tally.faults.excuses(arrival.planned, at) {
                    return self.strain.error(error);
                }
                let excused =
                    &mut if is_publish { &mut tally.publishes } else { &mut tally.reads }.during_faults;
                let count = if matches!(outcome, Outcome::Failed(_)) {
                    &mut excused.failed
                } else {
                    &mut excused.unknown
                };
                *count += u64::from(arrival.measured);
            }
        }
    }

    fn set_in_sync(&mut self, client: u32, in_sync: bool) {
        let was = std::mem::replace(&mut self.clients[client as usize].in_sync, in_sync);
        self.clients_in_sync = self.clients_in_sync + usize::from(in_sync) - usize::from(was);
    }

    fn notification(&mut self, subscription: u32, at: Duration, heard: bool) {
        let subscription = &mut self.subscriptions[subscription as usize];
        let log = &self.keys[subscription.key as usize];
        subscription.notifications += 1;
        // A notification names no version, so a repeat has to be told from the first one of a publish
        // that was already on its way. The slack of one is for the seed's own notification.
        let is_surplus = |slack| subscription.notifications > log.last_sent + slack;
        let gap =
            subscription.ignored.filter(|&(_, newest)| newest == log.last_sent).map(|(then, _)| at - then);
        let gap = gap.filter(|&gap| is_surplus(0) || gap >= SHORTEST_DOUBTFUL_GAP);
        let repeated = gap.is_some() || is_surplus(1);
        subscription.ignored = (!heard).then_some((at, log.last_sent));
        if gap.is_some() {
            subscription.repeated_at = Some(at);
        }
        if let Some(fleet) = subscription.timed.filter(|_| log.measuring) {
            self.tally.fleet(fleet).notifications += 1;
            self.tally.notifications += 1;
            self.tally.ignored += u64::from(!heard);
            self.tally.repeated += u64::from(repeated);
            gap.into_iter().for_each(|gap| self.tally.gap.record(gap));
        }
    }

    fn fetched(&mut self, Fetch { subscription: number, learned_at, at, seen, trigger, lateness }: Fetch) {
        let (subscription, tally) = (&mut self.subscriptions[number as usize], &mut self.tally);
        let log = &mut self.keys[subscription.key as usize];
        if let Some(fleet) = subscription.timed.filter(|_| log.measuring) {
            tally.fetches += 1;
            tally.fleet(fleet).fetches += 1;
        }
        self.started += u64::from(!std::mem::replace(&mut subscription.has_fetched, true));

        if let Some(rollout) =
            self.rollouts.iter_mut().find(|rollout| rollout.keys.contains(&subscription.key))
        {
            tally.invented += u64::from(seen == Seen::Foreign);
            tally.misdirected += u64::from(rollout.is_misdirected(Some(number), seen));
            let held = std::mem::replace(&mut subscription.holds, seen);
            if held != seen {
                tally.rollbacks += u64::from(
                    rollout.is_current(Some(number), held) && !rollout.is_current(Some(number), seen),
                );
                rollout.last_arrival = rollout.last_arrival.max(at);
            }
            return;
        }
        let invented = log.is_invented(seen);
        let held = std::mem::replace(&mut subscription.holds, if invented { Seen::Foreign } else { seen });
        let version = match (held, subscription.holds) {
            (_, Seen::Foreign) => return tally.invented += 1,
            (Seen::Version(_), Seen::Absent) => return tally.rollbacks += 1,
            (Seen::Version(old), Seen::Version(new)) if new < old => return tally.rollbacks += 1,
            (_, Seen::Absent) => return,
            (_, Seen::Version(version)) => version,
        };
        let cause = match trigger {
            Trigger::Push if subscription.repeated_at == Some(learned_at) => Cause::Retry,
            Trigger::Push => Cause::Push,
            Trigger::Start | Trigger::Reconnect => Cause::Reconnect,
            Trigger::Resync => Cause::Resync,
        };
        for (entry, fleet) in
            log.between(subscription.cursor, version).zip(subscription.timed.into_iter().cycle())
        {
            self.strain.took(at.saturating_sub(entry.sent.arrival.planned));
            let late_then = entry.sent.lateness.get(lateness.thread).copied().unwrap_or_default();
            let delivered_by = (entry.sent.sequence == version).then_some(cause);
            entry.reach(
                tally,
                Reached {
                    fleet,
                    at,
                    learned_at,
                    delivered_by,
                    lag: lateness.total.saturating_sub(late_then),
                },
            );
        }
        subscription.cursor = subscription.cursor.max(version);
        log.trim();
    }

    fn sent(&mut self, sent: Sent) {
        let log = &mut self.keys[sent.arrival.key as usize];
        assert_eq!(sent.sequence, log.last_sent + 1, "a key's publishes are sent in order");
        log.last_sent = sent.sequence;
        if sent.arrival.measured {
            log.measuring = true;
            self.tally.expected += u64::from(log.subscribers);
            self.tally.key_wait.record(sent.key_wait);
        }
        let fate = Fate::InFlight(Vec::new());
        log.open.push_back(Entry {
            sent,
            fate,
            awaited: log.subscribers,
            slowest: Default::default(),
            appeared: false,
        });
    }

    fn answered(&mut self, key: u32, at: Duration, outcome: &Outcome, lag: Duration) {
        let (log, tally) = (&mut self.keys[key as usize], &mut self.tally);
        let entry = log.open.back_mut().expect("an answer follows a send");
        let (arrival, sequence) = (entry.sent.arrival, entry.sent.sequence);
        let fate = if *outcome == Outcome::Acked { Fate::Acked(at) } else { Fate::NotAcked };
        let Fate::InFlight(early) = std::mem::replace(&mut entry.fate, fate) else {
            panic!("a publish is answered once")
        };
        match outcome {
            Outcome::Acked => {
                log.last_acked = sequence;
                early.into_iter().for_each(|reached| entry.reach(tally, reached));
            }
            Outcome::Failed(_) => {
                log.refused.insert(sequence);
                tally.invented += u64::from(entry.appeared);
            }
            Outcome::Unknown(_) => drop(log.unknown.insert(sequence)),
        }
        if arrival.measured {
            tally.publishes.answered(arrival.planned, at, outcome, lag);
            tally.lag.record(lag);
            tally.excluded += if *outcome == Outcome::Acked { 0 } else { log.subscribers.into() };
        }
        log.trim();
        self.conclude(arrival, at, outcome);
    }

    fn unsent(&mut self, arrival: Arrival, at: Duration) {
        self.concluded += 1;
        if !arrival.measured {
            return;
        }
        let calls = match arrival.operation {
            Operation::Read => &mut self.tally.reads,
            Operation::Publish => {
                let subscribers = u64::from(self.keys[arrival.key as usize].subscribers);
                self.tally.expected += subscribers;
                self.tally.excluded += subscribers;
                &mut self.tally.publishes
            }
        };
        calls.unsent += 1;
        calls.latency.record_unfinished(at.saturating_sub(arrival.planned), 1);
    }
}

impl Entry {
    fn reach(&mut self, tally: &mut Tally, reached: Reached) {
        match &mut self.fate {
            Fate::InFlight(early) => early.push(reached),
            Fate::NotAcked => {}
            &mut Fate::Acked(acked_at) => {
                self.awaited -= 1;
                if self.sent.arrival.measured {
                    let (latency, net) = tally.pair(&self.sent, acked_at, reached);
                    self.slowest = (self.slowest.0.max(latency), self.slowest.1.max(net));
                    if self.awaited == 0 {
                        tally.reached_everyone(self.sent.arrival.planned, self.slowest);
                    }
                }
            }
        }
    }
}
