//! Decides a run's verdict from its result alone.
//!
//! A miss is the server's (`fail`) unless the generator's own lag could explain it (`invalid`). A lost
//! or invented write is always the server's. One failure outweighs any number of invalid findings.

use serde_json::Value;

use crate::report::words::{counted, decimal, percent};
use crate::result::{Calls, RunResult, ThresholdOutcome, Verdict};
use crate::scenario::Threshold;

/// A generator that is late for this share of the time has fallen behind, not merely met a burst.
const STARVED_SHARE: f64 = 0.5;

/// Fills in the verdict, the reasons and the thresholds' outcomes of a completed run.
pub fn judge(result: &mut RunResult) {
    let json = serde_json::to_value(&*result).expect("a result has only string keys");
    let (late, late_in_drain) = result
        .generator
        .as_ref()
        .map_or((0.0, 0.0), |g| (g.late_share, g.late_share_of_drain.unwrap_or(0.0)));
    let mut judge = Judge {
        result,
        json,
        starved: late >= STARVED_SHARE,
        starved_in_drain: late_in_drain >= STARVED_SHARE,
        findings: Vec::new(),
    };
    judge.checks();
    result.breakdowns.iter().for_each(|breakdown| _ = judge.find(false, breakdown.clone()));
    judge.rollouts();
    judge.load();
    let thresholds = result.scenario.thresholds.parse(&result.scenario.faults).unwrap_or_default();
    let outcomes: Vec<_> = thresholds.iter().map(|threshold| judge.threshold(threshold)).collect();

    let mut findings = judge.findings;
    findings.sort_by_key(|(verdict, _)| *verdict != Verdict::Fail);
    result.verdict = findings.first().map_or(Verdict::Pass, |(verdict, _)| *verdict);
    result.reasons = findings.into_iter().map(|(_, reason)| reason).collect();
    if result.verdict == Verdict::Pass {
        result
            .reasons
            .push("the planned load was offered, and no write was lost, invented or left stale".to_owned());
        let held = |outcome: &ThresholdOutcome| {
            Some(format!("{} is {} ({})", outcome.path, decimal(outcome.value?), outcome.condition))
        };
        result.reasons.extend(outcomes.iter().filter_map(held));
    }
    result.thresholds = outcomes;
    if late >= STARVED_SHARE {
        let share = percent(late, 1.0);
        result.warnings.push(format!(
            "the generator was behind {share} of the time, so the server may be faster than this"
        ));
    }
}

struct Judge<'a> {
    result: &'a RunResult,
    json: Value,
    starved: bool,
    starved_in_drain: bool,
    findings: Vec<(Verdict, String)>,
}

