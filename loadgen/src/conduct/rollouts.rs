//! Takes each rollout through its steps.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;

use super::Rig;
use crate::ledger::{Observation, StepProgress};
use crate::plan::Plan;
use crate::report::words::printable;
use crate::result::{RolloutStep, ratio};
use crate::rollout::{Rollout, Step};

/// Each look counts every subscription. The time that a step took does not depend on it.
const SETTLE_POLL: Duration = Duration::from_millis(50);

pub struct Stage<'a, R> {
    pub rig: &'a R,
    /// Time 0 of the steps.
    pub start: Duration,
    /// How long clients have, after a step's writes.
    pub patience: Duration,
}

impl<R: Rig> Stage<'_, R> {
    pub async fn run_all(&self, plan: &Plan) -> BTreeMap<String, Vec<RolloutStep>> {
        let run = async |(index, rollout): (usize, &Rollout)| {
            (rollout.name.clone(), self.run(index, rollout).await)
        };
        join_all(plan.rollouts.iter().enumerate().map(run)).await.into_iter().collect()
    }

    async fn run(&self, index: usize, rollout: &Rollout) -> Vec<RolloutStep> {
        let mut outcomes: Vec<RolloutStep> = Vec::new();
        for step in &rollout.steps {
            self.rig.sleep_until(self.start + step.at).await;
            // A wrong push may have come since the last step settled, and this step would cover it up.
            if let Some(last) = outcomes.last_mut()
                && let StepProgress { stale: stale @ 1.., .. } = self.settle(index).await
            {
                (last.stale, last.settled_ms) = (stale, None);
                break;
            }
            outcomes.push(self.take(index, rollout, step).await);
            if outcomes.last().is_some_and(|outcome| outcome.settled_ms.is_none()) {
                break;
            }
        }
        outcomes
    }

    async fn take(&self, index: usize, rollout: &Rollout, step: &Step) -> RolloutStep {
        let began = self.rig.now();
        self.rig.record(Observation::StepBegun { rollout: index, at: began });
        let error = self.rig.write(rollout.keys.clone(), &step.version, step.sequence).await.err();
        let (written, error) = (self.rig.now(), error.map(|error| printable(&error)));
        let progress = match error {
            Some(_) => self.rig.with_ledger(|ledger| ledger.step_progress(index)),
            None => self.settle(index).await,
        };
        let took = written.max(progress.last_arrival) - began;
        self.rig.record(Observation::StepEnded { rollout: index, took, error: error.clone() });
        RolloutStep {
            action: step.action,
            affected: progress.affected,
            stale: progress.stale,
            settled_ms: ratio(took.as_micros() as f64, 1e3)
                .filter(|_| progress.stale == 0 && error.is_none()),
            error,
        }
    }

    /// Waits until no subscription is stale, or patience runs out.
    async fn settle(&self, index: usize) -> StepProgress {
        let deadline = self.rig.now() + self.patience;
        loop {
            let progress = self.rig.with_ledger(|ledger| ledger.step_progress(index));
            if progress.stale == 0 || self.rig.now() >= deadline {
                return progress;
            }
            self.rig.sleep(SETTLE_POLL).await;
        }
    }
}
