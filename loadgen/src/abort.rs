//! Decides, while a run goes on, whether its abort rule stops it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::report::words::{counted, printable};
use crate::result::Verdict;
use crate::scenario::AbortRule;

/// How hard a time the server is having, over the whole run with its warm-up.
#[derive(Debug, Clone, Default)]
pub struct Strain {
    /// Calls that failed or got no clear answer, the clients' own too, and connections that were lost or refused.
    pub errors: u64,
    pub first_error: Option<String>,
    /// The longest that a call or a push has taken, finished or not.
    pub longest: Duration,
}

impl Strain {
    pub fn error(&mut self, text: &str) {
        self.errors += 1;
        self.first_error.get_or_insert_with(|| printable(text));
    }

    pub fn took(&mut self, time: Duration) {
        self.longest = self.longest.max(time);
    }
}

/// Why a run ended early.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Abort {
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Debug)]
pub struct Tripwire {
    rule: AbortRule,
    /// Times, and the generator's lateness at each, back to just before the latency limit.
    lateness: VecDeque<(Duration, Duration)>,
}

impl Tripwire {
    /// `None` if the rule sets no limit.
    pub fn new(rule: AbortRule) -> Option<Self> {
        (rule.errors.is_some() || rule.latency.is_some()).then(|| Self { rule, lateness: VecDeque::new() })
    }

    /// `lateness` is how long the generator's threads have been running late in all.
    pub fn check(&mut self, now: Duration, strain: &Strain, lateness: Duration) -> Result<(), Abort> {
        if let Some(limit) = self.rule.errors.filter(|&limit| strain.errors > limit) {
            let first = strain
                .first_error
                .as_ref()
                .map_or_else(String::new, |error| format!(" (first error: {error})"));
            let reason = format!(
                "aborted after {}, and abort.errors is {limit}{first}",
                counted(strain.errors, "error")
            );
            return Err(Abort { verdict: Verdict::Fail, reason });
        }
        let Some(limit) = self.rule.latency else { return Ok(()) };
        self.lateness.push_back((now, lateness));
        while self.lateness.get(1).is_some_and(|(then, _)| *then + limit.0 < now) {
            self.lateness.pop_front();
        }
        if strain.longest <= limit.0 {
            return Ok(());
        }
        let reason = format!(
            "aborted because a call or a push took {} ms, and abort.latency is {limit}",
            strain.longest.as_millis()
        );
        Err(match lateness.saturating_sub(self.lateness[0].1) >= limit.0 / 2 {
            true => Abort {
                verdict: Verdict::Invalid,
                reason: format!("{reason}, but the generator ran late enough to explain that"),
            },
            false => Abort { verdict: Verdict::Fail, reason },
        })
    }
}

#[cfg(test)]
mod tests {
    use confstorm_document::Span;

    use super::*;

    #[test]
    fn only_recent_lateness_takes_the_blame_for_a_slow_call() {
        let verdict = |stall_at| {
            let mut wire = Tripwire::new(AbortRule { errors: None, latency: Some(Span::secs(2)) }).unwrap();
            (0..=10).find_map(|second| {
                let strain = Strain {
                    longest: Duration::from_secs(if second == 10 { 3 } else { 2 }),
                    ..Strain::default()
                };
                let lateness = Duration::from_secs(u64::from(second >= stall_at));
                wire.check(Duration::from_secs(second), &strain, lateness)
                    .err()
                    .map(|abort| (second, abort.verdict))
            })
        };
        assert_eq!([2, 9].map(verdict), [Some((10, Verdict::Fail)), Some((10, Verdict::Invalid))]);
    }
}
