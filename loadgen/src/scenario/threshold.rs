//! Limits on the numbers in a result, such as `"push.latency_ms.p99" = "< 500"`.

use std::collections::BTreeMap;

use confstorm_document::{Problem, Span, Table, closest};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::Fault;
use crate::result::metric_paths;

/// Conditions by the path of their number.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Thresholds(BTreeMap<String, String>);

impl<'de> Deserialize<'de> for Thresholds {
    /// A path without quotes is a nest of tables to TOML, and means the same here.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut flat = BTreeMap::new();
        let mut open: Vec<_> = Table::deserialize(deserializer)?.into_iter().collect();
        while let Some((path, value)) = open.pop() {
            match value.as_table() {
                Some(table) => {
                    open.extend(table.iter().map(|(key, value)| (format!("{path}.{key}"), value.clone())))
                }
                None => {
                    let condition = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                    if flat.insert(path.clone(), condition).is_some() {
                        return Err(serde::de::Error::custom(format!("{path} has two thresholds; keep one")));
                    }
                }
            }
        }
        Ok(Self(flat))
    }
}

impl Thresholds {
    pub fn parse(&self, faults: &BTreeMap<String, Fault>) -> Result<Vec<Threshold>, Problem> {
        let named = |path: &String| match path.strip_prefix("faults.NAME") {
            Some(rest) => faults.keys().map(|name| format!("faults.{name}{rest}")).collect(),
            None => vec![path.clone()],
        };
        let metrics: Vec<String> = metric_paths().iter().flat_map(named).collect();
        self.0.iter().map(|(path, condition)| Threshold::parse(path, condition, &metrics)).collect()
    }

    /// Makes any count acceptable at these paths, and sets no other limit.
    pub fn tolerating(paths: impl IntoIterator<Item = String>) -> Self {
        Self(paths.into_iter().map(|path| (path, ">= 0".to_owned())).collect())
    }

    /// Whether the user has said what is acceptable for this number.
    pub fn covers(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }
}

#[derive(Debug, Clone)]
pub struct Threshold {
    pub path: String,
    pub condition: String,
    pub limit: f64,
    compare: Comparison,
}

type Comparison = fn(&f64, &f64) -> bool;

/// Longer signs first, so that `<=` is not read as `<`.
const COMPARISONS: [(&str, Comparison); 9] = [
    ("<=", f64::le),
    ("≤", f64::le),
    (">=", f64::ge),
    ("≥", f64::ge),
    ("==", f64::eq),
    ("!=", f64::ne),
    ("=", f64::eq),
    ("<", f64::lt),
    (">", f64::gt),
];

impl Threshold {
    fn parse(path: &str, condition: &str, metrics: &[String]) -> Result<Self, Problem> {
        let at: Vec<&str> = ["thresholds"].into_iter().chain(path.split('.')).collect();
        if !metrics.iter().any(|metric| metric == path) {
            let percentile = format!("{path}.p99");
            let likely = metrics.iter().map(String::as_str).find(|metric| *metric == percentile);
            let hint = match likely.or_else(|| closest(path, metrics.iter().map(String::as_str))) {
                Some(metric) => format!("did you mean {metric:?}?"),
                None => "use a path such as \"push.latency_ms.p99\"; docs/results.md lists them".to_owned(),
            };
            return Err(Problem::new(&at, "the result has no number at this path", hint));
        }
        let condition = condition.trim();
        let parsed = COMPARISONS
            .into_iter()
            .find_map(|(sign, compare)| Some((condition.strip_prefix(sign)?.trim(), compare)));
        let limit = |text: &str| {
            let millis = || {
                text.parse()
                    .ok()
                    .filter(|_| path.contains("_ms"))
                    .map(|span: Span| span.0.as_secs_f64() * 1e3)
            };
            text.parse().ok().filter(|limit: &f64| limit.is_finite()).or_else(millis)
        };
        match parsed.and_then(|(text, compare)| Some((limit(text)?, compare))) {
            Some((limit, compare)) => {
                Ok(Self { path: path.to_owned(), condition: condition.to_owned(), limit, compare })
            }
            None => Err(Problem::new(
                &at,
                format!("{condition:?} is not a condition"),
                "write one of < <= > >= == != and a plain number, in quotes, like \"< 500\"",
            )),
        }
    }

    pub fn holds(&self, value: f64) -> bool {
        (self.compare)(&value, &self.limit)
    }
}
