//! When each publish and read is due. Every time follows from the seed and the start, never from a reply.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand_distr::Zipf;

use crate::plan::{Plan, rng};
use crate::scenario::{Burst, Operation, Scenario};

/// One planned call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arrival {
    pub operation: Operation,
    /// Its place in [`Scenario::loads`].
    pub load: u32,
    pub key: u32,
    pub planned: Duration,
    /// False in the warm-up.
    pub measured: bool,
}

/// The arrivals of all loads, in order of time.
#[derive(Debug)]
pub struct Schedule {
    start: Duration,
    length: Duration,
    measured: bool,
    loads: Vec<Source>,
    /// The next offset of each load's even calls and of its bursts.
    next: BinaryHeap<Reverse<(Duration, usize, Kind)>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Even,
    Burst,
}

#[derive(Debug)]
struct Source {
    operation: Operation,
    rate: f64,
    /// The rate's change in a second.
    slope: f64,
    burst: Option<Burst>,
    even_calls: u64,
    burst_calls: u64,
    keys: Range<u32>,
    turn: u32,
    zipf: Option<Zipf<f64>>,
    rng: ChaCha8Rng,
}

impl Schedule {
    /// The warm-up holds each load's first rate.
    pub fn warmup(scenario: &Scenario, plan: &Plan, start: Duration) -> Self {
        Self::new(scenario, plan, start, scenario.warmup.0, false)
    }

    pub fn measured(scenario: &Scenario, plan: &Plan, start: Duration) -> Self {
        Self::new(scenario, plan, start, scenario.duration.0, true)
    }

    fn new(scenario: &Scenario, plan: &Plan, start: Duration, length: Duration, measured: bool) -> Self {
        let mut schedule = Self { start, length, measured, loads: Vec::new(), next: BinaryHeap::new() };
        for (index, (operation, name, load)) in scenario.loads().enumerate() {
            let (keys, mut rng) = (plan.set(&load.configs), rng(scenario.seed, operation.table(), name));
            schedule.loads.push(Source {
                operation,
                rate: load.rate,
                slope: load
                    .ramp_to
                    .filter(|_| measured)
                    .map_or(0.0, |end| (end - load.rate) / length.as_secs_f64()),
                burst: load.burst,
                even_calls: 0,
                burst_calls: 0,
                // Two loads on one set should not walk it in step.
                turn: rng.random_range(0..keys.len() as u32),
                zipf: Zipf::new(keys.len() as f64, load.skew).ok().filter(|_| load.skew > 0.0),
                keys,
                rng,
            });
            schedule.queue_next(index, Kind::Even);
            schedule.queue_next(index, Kind::Burst);
        }
        schedule
    }

    pub fn end(&self) -> Duration {
        self.start + self.length
    }

    fn queue_next(&mut self, load: usize, kind: Kind) {
        let offset = match kind {
            Kind::Even => self.loads[load].next_even(),
            Kind::Burst => self.loads[load].next_burst(),
        };
        self.next.extend(
            offset.filter(|offset| *offset < self.length).map(|offset| Reverse((offset, load, kind))),
        );
    }
}

impl Iterator for Schedule {
    type Item = Arrival;

    fn next(&mut self) -> Option<Arrival> {
        let Reverse((offset, load, kind)) = self.next.pop()?;
        self.queue_next(load, kind);
        let source = &mut self.loads[load];
        let (operation, key) = (source.operation, source.next_key());
        Some(Arrival {
            operation,
            load: load as u32,
            key,
            planned: self.start + offset,
            measured: self.measured,
        })
    }
}

impl Source {
    /// Call n is due when the rate's integral, `rate t + slope t² / 2`, reaches n.
    fn next_even(&mut self) -> Option<Duration> {
        let n = self.even_calls as f64;
        self.even_calls += 1;
        if n == 0.0 {
            return (self.rate > 0.0 || self.slope > 0.0).then_some(Duration::ZERO);
        }
        let seconds = 2.0 * n / (self.rate + (self.rate.powi(2) + 2.0 * self.slope * n).sqrt());
        // Not a number once a falling ramp has run out.
        Duration::try_from_secs_f64(seconds).ok()
    }

    fn next_burst(&mut self) -> Option<Duration> {
        let burst = self.burst?;
        let round = self.burst_calls / u64::from(burst.size);
        self.burst_calls += 1;
        burst.every.0.checked_mul(round.try_into().ok()?)
    }

    fn next_key(&mut self) -> u32 {
        self.turn = match self.zipf {
            Some(zipf) => self.rng.sample(zipf) as u32 - 1,
            None => self.turn + 1,
        } % self.keys.len() as u32;
        self.keys.start + self.turn
    }
}
