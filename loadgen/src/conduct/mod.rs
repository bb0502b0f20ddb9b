//! The steps of a run, live or simulated: seed, connect, warm up, measure, drain, read back.

mod faults;
mod observer;
mod progress;
mod read_back;
mod rig;
mod rollouts;

use std::time::Duration;

use confstorm_client::Version;
use futures_util::FutureExt;
use futures_util::future::try_join3;

pub use faults::Course;
use observer::Observer;
pub use progress::{Phase, Progress};
use read_back::read_back;
pub use rig::Rig;
use rollouts::Stage;

use crate::abort::{Abort, Tripwire};
use crate::content::Seen;
use crate::ledger::{LAST_CALL, Ledger};
use crate::plan::Plan;
use crate::result::{self, RunResult, Verdict};
use crate::scenario::Scenario;
use crate::schedule::Schedule;

/// For each of the harness's own connections.
pub const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// For each untimed call.
pub const CALL_PATIENCE: Duration = Duration::from_secs(20);
/// How long seeds get to become readable, and clients to make any progress at the start.
const START_PATIENCE: Duration = Duration::from_secs(10);
/// The least time that a node gets to serve the newest values after the drain.
const READ_BACK_PATIENCE: Duration = Duration::from_secs(1);
/// The least time for the publish that follows faults. A client on a dead link needs 22 s to give it up.
const LAST_CALL_PATIENCE: Duration = Duration::from_secs(25);
const LAST_CALL_POLL: Duration = Duration::from_millis(50);

/// Why a run could not be completed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RunError(pub String);

impl From<RunError> for Abort {
    fn from(error: RunError) -> Self {
        Self { verdict: Verdict::Error, reason: error.0 }
    }
}

impl From<std::io::Error> for RunError {
    fn from(error: std::io::Error) -> Self {
        Self(format!("the harness failed: {error}"))
    }
}

pub struct Conductor<'a> {
    scenario: &'a Scenario,
    plan: &'a Plan,
    observer: Observer<'a>,
}

impl<'a> Conductor<'a> {
    pub fn new(scenario: &'a Scenario, plan: &'a Plan, show_progress: &'a mut dyn FnMut(&Progress)) -> Self {
        let (clients, tripwire) = (scenario.client_count(), Tripwire::new(scenario.abort));
        Self { scenario, plan, observer: Observer { group: &plan.group, clients, tripwire, show_progress } }
    }

    pub fn announce(&mut self, phase: Phase) {
        self.observer.announce(phase);
    }

    /// Fills in the result's measurements. Give its outcome to [`RunResult::conclude`].
    pub async fn conduct(&mut self, rig: &mut impl Rig, result: &mut RunResult) -> Result<(), Abort> {
        let (scenario, plan) = (self.scenario, self.plan);
        self.announce(Phase::Starting);
        rig.start_servers(result).await?;
        self.await_seeds(rig).await?;
        rig.with_books(|books| *books = Some(Ledger::new(plan)));
        rig.start_clients().await?;
        self.await_clients(rig, &mut result.warnings).await?;

        // The warm-up's last pushes end before counting begins, so the server's counters and its CPU
        // time cover exactly the measured publishes.
        let observer = &mut self.observer;
        let warmup = rig.offer(Schedule::warmup(scenario, plan, rig.now()));
        let warmup = observer.during(Phase::WarmingUp, Some(scenario.warmup.0), rig, warmup).await?.total();
        observer.settle(Phase::WarmingUp, rig, warmup, rig.now() + scenario.drain.0).await?;
        let stats_before = rig.stats().await;
        rig.begin_measuring();

        let start = rig.now();
        rig.with_ledger(|ledger| ledger.measure(start..start + scenario.duration.0));
        let load = rig.offer(Schedule::measured(scenario, plan, start));
        let stage = Stage { rig, start, patience: scenario.drain.0 };
        let work =
            try_join3(load.map(Ok), stage.run_all(plan).map(Ok), faults::run_all(rig, scenario, start));
        let (planned, rollouts, ()) =
            observer.during(Phase::Measuring, Some(scenario.duration.0), rig, work).await??;
        result.rollouts = rollouts;

        rig.begin_draining();
        let drain_deadline = rig.now() + scenario.drain.0;
        let settled = observer.settle(Phase::Draining, rig, warmup + planned.total(), drain_deadline).await?;
        let end = rig.now();
        rig.end_measuring(settled).await?;
        let ledger = rig.with_books(Option::take).expect("it was opened above");
        let stats = stats_before.zip(rig.stats().await);
        if scenario.faults.is_empty() {
            rig.dismiss_clients();
        }

        self.announce(Phase::Checking);
        let deadline = drain_deadline.max(rig.now() + READ_BACK_PATIENCE);
        let mut final_values = Vec::new();
        for (node, values) in read_back(rig, plan, |key, seen| ledger.is_current(key, seen), deadline).await {
            let warning = |error| format!("{node} could not be read at the end: {error}");
            result.warnings.extend(values.as_ref().err().map(warning));
            final_values.push(values.ok());
        }
        result.warnings.dedup();
        let mut accounts = ledger.close(end, planned, &final_values);
        rig.report_cost(result, &accounts);
        if let Some(((before, after), server)) = stats.zip(result.server.as_mut()) {
            result::add_server_counts(&mut accounts.merge, &mut accounts.retry, &before, &after);
            server.confstorm_version = after.first().map(|node| node.version.clone());
        }
        if !scenario.faults.is_empty() {
            accounts.checks.deaf = Some(self.last_call(rig, &mut result.breakdowns).await);
        }
        result.enter(accounts);
        Ok(())
    }

