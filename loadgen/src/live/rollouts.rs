//! Takes each rollout through its steps.

use std::collections::BTreeMap;
use std::time::Duration;

use confstorm_wire::Clock;
use futures_util::future::join_all;

use super::nodes::Nodes;
use super::recorder::Recorder;
use crate::ledger::Observation;
use crate::plan::Plan;
use crate::report::words::printable;
use crate::result::{RolloutStep, ratio};
use crate::rollout::Rollout;

/// Each look counts every subscription. The time that a step took does not depend on it.
const SETTLE_POLL: Duration = Duration::from_millis(50);

pub struct Stage<'a> {
    pub nodes: &'a Nodes,
    pub recorder: &'a Recorder,
    pub clock: Clock,
    /// Time 0 of the steps.
    pub start: Duration,
    /// How long clients have, after a step's writes.
    pub patience: Duration,
}

impl Stage<'_> {
    pub async fn run_all(&self, plan: &Plan) -> BTreeMap<String, Vec<RolloutStep>> {
        let run = async |(index, rollout): (usize, &Rollout)| {
            (rollout.name.clone(), self.run(index, rollout).await)
        };
        join_all(plan.rollouts.iter().enumerate().map(run)).await.into_iter().collect()
    }

    async fn run(&self, index: usize, rollout: &Rollout) -> Vec<RolloutStep> {
        let (Self { nodes, recorder, clock, .. }, mut outcomes) = (self, Vec::new());
        for step in &rollout.steps {
            clock.sleep_until(self.start + step.at).await;
            let began = clock.now();
            recorder.with(|ledger| ledger.record(Observation::StepBegun { rollout: index }));
            let error = nodes.write(rollout.keys.clone(), &step.version, step.sequence).await.err();
            let written = clock.now();
            let progress = loop {
                let progress = recorder.with(|ledger| ledger.step_progress(index));
                if progress.stale == 0 || error.is_some() || clock.now() >= written + self.patience {
                    break progress;
                }
                tokio::time::sleep(SETTLE_POLL).await;
            };
            if error.is_some() {
                recorder.with(|ledger| ledger.record(Observation::StepFailed { rollout: index }));
            }
            let settled = progress.stale == 0 && error.is_none();
            outcomes.push(RolloutStep {
                action: step.action,
                affected: progress.affected,
                stale: progress.stale,
                settled_ms: ratio((written.max(progress.last_arrival) - began).as_micros() as f64, 1e3)
                    .filter(|_| settled),
                error: error.map(|error| printable(&error.to_string())),
            });
            if !settled {
                break;
            }
        }
        outcomes
    }
}
