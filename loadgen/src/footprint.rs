//! What a run stores on a server. The run publishes this first and removes it last, so whoever finds it
//! can remove all that a killed run left, betas and tags included.

use confstorm_client::Version;
use serde::{Deserialize, Serialize};

use crate::scenario::{Action, MAX_KEYS, Scenario};

/// Every run's group starts with this.
pub const GROUP_PREFIX: &str = "confstorm-";
/// The footprint's own data id.
pub const DATA_ID: &str = "footprint.json";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    pub started_at: String,
    /// In the order of their numbers.
    sets: Vec<Set>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Set {
    count: u32,
    beta: bool,
    tags: Vec<String>,
}

pub fn data_id(set: usize, index: u32) -> String {
    format!("set{set}-{index}.properties")
}

impl Footprint {
    pub fn of(scenario: &Scenario, started_at: &str) -> Self {
        let set = |(name, set): (&String, &crate::scenario::ConfigSet)| {
            let steps = || {
                scenario
                    .rollouts
                    .values()
                    .filter(|rollout| rollout.configs == *name)
                    .flat_map(|rollout| &rollout.steps)
            };
            let tags = steps().filter(|step| step.action == Action::Tag).filter_map(|step| step.tag.clone());
            Set {
                count: set.count,
                beta: steps().any(|step| step.action == Action::Beta),
                tags: tags.collect(),
            }
        };
        Self { started_at: started_at.to_owned(), sets: scenario.configs.iter().map(set).collect() }
    }

    /// `None` for anything that no run could have written.
    pub fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok().filter(|footprint: &Self| {
            footprint.key_count() <= MAX_KEYS && humantime::parse_rfc3339(&footprint.started_at).is_ok()
        })
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a footprint has only string keys")
    }

    pub fn key_count(&self) -> u64 {
        self.sets.iter().map(|set| u64::from(set.count)).sum()
    }

    /// The data id and version of all that the run may have stored.
    pub fn versions(&self) -> impl Iterator<Item = (String, Version)> {
        self.sets.iter().enumerate().flat_map(|(number, set)| {
            let others = set
                .beta
                .then_some(Version::Beta(Vec::new()))
                .into_iter()
                .chain(set.tags.iter().cloned().map(Version::Tag));
            others.chain([Version::Formal]).flat_map(move |version| {
                (0..set.count).map(move |index| (data_id(number, index), version.clone()))
            })
        })
    }
}
