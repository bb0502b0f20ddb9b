//! The steps of a live run: seed, connect, warm up, measure, drain, read back.

use std::sync::Arc;
use std::time::Duration;

use confstorm_client::Version;
use confstorm_wire::Clock;
use futures_util::FutureExt;

use super::faults::{Heals, Saboteur};
use super::fleet::Fleet;
use super::launcher::OwnCluster;
use super::network::Network;
use super::nodes::Nodes;
use super::observer::Observer;
use super::recorder::Recorder;
use super::resources::Meter;
use super::rollouts::Stage;
use super::senders::{Finished, Senders};
use super::window::{Mark, Window};
use super::{Phase, Progress, RunError, Servers, client_threads, pacer};
use crate::abort::{Abort, Tripwire};
use crate::content::Seen;
use crate::footprint::Footprint;
use crate::ledger::{LAST_CALL, Ledger, Planned};
use crate::plan::Plan;
use crate::result::{self, RunResult};
use crate::scenario::Scenario;
use crate::schedule::Schedule;

/// How long seeds get to become readable, and clients to make any progress at the start.
const START_PATIENCE: Duration = Duration::from_secs(10);
/// The least time that a node gets to serve the newest values after the drain.
const READ_BACK_PATIENCE: Duration = Duration::from_secs(1);
/// The least time for that last publish. A client on a dead link needs 22 s to give it up.
const LAST_CALL_PATIENCE: Duration = Duration::from_secs(25);
const LAST_CALL_POLL: Duration = Duration::from_millis(50);
/// On an interrupt, writes in flight get this long, so that none lands after its key is removed.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);

/// Holds what must be stopped even if [`Self::conduct`] is dropped half-way.
pub struct Conductor<'a> {
    scenario: &'a Scenario,
    plan: Arc<Plan>,
    clock: Clock,
    observer: Observer<'a>,
    cluster: Option<OwnCluster>,
    network: Option<Arc<Network>>,
    heals: Heals,
    nodes: Option<Arc<Nodes>>,
    /// What has to be removed from a target.
    footprint: Option<Footprint>,
    writes_may_land: bool,
    fleet: Option<Fleet>,
    senders: Option<Senders>,
}

impl<'a> Conductor<'a> {
    pub fn new(
        scenario: &'a Scenario,
        plan: Arc<Plan>,
        own_meter: Meter,
        show_progress: &'a mut dyn FnMut(&Progress),
    ) -> Self {
        let clock = Clock::start();
        let observer = Observer {
            clock,
            group: plan.group.clone(),
            clients: scenario.client_count(),
            own_meter,
            server_meter: Meter::new(&[]),
            gauges: Vec::new(),
            tripwire: Tripwire::new(scenario.abort),
            show_progress,
        };
        Self {
            scenario,
            plan,
            clock,
            observer,
            cluster: None,
            network: None,
            heals: Heals::default(),
            nodes: None,
            footprint: None,
            writes_may_land: false,
            fleet: None,
            senders: None,
        }
    }

