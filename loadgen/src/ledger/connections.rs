//! The ledger's side of clients that come and go.

use std::time::Duration;

use super::faults::Seat;
use super::{Ledger, Subscription};
use crate::content::Seen;
use crate::plan::Plan;

/// Far above any number that a run's schedule reaches.
pub const LAST_CALL: u32 = u32::MAX / 2;
/// The reason of a disconnect that is nobody's fault.
pub const LEFT_BY_PLAN: &str = "it left by plan";

impl Ledger {
    pub(super) fn connected(&mut self, client: u32, seat: Seat, planned: Duration) {
        let state = &mut self.clients[client as usize];
        state.seat = Some(seat);
        if std::mem::replace(&mut state.has_connected, true) {
            self.tally.reconnects += 1;
            self.tally.timeline.count(seat.since, |second| &mut second.reconnects);
        } else {
            self.tally.connect.record(seat.since.saturating_sub(planned));
        }
        let own = &self.subscriptions[state.subscriptions.clone()];
        let acknowledged =
            || own.iter().map(|subscription| self.keys[subscription.key as usize].last_acked).collect();
        self.tally.faults.connected(client, seat, acknowledged);
        self.check_recovery(client, seat.since);
    }

    pub(super) fn disconnected(&mut self, client: u32, at: Duration, reason: &str) {
        self.set_in_sync(client, false);
        let by_plan = reason == LEFT_BY_PLAN;
        if !by_plan && !self.tally.faults.excuses(at, at) {
            self.strain.error(reason);
        }
        if let Some(seat) = self.clients[client as usize].seat.take() {
            self.tally.timeline.count(at, |second| &mut second.disconnects);
            self.tally.faults.unseat(seat);
            if !by_plan {
                self.tally.faults.lost(client, seat, at);
            }
        }
    }

    pub(super) fn check_recovery(&mut self, client: u32, at: Duration) {
        let own = &self.subscriptions[self.clients[client as usize].subscriptions.clone()];
        self.tally.faults.check_recovery(client, at, own.iter().map(|subscription| subscription.cursor));
    }

    /// The newest version that each of a client's subscriptions has held. Only a fleet's client has any.
    pub fn versions_reached(&self, client: u32) -> impl Iterator<Item = &u32> {
        let own = self.clients.get(client as usize).map(|client| client.subscriptions.clone());
        self.subscriptions[own.unwrap_or_default()].iter().map(|subscription| &subscription.cursor)
    }

    /// A ledger for one more publish of each key, numbered [`LAST_CALL`]. If every publish failed during an
    /// outage, deaf clients would look current without it.
    pub fn for_last_call(plan: &Plan) -> Self {
        let mut ledger = Self::new(plan);
        ledger.keys.iter_mut().for_each(|log| (log.last_sent, log.last_acked) = (LAST_CALL, LAST_CALL));
        ledger
    }

    /// The subscriptions that lack that publish. A rollout's keys have none.
    pub fn deaf(&self) -> impl Iterator<Item = ()> {
        let is_deaf = |Subscription { key, holds, .. }: &&Subscription| {
            *holds != Seen::Version(LAST_CALL)
                && !self.rollouts.iter().any(|rollout| rollout.keys.contains(key))
        };
        self.subscriptions.iter().filter(is_deaf).map(drop)
    }
}
