//! The three stages of a node that shares its database.
//!
//! - `sync`, by peer: say that there is something new. It carries no content, so losing one loses nothing.
//! - `load`: read all that is above the applied revision. A sync queues it, and so does the poll.
//! - `dump`, by key: update the copy on disk.

use std::time::Duration;

use confstorm_proto::{ConfigKey, RetryGaps, StageCounters, Stages};

use crate::{LoadPolicy, Member, SyncPolicy, Tasks, Ticket};

/// A peer is called this long after the last call at the latest.
const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Replication {
    load_policy: LoadPolicy,
    sync_policy: SyncPolicy,
    peers: Vec<Peer>,
    sync_gaps: Vec<RetryGaps>,
    load: Tasks<()>,
    loads_begun: u64,
    /// The number of the load that will bring what peers have announced, until one has.
    news_due: Option<u64>,
    last_load_failed: bool,
    next_poll: Duration,
    dump: Tasks<DumpTask>,
}

#[derive(Debug)]
struct Peer {
    sync: Tasks<()>,
    /// Failed tries in a row, and when the last of them ended.
    failed: Option<(u32, Duration)>,
    next_heartbeat: Duration,
    /// The list of peers may hold this node too.
    is_self: bool,
}

/// Both are answered with a report. A sync also makes the peer load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PeerCall {
    Sync(Ticket),
    Heartbeat,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum DumpTask {
    Key(ConfigKey),
    Accounts,
    /// Replace the whole copy.
    Everything,
}

/// A load that is under way.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    ticket: Ticket,
    /// Counted from 1.
    pub number: u64,
}

impl Replication {
    /// Changes to a key within this time share one write of the dump.
    pub const DUMP_PERIOD: Duration = Duration::from_millis(200);

    pub fn new(load_policy: LoadPolicy, sync_policy: SyncPolicy, peers: usize) -> Self {
        let gaps = |retry| RetryGaps {
            configured_ms: sync_policy.wait(retry).as_millis() as u64,
            ..RetryGaps::default()
        };
        Self {
            sync_gaps: (0..=SyncPolicy::LAST_STEP).map(gaps).collect(),
            load_policy,
            sync_policy,
            peers: (0..peers)
                .map(|_| Peer {
                    sync: Tasks::patient(),
                    failed: None,
                    next_heartbeat: Duration::ZERO,
                    is_self: false,
                })
                .collect(),
            load: Tasks::patient(),
            loads_begun: 0,
            news_due: None,
            last_load_failed: false,
            next_poll: Duration::ZERO,
            dump: Tasks::default(),
        }
    }

    /// This node has changed the database.
    pub fn announce(&mut self, now: Duration) {
        self.peers
            .iter_mut()
            .filter(|peer| !peer.is_self)
            .for_each(|peer| peer.sync.submit(now, now, (), ()));
    }

    /// The call to make to a peer now, or else when to ask again. It gets one call at a time.
    pub fn next_call(&mut self, now: Duration, peer: usize) -> Result<PeerCall, Duration> {
        let peer = &mut self.peers[peer];
        peer.sync.advance(now);
        let Some(attempt) = peer.sync.start(None) else {
            let wake = peer.sync.deadline().into_iter().fold(peer.next_heartbeat, Duration::min);
            return if peer.next_heartbeat <= now { Ok(PeerCall::Heartbeat) } else { Err(wake) };
        };
        if let Some((failures, at)) = peer.failed {
            let gaps = &mut self.sync_gaps[(failures - 1).min(SyncPolicy::LAST_STEP) as usize];
            (gaps.count, gaps.measured_ms) =
                (gaps.count + 1, gaps.measured_ms + (now - at).as_millis() as u64);
        }
        Ok(PeerCall::Sync(attempt.ticket))
    }

    /// `member` has noted the outcome already.
    pub fn call_ended(&mut self, now: Duration, peer: usize, call: PeerCall, member: &Member) {
        let peer = &mut self.peers[peer];
        peer.next_heartbeat = now + HEARTBEAT;
        match (call, member.misses == 0) {
            _ if member.is_self => {
                peer.is_self = true;
                peer.sync.clear();
            }
            (PeerCall::Sync(ticket), true) => {
                peer.failed = None;
                peer.sync.succeed(now, ticket);
            }
            (PeerCall::Sync(ticket), false) => {
                peer.failed = Some((peer.failed.map_or(1, |(failures, _)| failures.saturating_add(1)), now));
                let _never_given_up = peer.sync.fail(now, ticket, &self.sync_policy);
            }
            // Its sync need not wait any longer, and that wait is no measure of the back-off.
            (PeerCall::Heartbeat, true) => {
                peer.failed = None;
                peer.sync.hasten();
            }
            (PeerCall::Heartbeat, false) => {}
        }
    }

    /// Returns the number of a load that will see everything committed before now.
    pub fn want_load(&mut self, now: Duration) -> u64 {
        self.load.submit(now, now, (), ());
        self.loads_begun + 1
    }

    pub(crate) fn expect_news(&mut self, now: Duration) {
        self.news_due = Some(self.want_load(now));
    }

    pub(crate) fn reached_database(&mut self) {
        self.last_load_failed = false;
    }

    /// Whether peers have written what this node cannot read.
    pub(crate) fn is_left_behind(&self) -> bool {
        self.last_load_failed && self.news_due.is_some()
    }

    pub fn next_load(&mut self, now: Duration) -> Option<Load> {
        if self.next_poll <= now {
            self.next_poll = now + self.load_policy.poll.0;
            self.want_load(now);
        }
        self.load.advance(now);
        let ticket = self.load.start(None)?.ticket;
        self.loads_begun += 1;
        Some(Load { ticket, number: self.loads_begun })
    }

    pub fn load_deadline(&self) -> Duration {
        self.load.deadline().map_or(self.next_poll, |retry| retry.min(self.next_poll))
    }

    pub fn load_ended(&mut self, now: Duration, load: Load, succeeded: bool) {
        self.last_load_failed = !succeeded;
        if succeeded {
            self.news_due.take_if(|due| *due <= load.number);
            self.load.succeed(now, load.ticket);
        } else {
            let _never_given_up = self.load.fail(now, load.ticket, &self.load_policy);
        }
    }

    pub fn want_dump(&mut self, now: Duration, task: DumpTask) {
        self.dump.submit(now, now, task, ());
    }

    /// All that wait. They are written together.
    pub fn next_dumps(&mut self) -> Vec<(Ticket, DumpTask)> {
        std::iter::from_fn(|| self.dump.start(None)).map(|attempt| (attempt.ticket, attempt.key)).collect()
    }

    /// After a failure the copy cannot be trusted, so it is made anew.
    pub fn dumps_ended(&mut self, now: Duration, tickets: impl Iterator<Item = Ticket>, succeeded: bool) {
        if succeeded {
            tickets.for_each(|ticket| _ = self.dump.succeed(now, ticket));
        } else {
            tickets.for_each(|ticket| self.dump.discard(now, ticket));
            self.want_dump(now, DumpTask::Everything);
        }
    }

    /// With nothing for `notify` and `push`.
    pub fn counters(&self) -> Stages {
        let mut sync = StageCounters::default();
        self.peers.iter().for_each(|peer| sync += peer.sync.counters());
        Stages { sync, load: self.load.counters(), dump: self.dump.counters(), ..Stages::default() }
    }

    pub fn sync_gaps(&self) -> &[RetryGaps] {
        &self.sync_gaps
    }
}
