//! Everything that is simulated, and the loop that moves it on.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use confstorm_loadgen::conduct::CALL_PATIENCE;
use confstorm_loadgen::ledger::Ledger;
use confstorm_loadgen::plan::{Plan, rng};
use confstorm_loadgen::scenario::Scenario;
use foldhash::quality::{FixedState, FoldHasher};
use futures_channel::oneshot;
use slab::Slab;

use crate::agenda::{Agenda, Event, Nanos, Timer, nanos};
use crate::audit::Audit;
use crate::cpu::Process;
use crate::database::Database;
use crate::harness::{Clients, Senders};
use crate::host::SharedHost;
use crate::lines::{Line, User};
use crate::message::{Down, Up};
use crate::network::Connection;
use crate::node::Host;
use crate::pipe::{Links, Port, Spares};
use crate::setup::Setup;
use crate::trace::Tracer;
use crate::work::Work;

pub struct World {
    pub agenda: Agenda,
    pub plan: Arc<Plan>,
    pub processes: Vec<Process>,
    pub shared_host: Option<SharedHost>,
    /// What the present job has done so far.
    pub job: Work,
    pub links: Links,
    pub connections: Slab<Connection>,
    pub spares: (Spares<Up>, Spares<Down>),
    pub dials: u32,
    /// The faults that hold links shut, oldest first.
    pub cutting: Vec<usize>,
    pub lines: Vec<Line>,
    pub nodes: Vec<Host>,
    pub shares_database: bool,
    pub database: Database,
    pub commit_time: Nanos,
    pub clients: Clients,
    pub senders: Senders,
    pub ledger: Option<Ledger>,
    pub audit: Option<Audit>,
    pub tracer: Option<Tracer>,
    /// Of every event with its time, and of every packet's size.
    pub hash: FoldHasher<'static>,
    pub events: u64,
    sleepers: BTreeMap<Nanos, Vec<oneshot::Sender<()>>>,
}

static HASH: FixedState = FixedState::with_seed(0);

impl World {
    pub fn new(scenario: &Scenario, plan: Arc<Plan>, setup: &Setup, tracer: Option<Tracer>) -> Self {
        let Setup { profile, like_live, world, settings, .. } = setup;
        let (count, host_cores) = (scenario.cluster.nodes, profile.machine.usable_cores);
        let threads = if *like_live { 1 + scenario.generator.threads_on(host_cores) } else { 0 };
        let processes = (0..count).map(|_| Process::new(world.cores, profile.server));
        let processes = processes.chain((0..threads).map(|_| Process::new(1, profile.generator)));
        let users = settings.iter().zip(0..).map(|(node, number)| (User::Node(number), node.sync.timeout.0));
        let users = [(User::Conductor, CALL_PATIENCE)].into_iter().chain(users);
        let port = |node: u32| Port::new(rng(scenario.seed, "network", &node.to_string()));
        Self {
            agenda: Agenda::default(),
            processes: processes.collect(),
            shared_host: like_live.then(|| SharedHost::new(profile, rng(scenario.seed, "host", ""))),
            job: Work::default(),
            links: Links::of(world),
            // Growing would copy them all. The pages of the spare room stay untouched.
            connections: Slab::with_capacity(2 * plan.members.len() + 1024),
            spares: Default::default(),
            dials: 0,
            cutting: Vec::new(),
            lines: users
                .flat_map(|(user, wait)| (0..count).map(move |to| Line::new(user, to, nanos(wait))))
                .collect(),
            nodes: settings
                .iter()
                .zip(0..)
                .map(|(settings, node)| Host::new(settings.clone(), port(node)))
                .collect(),
            shares_database: scenario.shares_database(),
            database: Database::new(rng(scenario.seed, "database", "")),
            commit_time: nanos(world.commit.0),
            clients: Clients::default(),
            senders: Senders::new(plan.clone()),
            plan,
            ledger: None,
            audit: scenario.sim.audit.then(Audit::default),
            tracer,
            hash: HASH.build_hasher(),
            events: 0,
            sleepers: BTreeMap::new(),
        }
    }

    /// Moves the world on whenever `work` waits. `None` if it was interrupted.
    pub fn run<T>(
        world: &RefCell<Self>,
        work: impl Future<Output = T>,
        interrupted: &AtomicBool,
    ) -> Option<T> {
        let (woken, mut work) = (Arc::new(Woken::default()), std::pin::pin!(work));
        let waker = Waker::from(woken.clone());
        while !interrupted.load(Ordering::Relaxed) {
            if let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
            let mut world = world.borrow_mut();
            while !woken.0.load(Ordering::Relaxed) {
                world.step();
            }
            woken.0.store(false, Ordering::Relaxed);
        }
        None
    }

    fn step(&mut self) {
        let event = self.agenda.next().expect("whatever the conductor waits for has a time-out");
        self.events += 1;
        (self.agenda.now(), event).hash(&mut self.hash);
        match event {
            Event::Up(connection) => self.arrived_up(connection),
            Event::Down(connection) => self.arrived_down(connection),
            Event::Core(process) => self.run_queue(process),
            Event::Writer(node) | Event::Ring(Timer::Load, node) => self.run_writer(node),
            Event::Database => self.end_transaction(),
            Event::Arrival => self.release_arrivals(),
            Event::Nap(client) => self.nap(client),
            Event::Departure(client) => self.depart(client),
            Event::Conductor => {
                let due = self.sleepers.remove(&self.agenda.now());
                due.into_iter().flatten().for_each(|sleeper| _ = sleeper.send(()))
            }
            Event::Lookahead => self.warm_for_next_events(),
            Event::Ring(Timer::Client, client) => self.wake_client(client),
            Event::Ring(Timer::Session, connection) => self.session_rings(connection),
            Event::Ring(Timer::Line, line) => self.wake_line(line),
            Event::Ring(Timer::Chores, node) => self.do_chores(node),
        }
        self.take_answers();
    }

    pub fn wake_conductor_at(&mut self, time: Duration) -> oneshot::Receiver<()> {
        let (ring, alarm) = oneshot::channel();
        self.sleepers.entry(nanos(time)).or_default().push(ring);
        self.agenda.plan(nanos(time), Event::Conductor);
        alarm
    }

    /// `None` unless the generator is simulated too.
    pub fn senders_process(&self) -> Option<u32> {
        self.shared_host.as_ref().map(|_| self.nodes.len() as u32)
    }

    pub fn process_of(&self, client: u32) -> Option<u32> {
        let senders = self.senders_process()?;
        let threads = self.processes.len() as u32 - senders - 1;
        Some(if (client as usize) < self.plan.members.len() {
            senders + 1 + client % threads
        } else {
            senders
        })
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}
