//! A server's process around the core: what the server crate does with sockets, threads and SQL.

mod chores;
mod connections;
mod fanout;
mod writer;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use confstorm_core::{
    Change, ClusterPolicy, Fanout, Health, LoadPolicy, Member, Moves, Node, NotifyPolicy, PeerCall,
    PushPolicy, Replication, Revision, SessionId, SessionPolicy, SessionRules, SessionTotals, SyncPolicy,
    Table, Update,
};
use confstorm_loadgen::scenario::Link;
use confstorm_proto::{ConfigKey, ServerStats};
use serde::Deserialize;

use crate::agenda::Nanos;
use crate::pipe::Port;
use crate::world::World;
use writer::{Writer, Writing};

/// The part of a server's settings that its logic depends on.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    cluster: ClusterPolicy,
    pub sync: SyncPolicy,
    pub load: LoadPolicy,
    notify: NotifyPolicy,
    pub push: PushPolicy,
    session: SessionPolicy,
}

/// What outlives a node's process.
pub struct Host {
    pub settings: Settings,
    pub port: Port,
    dump: Option<BTreeMap<ConfigKey, Vec<Change>>>,
    boots: u32,
    pub running: Option<Box<Running>>,
}

pub struct Running {
    pub boot_id: String,
    pub booted_at: Nanos,
    pub table: Table,
    pub core: Node<Writer>,
    pub health: Health,
    rules: Arc<SessionRules>,
    /// Without the pushes of open sessions.
    totals: SessionTotals,
    /// It accepts no more connections.
    pub is_stopping: bool,
    /// Until it has, a load gives everything.
    has_loaded: bool,
    writing: Writing,
    /// Connections that wait for the load of this number, until this time.
    catching_up: VecDeque<(u64, Nanos, SessionId)>,
    /// Each with the number of its sessions that have been told.
    fanouts: Vec<(Fanout, usize)>,
    members: Vec<Member>,
    /// By peer: the call that is out.
    calls: Vec<Option<PeerCall>>,
    next_dump: Nanos,
    member_returned: bool,
    rebalance_at: Option<Nanos>,
    moving: Option<(Moves, Vec<SessionId>)>,
}

impl Host {
    pub fn new(settings: Settings, port: Port) -> Self {
        Self { settings, port, dump: None, boots: 0, running: None }
    }

    fn up(&mut self) -> &mut Running {
        self.running.as_mut().expect("only a running node has jobs, sessions and calls")
    }
}

impl Running {
    pub fn session_count(&self) -> u64 {
        self.totals.streams + self.totals.polls
    }

    pub fn streams(&self) -> u64 {
        self.totals.streams
    }

    pub fn is_moving_clients(&self) -> bool {
        self.moving.is_some()
    }
}

impl World {
    /// The node has read the database, or else its dump, and listens.
    pub fn boot(&mut self, node: u32) {
        let reaches_database = self.cut_of(Link::Database { from: node as usize }).is_none();
        let (peers, now) = (if self.shares_database { self.nodes.len() } else { 0 }, self.agenda.time());
        let host = &mut self.nodes[node as usize];
        let (Settings { sync, load, notify, push, session, .. }, table) =
            (host.settings.clone(), Table::default());
        let (mut core, health) = (Node::new(notify), Health::default());
        core.replication = self.shares_database.then(|| Replication::new(load, sync, peers));
        table.set_stale(true);
        if reaches_database {
            core.loaded(
                now,
                &table,
                Update::Everything(self.database.head, self.database.changes_above(Revision(0))),
            );
        } else if let Some(dump) = &host.dump {
            core.restore(&table, dump.values().flatten().cloned().collect());
        }
        health.has_configs.set(reaches_database || host.dump.is_some());
        health.database_down.set(!reaches_database);
        host.boots += 1;
        host.running = Some(Box::new(Running {
            boot_id: format!("{node}.{}", host.boots),
            booted_at: self.agenda.now(),
            table,
            core,
            health,
            rules: Arc::new(SessionRules { push, session }),
            totals: SessionTotals::default(),
            is_stopping: false,
            has_loaded: reaches_database,
            writing: Writing::Idle,
            catching_up: VecDeque::new(),
            fanouts: Vec::new(),
            members: vec![Member::default(); peers],
            calls: vec![None; peers],
            next_dump: 0,
            member_returned: false,
            rebalance_at: None,
            moving: None,
        }));
        self.trace_world(format_args!("node {node} is up"));
        self.resume(node);
    }

    pub fn pause(&mut self, node: u32) {
        self.trace_world(format_args!("node {node} freezes"));
        self.processes[node as usize].paused = true;
    }

    pub fn resume(&mut self, node: u32) {
        self.processes[node as usize].paused = false;
        self.run_writer(node);
        self.do_chores(node);
        self.run_queue(node);
    }

    pub fn kill(&mut self, node: u32) {
        self.trace_world(format_args!("node {node} is down"));
        self.processes[node as usize].kill();
        for slot in self.open_connections(|_, connection| connection.node == node) {
            self.close(slot, "the connection was reset");
        }
        self.drop_lines_of(node);
        self.database.open.iter_mut().filter(|open| open.node == node).for_each(|open| open.orphaned = true);
        self.nodes[node as usize].running = None;
    }

    /// The node, if its process is running and not frozen.
    pub fn awake(&mut self, node: u32) -> Option<&mut Running> {
        self.nodes[node as usize].running.as_deref_mut().filter(|_| !self.processes[node as usize].paused)
    }

    /// By node. One that is down has none.
    pub fn stats(&self) -> Vec<Option<ServerStats>> {
        let closed = |host: &Host| host.running.as_ref().map(|node| node.totals).unwrap_or_default();
        let mut totals: Vec<_> = self.nodes.iter().map(closed).collect();
        for (_, connection) in &self.connections {
            connection
                .session
                .iter()
                .for_each(|it| totals[connection.node as usize].push += it.push_counters());
        }
        let stats = |(host, totals): (&Host, SessionTotals)| {
            host.running.as_ref().map(|node| node.core.stats(&node.boot_id, &totals))
        };
        self.nodes.iter().zip(totals).map(stats).collect()
    }
}
