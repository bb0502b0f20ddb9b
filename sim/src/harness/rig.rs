//! The simulated world, as the conductor of a run uses it.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Duration;

use confstorm_client::Version;
use confstorm_core::{Action, Write};
use confstorm_loadgen::conduct::{CONNECT_PATIENCE, Course, Rig, RunError};
use confstorm_loadgen::content::Seen;
use confstorm_loadgen::ledger::{Accounts, Ledger, Observation, Planned};
use confstorm_loadgen::result::{Cost, RunResult, Server};
use confstorm_loadgen::scenario::Scenario;
use confstorm_loadgen::schedule::Schedule;
use confstorm_proto::{Details, Publication, Response, ServerStats, Tag, Variant};
use futures_channel::oneshot;
use futures_util::lock::Mutex;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::senders::Answer;
use crate::Usage;
use crate::message::Up;
use crate::profile::Profile;
use crate::work::{Unit, Work};
use crate::world::World;

const CONNECT_POLL: Duration = Duration::from_millis(1);

pub struct SimRig<'a> {
    pub(super) world: &'a RefCell<World>,
    scenario: &'a Scenario,
    prices: Work,
    pub(super) boot: Duration,
    /// By node. One fault at a time has its process.
    pub(super) processes: Vec<Mutex<()>>,
    /// The counters of the boots that faults have ended.
    pub(super) last_stats: RefCell<Vec<ServerStats>>,
    measured: Range<Duration>,
    pub usage: Usage,
}

impl<'a> SimRig<'a> {
    pub fn new(world: &'a RefCell<World>, scenario: &'a Scenario, profile: &Profile) -> Self {
        Self {
            world,
            scenario,
            prices: profile.server,
            boot: profile.boot.0,
            processes: (0..scenario.cluster.nodes).map(|_| Mutex::new(())).collect(),
            last_stats: RefCell::default(),
            measured: Range::default(),
            usage: Usage::default(),
        }
    }

    /// Looks once a `period`. False if `patience` ran out first.
    pub async fn until(
        &self,
        patience: Duration,
        period: Duration,
        is_done: impl Fn(&World) -> bool,
    ) -> bool {
        let deadline = self.now().saturating_add(patience);
        while !is_done(&self.world.borrow()) {
            if self.now() >= deadline {
                return false;
            }
            self.sleep(period).await;
        }
        true
    }

    fn write_of(&self, key: u32, version: &Version, sequence: Option<u32>) -> Result<Write, String> {
        let plan = &self.world.borrow().plan;
        let (mut details, mut tag) = (Details::default(), None);
        match version {
            Version::Formal => {}
            Version::Beta(ips) => {
                details.beta_ips =
                    Some(ips.iter().map(ToString::to_string).collect::<Vec<_>>().join(",").into())
            }
            Version::Tag(name) => tag = Tag::parse(Some(name)).map_err(|fault| fault.0)?,
        }
        let action = match sequence {
            Some(sequence) => {
                let publication =
                    Publication::new(plan.wire_key(key), &plan.text(key, sequence), None, details);
                Action::Publish(publication.map_err(|fault| fault.0)?.tagged(tag).into())
            }
            None => {
                Action::Remove(plan.wire_key(key).key, details.beta_ips.map_or(tag.into(), |_| Variant::Beta))
            }
        };
        Ok(Write::new(action, "127.0.0.1"))
    }
}

async fn response(answer: oneshot::Receiver<Answer>) -> Result<Response, String> {
    match answer.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())? {
        Response::Refused(refusal) => Err(refusal.to_string()),
        response => Ok(response),
    }
}

