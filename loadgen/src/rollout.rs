//! A rollout worked out: what each step writes, and what each client must hold after it.
//!
//! The rule that picks a version is written here apart from the server's, because it checks that one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use confstorm_client::Version;
use confstorm_proto::Origin;

use crate::content::Seen;
use crate::scenario::{self, Action, Scenario};

#[derive(Debug)]
pub struct Rollout {
    pub name: String,
    pub keys: Range<u32>,
    pub steps: Vec<Step>,
    /// Before the first step, and after each.
    states: Vec<Versions>,
}

#[derive(Debug)]
pub struct Step {
    pub at: Duration,
    pub action: Action,
    pub version: Version,
    /// The number of the content to publish. Without one, the version is removed.
    pub sequence: Option<u32>,
}

#[derive(Debug, Clone, Default)]
struct Versions {
    formal: Option<u32>,
    beta: Option<u32>,
    beta_ips: BTreeSet<String>,
    tags: BTreeMap<String, Option<u32>>,
}

impl Rollout {
    pub fn new(scenario: &Scenario, name: &str, rollout: &scenario::Rollout, keys: Range<u32>) -> Self {
        let mut state = Versions { formal: Some(0), ..Versions::default() };
        let (mut steps, mut states) = (Vec::new(), vec![state.clone()]);
        for (step, fresh) in rollout.steps.iter().zip(1..) {
            let version = match step.action {
                Action::Publish | Action::Promote | Action::Delete => Version::Formal,
                Action::Beta | Action::StopBeta => Version::Beta(
                    step.clients.iter().flat_map(|fleet| scenario.clients[fleet].addresses()).collect(),
                ),
                Action::Tag | Action::Untag => Version::Tag(step.tag.clone().unwrap_or_default()),
            };
            let sequence = match step.action {
                Action::Publish | Action::Beta | Action::Tag => Some(fresh),
                Action::Promote => state.beta,
                Action::StopBeta | Action::Untag | Action::Delete => None,
            };
            match &version {
                Version::Formal => state.formal = sequence,
                Version::Beta(ips) => {
                    (state.beta, state.beta_ips) = (sequence, ips.iter().map(ToString::to_string).collect())
                }
                Version::Tag(tag) => drop(state.tags.insert(tag.clone(), sequence)),
            }
            states.push(state.clone());
            steps.push(Step { at: step.at.0, action: step.action, version, sequence });
        }
        Self { name: name.to_owned(), keys, steps, states }
    }

    /// What this client is to be served before the first step, and after each.
    pub fn due_to(&self, origin: &Origin) -> Vec<Seen> {
        let served = |state: &Versions| {
            let beta = state.beta.filter(|_| state.beta_ips.contains(origin.ip()));
            let tagged = || *state.tags.get(origin.tag()?.as_str())?;
            beta.or_else(tagged).or(state.formal).map_or(Seen::Absent, Seen::Version)
        };
        self.states.iter().map(served).collect()
    }
}
