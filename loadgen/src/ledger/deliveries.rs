//! The ledger's side of notifications and fetches.

use std::time::Duration;

use confstorm_client::Trigger;

use super::key_log::{Entry, Fate, Reached};
use super::tally::{Cause, Tally};
use super::{Fetch, Ledger};
use crate::content::Seen;

/// Servers wait seconds for an ack. Sooner than this, a notification is taken for another publish's.
const SHORTEST_DOUBTFUL_GAP: Duration = Duration::from_secs(1);

impl Ledger {
    pub(super) fn notification(&mut self, subscription: u32, at: Duration, heard: bool) {
        let subscription = &mut self.subscriptions[subscription as usize];
        let log = &self.keys[subscription.key as usize];
        subscription.notifications += 1;
        // A notification names no version, so a repeat has to be told from the first one of a publish
        // that was already on its way. The slack of one is for the seed's own notification.
        let is_surplus = |slack| subscription.notifications > log.last_sent + slack;
        let ignored = subscription.losses.as_ref().and_then(|losses| losses.ignored);
        let gap = ignored.filter(|&(_, newest)| newest == log.last_sent).map(|(then, _)| at - then);
        let gap = gap.filter(|&gap| is_surplus(0) || gap >= SHORTEST_DOUBTFUL_GAP);
        let repeated = gap.is_some() || is_surplus(1);
        if !heard || ignored.is_some() {
            let losses = subscription.losses.get_or_insert_default();
            losses.ignored = (!heard).then_some((at, log.last_sent));
            losses.repeated_at = gap.map(|_| at).or(losses.repeated_at);
        }
        if let Some(fleet) = subscription.timed.filter(|_| log.measuring) {
            self.tally.fleet(fleet).notifications += 1;
            self.tally.notifications += 1;
            self.tally.ignored += u64::from(!heard);
            self.tally.repeated += u64::from(repeated);
            gap.into_iter().for_each(|gap| self.tally.gap.record(gap));
        }
    }

    pub(super) fn fetched(
        &mut self,
        Fetch { subscription: number, learned_at, at, seen, trigger, lateness, .. }: Fetch,
    ) {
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
        let repeated_at = subscription.losses.as_ref().and_then(|losses| losses.repeated_at);
        let cause = match trigger {
            Trigger::Push if repeated_at == Some(learned_at) => Cause::Retry,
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
}

impl Entry {
    pub(super) fn reach(&mut self, tally: &mut Tally, reached: Reached) {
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