impl Judge<'_> {
    fn find(&mut self, generator_could_explain: bool, reason: String) -> Verdict {
        let (verdict, reason) = match generator_could_explain {
            true => {
                (Verdict::Invalid, format!("{reason}, but the generator ran late enough to explain that"))
            }
            false => (Verdict::Fail, reason),
        };
        self.findings.push((verdict, reason));
        verdict
    }

    fn checks(&mut self) {
        let Some(checks) = self.result.checks else { return };
        let stale_subscriptions = checks.stale_at_end - checks.stale_nodes;
        let faults = [
            (checks.lost_writes, "key", false, "lost an acknowledged write"),
            (checks.invented, "fetch", false, "returned content that was never published, or was refused"),
            (checks.misdirected, "fetch", false, "returned a version that was meant for other clients"),
            (
                checks.deaf.unwrap_or(0),
                "subscription",
                self.starved,
                "missed a publish after the faults had healed",
            ),
            (checks.stale_nodes, "node", false, "did not serve every newest value after the drain"),
            (
                stale_subscriptions,
                "subscription",
                self.starved_in_drain,
                "lacked the newest value after the drain",
            ),
        ];
        for (count, noun, explained, what) in faults.into_iter().filter(|fault| fault.0 > 0) {
            self.find(explained, format!("{} {what}", counted(count, noun)));
        }
    }

    fn rollouts(&mut self) {
        for (name, steps) in &self.result.rollouts {
            for (step, number) in steps.iter().zip(1..) {
                let place = format!("step {number} ({}) of rollout {name}", step.action.word());
                if let Some(error) = &step.error {
                    self.find(false, format!("{place} failed: {error}"));
                } else if step.stale > 0 {
                    self.find(
                        self.starved,
                        format!("{place} left {} on another version", counted(step.stale, "subscription")),
                    );
                }
            }
        }
    }

    fn load(&mut self) {
        let result = self.result;
        if let Some(clients) = result.clients.as_ref().filter(|clients| clients.connected < clients.planned) {
            let missing = counted(clients.planned - clients.connected, "client");
            self.find(self.starved, format!("{missing} never connected"));
        }
        result.publish.iter().for_each(|publish| self.calls("publish", &publish.calls));
        result.read.iter().for_each(|read| self.calls("read", read));
    }

    /// Calls that did not succeed decide the run, unless a threshold says how many are acceptable.
    fn calls(&mut self, noun: &str, calls: &Calls) {
        let example =
            calls.first_error.as_ref().map_or_else(String::new, |error| format!(" (first error: {error})"));
        let faults = [
            ("failed", calls.failed - calls.during_faults.failed, false, format!("failed{example}")),
            (
                "unknown",
                calls.unknown - calls.during_faults.unknown,
                self.starved_in_drain,
                format!("got no clear answer{example}"),
            ),
            (
                "unsent",
                calls.unsent,
                self.starved || self.starved_in_drain,
                "could not be sent in time".to_owned(),
            ),
        ];
        for (field, count, explained, what) in faults {
            if count > 0 && !self.result.scenario.thresholds.covers(&format!("{noun}.{field}")) {
                self.find(explained, format!("{} {what}", counted(count, noun)));
            }
        }
    }

    fn threshold(&mut self, threshold: &Threshold) -> ThresholdOutcome {
        let Threshold { path, condition, .. } = threshold;
        let value = self.number(path).filter(|_| self.has_samples(path));
        let verdict = match value {
            None => self.find(false, format!("{path} has no samples, so it cannot be {condition}")),
            Some(bound) if self.is_censored(path) => {
                let reason = format!(
                    "{path} falls among operations that never finished: it is at least {}, and must be {condition}",
                    decimal(bound)
                );
                self.find(self.starved_in_drain, reason)
            }
            Some(value) if threshold.holds(value) => Verdict::Pass,
            Some(value) => {
                let explained = self.lag_explains(threshold, value);
                self.find(explained, format!("{path} is {}, and must be {condition}", decimal(value)))
            }
        };
        ThresholdOutcome { path: path.clone(), condition: condition.clone(), value, verdict }
    }

    fn lag_explains(&self, threshold: &Threshold, value: f64) -> bool {
        let path = threshold.path.as_str();
        let (parent, figure) = path.rsplit_once('.').unwrap_or_default();
        if let Some(net) = self.number(&format!("generator.net_of_lag.{}.{figure}", parent.replace('.', "_")))
        {
            return threshold.holds(net);
        }
        if parent.ends_with("_ms") && figure != "count" || parent.starts_with("push.phases_ms") {
            // These have no net figure, so the worst lag of the run has to do.
            let lags = ["generator.lag_ms.max", "generator.loop_lag_ms.max", "generator.schedule_lag_ms.max"];
            let worst = lags.into_iter().filter_map(|lag| self.number(lag)).fold(0.0, f64::max);
            return threshold.holds(value - worst);
        }
        match path {
            "checks.lost_writes" | "checks.invented" | "checks.misdirected" | "checks.stale_nodes"
            | "publish.failed" | "read.failed" => false,
            "checks.stale_at_end" | "push.undelivered" => self.starved_in_drain,
            _ => self.starved,
        }
    }

    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(&self.json, |value, field| &value[field])
    }

    fn number(&self, path: &str) -> Option<f64> {
        self.at(path).as_f64()
    }

    fn is_censored(&self, path: &str) -> bool {
        let (parent, figure) = path.rsplit_once('.').unwrap_or_default();
        self.at(parent)["censored"]
            .as_array()
            .is_some_and(|figures| figures.iter().any(|name| name == figure))
    }

    /// "No read failed" means nothing if nothing was read.
    fn has_samples(&self, path: &str) -> bool {
        let size = match path.split('.').next() {
            Some("publish") => "publish.planned",
            Some("read") => "read.planned",
            Some("push") => "push.expected",
            _ => return true,
        };
        self.number(size).is_some_and(|size| size > 0.0)
    }
}