    pub async fn conduct(&mut self, servers: &Servers, result: &mut RunResult) -> Result<(), Abort> {
        let (scenario, plan, clock) = (self.scenario, self.plan.clone(), self.clock);
        self.observer.announce(Phase::Starting);
        let network = self.network.insert(Arc::new(Network::new(scenario, clock)?)).clone();
        let nodes = self.start_servers(servers, &network, result).await?;
        let recorder = Recorder::start(Ledger::new(&plan))?;
        self.connect(&nodes, &recorder, &mut result.warnings).await?;
        self.observer.gauges.extend(network.lane.iter().map(|lane| lane.gauge.clone()));
        let gauges = self.observer.gauges.clone();

        // The warm-up's last pushes end before counting begins, so the server's counters and its CPU
        // time cover exactly the measured publishes.
        let warmup = self.offer(Schedule::warmup(scenario, &plan, clock.now()), &recorder);
        let warmup =
            self.observer.during(Phase::WarmingUp, Some(scenario.warmup.0), &recorder, warmup).await?;
        self.observer
            .settle(Phase::WarmingUp, &recorder, warmup.total(), clock.now() + scenario.drain.0)
            .await?;
        let stats_before = nodes.stats(&[]).await;
        self.observer.meters().for_each(Meter::start_counting);

        let start = Mark::take(clock.now(), &gauges);
        let first_call = clock.now();
        recorder.with(|ledger| ledger.measure(first_call..first_call + scenario.duration.0));
        self.fleet.iter().for_each(|fleet| fleet.set_flaky(true));
        let load = self.offer(Schedule::measured(scenario, &plan, first_call), &recorder);
        let stage = Stage {
            nodes: &nodes,
            recorder: &recorder,
            clock,
            start: first_call,
            patience: scenario.drain.0,
        };
        let saboteur = Saboteur {
            scenario,
            cluster: self.cluster.as_ref(),
            network: &network,
            nodes: &nodes,
            recorder: &recorder,
            clock,
            start: first_call,
            owed: &self.heals,
        };
        let work =
            futures_util::future::try_join3(load.map(Ok), stage.run_all(&plan).map(Ok), saboteur.run_all());
        let (planned, rollouts, ()) =
            self.observer.during(Phase::Measuring, Some(scenario.duration.0), &recorder, work).await??;
        result.rollouts = rollouts;
        self.fleet.iter().for_each(|fleet| fleet.set_flaky(false));

        let drain = Mark::take(clock.now(), &gauges);
        let drain_deadline = drain.at + scenario.drain.0;
        let settled = self
            .observer
            .settle(Phase::Draining, &recorder, warmup.total() + planned.total(), drain_deadline)
            .await?;
        let window = Window { start, drain, end: Mark::take(clock.now(), &gauges), settled };
        self.observer.meters().for_each(Meter::sample);
        let Finished { schedule_lag, left_writes } =
            self.senders.take().expect("`connect` started them").finish(Duration::ZERO).await?;
        self.writes_may_land = left_writes;
        let ledger = recorder.replace(Ledger::for_last_call(&plan));
        let alive = match &self.cluster {
            Some(cluster) => cluster.alive().await,
            None => Vec::new(),
        };
        let stats = stats_before.zip(nodes.stats(&alive).await);
        self.fleet.take_if(|_| scenario.faults.is_empty());

        self.observer.announce(Phase::Checking);
        let deadline = drain_deadline.max(clock.now() + READ_BACK_PATIENCE);
        let mut final_values = Vec::new();
        for (address, values) in
            nodes.read_back(|key, seen| ledger.is_current(key, seen), deadline, &alive).await
        {
            result.warnings.extend(
                values.as_ref().err().map(|error| format!("{address} could not be read at the end: {error}")),
            );
            final_values.push(values.ok());
        }
        result.warnings.dedup();
        let mut accounts = ledger.close(window.end.at, planned, &final_values);
        if let Some((before, after)) = &stats {
            result::add_server_counts(&mut accounts.merge, &mut accounts.retry, before, after);
        }
        let Observer { own_meter, server_meter, .. } = &self.observer;
        result.server = Some(result::Server {
            addresses: nodes.all.addresses().map(ToString::to_string).collect(),
            confstorm_version: stats.and_then(|(_, after)| Some(after.first()?.version.clone())),
            cost: server_meter.cost(window.length(), &accounts),
        });
        let own_cost = own_meter.cost(window.length(), &accounts);
        result.generator = Some(window.report(client_threads(scenario), own_cost, &schedule_lag, &accounts));
        if self.fleet.is_some() {
            accounts.checks.deaf = Some(self.last_call(&nodes, &recorder, &mut result.breakdowns).await);
        }
        result.enter(accounts);
        Ok(())
    }

    /// Publishes every key once more, and returns how many subscriptions miss it. It comes after the final
    /// read, because it would cover up a lost write.
    async fn last_call(&self, nodes: &Nodes, recorder: &Recorder, breakdowns: &mut Vec<String>) -> u64 {
        let deadline = self.clock.now() + self.scenario.drain.0.max(LAST_CALL_PATIENCE);
        let is_rolled_out =
            |set: &&String| self.scenario.rollouts.values().any(|rollout| rollout.configs == **set);
        for set in self.scenario.configs.keys().filter(|set| !is_rolled_out(set)) {
            while let Err(error) = nodes.write(self.plan.set(set), &Version::Formal, Some(LAST_CALL)).await {
                if self.clock.now() >= deadline {
                    breakdowns.push(format!("no publish worked after the faults: {error}"));
                    break;
                }
                tokio::time::sleep(LAST_CALL_POLL).await;
            }
        }
        while recorder.with(|ledger| ledger.deaf()) > 0 && self.clock.now() < deadline {
            tokio::time::sleep(LAST_CALL_POLL).await;
        }
        recorder.with(|ledger| ledger.deaf())
    }

