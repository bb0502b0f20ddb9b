//! Latency samples, including those of operations that never finished.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::result::{Latency, Percentile};

/// Microseconds, to three significant digits. Its size follows the range of the values, not their number.
#[derive(Debug, Clone)]
pub struct Timing {
    finished: Histogram<u64>,
    /// How long the unfinished operations had waited when the run ended.
    lower_bounds: Histogram<u64>,
    total: Duration,
    longest: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        let histogram = || Histogram::new(3).expect("three digits is a legal precision");
        Self {
            finished: histogram(),
            lower_bounds: histogram(),
            total: Duration::ZERO,
            longest: Duration::ZERO,
        }
    }
}

impl Timing {
    pub fn record(&mut self, latency: Duration) {
        self.finished += micros(latency);
        self.total += latency;
        self.longest = self.longest.max(latency);
    }

    pub fn record_unfinished(&mut self, waited: Duration, count: u32) {
        if count > 0 {
            self.lower_bounds.record_n(micros(waited), count.into()).expect("the histogram grows to fit");
            self.total += waited * count;
            self.longest = self.longest.max(waited);
        }
    }

    /// The operations that finished.
    pub fn count(&self) -> u64 {
        self.finished.len()
    }

    pub fn merge(&mut self, other: &Self) {
        self.finished += &other.finished;
        self.lower_bounds += &other.lower_bounds;
        self.total += other.total;
        self.longest = self.longest.max(other.longest);
    }

    /// Unfinished operations rank last. A percentile that falls among them is a lower bound.
    pub fn summary(&self) -> Option<Latency> {
        let mut all = self.finished.clone();
        all += &self.lower_bounds;
        let count = all.len();
        let mut censored = Vec::new();
        let mut at = |percentile, per_mille: u64| {
            let rank = (count * per_mille).div_ceil(1000);
            let value = value_at(&self.finished, rank).or_else(|| {
                censored.push(percentile);
                value_at(&all, rank)
            });
            value.map(|value| millis(Duration::from_micros(value).min(self.longest)))
        };
        let (p50, p90) = (at(Percentile::P50, 500)?, at(Percentile::P90, 900)?);
        let (p99, p999) = (at(Percentile::P99, 990)?, at(Percentile::P999, 999)?);
        let max = at(Percentile::Max, 1000)?;
        if !self.lower_bounds.is_empty() {
            censored.push(Percentile::Mean);
        }
        Some(Latency {
            p50,
            p90,
            p99,
            p999,
            max,
            mean: millis(self.total.div_f64(count as f64)),
            count,
            censored,
        })
    }
}

fn value_at(histogram: &Histogram<u64>, rank: u64) -> Option<u64> {
    let mut seen = 0;
    let reached = histogram.iter_recorded().find(|step| {
        seen += step.count_at_value();
        seen >= rank
    });
    reached.map(|step| step.value_iterated_to())
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

fn millis(time: Duration) -> f64 {
    micros(time) as f64 / 1e3
}

/// A latency as measured, and as it would have been had the generator never run late.
#[derive(Debug, Clone, Default)]
pub struct Judged {
    pub measured: Timing,
    pub net_of_lag: Timing,
}

impl Judged {
    pub fn record(&mut self, latency: Duration, lag: Duration) {
        self.measured.record(latency);
        self.net_of_lag.record(latency.saturating_sub(lag));
    }

    pub fn record_unfinished(&mut self, waited: Duration, count: u32) {
        self.measured.record_unfinished(waited, count);
        self.net_of_lag.record_unfinished(waited, count);
    }
}
