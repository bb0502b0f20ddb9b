//! The merging task queue that every stage runs on.
//!
//! - A key has at most one task running and one waiting, so memory follows keys, not arrivals.
//! - A new task merges into the waiting one, and the earlier due time stays.
//! - A failed task is retried after a back-off. If a newer one waits, the failed one merges into it and
//!   there is no back-off, unless the queue is a patient one.
//! - An outcome counts only for the attempt whose ticket it carries.

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use confstorm_proto::StageCounters;
use foldhash::HashMap;

/// How two tasks for one key become one.
pub trait Merge: Clone {
    fn absorb(&mut self, newer: Self);
}

/// For tasks that the key describes fully.
impl Merge for () {
    fn absorb(&mut self, (): Self) {}
}

impl<A: Merge, B: Merge> Merge for (A, B) {
    fn absorb(&mut self, (a, b): Self) {
        self.0.absorb(a);
        self.1.absorb(b);
    }
}

/// When the oldest change that a task stands for was applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Since(pub Duration);

impl Merge for Since {
    fn absorb(&mut self, newer: Self) {
        self.0 = self.0.min(newer.0);
    }
}

pub trait Backoff {
    /// The wait after this many failures in a row, or `None` to give up.
    fn after(&self, failures: u32) -> Option<Duration>;
}

/// Names one attempt. Tickets are never 0, and never reused by a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

#[derive(Debug, PartialEq, Eq)]
pub struct Attempt<K, T> {
    pub ticket: Ticket,
    pub key: K,
    pub task: T,
}

#[derive(Debug)]
pub struct Tasks<K, T = ()> {
    /// `None` while it is idle. Each client has a queue, and nearly all of them are.
    lists: Option<Box<Lists<K, T>>>,
    last_ticket: u64,
    counters: StageCounters,
    patient: bool,
}

#[derive(Debug)]
struct Lists<K, T> {
    slots: HashMap<K, Slot<T>>,
    /// Keys whose waiting task may start, oldest first.
    ready: VecDeque<K>,
    delayed: BTreeMap<DelayedAt, K>,
    running: BTreeMap<Ticket, Running<K, T>>,
    last_delay: u64,
}

/// A due time, and a serial number that keeps equal times in order of arrival.
type DelayedAt = (Duration, u64);

#[derive(Debug)]
struct Slot<T> {
    waiting: Option<(T, Place)>,
    failures: u32,
}

#[derive(Debug, Clone, Copy)]
enum Place {
    Ready,
    Delayed(DelayedAt),
    /// Due at this time, once the key's running task has ended.
    Behind(Duration),
}

#[derive(Debug)]
struct Running<K, T> {
    key: K,
    task: T,
    expires: Option<Duration>,
}

impl<K, T> Default for Tasks<K, T> {
    fn default() -> Self {
        Self { lists: None, last_ticket: 0, counters: StageCounters::default(), patient: false }
    }
}

impl<K, T> Default for Lists<K, T> {
    fn default() -> Self {
        Self {
            slots: HashMap::default(),
            ready: VecDeque::new(),
            delayed: BTreeMap::new(),
            running: BTreeMap::new(),
            last_delay: 0,
        }
    }
}

impl<K: Clone + Eq + Hash, T: Merge> Tasks<K, T> {
    /// A queue in which a new task waits out the back-off too, as suits a peer that is down.
    pub fn patient() -> Self {
        Self { patient: true, ..Self::default() }
    }

    /// Ends all back-offs now.
    pub fn hasten(&mut self) {
        self.advance(Duration::MAX);
    }

    pub fn submit(&mut self, now: Duration, due: Duration, key: K, task: T) {
        self.counters.submitted += 1;
        let lists = self.lists.get_or_insert_default();
        let Some(slot) = lists.slots.get_mut(&key) else {
            self.counters.pending += 1;
            return lists.enqueue(now, due, key, task, 0);
        };
        let Some((waiting, place)) = &mut slot.waiting else {
            self.counters.pending += 1;
            slot.waiting = Some((task, Place::Behind(due)));
            return;
        };
        self.counters.merged += 1;
        waiting.absorb(task);
        match place {
            Place::Behind(earlier) => *earlier = due.min(*earlier),
            Place::Delayed(at) if due < at.0 && !(self.patient && slot.failures > 0) => {
                lists.delayed.remove(at);
                let (task, failures) = (waiting.clone(), slot.failures);
                lists.enqueue(now, due, key, task, failures);
            }
            Place::Delayed(_) | Place::Ready => {}
        }
    }

    pub fn has_ready(&self) -> bool {
        self.lists.as_ref().is_some_and(|lists| !lists.ready.is_empty())
    }

