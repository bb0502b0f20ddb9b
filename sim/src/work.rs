//! The units in which CPU time is counted, and their prices.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Index, IndexMut};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// A second of the generator's timers and meters.
    Second,
    /// A core that was idle takes up work.
    Wake,
    /// More for a core that has been idle for long: one for a millisecond or longer.
    ColdWake,
    /// A connection's task runs.
    Turn,
    /// More for a turn whose connection has left the processor's caches.
    ColdTurn,
    /// A write to a socket.
    Packet,
    /// Sent or received.
    Message,
    /// In a listen, its reply, or a fan-out.
    Key,
    /// Of content, sent or received.
    Kib,
    Connect,
    Commit,
    /// In the database or the dump, written or read.
    Row,
    /// A look at a shared database.
    Load,
    /// A call from a peer, on both sides.
    PeerCall,
}

impl Unit {
    pub const ALL: [Self; 14] = [
        Self::Second,
        Self::Wake,
        Self::ColdWake,
        Self::Turn,
        Self::ColdTurn,
        Self::Packet,
        Self::Message,
        Self::Key,
        Self::Kib,
        Self::Connect,
        Self::Commit,
        Self::Row,
        Self::Load,
        Self::PeerCall,
    ];
}

/// A number for each unit: how many were done, or what one costs in microseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Unit, f64>", into = "BTreeMap<Unit, f64>")]
pub struct Work([f64; Unit::ALL.len()]);

impl Work {
    pub fn from_fn(number: impl FnMut(Unit) -> f64) -> Self {
        Self(Unit::ALL.map(number))
    }

    pub fn micros_at(&self, prices: &Self) -> f64 {
        self.0.iter().zip(&prices.0).map(|(count, price)| count * price).sum()
    }
}

impl Index<Unit> for Work {
    type Output = f64;

    fn index(&self, unit: Unit) -> &f64 {
        &self.0[unit as usize]
    }
}

impl IndexMut<Unit> for Work {
    fn index_mut(&mut self, unit: Unit) -> &mut f64 {
        &mut self.0[unit as usize]
    }
}

impl AddAssign<&Self> for Work {
    fn add_assign(&mut self, more: &Self) {
        self.0.iter_mut().zip(&more.0).for_each(|(count, more)| *count += more);
    }
}

impl From<BTreeMap<Unit, f64>> for Work {
    fn from(named: BTreeMap<Unit, f64>) -> Self {
        Self::from_fn(|unit| named.get(&unit).copied().unwrap_or(0.0))
    }
}

impl From<Work> for BTreeMap<Unit, f64> {
    fn from(work: Work) -> Self {
        Unit::ALL.into_iter().map(|unit| (unit, work[unit])).filter(|(_, number)| *number != 0.0).collect()
    }
}
