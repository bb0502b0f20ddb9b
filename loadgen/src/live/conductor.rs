//! The steps of a live run: seed, connect, warm up, measure, drain, read back.

use std::sync::Arc;
use std::time::Duration;

use confstorm_wire::Clock;

use super::fleet::Fleet;
use super::lane::LagGauge;
use super::launcher::OwnServer;
use super::nodes::Nodes;
use super::recorder::Recorder;
use super::resources::Meter;
use super::senders::Senders;
use super::window::{Mark, Window};
use super::{Phase, Progress, RunError, Servers, client_threads, pacer};
use crate::content::Seen;
use crate::ledger::{Counts, Ledger, Planned};
use crate::plan::Plan;
use crate::result::{self, RunResult};
use crate::scenario::Scenario;
use crate::schedule::Schedule;

/// How long seeds get to become readable, and clients to make any progress at the start.
const START_PATIENCE: Duration = Duration::from_secs(10);
/// The least time that a node gets to serve the newest values after the drain.
const READ_BACK_PATIENCE: Duration = Duration::from_secs(1);
/// On an interrupt, writes in flight get this long, so that none lands after its key is removed.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);
const SETTLE_POLL: Duration = Duration::from_millis(10);
const PROGRESS_PERIOD: Duration = Duration::from_millis(200);

/// Holds what must be stopped even if [`Self::conduct`] is dropped half-way.
pub struct Conductor<'a> {
    scenario: &'a Scenario,
    plan: Arc<Plan>,
    clock: Clock,
    observer: Observer<'a>,
    own_server: Option<OwnServer>,
    nodes: Option<Arc<Nodes>>,
    fleet: Option<Fleet>,
    senders: Option<Senders>,
}

/// Shows progress and samples memory while the conductor waits.
struct Observer<'a> {
    clock: Clock,
    clients: u64,
    own_meter: Meter,
    server_meter: Meter,
    show_progress: &'a mut dyn FnMut(&Progress),
}

impl<'a> Conductor<'a> {
    pub fn new(
        scenario: &'a Scenario,
        plan: Arc<Plan>,
        own_meter: Meter,
        show_progress: &'a mut dyn FnMut(&Progress),
    ) -> Self {
        let (clock, clients) = (Clock::start(), scenario.client_count());
        let observer = Observer { clock, clients, own_meter, server_meter: Meter::new(&[]), show_progress };
        Self { scenario, plan, clock, observer, own_server: None, nodes: None, fleet: None, senders: None }
    }

    pub async fn conduct(&mut self, servers: &Servers, result: &mut RunResult) -> Result<(), RunError> {
        let (scenario, clock) = (self.scenario, self.clock);
        self.observer.announce(Phase::Starting);
        let nodes = self.start_servers(servers).await?;
        let recorder = Recorder::start(Ledger::new(&self.plan))?;
        let gauges = self.connect(&nodes, &recorder, &mut result.warnings).await?;

        // The warm-up's last pushes end before counting begins, so the server's counters and its CPU
        // time cover exactly the measured publishes.
        let warmup = self
            .offer(Schedule::warmup(scenario, &self.plan, clock.now()), Phase::WarmingUp, &recorder)
            .await;
        self.observer
            .settle(Phase::WarmingUp, &recorder, warmup.total(), clock.now() + scenario.drain.0)
            .await;
        let stats_before = nodes.stats().await;
        self.observer.meters().for_each(Meter::start_counting);

        let start = Mark::take(clock.now(), &gauges);
        let first_call = clock.now();
        recorder.with(|ledger| ledger.measure(first_call..first_call + scenario.duration.0));
        self.fleet.iter().for_each(|fleet| fleet.set_flaky(true));
        let planned = self
            .offer(Schedule::measured(scenario, &self.plan, first_call), Phase::Measuring, &recorder)
            .await;
        self.fleet.iter().for_each(|fleet| fleet.set_flaky(false));

        let drain = Mark::take(clock.now(), &gauges);
        let drain_deadline = drain.at + scenario.drain.0;
        let settled = self
            .observer
            .settle(Phase::Draining, &recorder, warmup.total() + planned.total(), drain_deadline)
            .await;
        let window = Window { start, drain, end: Mark::take(clock.now(), &gauges), settled };
        self.observer.meters().for_each(Meter::sample);
        let schedule_lag =
            self.senders.take().expect("`connect` started them").finish(Duration::ZERO).await?;
        let ledger = recorder.finish();
        let stats = stats_before.zip(nodes.stats().await);
        self.fleet = None;

        self.observer.announce(Phase::Checking);
        let deadline = drain_deadline.max(clock.now() + READ_BACK_PATIENCE);
        let mut final_values = Vec::new();
        for (values, address) in nodes
            .read_back(|key, seen| ledger.is_current(key, seen), deadline)
            .await
            .into_iter()
            .zip(&nodes.addresses)
        {
            result.warnings.extend(
                values.as_ref().err().map(|error| format!("{address} could not be read at the end: {error}")),
            );
            final_values.push(values.ok());
        }
        let mut accounts = ledger.close(window.end.at, planned, &final_values);
        if let Some((before, after)) = &stats {
            result::add_server_counts(&mut accounts.merge, &mut accounts.retry, before, after);
        }
        let Observer { own_meter, server_meter, .. } = &self.observer;
        result.server = Some(result::Server {
            addresses: nodes.addresses.iter().map(ToString::to_string).collect(),
            confstorm_version: stats.and_then(|(_, after)| Some(after.first()?.version.clone())),
            cost: server_meter.cost(window.length(), &accounts),
        });
        let own_cost = own_meter.cost(window.length(), &accounts);
        result.generator = Some(window.report(client_threads(scenario), own_cost, &schedule_lag, &accounts));
        result.enter(accounts);
        Ok(())
    }

