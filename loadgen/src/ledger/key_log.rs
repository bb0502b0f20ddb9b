//! One key's publishes, kept only until every subscriber has them.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::Sent;
use super::tally::Cause;
use crate::content::Seen;

#[derive(Debug, Default)]
pub struct KeyLog {
    pub subscribers: u32,
    /// The newest publishes, the last of which is `last_sent`.
    pub open: VecDeque<Entry>,
    pub last_sent: u32,
    pub last_acked: u32,
    /// Whether the warm-up is over for this key.
    pub measuring: bool,
    pub refused: BTreeSet<u32>,
    pub unknown: BTreeSet<u32>,
}

#[derive(Debug)]
pub struct Entry {
    pub sent: Sent,
    pub fate: Fate,
    /// Subscribers that hold neither it nor a newer version.
    pub awaited: u32,
    /// The slowest subscriber so far, as measured and net of the generator's lag.
    pub slowest: (Duration, Duration),
    /// Whether anyone has seen this very version.
    pub appeared: bool,
}

#[derive(Debug)]
pub enum Fate {
    /// A push can overtake the publisher's answer. Such pairs wait here until it is known whether they count.
    InFlight(Vec<Reached>),
    Acked(Duration),
    NotAcked,
}

/// A subscriber came to hold a publish, or a newer one.
#[derive(Debug, Clone, Copy)]
pub struct Reached {
    pub fleet: u32,
    pub at: Duration,
    pub learned_at: Duration,
    /// `None` if a newer version came first.
    pub delivered_by: Option<Cause>,
    /// How long its thread ran late since the publish was sent.
    pub lag: Duration,
}

impl KeyLog {
    /// The entries above `after`, up to `upto`.
    pub fn between(&mut self, after: u32, upto: u32) -> impl Iterator<Item = &mut Entry> {
        let before_first = self.last_sent - self.open.len() as u32;
        let index = |sequence: u32| sequence.saturating_sub(before_first) as usize;
        self.open.range_mut(index(after)..index(upto.max(after)))
    }

    /// Notes a sighting, and returns whether it is of something that was never stored by this run.
    pub fn is_invented(&mut self, seen: Seen) -> bool {
        match seen {
            Seen::Absent => false,
            Seen::Foreign => true,
            Seen::Version(sequence) => {
                if let Some(newest) = self.open.back_mut().filter(|entry| entry.sent.sequence == sequence) {
                    newest.appeared = true;
                }
                sequence > self.last_sent || self.refused.contains(&sequence)
            }
        }
    }

    /// A write of unknown outcome may land at any time, even after a later one.
    pub fn is_current(&self, seen: Seen) -> bool {
        matches!(seen, Seen::Version(sequence) if sequence >= self.last_acked || self.unknown.contains(&sequence))
    }

    pub fn trim(&mut self) {
        let is_closed = |entry: &mut Entry| match entry.fate {
            Fate::InFlight(_) => false,
            Fate::Acked(_) => entry.awaited == 0,
            Fate::NotAcked => true,
        };
        while self.open.pop_front_if(is_closed).is_some() {}
    }
}
