//! The one owner of a server's write path: it groups writes into commits, applies them to the table
//! and decides when listeners are told.
//!
//! A caller is answered only after its write is in the store and in the table. A caller that has gone
//! away changes nothing: its write is applied and announced all the same.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use confstorm_proto::{ConfigKey, ServerStats, StageCounters, Stages};

use crate::{
    Audience, Change, Commit, DumpTask, Load, NotifyPolicy, Replication, Revision, SessionId, SessionTotals,
    Since, Table, Tasks, Ticket, Write, WriteError,
};

/// The most that waiting writes may weigh: about 130,000 of 1 KiB, or 25 of the largest. Past it, a
/// write is refused at once.
const QUEUE_BYTES: usize = 256 * 1024 * 1024;
/// A commit stops growing here, where writing it takes several times as long as syncing it.
const BATCH_BYTES: usize = 4 * 1024 * 1024;

/// `C` is whatever the driver needs to answer a caller.
#[derive(Debug)]
pub struct Node<C> {
    policy: NotifyPolicy,
    applied: Revision,
    queue: VecDeque<(C, Write)>,
    queued_bytes: usize,
    /// The callers of the batch that the store is working on.
    committing: Vec<C>,
    commits: u64,
    writes: u64,
    notify: Tasks<ConfigKey, (Audience, Since)>,
    /// Only on a database that others may write to.
    pub replication: Option<Replication>,
    /// Whether the last job was a load.
    last_job_was_load: bool,
}

/// Work for the store, which does one at a time so that changes reach the table in their order.
#[derive(Debug)]
pub enum Job {
    Load(Load),
    Commit(Batch),
}

/// What a load found.
#[derive(Debug, PartialEq)]
pub enum Update {
    /// The newest change of each version that was written after the applied revision, in order.
    Since(Vec<Change>),
    /// The head and all versions, because the table does not descend from this database.
    Everything(Revision, Vec<Change>),
}

/// Writes to store in one transaction, with [`Commit::plan`].
#[derive(Debug)]
pub struct Batch {
    /// The store must return all that it has above this.
    pub applied: Revision,
    pub writes: Vec<Write>,
}

/// Sessions to tell that a key changed. Further changes merge until [`Node::fanout_done`].
#[derive(Debug, PartialEq, Eq)]
pub struct Fanout {
    pub ticket: Ticket,
    pub key: ConfigKey,
    /// All of the key's listeners. Each knows whether it is in the audience.
    pub sessions: Vec<SessionId>,
    pub audience: Audience,
    pub since: Since,
}

impl Fanout {
    /// Sessions to wake before others get a turn. Waking a whole fleet at once would put every other
    /// client's request behind all of its pushes.
    pub const SESSIONS_PER_TURN: usize = 64;
}

impl<C> Node<C> {
    /// A node whose table is empty.
    pub fn new(policy: NotifyPolicy) -> Self {
        Self {
            policy,
            applied: Revision(0),
            queue: VecDeque::new(),
            queued_bytes: 0,
            committing: Vec::new(),
            commits: 0,
            writes: 0,
            notify: Tasks::default(),
            replication: None,
            last_job_was_load: false,
        }
    }

    /// Fills the table from a copy of unknown age. It is stale until a load gives everything.
    pub fn restore(&mut self, table: &Table, copy: Vec<Change>) {
        table.set_stale(true);
        copy.iter().for_each(|change| _ = table.install(change));
    }

    /// Queues a write for the next commit, or refuses it.
    pub fn submit(&mut self, caller: C, write: Write) -> Result<(), WriteError> {
        if self.queued_bytes + write.weight() > QUEUE_BYTES {
            return Err(WriteError::Overloaded);
        }
        self.queued_bytes += write.weight();
        self.queue.push_back((caller, write));
        Ok(())
    }

    /// Loads and commits take turns, so that neither starves the other.
    pub fn next_job(&mut self, now: Duration) -> Option<Job> {
        let commit = |node: &mut Self| node.next_batch().map(Job::Commit);
        let load = |node: &mut Self| node.replication.as_mut()?.next_load(now).map(Job::Load);
        let job = match self.last_job_was_load {
            true => commit(self).or_else(|| load(self)),
            false => load(self).or_else(|| commit(self)),
        };
        self.last_job_was_load = matches!(job, Some(Job::Load(_)));
        job
    }

