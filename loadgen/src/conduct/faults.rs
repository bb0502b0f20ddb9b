//! Gives each fault to the rig at its time.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::{Rig, RunError};
use crate::ledger::Observation;
use crate::scenario::{Fault, Scenario};

/// A fault that is due, with the means to tell the ledger how it goes.
pub struct Course<'a, R> {
    pub fault: &'a Fault,
    /// `None` if it never heals.
    pub length: Option<Duration>,
    /// Its place in the plan.
    pub index: usize,
    rig: &'a R,
}

impl<R: Rig> Course<'_, R> {
    /// Call it just before the harm is done. Returns the wait until it is to heal: a fault that begins late still
    /// lasts its whole length.
    pub fn begin(&self) -> impl Future<Output = ()> {
        self.rig.record(Observation::FaultBegan { fault: self.index, at: self.rig.now() });
        self.rig.sleep(self.length.unwrap_or_default())
    }

    /// `boot` is how long its node took to start.
    pub fn healed(&self, boot: Option<Duration>) {
        self.rig.record(Observation::FaultHealed { fault: self.index, at: self.rig.now(), boot });
    }
}

/// A fault that cannot be carried out ends the run: it is never skipped.
pub async fn run_all(rig: &impl Rig, scenario: &Scenario, start: Duration) -> Result<(), RunError> {
    let run = async |(index, (name, fault)): (usize, (&String, &Fault))| {
        rig.sleep_until(start + fault.at.0).await;
        let length = fault.heals_at(scenario).map(|end| end.0 - fault.at.0);
        let outcome = rig.inflict(Course { fault, length, rig, index }).await;
        outcome.map_err(|error| RunError(format!("the fault {name} could not be carried out: {error}")))
    };
    try_join_all(scenario.faults.iter().enumerate().map(run)).await.map(drop)
}
