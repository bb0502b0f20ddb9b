//! One direction of a connection, and how long its packets take.

use std::collections::VecDeque;
use std::ops::Range;

use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use crate::agenda::{NEVER, Nanos, nanos};
use crate::message::Message;

/// Linux's shortest wait before it sends a packet again.
const RETRANSMISSION: Nanos = 200_000_000;
/// The unread pushes that fill HTTP/2's window of 1 MiB.
const WINDOW_MESSAGES: usize = 4096;

/// Messages with their times of arrival. Those that a job has yet to send never arrive.
#[derive(Debug)]
pub struct Pipe<T>(pub VecDeque<(Nanos, T)>);

/// An idle pipe gives up its queue, and the next busy one takes the queue that was used last.
pub type Spares<T> = Vec<VecDeque<(Nanos, T)>>;
const MAX_SPARES: usize = 4096;

/// A node's network card.
#[derive(Debug)]
pub struct Port {
    /// When it has sent, and received, all that it was given.
    busy_until: [Nanos; 2],
    rng: ChaCha8Rng,
}

impl Port {
    pub fn new(rng: ChaCha8Rng) -> Self {
        Self { busy_until: [0; 2], rng }
    }

    /// Returns when a packet arrives. `job` is the time in which it is made.
    pub fn carry(&mut self, links: &Links, direction: usize, bytes: usize, job: Range<Nanos>) -> Nanos {
        let (busy_until, on_the_wire) =
            (&mut self.busy_until[direction], (bytes as f64 * links.nanos_per_byte) as Nanos);
        *busy_until = (*busy_until).max(job.start) + on_the_wire;
        let mut arrives = (*busy_until).max(job.end + on_the_wire) + links.delay;
        arrives += self.rng.random_range(0..=links.jitter);
        let mut wait = RETRANSMISSION;
        while links.loss > 0.0 && wait < RETRANSMISSION << 9 && self.rng.random_bool(links.loss) {
            (arrives, wait) = (arrives + wait, wait * 2);
        }
        arrives
    }
}

impl<T: Message> Pipe<T> {
    pub fn receive(&mut self, now: Nanos, spares: &mut Spares<T>) -> Option<T> {
        let (_, message) = self.0.pop_front_if(|(arrives, _)| *arrives <= now)?;
        if self.0.is_empty() {
            // So that it starts again at the same end, which is in the cache.
            self.0.clear();
            let queue = std::mem::take(&mut self.0);
            spares.extend((spares.len() < MAX_SPARES && queue.capacity() <= 4).then_some(queue));
        }
        Some(message)
    }

    pub fn push(&mut self, message: T, spares: &mut Spares<T>) {
        if self.0.capacity() == 0 {
            self.0 = spares.pop().unwrap_or_default();
        }
        self.0.push_back((NEVER, message));
    }

    pub fn has_arrived(&self, now: Nanos) -> bool {
        self.0.front().is_some_and(|(arrives, _)| *arrives <= now)
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= WINDOW_MESSAGES
    }

    pub fn clear(&mut self) {
        self.0 = VecDeque::new();
    }

    pub fn has_unsent(&self) -> bool {
        self.0.back().is_some_and(|(arrives, _)| *arrives == NEVER)
    }

    /// Sends what is unsent as one packet. `travel` turns its size into its time of arrival.
    pub fn send(&mut self, travel: impl FnOnce(usize) -> Nanos) -> Option<Nanos> {
        let unsent = self.0.iter().rev().take_while(|(arrives, _)| *arrives == NEVER).count();
        let first = Some(self.0.len() - unsent).filter(|_| unsent > 0)?;
        let bytes = self.0.range(first..).map(|(_, message)| message.bytes()).sum();
        let arrives = travel(bytes).max(first.checked_sub(1).map_or(0, |last| self.0[last].0));
        self.0.range_mut(first..).for_each(|(time, _)| *time = arrives);
        Some(arrives)
    }
}

/// What all links have in common.
#[derive(Debug)]
pub struct Links {
    pub delay: Nanos,
    jitter: Nanos,
    loss: f64,
    nanos_per_byte: f64,
}

impl Links {
    pub fn of(world: &confstorm_loadgen::result::World) -> Self {
        let (delay, jitter) = (nanos(world.delay.0), nanos(world.jitter.0));
        Self { delay, jitter, loss: world.loss, nanos_per_byte: 8e3 / world.bandwidth_mbps }
    }
}