    /// Starts the task that has been ready longest. It fails by itself at `expires`, which must not
    /// be earlier than that of any attempt before it.
    pub fn start(&mut self, expires: Option<Duration>) -> Option<Attempt<K, T>> {
        let lists = self.lists.as_mut()?;
        let key = lists.ready.pop_front()?;
        let slot = lists.slots.get_mut(&key).expect("a ready key has a slot");
        let (task, _) = slot.waiting.take().expect("a ready key has a waiting task");
        self.counters.tries += 1;
        self.counters.retries += u64::from(slot.failures > 0);
        self.last_ticket += 1;
        let ticket = Ticket(self.last_ticket);
        lists.running.insert(ticket, Running { key: key.clone(), task: task.clone(), expires });
        Some(Attempt { ticket, key, task })
    }

    /// Returns the task, unless the attempt was over already.
    pub fn succeed(&mut self, now: Duration, ticket: Ticket) -> Option<T> {
        let running = self.lists.as_mut()?.running.remove(&ticket)?;
        self.counters.executed += 1;
        self.retire(now, running.key);
        Some(running.task)
    }

    /// Ends an attempt that turned out not to be wanted.
    pub fn discard(&mut self, now: Duration, ticket: Ticket) {
        if let Some(running) = self.lists.as_mut().and_then(|lists| lists.running.remove(&ticket)) {
            self.counters.dropped += 1;
            self.retire(now, running.key);
        }
    }

    /// Returns whether the key's tries ran out.
    #[must_use]
    pub fn fail(&mut self, now: Duration, ticket: Ticket, backoff: &impl Backoff) -> bool {
        let Some(lists) = &mut self.lists else { return false };
        let Some(Running { key, mut task, .. }) = lists.running.remove(&ticket) else { return false };
        let slot = lists.slots.get_mut(&key).expect("a running key has a slot");
        let failures = slot.failures.saturating_add(1);
        let Some(wait) = backoff.after(failures) else {
            self.counters.given_up += 1;
            self.counters.dropped += 1;
            self.retire(now, key);
            return true;
        };
        let mut newer_due = None;
        if let Some((newer, Place::Behind(due))) = slot.waiting.take() {
            self.counters.merged += 1;
            self.counters.pending -= 1;
            task.absorb(newer);
            newer_due = Some(due).filter(|_| !self.patient);
        }
        let due = newer_due.unwrap_or_else(|| {
            self.counters.backoff_ms += wait.as_millis() as u64;
            now + wait
        });
        lists.enqueue(now, due, key, task, failures);
        false
    }

    /// Fails the attempts that have expired. Returns whether any key's tries ran out.
    #[must_use]
    pub fn expire(&mut self, now: Duration, backoff: &impl Backoff) -> bool {
        let mut gave_up = false;
        while let Some((&ticket, running)) =
            self.lists.as_ref().and_then(|lists| lists.running.first_key_value())
            && running.expires.is_some_and(|expires| expires <= now)
        {
            gave_up |= self.fail(now, ticket, backoff);
        }
        gave_up
    }

    /// Makes ready the tasks that have come due.
    pub fn advance(&mut self, now: Duration) {
        let Some(lists) = &mut self.lists else { return };
        while let Some(entry) = lists.delayed.first_entry()
            && entry.key().0 <= now
        {
            let key = entry.remove();
            if let Some(Slot { waiting: Some((_, place)), .. }) = lists.slots.get_mut(&key) {
                *place = Place::Ready;
            }
            lists.ready.push_back(key);
        }
    }

    /// When [`Self::expire`] or [`Self::advance`] next has work.
    pub fn deadline(&self) -> Option<Duration> {
        let lists = self.lists.as_ref()?;
        let expiry = lists.running.first_key_value().and_then(|(_, running)| running.expires);
        let due = lists.delayed.first_key_value().map(|(at, _)| at.0);
        expiry.into_iter().chain(due).min()
    }

    /// Drops every task, and frees the memory.
    pub fn clear(&mut self) {
        self.counters.dropped += std::mem::take(&mut self.counters.pending);
        self.lists = None;
    }

    pub fn counters(&self) -> StageCounters {
        self.counters
    }

    /// The key's running task is over: let the one behind it go.
    fn retire(&mut self, now: Duration, key: K) {
        self.counters.pending -= 1;
        let lists = self.lists.get_or_insert_default();
        if let Some(Slot { waiting: Some((task, Place::Behind(due))), .. }) = lists.slots.remove(&key) {
            lists.enqueue(now, due, key, task, 0);
        } else if lists.slots.is_empty() {
            self.lists = None;
        }
    }
}

impl<K: Clone + Eq + Hash, T> Lists<K, T> {
    fn enqueue(&mut self, now: Duration, due: Duration, key: K, task: T, failures: u32) {
        let place = if due <= now {
            self.ready.push_back(key.clone());
            Place::Ready
        } else {
            self.last_delay += 1;
            self.delayed.insert((due, self.last_delay), key.clone());
            Place::Delayed((due, self.last_delay))
        };
        self.slots.insert(key, Slot { waiting: Some((task, place)), failures });
    }
}
