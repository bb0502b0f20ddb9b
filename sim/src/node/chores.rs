//! What a node in a cluster does by the clock: calls to its peers, its dump, and moving clients away.

use confstorm_core::{Change, DumpTask, Move, Moves, PeerCall, Replication, Report, SessionId, Version};
use confstorm_proto::{ConfigKey, RequestId, ServerMessage};

use crate::agenda::{NEVER, Nanos, Timer, nanos};
use crate::message::Up;
use crate::work::Unit;
use crate::world::World;

/// Far above the ids of pushes.
const RESET_ID: RequestId = RequestId::Number(1 << 52);

impl World {
    pub fn do_chores(&mut self, node: u32) {
        let now = self.agenda.now();
        let Some(running) = self.awake(node).filter(|running| running.core.replication.is_some()) else {
            return;
        };
        if running.next_dump <= now {
            running.next_dump = now + nanos(Replication::DUMP_PERIOD);
            self.write_dump(node);
        }
        let mut deadline = self.nodes[node as usize].up().next_dump.min(self.move_clients(node));
        for peer in 0..self.nodes.len() as u32 {
            deadline = deadline.min(self.call_peer(node, peer));
        }
        self.agenda.set(Timer::Chores, node, deadline);
    }

    /// Returns when to look again.
    fn call_peer(&mut self, node: u32, peer: u32) -> Nanos {
        let running = self.nodes[node as usize].up();
        let is_free = running.calls[peer as usize].is_none() && !running.members[peer as usize].is_self;
        let Some(replication) = running.core.replication.as_mut().filter(|_| is_free) else { return NEVER };
        match replication.next_call(self.agenda.time(), peer as usize) {
            Ok(call) => {
                running.calls[peer as usize] = Some(call);
                self.send_on_line(
                    self.peer_line(node, peer),
                    0,
                    Up::Peer { is_sync: call != PeerCall::Heartbeat },
                );
                NEVER
            }
            Err(wake) => nanos(wake),
        }
    }

    pub fn peer_answered(&mut self, node: u32, peer: u32, answer: Option<Report>) {
        let running = self.nodes[node as usize].up();
        let Some(call) = running.calls[peer as usize].take() else { return };
        let member = &mut running.members[peer as usize];
        running.member_returned |= member.called(answer, &running.boot_id);
        let now = self.agenda.time();
        running.core.replication.iter_mut().for_each(|it| it.call_ended(now, peer as usize, call, member));
        self.do_chores(node);
    }

    pub fn write_dump(&mut self, node: u32) {
        let host = &mut self.nodes[node as usize];
        let Some(running) = host.running.as_deref_mut() else { return };
        let Some(replication) = &mut running.core.replication else { return };
        let row = |key: &ConfigKey, version: &std::sync::Arc<Version>| Change {
            revision: version.created,
            key: key.clone(),
            variant: version.document.variant.clone(),
            version: Some(version.clone()),
        };
        let tasks = replication.next_dumps();
        for (_, task) in &tasks {
            match (task, &mut host.dump) {
                (DumpTask::Everything, dump) => {
                    let dump = dump.insert(Default::default());
                    for (key, version) in running.table.versions() {
                        dump.entry(key.clone()).or_default().push(row(&key, &version));
                    }
                }
                (DumpTask::Key(key), Some(dump)) => {
                    let rows = running
                        .table
                        .read(key, |config| config.versions().iter().map(|it| row(key, it)).collect());
                    dump.insert(key.clone(), rows.unwrap_or_default());
                }
                (DumpTask::Key(_) | DumpTask::Accounts, _) => {}
            }
        }
        replication.dumps_ended(self.agenda.time(), tasks.iter().map(|(ticket, _)| *ticket), true);
        self.work_aside(node, &[(Unit::Row, tasks.len() as f64)]);
    }

    /// Takes no new clients from here on. False if no other node is up to take the present ones.
    pub fn begin_hand_over(&mut self, node: u32) -> bool {
        let host = &mut self.nodes[node as usize];
        let (within, running) = (host.settings.cluster.hand_over, host.up());
        running.health.leaving.set(true);
        let moves =
            Moves::hand_over(self.agenda.time(), &running.members, running.totals.streams as usize, within);
        let has_homes = moves.is_some();
        self.begin_moves(node, moves);
        self.do_chores(node);
        has_homes
    }

    /// Accepts no more connections, and answers its polls.
    pub fn begin_stopping(&mut self, node: u32) {
        self.nodes[node as usize].up().is_stopping = true;
        for slot in
            self.open_connections(|_, connection| connection.node == node && connection.held.is_some())
        {
            self.serve_soon(slot);
        }
    }

    fn begin_moves(&mut self, node: u32, moves: Option<Moves>) {
        let streams = |moves| {
            let open = self.open_connections(|_, it| it.node == node && it.is_grpc && it.session.is_some());
            let mut streams: Vec<SessionId> =
                open.into_iter().map(|slot| self.connections[slot as usize].session_id(slot)).collect();
            streams.sort_unstable();
            (moves, streams)
        };
        self.nodes[node as usize].up().moving = moves.map(streams);
    }

    /// Returns when to look again.
    fn move_clients(&mut self, node: u32) -> Nanos {
        let (now, time, host) = (self.agenda.now(), self.agenda.time(), &mut self.nodes[node as usize]);
        let (rate, running) = (host.settings.cluster.rebalance_rate, host.up());
        if running.moving.is_none() {
            if running.rebalance_at.is_none() && std::mem::take(&mut running.member_returned) {
                running.rebalance_at = Some(now + nanos(Moves::SETTLING));
            }
            if running.rebalance_at.take_if(|at| *at <= now).is_none() {
                return running.rebalance_at.unwrap_or(NEVER);
            }
            let moves = Moves::rebalance(time, &running.members, running.totals.streams as usize, rate);
            self.begin_moves(node, moves);
        }
        while let Some((moves, streams)) = &mut self.nodes[node as usize].up().moving {
            let (id, port) = match moves.next(time) {
                Some(Move::Send { client, port, .. }) => (streams[client], port),
                Some(Move::WaitUntil(due)) => return nanos(due),
                None => break,
            };
            if let Some(slot) = self.find(id) {
                let reset = ServerMessage::Reset { id: RESET_ID, redirect: Some(("".into(), port)) };
                self.connections[slot as usize].session.as_mut().map(|session| session.send(reset));
                self.serve_soon(slot);
            }
        }
        self.nodes[node as usize].up().moving = None;
        NEVER
    }
}
