//! The generator's check of itself over the measured time and the drain.

use std::sync::Arc;
use std::time::Duration;

use super::lane::LagGauge;
use super::resources::Contention;
use crate::ledger::{Accounts, Timing};
use crate::result::{Cost, Generator, ratio};

/// The state of the generator's threads at one moment.
pub struct Mark {
    at: Duration,
    lateness: Vec<Duration>,
    /// The timer delays since the mark before.
    ticks: Timing,
    contention: Contention,
}

impl Mark {
    pub fn take(at: Duration, gauges: &[Arc<LagGauge>]) -> Self {
        let mut ticks = Timing::default();
        gauges.iter().for_each(|gauge| ticks.merge(&gauge.take_ticks()));
        Self {
            at,
            lateness: gauges.iter().map(|gauge| gauge.lateness(at)).collect(),
            ticks,
            contention: Contention::read(),
        }
    }

    /// The share of the time since `earlier` in which the worst thread was late.
    fn late_share_since(&self, earlier: &Self) -> f64 {
        let late =
            self.lateness.iter().zip(&earlier.lateness).map(|(now, then)| now.saturating_sub(*then)).max();
        ratio(late.unwrap_or_default().as_secs_f64(), (self.at - earlier.at).as_secs_f64()).unwrap_or(0.0)
    }
}

pub struct Window {
    pub start: Mark,
    pub drain: Mark,
    pub end: Mark,
    /// Whether the drain ended before its deadline.
    pub settled: bool,
    /// How late the measured calls were picked up.
    pub schedule_lag: Timing,
}

impl Window {
    pub fn length(&self) -> Duration {
        self.end.at - self.start.at
    }

    pub fn report(&self, threads: usize, cost: Cost, accounts: &Accounts) -> Generator {
        let Self { start, drain, end, settled, schedule_lag } = self;
        let mut ticks = drain.ticks.clone();
        ticks.merge(&end.ticks);
        Generator {
            threads: threads as u32,
            cost,
            lag_ms: accounts.lag_ms.clone(),
            schedule_lag_ms: schedule_lag.summary(),
            loop_lag_ms: ticks.summary(),
            late_share: end.late_share_since(start),
            late_share_of_drain: (!settled).then(|| end.late_share_since(drain)),
            net_of_lag: accounts.net_of_lag.clone(),
            throttled_ms: end.contention.throttled_ms_since(start.contention),
            steal_share: end.contention.steal_share_since(start.contention),
        }
    }
}
