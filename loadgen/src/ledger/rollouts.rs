//! What the subscribers of a rollout's keys may hold, and must hold, at the step that it has reached.

use std::ops::Range;
use std::time::Duration;

use confstorm_proto::Origin;

use crate::content::Seen;
use crate::plan::Plan;

#[derive(Debug)]
pub struct Expectations {
    pub keys: Range<u32>,
    /// Steps whose writes have begun.
    pub begun: usize,
    /// When the step that is under way began.
    pub open_since: Option<Duration>,
    /// A write failed, so nobody can tell what is current.
    pub broken: bool,
    /// When a subscriber last came to hold what is due to it.
    pub last_arrival: Duration,
    /// For the harness's own reads.
    outsider: Vec<Seen>,
    /// In order of their subscriptions.
    clients: Vec<(Range<u32>, Vec<Seen>)>,
}

impl Expectations {
    pub fn of(plan: &Plan) -> Vec<Self> {
        let of_rollout = |rollout: &crate::rollout::Rollout| {
            let listeners = plan.members.iter().filter(|member| {
                rollout.keys.contains(&plan.subscriptions[member.subscriptions.start as usize])
            });
            Self {
                keys: rollout.keys.clone(),
                begun: 0,
                open_since: None,
                broken: false,
                last_arrival: Duration::ZERO,
                outsider: rollout.due_to(&Origin::default()),
                clients: listeners
                    .map(|member| (member.subscriptions.clone(), rollout.due_to(&member.origin)))
                    .collect(),
            }
        };
        plan.rollouts.iter().map(of_rollout).collect()
    }

    /// All that has been due so far, newest last: to a subscription, or else to the harness.
    fn history(&self, subscription: Option<u32>) -> &[Seen] {
        let client =
            |subscription| &self.clients[self.clients.partition_point(|(own, _)| own.end <= subscription)].1;
        &subscription.map_or(&self.outsider, client)[..=self.begun]
    }

    pub fn is_current(&self, subscription: Option<u32>, seen: Seen) -> bool {
        self.broken || self.history(subscription).last() == Some(&seen)
    }

    /// Whether it is a version, or an absence, that was never meant for this reader.
    pub fn is_misdirected(&self, subscription: Option<u32>, seen: Seen) -> bool {
        seen != Seen::Foreign && !self.history(subscription).contains(&seen)
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = u32> {
        self.clients.iter().flat_map(|(own, _)| own.clone())
    }

    /// The subscriptions for which the newest step changes something.
    pub fn affected(&self) -> u64 {
        let changes = |due: &[Seen]| due[self.begun] != due[self.begun.saturating_sub(1)];
        self.clients.iter().filter(|(_, due)| changes(due)).map(|(own, _)| own.len() as u64).sum()
    }
}