    /// The writes that arrived during the last commit, unless that one is still open.
    pub fn next_batch(&mut self) -> Option<Batch> {
        if !self.committing.is_empty() {
            return None;
        }
        let (mut writes, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some((caller, write)) = self.queue.pop_front()
        {
            bytes += write.weight();
            self.committing.push(caller);
            writes.push(write);
        }
        self.queued_bytes -= bytes;
        (!writes.is_empty()).then_some(Batch { applied: self.applied, writes })
    }

    /// Applies the open batch's result, and returns each caller's answer.
    pub fn committed(
        &mut self,
        now: Duration,
        table: &Table,
        result: Result<Commit, WriteError>,
    ) -> Vec<(C, Result<(), WriteError>)> {
        let callers = std::mem::take(&mut self.committing).into_iter();
        let commit = match result {
            Ok(commit) => commit,
            Err(error) => {
                // It finds out whether the database is down, or replaced, or has the write after all.
                self.replication.iter_mut().for_each(|replication| _ = replication.want_load(now));
                return callers.map(|caller| (caller, Err(error.clone()))).collect();
            }
        };
        assert_eq!(callers.len(), commit.outcomes.len(), "a commit has one outcome for each write");
        let written = commit.outcomes.iter().flatten().flatten().count() as u64;
        (self.commits, self.writes) = (self.commits + 1, self.writes + written);
        self.replication.iter_mut().filter(|_| written > 0).for_each(|replication| replication.announce(now));
        commit.missed.into_iter().for_each(|change| self.apply(now, table, change));
        let outcomes = commit.outcomes.into_iter();
        let answers = outcomes
            .map(|outcome| outcome.map(|change| change.into_iter().for_each(|c| self.apply(now, table, c))));
        callers.zip(answers).collect()
    }

    /// A peer says that it has written to the database.
    pub fn peer_wrote(&mut self, now: Duration, table: &Table) {
        self.replication.iter_mut().for_each(|replication| replication.expect_news(now));
        self.doubt_if_left_behind(table);
    }

    /// Call [`Self::loaded`] first, if it succeeded.
    pub fn load_ended(&mut self, now: Duration, table: &Table, load: Load, succeeded: bool) {
        self.replication.iter_mut().for_each(|replication| replication.load_ended(now, load, succeeded));
        self.doubt_if_left_behind(table);
    }

    /// Or it would take a client that comes from another node back to an older version.
    fn doubt_if_left_behind(&self, table: &Table) {
        if self.replication.as_ref().is_some_and(Replication::is_left_behind) {
            table.set_stale(true);
        }
    }

    /// Applies what a load found. No commit may be open.
    pub fn loaded(&mut self, now: Duration, table: &Table, update: Update) {
        self.replication.iter_mut().for_each(Replication::reached_database);
        match update {
            Update::Since(changes) => changes.into_iter().for_each(|change| self.apply(now, table, change)),
            Update::Everything(head, stored) => {
                self.replace(now, table, head, stored);
                return self.tell_everyone(now, table);
            }
        }
        if table.is_stale() {
            self.tell_everyone(now, table);
        }
    }

    /// Every listener, since a stale table kept differences from them.
    fn tell_everyone(&mut self, now: Duration, table: &Table) {
        table.set_stale(false);
        for key in table.listened_keys() {
            self.notify.submit(now, self.policy.due(now), key, (Audience::Everyone, Since(now)));
        }
    }

    fn replace(&mut self, now: Duration, table: &Table, head: Revision, stored: Vec<Change>) {
        let kept: BTreeSet<_> = stored.iter().map(|change| (&change.key, &change.variant)).collect();
        for (key, version) in table.versions() {
            let variant = version.document.variant.clone();
            if !kept.contains(&(&key, &variant)) {
                table.install(&Change { revision: head, key, variant, version: None });
            }
        }
        stored.iter().for_each(|change| _ = table.install(change));
        self.applied = head;
        self.replication.iter_mut().for_each(|replication| replication.want_dump(now, DumpTask::Everything));
    }

    fn apply(&mut self, now: Duration, table: &Table, change: Change) {
        assert!(change.revision > self.applied, "revisions only grow");
        self.applied = change.revision;
        self.replication
            .iter_mut()
            .for_each(|replication| replication.want_dump(now, DumpTask::Key(change.key.clone())));
        if let Some(audience) = table.install(&change) {
            self.notify.submit(now, self.policy.due(now), change.key, (audience, Since(now)));
        }
    }

    pub fn next_fanout(&mut self, now: Duration, table: &Table) -> Option<Fanout> {
        self.notify.advance(now);
        let attempt = self.notify.start(None)?;
        Some(Fanout {
            ticket: attempt.ticket,
            sessions: table.listeners(&attempt.key),
            key: attempt.key,
            audience: attempt.task.0,
            since: attempt.task.1,
        })
    }

    pub fn fanout_done(&mut self, now: Duration, ticket: Ticket) {
        self.notify.succeed(now, ticket);
    }

    /// When [`Self::next_fanout`] next has work that no call announces.
    pub fn deadline(&self) -> Option<Duration> {
        self.notify.deadline()
    }

    pub fn applied(&self) -> Revision {
        self.applied
    }

    /// The writes that wait for a commit, or are in the open one.
    pub fn pending_writes(&self) -> usize {
        self.queue.len() + self.committing.len()
    }

    pub fn commits(&self) -> u64 {
        self.commits
    }

    pub fn notify_counters(&self) -> StageCounters {
        self.notify.counters()
    }

    pub fn stats(&self, boot_id: &str, sessions: &SessionTotals) -> ServerStats {
        let replication = self.replication.as_ref();
        ServerStats {
            boot_id: boot_id.to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            revision: self.applied.0,
            commits: self.commits,
            connections: sessions.streams + sessions.polls,
            evictions: sessions.evictions,
            refused_connections: sessions.refused,
            stages: Stages {
                notify: self.notify.counters(),
                push: sessions.push,
                ..replication.map(Replication::counters).unwrap_or_default()
            },
            sync_gaps: replication.map(Replication::sync_gaps).unwrap_or_default().to_vec(),
            writes: self.writes,
        }
    }
}
