//! Runs one scenario under many seeds, on all cores.

use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;

use confstorm_loadgen::result::{RunResult, Verdict};
use confstorm_loadgen::scenario::Scenario;
use rayon::prelude::*;
use serde::Serialize;

use crate::{Setup, Simulator, with_random_faults};

/// The failures that are kept in full. The rest are counted.
const KEPT_FAILURES: usize = 100;

#[derive(Debug, Default, Serialize)]
pub struct Sweep {
    pub passed: u64,
    pub failed: u64,
    /// Over all seeds.
    pub faults: u64,
    pub deliveries: u64,
    /// Those of the lowest seeds.
    pub failures: Vec<Failure>,
}

#[derive(Debug, Serialize)]
pub struct Failure {
    pub seed: u64,
    pub reasons: Vec<String>,
}

impl Sweep {
    fn of(seed: u64, outcome: Result<RunResult, String>) -> Self {
        let (faults, deliveries) = outcome.as_ref().map_or((0, 0), |result| {
            (result.faults.len() as u64, result.push.as_ref().map_or(0, |push| push.delivered))
        });
        let reasons = match outcome {
            Ok(result) if result.verdict == Verdict::Pass => {
                return Self { passed: 1, faults, deliveries, ..Self::default() };
            }
            Ok(result) => result.reasons,
            Err(reason) => vec![reason],
        };
        Self { passed: 0, failed: 1, faults, deliveries, failures: vec![Failure { seed, reasons }] }
    }

    fn then(mut self, later: Self) -> Self {
        self.failures.extend(later.failures);
        self.failures.truncate(KEPT_FAILURES);
        Self {
            passed: self.passed + later.passed,
            failed: self.failed + later.failed,
            faults: self.faults + later.faults,
            deliveries: self.deliveries + later.deliveries,
            failures: self.failures,
        }
    }
}

impl Simulator<'_> {
    /// Every run is audited. `ended` is called after each, from any thread. Runs that are interrupted do not count.
    pub fn sweep(
        &self,
        scenario: &Scenario,
        seeds: RangeInclusive<u64>,
        random_faults: bool,
        ended: impl Fn() + Sync,
    ) -> Sweep {
        let run = |seed: u64| {
            let mut scenario = Scenario { seed, ..scenario.clone() };
            scenario.sim.audit = true;
            let scenario = if random_faults { with_random_faults(scenario) } else { scenario };
            let setup =
                Setup::new(&scenario, self.profile, self.like_live).map_err(|problem| problem.message)?;
            let result =
                catch_unwind(AssertUnwindSafe(|| self.run(&scenario, &setup, None, &mut |_| {}).result));
            ended();
            result.map_err(|_| "the simulation panicked".to_owned())
        };
        let goes_on = || !self.interrupted.load(Ordering::Relaxed);
        let sweeps = seeds.into_par_iter().map(|seed| Some(Sweep::of(seed, goes_on().then(|| run(seed))?)));
        sweeps.map(|sweep| sweep.filter(|_| goes_on())).while_some().reduce(Sweep::default, Sweep::then)
    }
}
