//! The order in which a client tries its servers: random, and shuffled again after each pass.

use rand::SeedableRng;
use rand::rngs::Xoshiro128PlusPlus;
use rand::seq::SliceRandom;

#[derive(Debug)]
pub struct Rotation {
    servers: usize,
    /// The rest of this pass, next one last.
    left: Vec<u32>,
    // A named algorithm, so that a seed replays; a small one, because every client has its own.
    rng: Xoshiro128PlusPlus,
}

impl Rotation {
    pub fn new(servers: usize, first: usize, seed: u64) -> Self {
        let mut rotation = Self { servers, left: Vec::new(), rng: Xoshiro128PlusPlus::seed_from_u64(seed) };
        rotation.refill();
        rotation.prefer(first);
        rotation
    }

    pub fn servers(&self) -> usize {
        self.servers
    }

    /// Tries this one next, and then goes on as before.
    pub fn prefer(&mut self, server: usize) {
        self.left.retain(|&other| other != server as u32);
        self.left.push(server as u32);
    }

    pub fn next_server(&mut self) -> usize {
        if self.left.is_empty() {
            self.refill();
        }
        self.left.pop().unwrap_or(0) as usize
    }

    fn refill(&mut self) {
        self.left.extend(0..self.servers as u32);
        self.left.shuffle(&mut self.rng);
    }
}