    async fn await_seeds(&self, rig: &impl Rig) -> Result<(), RunError> {
        let is_seed = |seen: Seen| seen == Seen::Version(0);
        for (node, values) in
            read_back(rig, self.plan, |_, seen| is_seed(seen), rig.now() + START_PATIENCE).await
        {
            let values = values.map_err(|error| RunError(format!("{node} could not be read: {error}")))?;
            if !values.into_iter().all(is_seed) {
                return Err(RunError(format!("{node} does not serve the configs that were just published")));
            }
        }
        Ok(())
    }

    /// A client that is still not current when patience runs out stays in the count.
    async fn await_clients(&mut self, rig: &impl Rig, warnings: &mut Vec<String>) -> Result<(), Abort> {
        let last_start = self.plan.members.iter().map(|member| member.starts_after).max().unwrap_or_default();
        let (mut deadline, mut started) = (rig.now() + last_start + START_PATIENCE, 0);
        // Fetching hundreds of keys for each client takes long, so patience lasts while they advance.
        while !self.observer.settle(Phase::Connecting, rig, 0, deadline).await? {
            let before = std::mem::replace(&mut started, rig.with_ledger(|ledger| ledger.counts().started));
            if started == before {
                warnings.push(
                    "the load began before every client had connected and fetched its configs".to_owned(),
                );
                break;
            }
            deadline = rig.now() + START_PATIENCE;
        }
        Ok(())
    }

    /// Publishes every key once more, and returns how many subscriptions miss it. It comes after the final
    /// read, because it would cover up a lost write.
    async fn last_call(&self, rig: &impl Rig, breakdowns: &mut Vec<String>) -> u64 {
        rig.with_books(|books| *books = Some(Ledger::for_last_call(self.plan)));
        let deadline = rig.now() + self.scenario.drain.0.max(LAST_CALL_PATIENCE);
        let is_rolled_out =
            |set: &&String| self.scenario.rollouts.values().any(|rollout| rollout.configs == **set);
        for set in self.scenario.configs.keys().filter(|set| !is_rolled_out(set)) {
            while let Err(error) = rig.write(self.plan.set(set), &Version::Formal, Some(LAST_CALL)).await {
                if rig.now() >= deadline {
                    breakdowns.push(format!("no publish worked after the faults: {error}"));
                    break;
                }
                rig.sleep(LAST_CALL_POLL).await;
            }
        }
        while rig.with_ledger(|ledger| ledger.deaf().next().is_some()) && rig.now() < deadline {
            rig.sleep(LAST_CALL_POLL).await;
        }
        rig.with_ledger(|ledger| ledger.deaf().count() as u64)
    }
}
