//! One machine for the nodes and the load generator, as in a live run.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use crate::agenda::Nanos;
use crate::profile::Profile;

/// With more threads than cores, the kernel at times leaves each thread of clients a core of its own, and at times
/// slows all threads alike. This is how often it does the second, and how long either lasts. Both are set by
/// comparison with live runs on Linux; they decide on which side a queue forms.
const EQUAL_SHARES: f64 = 0.7;
const PLACEMENT: Nanos = 80_000_000;
/// How long the machine keeps one speed.
const SPELL: Nanos = 250_000_000;

#[derive(Debug)]
pub struct SharedHost {
    cores: f64,
    unevenness: f64,
    /// When the job of each running thread ends: of those that run clients, and of all others.
    busy: [BinaryHeap<Reverse<Nanos>>; 2],
    /// Each with the time until which it holds.
    shares_equally: (bool, Nanos),
    slowness: (f64, Nanos),
    rng: ChaCha8Rng,
}

impl SharedHost {
    pub fn new(profile: &Profile, rng: ChaCha8Rng) -> Self {
        let (cores, unevenness) = (profile.machine.usable_cores.into(), profile.unevenness);
        Self {
            cores,
            unevenness,
            busy: Default::default(),
            shares_equally: (true, 0),
            slowness: (1.0, 0),
            rng,
        }
    }

    /// Returns when a job ends that takes `cost` on a core of its own.
    pub fn run(&mut self, now: Nanos, cost: Nanos, runs_clients: bool) -> Nanos {
        if self.shares_equally.1 <= now {
            self.shares_equally = (self.rng.random_bool(EQUAL_SHARES), now + PLACEMENT);
        }
        if self.slowness.1 <= now {
            self.slowness = (1.0 + self.unevenness * self.rng.random_range(-1.0..1.0), now + SPELL);
        }
        for busy in &mut self.busy {
            while busy.peek().is_some_and(|end| end.0 <= now) {
                busy.pop();
            }
        }
        let clients = self.busy[0].len() as f64 + f64::from(runs_clients);
        let others = self.busy[1].len() as f64 + f64::from(!runs_clients);
        let threads_per_core = match self.shares_equally.0 || clients >= self.cores {
            true => (clients + others) / self.cores,
            false if runs_clients => 1.0,
            false => others / (self.cores - clients),
        };
        let end = now + (cost as f64 * threads_per_core.max(1.0) * self.slowness.0) as Nanos;
        self.busy[usize::from(!runs_clients)].push(Reverse(end));
        end
    }
}
