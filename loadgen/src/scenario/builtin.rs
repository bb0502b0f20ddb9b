//! The scenarios that ship in the binary.

use std::path::Path;

use confstorm_document::{Diagnostic, Problem, Source, closest};

pub const DEFAULT_SCENARIO: &str = "quick";

/// Names and texts.
pub const BUILT_IN: [(&str, &str); 16] = [
    ("quick", include_str!("../../scenarios/quick.toml")),
    ("fanout", include_str!("../../scenarios/fanout.toml")),
    ("storm", include_str!("../../scenarios/storm.toml")),
    ("flaky-clients", include_str!("../../scenarios/flaky-clients.toml")),
    ("reads", include_str!("../../scenarios/reads.toml")),
    ("every-sdk", include_str!("../../scenarios/every-sdk.toml")),
    ("beta-rollout", include_str!("../../scenarios/beta-rollout.toml")),
    ("node-failure", include_str!("../../scenarios/node-failure.toml")),
    ("rolling-restart", include_str!("../../scenarios/rolling-restart.toml")),
    ("partition", include_str!("../../scenarios/partition.toml")),
    ("database-outage", include_str!("../../scenarios/database-outage.toml")),
    ("reconnect-storm", include_str!("../../scenarios/reconnect-storm.toml")),
    ("slow-clients", include_str!("../../scenarios/slow-clients.toml")),
    ("merge-policy", include_str!("../../scenarios/merge-policy.toml")),
    ("million", include_str!("../../scenarios/million.toml")),
    ("chaos", include_str!("../../scenarios/chaos.toml")),
];

/// A built-in scenario by its name, or else a file.
pub fn open(name: &str) -> Result<Source, Diagnostic> {
    if let Some((name, text)) = BUILT_IN.into_iter().find(|(built_in, _)| built_in.eq_ignore_ascii_case(name))
    {
        return Ok(Source::new(name, text));
    }
    let path = Path::new(name);
    if path.exists() || name.contains(['.', '/']) {
        return Source::read(path);
    }
    let names = BUILT_IN.map(|(name, _)| name);
    let hint = match closest(name, names) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the built-in scenarios are {}", names.join(", ")),
    };
    let problem = Problem::new(&[], "there is no built-in scenario or file of this name", hint);
    Err(Diagnostic { place: name.to_owned(), excerpt: None, problem })
}
