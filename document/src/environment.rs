//! Environment variables as overrides: `push.max_tries` is `PREFIX_PUSH_MAX_TRIES`.

use serde::Serialize;
use toml::Value;

use crate::source::{Override, parse_value};

/// The variables with a prefix, matched to a document's fields.
#[derive(Debug, Default)]
pub struct Environment {
    pub(crate) overrides: Vec<Override>,
    /// Variables that set nothing, and the name that each nearly has.
    pub slips: Vec<(String, String)>,
}

/// Nearer than any two real names are, so that other variables with the prefix draw no warning.
const SLIP_SIMILARITY: f64 = 0.75;

impl Environment {
    /// `defaults` gives the fields and their types. An empty variable is unset.
    pub fn read(
        prefix: &str,
        defaults: &impl Serialize,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        let defaults = serde_json::to_value(defaults).unwrap_or_default();
        let fields: Vec<_> = fields(&defaults)
            .into_iter()
            .map(|(path, default)| (path.join("_").to_uppercase(), path, default))
            .collect();
        let mut environment = Self::default();
        for (variable, text) in variables {
            let (Some(name), text) = (variable.strip_prefix(prefix), text.trim()) else { continue };
            // Kubernetes sets NAME_PORT=tcp://... in every pod for a service of that name.
            if text.is_empty() || text.starts_with("tcp://") {
                continue;
            }
            let similarity =
                |known: &str| strsim::normalized_damerau_levenshtein(&name.to_uppercase(), known);
            match fields.iter().max_by(|a, b| similarity(&a.0).total_cmp(&similarity(&b.0))) {
                Some((known, path, default)) if known == name => environment.overrides.push(Override {
                    place: variable,
                    path: path.clone(),
                    value: typed(text, default),
                }),
                Some((known, ..)) if similarity(known) >= SLIP_SIMILARITY => {
                    environment.slips.push((variable, format!("{prefix}{known}")));
                }
                _ => {}
            }
        }
        environment
    }
}

fn typed(text: &str, default: &serde_json::Value) -> Value {
    match default {
        serde_json::Value::String(_) => text.into(),
        serde_json::Value::Array(_) if !text.starts_with('[') => {
            text.split(',').map(str::trim).collect::<Vec<_>>().into()
        }
        _ => parse_value(text),
    }
}

/// The path and value of every field that is not a table.
pub fn fields(document: &serde_json::Value) -> Vec<(Vec<String>, &serde_json::Value)> {
    let Some(table) = document.as_object() else { return vec![(Vec::new(), document)] };
    let nested = table.iter().flat_map(|(name, value)| {
        fields(value).into_iter().map(move |(path, value)| ([vec![name.clone()], path].concat(), value))
    });
    nested.collect()
}
