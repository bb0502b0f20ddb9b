//! Checks the nodes from inside, for faults that a later publish would cover up before any client could tell.

use std::collections::BTreeMap;
use std::time::Duration;

use confstorm_core::{Audience, Fanout, PushPolicy, Session};
use confstorm_proto::{ConfigKey, RequestId, ServerMessage};

use crate::world::World;

/// Nothing that is bounded takes this long to end once the faults have healed.
pub const QUIET_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug, Default)]
pub struct Audit {
    /// By connection.
    sessions: BTreeMap<u32, BTreeMap<ConfigKey, Pushes>>,
    /// When each rule was first broken.
    broken: BTreeMap<&'static str, Duration>,
}

#[derive(Debug, Default)]
struct Pushes {
    /// Since its last notification the key has changed: surely for this client, or perhaps.
    owed: bool,
    changed: bool,
    earliest_retry: Duration,
    /// With their time-outs.
    in_flight: Vec<(RequestId, Duration)>,
}

impl Audit {
    pub fn changed(
        &mut self,
        now: Duration,
        slot: u32,
        session: &Session,
        fanout: &Fanout,
        policy: &PushPolicy,
    ) {
        let pushes = self.sessions.entry(slot).or_default().entry(fanout.key.clone()).or_default();
        pushes.changed = true;
        pushes.owed |= fanout.audience == Audience::Everyone;
        self.inspect(now, slot, session, policy);
    }

    pub fn sent(&mut self, now: Duration, slot: u32, message: &ServerMessage, policy: &PushPolicy) {
        let ServerMessage::Notify { id, key } = message else { return };
        let pushes = self.sessions.entry(slot).or_default().entry(key.key.clone()).or_default();
        pushes.in_flight.retain(|(_, expires)| now < *expires);
        let is_early = !pushes.changed && now < pushes.earliest_retry;
        let is_second = !pushes.in_flight.is_empty();
        (pushes.owed, pushes.changed) = (false, false);
        pushes.earliest_retry = now + policy.timeout.0 + policy.backoff.0;
        pushes.in_flight.push((id.clone(), now + policy.timeout.0));
        self.require(now, !(policy.merge && is_early), "a push was retried before its back-off was over");
        self.require(now, !(policy.merge && is_second), "a client had two pushes of one key in flight");
    }

    pub fn acknowledged(&mut self, slot: u32, acked: &RequestId) {
        let keys = self.sessions.get_mut(&slot).into_iter().flat_map(BTreeMap::values_mut);
        keys.for_each(|pushes| pushes.in_flight.retain(|(id, _)| id != acked));
    }

    pub fn closed(&mut self, slot: u32) {
        self.sessions.remove(&slot);
    }

    pub fn inspect(&mut self, now: Duration, slot: u32, session: &Session, policy: &PushPolicy) {
        let waits_for_nothing =
            |pushes: &Pushes| pushes.owed && pushes.in_flight.iter().all(|(_, end)| *end <= now);
        let is_at_rest = !session.has_message() && now < session.deadline();
        let is_held_up =
            is_at_rest && self.sessions.get(&slot).is_some_and(|keys| keys.values().any(waits_for_nothing));
        self.require(now, !is_held_up, "a change was not pushed, though no push of its key was in flight");
        let most =
            2 * session.listens().all().count() as u64 + if policy.merge { 0 } else { policy.max_unmerged };
        self.require(
            now,
            session.push_counters().pending <= most,
            "a client's queue of pushes outgrew its keys",
        );
    }

    fn require(&mut self, now: Duration, holds: bool, rule: &'static str) {
        if !holds {
            self.broken.entry(rule).or_insert(now);
        }
    }

    pub fn findings(&self) -> impl Iterator<Item = String> {
        self.broken
            .iter()
            .map(|(rule, at)| format!("{rule} (first at {:.6} s of the trace)", at.as_secs_f64()))
    }
}

impl World {
    /// What is not as it must be in a healed cluster that gets no more writes.
    pub fn unrest(&self) -> Vec<String> {
        let dead = self.nodes.iter().filter(|host| host.running.is_none()).count() as u64;
        let mut findings = Vec::new();
        for ((host, stats), node) in self.nodes.iter().zip(self.stats()).zip(0..) {
            let Some((running, stats)) = host.running.as_ref().zip(stats) else { continue };
            let (stages, uptime) =
                (stats.stages, Duration::from_nanos(self.agenda.now() - running.booted_at));
            let pauses = |pause: Duration| uptime.div_duration_f64(pause) as u64 + 1;
            let sync_pause = host.settings.sync.backoff.0.min(Duration::from_secs(1));
            let listeners = (0..self.plan.key_count())
                .flat_map(|key| running.table.listeners(&self.plan.wire_key(key).key));
            let rules = [
                (stages.notify.pending + stages.push.pending > 0, "still has changes to push"),
                (stages.sync.pending > 2 * dead, "still has syncs to send"),
                (running.core.pending_writes() > 0, "still has writes to commit"),
                (running.core.applied() != self.database.head, "is not at the database's revision"),
                (stages.load.retries > pauses(host.settings.load.retry.0), "retried loads without a pause"),
                (
                    stages.sync.retries > pauses(sync_pause) * self.nodes.len() as u64,
                    "retried syncs without a pause",
                ),
                (listeners.into_iter().any(|id| self.find(id).is_none()), "keeps listeners that have gone"),
            ];
            findings.extend(
                rules.iter().filter(|(broken, _)| *broken).map(|(_, what)| format!("node {node} {what}")),
            );
        }
        findings
    }
}