    /// Starts or reaches the servers, and returns once each of them serves every key's seed.
    async fn start_servers(
        &mut self,
        servers: &Servers,
        network: &Network,
        result: &mut RunResult,
    ) -> Result<Arc<Nodes>, RunError> {
        let (target, pids, outlives_run) = match servers {
            Servers::Targets { target, pids } => (target, Arc::new(pids.clone().into()), true),
            Servers::Own { program, database } => {
                let cluster = self
                    .cluster
                    .insert(OwnCluster::plan(program, self.scenario, database.as_deref(), network).await?);
                cluster.start_all().await?;
                (&cluster.target, cluster.pids.clone(), database.is_some())
            }
        };
        let footprint = outlives_run.then(|| Footprint::of(self.scenario, &result.started_at));
        let nodes =
            Nodes::connect(target, network, self.plan.clone(), self.clock, &mut result.warnings).await?;
        let nodes = self.nodes.insert(Arc::new(nodes));
        self.footprint = footprint;
        nodes.seed(self.footprint.as_ref(), &target.namespace).await?;
        let is_seed = |seen: Seen| seen == Seen::Version(0);
        let values = nodes.read_back(|_, seen| is_seed(seen), self.clock.now() + START_PATIENCE, &[]).await;
        for (address, values) in values {
            let values = values.map_err(|error| RunError(format!("{address} could not be read: {error}")))?;
            if !values.into_iter().all(is_seed) {
                return Err(RunError(format!(
                    "{address} does not serve the configs that were just published"
                )));
            }
        }
        self.observer.server_meter =
            Meter::following(pids, self.cluster.is_some() && !self.scenario.faults.is_empty());
        Ok(nodes.clone())
    }

    /// Connects everyone. A client that is still not current when patience runs out stays in the count.
    async fn connect(
        &mut self,
        nodes: &Nodes,
        recorder: &Recorder,
        warnings: &mut Vec<String>,
    ) -> Result<(), Abort> {
        let (scenario, plan, clock) = (self.scenario, &self.plan, self.clock);
        let gauges = &mut self.observer.gauges;
        *gauges = {
            let fleet =
                Fleet::start(plan, client_threads(scenario), &nodes.for_fleet, clock, &recorder.reporter())?;
            self.fleet.insert(fleet).lanes.iter().map(|lane| lane.gauge.clone()).collect()
        };
        let senders =
            Senders::start(scenario, plan.clone(), nodes, clock, recorder.reporter(), gauges.clone()).await?;
        gauges.push(self.senders.insert(senders).lane.gauge.clone());
        let last_start = plan.members.iter().map(|member| member.starts_after).max().unwrap_or_default();
        let (mut deadline, mut started) = (clock.now() + last_start + START_PATIENCE, 0);
        // Fetching hundreds of keys for each client takes long, so patience lasts while they advance.
        while !self.observer.settle(Phase::Connecting, recorder, 0, deadline).await? {
            let before = std::mem::replace(&mut started, recorder.with(|ledger| ledger.counts().started));
            if started == before {
                warnings.push(
                    "the load began before every client had connected and fetched its configs".to_owned(),
                );
                break;
            }
            deadline = clock.now() + START_PATIENCE;
        }
        Ok(())
    }

    fn offer(&self, schedule: Schedule, recorder: &Recorder) -> impl Future<Output = Planned> + use<> {
        let arrivals = self.senders.as_ref().expect("`connect` started them").arrivals.clone();
        pacer::offer(schedule, self.clock, arrivals, recorder.reporter())
    }

    pub async fn clean_up(mut self, result: &mut RunResult) {
        let warnings = &mut result.warnings;
        self.observer.announce(Phase::CleaningUp);
        if let Some(senders) = self.senders {
            self.writes_may_land =
                senders.finish(INTERRUPT_GRACE).await.map_or(true, |finished| finished.left_writes);
        }
        // Before the keys go, or their removal would be one more push storm.
        self.fleet = None;
        self.heals.run_all(self.scenario.cluster.ready_timeout.0, warnings).await;
        self.network.iter().for_each(|network| network.open_all());
        if let Some(cluster) = self.cluster.as_ref().filter(|_| self.footprint.is_some()) {
            warnings.extend(cluster.revive().await.err().map(|error| error.0));
        }
        if let Some((nodes, footprint)) = self.nodes.zip(self.footprint)
            && let writes_ended = nodes.writes_end(INTERRUPT_GRACE).await
            && let Err(error) = nodes.remove(&footprint, self.writes_may_land || !writes_ended).await
        {
            let group = &self.plan.group;
            warnings.push(format!(
                "keys may be left on the server ({error}): `confstorm clean {group}` removes them"
            ));
        }
        if let Some(cluster) = self.cluster {
            result.breakdowns.extend(cluster.shut_down().await);
        }
    }
}
