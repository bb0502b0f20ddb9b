//! The processes, threads and sockets of a live run.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use confstorm_client::Version;
use confstorm_proto::ServerStats;
use confstorm_wire::Clock;
use parking_lot::Mutex;

use super::faults::{Heals, Saboteur};
use super::fleet::Fleet;
use super::lane::LagGauge;
use super::launcher::OwnCluster;
use super::network::Network;
use super::nodes::Nodes;
use super::recorder::Recorder;
use super::resources::Meter;
use super::senders::{Finished, Senders};
use super::window::{Mark, Window};
use super::{Servers, client_threads, pacer};
use crate::conduct::{Course, Rig, RunError};
use crate::content::Seen;
use crate::footprint::Footprint;
use crate::ledger::{Accounts, Ledger, Planned};
use crate::plan::Plan;
use crate::result::{self, RunResult};
use crate::scenario::Scenario;
use crate::schedule::Schedule;

/// On an interrupt, writes in flight get this long, so that none lands after its key is removed.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);

/// Holds what must be stopped even if the run is dropped half-way.
pub struct LiveRig<'a> {
    scenario: &'a Scenario,
    servers: &'a Servers,
    plan: Arc<Plan>,
    clock: Clock,
    recorder: Recorder,
    own_meter: RefCell<Meter>,
    server_meter: RefCell<Meter>,
    server_pids: Arc<Mutex<Vec<u32>>>,
    /// Those of the generator's threads.
    gauges: Vec<Arc<LagGauge>>,
    marks: Vec<Mark>,
    window: Option<Window>,
    cluster: Option<OwnCluster>,
    network: Network,
    heals: Heals,
    nodes: Option<Nodes>,
    /// What has to be removed from a target.
    footprint: Option<Footprint>,
    writes_may_land: bool,
    fleet: Option<Fleet>,
    senders: Option<Senders>,
}

impl<'a> LiveRig<'a> {
    pub fn new(
        scenario: &'a Scenario,
        servers: &'a Servers,
        plan: Arc<Plan>,
        own_meter: Meter,
    ) -> Result<Self, RunError> {
        let clock = Clock::start();
        Ok(Self {
            scenario,
            servers,
            plan,
            clock,
            recorder: Recorder::start()?,
            own_meter: own_meter.into(),
            server_meter: Meter::new(&[]).into(),
            server_pids: Arc::default(),
            gauges: Vec::new(),
            marks: Vec::new(),
            window: None,
            cluster: None,
            network: Network::new(scenario, clock)?,
            heals: Heals::default(),
            nodes: None,
            footprint: None,
            writes_may_land: false,
            fleet: None,
            senders: None,
        })
    }

    fn nodes(&self) -> &Nodes {
        self.nodes.as_ref().expect("the servers are started first")
    }

    fn mark(&self) -> Mark {
        Mark::take(self.clock.now(), &self.gauges)
    }

    /// Empty unless the run started the nodes.
    async fn alive(&self) -> Vec<bool> {
        match &self.cluster {
            Some(cluster) => cluster.alive().await,
            None => Vec::new(),
        }
    }

