//! Closes the ledger at the end of the drain, and turns it into the result's sections.

use std::time::Duration;

use super::Ledger;
use super::key_log::Fate;
use super::tally::{Calls, FleetTally};
use crate::content::Seen;
use crate::result::{self, ratio};
use crate::scenario::Operation;

/// The measured calls that the schedule held, counted apart from the ledger.
#[derive(Debug, Clone, Copy, Default)]
pub struct Planned {
    pub publishes: u64,
    pub reads: u64,
}

impl Planned {
    pub fn count(&mut self, operation: Operation) {
        match operation {
            Operation::Publish => self.publishes += 1,
            Operation::Read => self.reads += 1,
        }
    }

    pub fn total(self) -> u64 {
        self.publishes + self.reads
    }
}

/// All that can be seen from the clients' side.
#[derive(Debug)]
pub struct Accounts {
    pub publish: result::Publishes,
    pub read: result::Calls,
    pub push: result::Push,
    pub merge: result::Merge,
    pub retry: result::Retry,
    pub checks: result::Checks,
    pub clients: result::Clients,
    /// In the order of their names.
    pub faults: Vec<Option<result::FaultOutcome>>,
    pub fleets: Vec<result::FleetOutcome>,
    pub timeline: Vec<result::Second>,
    pub lag_ms: Option<result::Latency>,
    pub net_of_lag: result::NetOfLag,
    /// The median time to the last client, in the first and in the last third of the run.
    pub trend_ms: Option<(f64, f64)>,
}

/// Fewer publishes in a third of the run say nothing about a trend.
const MIN_TREND_SAMPLES: u64 = 5;

impl Ledger {
    /// Every call must have ended. `nodes` has each node's final value of every key, or `None` if the
    /// node could not be read.
    pub fn close(mut self, end: Duration, planned: Planned, nodes: &[Option<Vec<Seen>>]) -> Accounts {
        let checks = self.check(nodes);
        let mut tally = self.tally;
        for entry in self.keys.iter().flat_map(|log| &log.open) {
            if matches!(entry.fate, Fate::Acked(_)) && entry.sent.arrival.measured && entry.awaited > 0 {
                let waited = end.saturating_sub(entry.sent.arrival.planned);
                tally.undelivered += u64::from(entry.awaited);
                tally.push.record_unfinished(waited, entry.awaited);
                tally.faults.never_pushed(entry.sent.arrival.planned, waited, entry.awaited);
                tally.last_client.record_unfinished(waited, 1);
            }
        }
        for (subscription, fleet) in
            self.subscriptions.iter().filter_map(|subscription| Some((subscription, subscription.timed?)))
        {
            let log = &mut self.keys[subscription.key as usize];
            for entry in log.between(subscription.cursor, log.last_sent) {
                if matches!(entry.fate, Fate::Acked(_)) && entry.sent.arrival.measured {
                    tally
                        .fleet(fleet)
                        .push
                        .record_unfinished(end.saturating_sub(entry.sent.arrival.planned), 1);
                }
            }
        }
        let fleet = |fleet: &FleetTally| result::FleetOutcome {
            push_latency_ms: fleet.push.summary(),
            notifications: fleet.notifications,
            fetches: fleet.fetches,
        };
        let calls = |calls: &Calls, planned| result::Calls {
            planned,
            acked: calls.acked,
            failed: calls.failed,
            unknown: calls.unknown,
            unsent: calls.unsent,
            during_faults: calls.during_faults,
            // A backlog that is worked off in the drain did not happen at the planned rate.
            per_s: ratio(
                calls.acked as f64,
                (tally.window.end.max(calls.last_ack) - tally.window.start).as_secs_f64(),
            )
            .filter(|_| planned > 0),
            latency_ms: calls.latency.measured.summary(),
            first_error: calls.first_error.clone(),
        };
        let [wait, commit, notify, fetch] = tally.phases.each_ref().map(super::Timing::summary);
        let median = |third: usize| {
            Some(tally.trend[third].summary().filter(|third| third.count >= MIN_TREND_SAMPLES)?.p50)
        };
        Accounts {
            publish: result::Publishes {
                calls: calls(&tally.publishes, planned.publishes),
                key_wait_ms: tally.key_wait.summary(),
            },
            read: calls(&tally.reads, planned.reads),
            push: result::Push {
                expected: tally.expected,
                delivered: tally.delivered,
                superseded: tally.superseded,
                undelivered: tally.undelivered,
                excluded: tally.excluded,
                latency_ms: tally.push.measured.summary(),
                phases_ms: result::Phases { wait, commit, notify, fetch },
                last_client_ms: tally.last_client.measured.summary(),
                cause: tally.causes,
            },
            merge: result::Merge {
                notifications: tally.notifications,
                fetches: tally.fetches,
                publishes_per_notification: ratio(tally.expected as f64, tally.notifications as f64),
                writes_per_commit: None,
                stages: None,
            },
            retry: result::Retry {
                ignored_notifications: tally.ignored,
                repeated_notifications: tally.repeated,
                gap_ms: tally.gap.summary(),
                reconnects: tally.reconnects,
                sync_gaps: Vec::new(),
                stages: None,
            },
            checks,
            clients: result::Clients {
                planned: self.clients.len() as u64,
                connected: tally.connect.count(),
                spread: tally.faults.spread().to_vec(),
                connect_ms: tally.connect.summary(),
            },
            lag_ms: tally.lag.summary(),
            net_of_lag: result::NetOfLag {
                push_latency_ms: tally.push.net_of_lag.summary(),
                push_last_client_ms: tally.last_client.net_of_lag.summary(),
                publish_latency_ms: tally.publishes.latency.net_of_lag.summary(),
                read_latency_ms: tally.reads.latency.net_of_lag.summary(),
            },
            trend_ms: median(0).zip(median(1)),
            faults: tally.faults.close(tally.window.start, end),
            fleets: tally.fleets.iter().map(fleet).collect(),
            timeline: tally.timeline.close(),
        }
    }

    fn check(&mut self, nodes: &[Option<Vec<Seen>>]) -> result::Checks {
        let stale_subscriptions = self.stale_subscriptions().count() as u64;
        let (mut lost_writes, mut stale_nodes) = (0, nodes.iter().map(Option::is_none).collect::<Vec<_>>());
        for (key, log) in self.keys.iter_mut().enumerate() {
            let rollout = self.rollouts.iter().find(|rollout| rollout.keys.contains(&(key as u32)));
            let mut held_somewhere = nodes.iter().any(Option::is_none);
            for (node, values) in nodes.iter().enumerate() {
                let Some(values) = values else { continue };
                let seen = values[key];
                let invented = rollout.map_or_else(|| log.is_invented(seen), |_| seen == Seen::Foreign);
                let current = !invented
                    && rollout.map_or_else(|| log.is_current(seen), |rollout| rollout.is_current(None, seen));
                self.tally.misdirected +=
                    u64::from(rollout.is_some_and(|rollout| rollout.is_misdirected(None, seen)));
                self.tally.invented += u64::from(invented);
                held_somewhere |= current;
                stale_nodes[node] |= !current;
            }
            lost_writes += u64::from(!held_somewhere);
        }
        let stale_nodes = stale_nodes.into_iter().filter(|&stale| stale).count() as u64;
        result::Checks {
            lost_writes,
            invented: self.tally.invented,
            misdirected: self.tally.misdirected,
            stale_at_end: stale_subscriptions + stale_nodes,
            stale_nodes,
            deaf: None,
            rollbacks: self.tally.rollbacks,
        }
    }
}
