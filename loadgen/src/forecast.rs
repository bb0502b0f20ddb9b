//! The load that a scenario would offer, worked out without running it.

use std::time::Duration;

use serde::Serialize;

use crate::scenario::{Load, Operation, Scenario};

/// The warm-up is included: the server bears it too.
#[derive(Debug, Clone, Serialize)]
pub struct Forecast {
    pub seconds: f64,
    pub keys: u64,
    pub stored_bytes: u64,
    /// The clients', those of publishers and readers, and the harness's own.
    pub connections: u64,
    pub subscriptions: u64,
    pub publish: Calls,
    pub read: Calls,
    /// To store the keys, roll them out and remove them. Up to 128 are out at once.
    pub untimed_writes: u64,
    /// To read every key back, before the load and after it.
    pub untimed_reads: u64,
    /// If nothing merges, and with each key as popular as the average. Every first fetch counts too.
    pub deliveries: u64,
    pub peak_deliveries_per_s: f64,
    /// The content that deliveries and reads carry.
    pub served_bytes: u64,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Calls {
    pub planned: u64,
    /// Without the bursts.
    pub peak_per_s: f64,
    /// Calls that may be due at once.
    pub burst: u64,
}

impl Forecast {
    /// `probes` is the number of connections through which the keys are read back.
    pub fn of(scenario: &Scenario, probes: u64) -> Self {
        let subscriptions = |set: &str| {
            let fleets = scenario.clients.values().filter(|fleet| fleet.configs == set);
            fleets.map(|fleet| f64::from(fleet.count) * f64::from(fleet.listens)).sum::<f64>()
        };
        let mut forecast = Self {
            seconds: (scenario.warmup.0 + scenario.duration.0).as_secs_f64(),
            keys: 0,
            stored_bytes: 0,
            connections: scenario.client_count() + probes,
            subscriptions: 0,
            publish: Calls::default(),
            read: Calls::default(),
            untimed_writes: 0,
            untimed_reads: 0,
            deliveries: 0,
            peak_deliveries_per_s: 0.0,
            served_bytes: 0,
        };
        let (mut deliveries, mut served_bytes) = (0.0, 0.0);
        for (name, set) in &scenario.configs {
            let rollouts = scenario.rollouts.values().filter(|rollout| rollout.configs == *name);
            let steps = rollouts.map(|rollout| rollout.steps.len() as u64).sum::<u64>();
            let per_key = subscriptions(name) / f64::from(set.count);
            let (mut delivered, mut read) = (subscriptions(name) * (1 + steps) as f64, 0.0);
            for (operation, _, load) in scenario.loads().filter(|(_, _, load)| load.configs == *name) {
                let planned = call_count(load, scenario.warmup.0, load.rate)
                    + call_count(load, scenario.duration.0, load.ramp_to.unwrap_or(load.rate));
                let peak = load.rate.max(load.ramp_to.unwrap_or(0.0));
                let calls = match operation {
                    Operation::Publish => {
                        delivered += planned as f64 * per_key;
                        forecast.peak_deliveries_per_s += peak * per_key;
                        &mut forecast.publish
                    }
                    Operation::Read => {
                        read += planned as f64;
                        &mut forecast.read
                    }
                };
                calls.planned = calls.planned.saturating_add(planned);
                calls.peak_per_s += peak;
                calls.burst += load.burst.map_or(0, |burst| u64::from(burst.size));
                forecast.connections += u64::from(load.connections);
            }
            forecast.keys += u64::from(set.count);
            forecast.stored_bytes += u64::from(set.count) * set.size.0;
            forecast.subscriptions += subscriptions(name) as u64;
            forecast.untimed_writes += (2 + steps) * u64::from(set.count);
            forecast.untimed_reads += 2 * probes * u64::from(set.count);
            deliveries += delivered;
            served_bytes +=
                (delivered + read + (2 * probes * u64::from(set.count)) as f64) * set.size.0 as f64;
        }
        Self { deliveries: deliveries.round() as u64, served_bytes: served_bytes as u64, ..forecast }
    }
}

/// The schedule's count in closed form: to walk a day of it would take minutes.
fn call_count(load: &Load, length: Duration, last_rate: f64) -> u64 {
    // The margin keeps a rounding error from adding a call to a whole number of them.
    let even = ((load.rate + last_rate) / 2.0 * length.as_secs_f64() - 1e-6).ceil();
    let bursts = load.burst.map_or(0, |burst| {
        length.as_nanos().div_ceil(burst.every.0.as_nanos()) as u64 * u64::from(burst.size)
    });
    even as u64 + bursts
}