impl Rig for SimRig<'_> {
    async fn start_servers(&mut self, _: &mut RunResult) -> Result<(), RunError> {
        (0..self.scenario.cluster.nodes).for_each(|node| self.world.borrow_mut().boot(node));
        let keys = 0..self.world.borrow().plan.key_count();
        let seeded = self.write(keys, &Version::Formal, Some(0)).await;
        seeded.map_err(|error| RunError(format!("the server did not store the run's configs: {error}")))
    }

    async fn start_clients(&mut self) -> Result<(), RunError> {
        let callers = self.scenario.loads().map(|(_, _, load)| load.connections as usize).sum();
        self.world.borrow_mut().start_fleets(callers);
        self.world.borrow_mut().start_senders(self.scenario);
        self.until(CONNECT_PATIENCE, CONNECT_POLL, |world| world.unready_load().is_none()).await;
        match self.world.borrow().unready_load().and_then(|load| self.scenario.loads().nth(load)) {
            Some((operation, name, _)) => {
                Err(RunError(format!("{}.{name} could not connect", operation.table())))
            }
            None => Ok(()),
        }
    }

    fn begin_measuring(&mut self) {
        self.measured.start = self.now();
        let mut world = self.world.borrow_mut();
        world.processes.iter_mut().for_each(|process| process.done = Work::default());
        world.set_flaky(true);
    }

    fn begin_draining(&mut self) {
        self.world.borrow_mut().set_flaky(false);
    }

    async fn end_measuring(&mut self, _: bool) -> Result<(), RunError> {
        self.measured.end = self.now();
        let (mut world, Usage { server, generator }) = (self.world.borrow_mut(), &mut self.usage);
        world.stop_senders();
        let (nodes, threads) = world.processes.split_at(world.nodes.len());
        nodes.iter().for_each(|process| *server += &process.done);
        threads.iter().for_each(|process| *generator += &process.done);
        generator[Unit::Second] = (self.measured.end - self.measured.start).as_secs_f64();
        Ok(())
    }

    fn report_cost(&mut self, result: &mut RunResult, accounts: &Accounts) {
        let cpu = Duration::from_secs_f64(self.usage.server.micros_at(&self.prices) / 1e6);
        result.server = Some(Server {
            addresses: (0..self.scenario.cluster.nodes).map(|node| format!("node {node}")).collect(),
            confstorm_version: None,
            cost: Cost::of_cpu(cpu, self.measured.end - self.measured.start, accounts),
        });
    }

    fn now(&self) -> Duration {
        self.world.borrow().agenda.time()
    }

    async fn sleep_until(&self, time: Duration) {
        if time > self.now() {
            let alarm = self.world.borrow_mut().wake_conductor_at(time);
            // The world outlives the conductor.
            let _ = alarm.await;
        }
    }

    fn with_books<T>(&self, use_books: impl FnOnce(&mut Option<Ledger>) -> T) -> T {
        use_books(&mut self.world.borrow_mut().ledger)
    }

    fn sample(&self) -> Duration {
        let oldest = self.world.borrow().senders.oldest_read();
        oldest
            .into_iter()
            .for_each(|planned| self.record(Observation::Overdue { waited: self.now() - planned }));
        Duration::ZERO
    }

    async fn offer(&self, schedule: Schedule) -> Planned {
        let end = schedule.end();
        self.world.borrow_mut().follow(schedule);
        self.sleep_until(end).await;
        self.world.borrow().senders.planned
    }

    fn inflict(&self, course: Course<'_, Self>) -> impl Future<Output = Result<(), RunError>> {
        self.sabotage(course)
    }

    async fn write(&self, keys: Range<u32>, version: &Version, sequence: Option<u32>) -> Result<(), String> {
        let write = async |key: u32| {
            let write = Box::new(self.write_of(key, version, sequence)?);
            let answer = {
                let mut world = self.world.borrow_mut();
                // It stands for an SDK that has failed over already.
                let mut is_up =
                    |&node: &u32| world.awake(node).is_some_and(|node| node.health.unready().is_none());
                let node = (0..self.scenario.cluster.nodes).find(&mut is_up).ok_or("no node is up")?;
                world.send_untimed(node, |call| Up::Write { call, write })
            };
            response(answer).await.map(drop)
        };
        let at_once = self.world.borrow().plan.calls_at_once();
        stream::iter(keys).map(write).buffer_unordered(at_once).try_collect().await
    }

    async fn probes(&self) -> Vec<(usize, String)> {
        let world = self.world.borrow();
        let alive = (0..world.nodes.len()).filter(|&node| world.nodes[node].running.is_some());
        alive.map(|node| (node, format!("node {node}"))).collect()
    }

    async fn read(&self, probe: usize, key: u32) -> Result<Seen, String> {
        let plan = self.world.borrow().plan.clone();
        let query = |call| Up::Request { call: Some(call), request: plan.query(key), origin: None };
        let answer = self.world.borrow_mut().send_untimed(probe as u32, query);
        Ok(match response(answer).await? {
            Response::Config(document) => plan.identify(key, Some(document.content.text())),
            _ => Seen::Absent,
        })
    }

    async fn stats(&self) -> Option<Vec<ServerStats>> {
        Some(
            self.world
                .borrow()
                .stats()
                .into_iter()
                .flatten()
                .chain(self.last_stats.borrow().clone())
                .collect(),
        )
    }
}
