//! Runs a scenario in virtual time, on the very node, session and client state machines that ship.
//!
//! This crate adds only what surrounds them: a network, cores and a database. It has no sockets and no clock, so
//! one seed always gives one run. `docs/simulator.md` says how far to trust it.

mod agenda;
mod audit;
mod calibrate;
mod chaos;
mod cpu;
mod database;
mod harness;
mod host;
mod lines;
mod message;
mod network;
mod node;
mod pipe;
mod profile;
mod setup;
mod sweep;
mod trace;
mod warming;
mod work;
mod world;

use std::cell::RefCell;
use std::fmt::Arguments;
use std::hash::Hasher;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use confstorm_loadgen::conduct::{Conductor, Progress, RunError};
use confstorm_loadgen::plan::{Plan, rng};
use confstorm_loadgen::result::{Mode, RunResult, Simulation};
use confstorm_loadgen::scenario::Scenario;
use rand::RngExt;

pub use calibrate::{Calibration, calibrate, probes};
pub use chaos::with_random_faults;
pub use profile::Profile;
pub use setup::Setup;
pub use sweep::{Failure, Sweep};
pub use trace::Subject;
pub use work::{Unit, Work};

use harness::SimRig;
use trace::Tracer;
use world::World;

pub struct Simulator<'a> {
    /// The scenario's, for the result.
    pub name: &'a str,
    pub profile: &'a Profile,
    /// Whether the nodes and a load generator share the profile's machine, as in a live run.
    pub like_live: bool,
    /// Set it to end the run.
    pub interrupted: &'a AtomicBool,
}

/// Whom to follow, and where each line about it goes.
pub struct Trace(pub Subject, pub Box<dyn FnMut(Arguments)>);

/// The work that was done in the measured time and the drain.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub server: Work,
    /// Only with `like_live`.
    pub generator: Work,
}

pub struct Outcome {
    pub result: RunResult,
    pub usage: Usage,
}

impl Simulator<'_> {
    pub fn run(
        &self,
        scenario: &Scenario,
        setup: &Setup,
        trace: Option<Trace>,
        show_progress: &mut dyn FnMut(&Progress),
    ) -> Outcome {
        let plan = Arc::new(Plan::new(scenario, rng(scenario.seed, "run", "").random(), ""));
        let (epoch, machine) = ("1970-01-01T00:00:00Z".to_owned(), self.profile.machine.clone());
        let mut result = RunResult {
            mode: Mode::Sim,
            ..RunResult::begin(self.name, scenario, &plan.group, epoch, machine)
        };
        let tracer = trace.map(|Trace(subject, print)| Tracer::new(subject, scenario, &plan, print));
        let world = RefCell::new(World::new(scenario, plan.clone(), setup, tracer));
        let (mut rig, mut conductor) =
            (SimRig::new(&world, scenario, self.profile), Conductor::new(scenario, &plan, show_progress));
        let outcome = World::run(&world, conductor.conduct(&mut rig, &mut result), self.interrupted);
        let outcome = outcome.unwrap_or_else(|| Err(RunError("the run was interrupted".to_owned()).into()));

        let beyond_checked_range = setup.beyond_checked_range(scenario);
        if !beyond_checked_range.is_empty() {
            let differences = beyond_checked_range.join("; ");
            result
                .warnings
                .push(format!("a prediction beyond what was checked against live runs: {differences}"));
        }
        result.trace_hash = Some(format!("{:016x}", world.borrow().hash.finish()));
        result.simulation = Some(Simulation {
            fitted_to: self.profile.fitted_to.clone(),
            like_live: self.like_live,
            world: setup.world,
            beyond_checked_range,
            events: world.borrow().events,
        });
        if scenario.sim.audit && outcome.is_ok() {
            let quiet =
                rig.until(audit::QUIET_PATIENCE, Duration::from_secs(1), |world| world.unrest().is_empty());
            World::run(&world, quiet, self.interrupted);
            result.breakdowns.extend(world.borrow().unrest());
        }
        result.breakdowns.extend(world.borrow().audit.iter().flat_map(audit::Audit::findings));
        result.conclude(outcome);
        Outcome { result, usage: rig.usage }
    }
}