    pub async fn clean_up(mut self, result: &mut RunResult) {
        let warnings = &mut result.warnings;
        if let Some(senders) = self.senders {
            self.writes_may_land =
                senders.finish(INTERRUPT_GRACE).await.map_or(true, |finished| finished.left_writes);
        }
        // Before the keys go, or their removal would be one more push storm.
        self.fleet = None;
        self.heals.run_all(self.scenario.cluster.ready_timeout.0, warnings).await;
        self.network.open_all();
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

impl Rig for LiveRig<'_> {
    async fn start_servers(&mut self, result: &mut RunResult) -> Result<(), RunError> {
        let (target, pids, outlives_run) = match self.servers {
            Servers::Targets { target, pids } => (target, Arc::new(pids.clone().into()), true),
            Servers::Own { program, database } => {
                let cluster =
                    OwnCluster::plan(program, self.scenario, database.as_deref(), &self.network).await?;
                let cluster = self.cluster.insert(cluster);
                cluster.start_all().await?;
                (&cluster.target, cluster.pids.clone(), database.is_some())
            }
        };
        let nodes =
            Nodes::connect(target, &self.network, self.plan.clone(), self.clock, &mut result.warnings)
                .await?;
        self.footprint = outlives_run.then(|| Footprint::of(self.scenario, &result.started_at));
        self.nodes.insert(nodes).seed(self.footprint.as_ref(), &target.namespace).await?;
        self.server_pids = pids;
        Ok(())
    }

    async fn start_clients(&mut self) -> Result<(), RunError> {
        let (scenario, clock, reporter) = (self.scenario, self.clock, self.recorder.reporter());
        let mortal = self.cluster.is_some() && !scenario.faults.is_empty();
        self.server_meter = Meter::following(self.server_pids.clone(), mortal).into();
        let fleet =
            Fleet::start(&self.plan, client_threads(scenario), &self.nodes().for_fleet, clock, &reporter)?;
        self.gauges = self.fleet.insert(fleet).lanes.iter().map(|lane| lane.gauge.clone()).collect();
        let senders =
            Senders::start(scenario, self.plan.clone(), self.nodes(), clock, reporter, self.gauges.clone())
                .await?;
        let lanes = [&self.senders.insert(senders).lane].into_iter().chain(&self.network.lane);
        self.gauges.extend(lanes.map(|lane| lane.gauge.clone()));
        Ok(())
    }

    fn begin_measuring(&mut self) {
        self.own_meter.get_mut().start_counting();
        self.server_meter.get_mut().start_counting();
        self.marks.push(self.mark());
        self.fleet.iter().for_each(|fleet| fleet.set_flaky(true));
    }

    fn begin_draining(&mut self) {
        self.fleet.iter().for_each(|fleet| fleet.set_flaky(false));
        self.marks.push(self.mark());
    }

    async fn end_measuring(&mut self, settled: bool) -> Result<(), RunError> {
        let end = self.mark();
        self.sample();
        let senders = self.senders.take().expect("the clients were started");
        let Finished { schedule_lag, left_writes } = senders.finish(Duration::ZERO).await?;
        self.writes_may_land = left_writes;
        let (drain, start) = self.marks.pop().zip(self.marks.pop()).expect("both were marked");
        self.window = Some(Window { start, drain, end, settled, schedule_lag });
        Ok(())
    }

    fn dismiss_clients(&mut self) {
        self.fleet = None;
    }

    fn report_cost(&mut self, result: &mut RunResult, accounts: &Accounts) {
        let window = self.window.as_ref().expect("measuring has ended");
        result.server = Some(result::Server {
            addresses: self.nodes().all.addresses().map(ToString::to_string).collect(),
            confstorm_version: None,
            cost: self.server_meter.borrow().cost(window.length(), accounts),
        });
        let own_cost = self.own_meter.borrow().cost(window.length(), accounts);
        result.generator = Some(window.report(client_threads(self.scenario), own_cost, accounts));
    }

    fn now(&self) -> Duration {
        self.clock.now()
    }

    fn sleep_until(&self, time: Duration) -> impl Future<Output = ()> {
        self.clock.sleep_until(time)
    }

    fn with_books<T>(&self, use_books: impl FnOnce(&mut Option<Ledger>) -> T) -> T {
        self.recorder.with(use_books)
    }

    fn sample(&self) -> Duration {
        self.own_meter.borrow_mut().sample();
        self.server_meter.borrow_mut().sample();
        self.gauges.iter().map(|gauge| gauge.lateness(self.clock.now())).max().unwrap_or_default()
    }

    fn offer(&self, schedule: Schedule) -> impl Future<Output = Planned> {
        let arrivals = self.senders.as_ref().expect("the clients were started").arrivals.clone();
        pacer::offer(schedule, self.clock, arrivals, self.recorder.reporter())
    }

    async fn inflict(&self, course: Course<'_, Self>) -> Result<(), RunError> {
        let Self { scenario, cluster, network, heals: owed, .. } = self;
        Saboteur { scenario, cluster: cluster.as_ref(), network, nodes: self.nodes(), owed }
            .inflict(course)
            .await
    }

    async fn write(&self, keys: Range<u32>, version: &Version, sequence: Option<u32>) -> Result<(), String> {
        self.nodes().write(keys, version, sequence).await.map_err(|error| error.to_string())
    }

    async fn probes(&self) -> Vec<(usize, String)> {
        let (all, alive) = (self.nodes().probes().map(ToString::to_string), self.alive().await);
        all.enumerate().filter(|(node, _)| alive.get(*node) != Some(&false)).collect()
    }

    async fn read(&self, probe: usize, key: u32) -> Result<Seen, String> {
        self.nodes().read(probe, key).await.map_err(|error| error.to_string())
    }

    async fn stats(&self) -> Option<Vec<ServerStats>> {
        self.nodes().stats(&self.alive().await).await
    }
}