    /// Starts or reaches the servers, and returns once each of them serves every key's seed.
    async fn start_servers(&mut self, servers: &Servers) -> Result<Arc<Nodes>, RunError> {
        let (addresses, pids, login) = match servers {
            Servers::Targets { addresses, pids, login } => (addresses.clone(), pids.clone(), login.clone()),
            Servers::Own { program } => {
                let server =
                    self.own_server.insert(OwnServer::start(program, &self.scenario.cluster.settings).await?);
                (vec![server.address], server.pid.into_iter().collect(), server.login.clone())
            }
        };
        let mut nodes = Nodes::connect(addresses, self.plan.clone(), self.clock).await?;
        if let Some(login) = login {
            nodes.log_in(login).await?;
        }
        let nodes = self.nodes.insert(Arc::new(nodes));
        nodes.seed().await?;
        let is_seed = |seen: Seen| seen == Seen::Version(0);
        let values = nodes.read_back(|_, seen| is_seed(seen), self.clock.now() + START_PATIENCE).await;
        for (values, address) in values.into_iter().zip(&nodes.addresses) {
            let values = values.map_err(|error| RunError(format!("{address} could not be read: {error}")))?;
            if !values.into_iter().all(is_seed) {
                return Err(RunError(format!(
                    "{address} does not serve the configs that were just published"
                )));
            }
        }
        self.observer.server_meter = Meter::new(&pids);
        Ok(nodes.clone())
    }

    /// Connects everyone, and returns the gauges of all threads. A client that is still not current
    /// when patience runs out stays in the count.
    async fn connect(
        &mut self,
        nodes: &Nodes,
        recorder: &Recorder,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Arc<LagGauge>>, RunError> {
        let (scenario, plan, clock) = (self.scenario, &self.plan, self.clock);
        let mut gauges: Vec<_> = {
            let fleet =
                Fleet::start(plan, client_threads(scenario), &nodes.all, clock, &recorder.reporter())?;
            self.fleet.insert(fleet).lanes.iter().map(|lane| lane.gauge.clone()).collect()
        };
        let senders =
            Senders::start(scenario, plan.clone(), nodes, clock, recorder.reporter(), gauges.clone()).await?;
        gauges.push(self.senders.insert(senders).lane.gauge.clone());
        let last_start = plan.members.iter().map(|member| member.starts_after).max().unwrap_or_default();
        let (mut deadline, mut started) = (clock.now() + last_start + START_PATIENCE, 0);
        // Fetching hundreds of keys for each client takes long, so patience lasts while they advance.
        while !self.observer.settle(Phase::Connecting, recorder, 0, deadline).await {
            let before = std::mem::replace(&mut started, recorder.with(|ledger| ledger.counts().started));
            if started == before {
                warnings.push(
                    "the load began before every client had connected and fetched its configs".to_owned(),
                );
                break;
            }
            deadline = clock.now() + START_PATIENCE;
        }
        Ok(gauges)
    }

    async fn offer(&mut self, schedule: Schedule, phase: Phase, recorder: &Recorder) -> Planned {
        let arrivals = self.senders.as_ref().expect("`connect` started them").arrivals.clone();
        let length = Some(schedule.length());
        self.observer
            .during(
                phase,
                length,
                recorder,
                pacer::offer(schedule, self.clock, arrivals, recorder.reporter()),
            )
            .await
    }

    pub async fn clean_up(mut self, warnings: &mut Vec<String>) {
        if let Some(senders) = self.senders {
            let _ = senders.finish(INTERRUPT_GRACE).await;
        }
        // Before the keys go, or their removal would be one more push storm.
        self.fleet = None;
        if let Some(mut server) = self.own_server {
            warnings
                .extend(server.exit_status().map(|status| format!("the server ended by itself ({status})")));
            self.nodes = None;
            server.stop().await;
        } else if let Some(nodes) = self.nodes
            && let Err(error) = nodes.remove_keys().await
        {
            warnings.push(format!("keys of group {} may be left on the server: {error}", self.plan.group));
        }
    }
}

impl Observer<'_> {
    fn meters(&mut self) -> impl Iterator<Item = &mut Meter> {
        [&mut self.own_meter, &mut self.server_meter].into_iter()
    }

    fn announce(&mut self, phase: Phase) {
        (self.show_progress)(&Progress {
            phase,
            elapsed: Duration::ZERO,
            length: None,
            clients: self.clients,
            counts: Counts::default(),
        });
    }

    async fn during<T>(
        &mut self,
        phase: Phase,
        length: Option<Duration>,
        recorder: &Recorder,
        work: impl Future<Output = T>,
    ) -> T {
        let (began, mut work) = (self.clock.now(), std::pin::pin!(work));
        let mut pause = Duration::ZERO;
        loop {
            if let Ok(output) = tokio::time::timeout(pause, &mut work).await {
                return output;
            }
            pause = PROGRESS_PERIOD;
            self.meters().for_each(Meter::sample);
            let (elapsed, counts) = (self.clock.now() - began, recorder.with(|ledger| ledger.counts()));
            (self.show_progress)(&Progress { phase, elapsed, length, clients: self.clients, counts });
        }
    }

    /// Waits until `calls` calls have ended and every client is current. False if `deadline` came first.
    async fn settle(&mut self, phase: Phase, recorder: &Recorder, calls: u64, deadline: Duration) -> bool {
        let clock = self.clock;
        let settled = async {
            while !recorder.with(|ledger| ledger.is_settled(calls)) {
                if clock.now() >= deadline {
                    return false;
                }
                tokio::time::sleep(SETTLE_POLL).await;
            }
            true
        };
        self.during(phase, None, recorder, settled).await
    }
}
