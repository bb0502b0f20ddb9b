//! Virtual time, and what is due in it.
//!
//! An event only says where to look. Whatever it finds there decides what happens, so one that comes twice, or
//! after its cause has gone, does no harm and nothing ever needs cancelling.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::time::Duration;

pub type Nanos = u64;
pub const NEVER: Nanos = Nanos::MAX;
/// Timers ring on whole milliseconds, as tokio's do.
const TICK: Nanos = 1_000_000;
const LOOKAHEAD: usize = 32;

pub fn nanos(time: Duration) -> Nanos {
    time.as_secs().saturating_mul(1_000_000_000).saturating_add(time.subsec_nanos().into())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Event {
    /// A packet reaches the node of this connection.
    Up(u32),
    /// A packet reaches its caller.
    Down(u32),
    /// A core of this process is free.
    Core(u32),
    /// This node's load or commit is over.
    Writer(u32),
    /// The open transaction is durable.
    Database,
    /// A planned call is due.
    Arrival,
    /// This slow client reads its socket.
    Nap(u32),
    /// This restless client drops its connection.
    Departure(u32),
    Conductor,
    /// There is a new lot of [`Agenda::next_events`].
    Lookahead,
    Ring(Timer, u32),
}

/// Each client, connection, line and node has one of its kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Timer {
    Client,
    Session,
    Line,
    Load,
    Chores,
}

#[derive(Debug, PartialEq, Eq)]
struct Planned {
    at: Nanos,
    sequence: u64,
    event: Event,
}

/// The earliest is the greatest. As one number, it compares without a branch.
impl Ord for Planned {
    fn cmp(&self, other: &Self) -> Ordering {
        let order = |planned: &Self| u128::from(planned.at) << 64 | u128::from(planned.sequence);
        order(other).cmp(&order(self))
    }
}

impl PartialOrd for Planned {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Debug, Clone, Copy)]
struct Setting {
    wanted: Nanos,
    /// The tick under which it is filed.
    filed: Nanos,
}

/// Timers are millions, far off and nearly always put off again, so they stay out of the heap.
#[derive(Debug, Default)]
pub struct Agenda {
    now: Nanos,
    events: BinaryHeap<Planned>,
    sequence: u64,
    settings: [Vec<Setting>; 5],
    ticks: BTreeMap<Nanos, Vec<(Timer, u32)>>,
    /// No later than the first of `ticks`.
    next_tick: Nanos,
    /// The events that came next when it was filled, soonest first.
    lookahead: VecDeque<Planned>,
    /// What is left of the present tick.
    ringing: VecDeque<(Timer, u32)>,
}

impl Agenda {
    pub fn now(&self) -> Nanos {
        self.now
    }

    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.now)
    }

    pub fn plan(&mut self, at: Nanos, event: Event) {
        self.sequence += 1;
        self.events.push(Planned { at: at.max(self.now), sequence: self.sequence, event });
    }

    /// Replaces the timer's deadline. It rings once, and never in the present tick.
    pub fn set(&mut self, timer: Timer, index: u32, deadline: Nanos) {
        let settings = &mut self.settings[timer as usize];
        if settings.len() <= index as usize {
            settings.resize(index as usize + 1, Setting { wanted: NEVER, filed: NEVER });
        }
        let setting = &mut settings[index as usize];
        setting.wanted = deadline;
        let tick = deadline.max(self.now + 1).div_ceil(TICK).saturating_mul(TICK);
        if tick < setting.filed {
            setting.filed = tick;
            let timers = self.ticks.entry(tick).or_default();
            timers.push((timer, index));
            self.next_tick = self.next_tick.min(tick);
        }
    }

    pub fn prefetch(&self, timer: Timer, index: u32) {
        self.settings[timer as usize].get(index as usize).into_iter().for_each(crate::warming::prefetch);
    }

    /// Those that come next, unless others are planned before them.
    pub fn next_events(&self) -> impl Iterator<Item = Event> {
        let rings = self.ringing.iter().map(|&(timer, index)| Event::Ring(timer, index));
        rings.chain(self.lookahead.iter().map(|planned| planned.event))
    }

    /// For one that is filed under the present tick. If it has been put off, it is filed anew.
    fn is_due(&mut self, timer: Timer, index: u32) -> bool {
        let setting = &mut self.settings[timer as usize][index as usize];
        if setting.filed != self.now {
            return false;
        }
        let wanted = setting.wanted;
        setting.filed = NEVER;
        if wanted > self.now {
            self.set(timer, index, wanted);
        }
        wanted <= self.now
    }

    /// Moves the clock on to the next thing that is due.
    pub fn next(&mut self) -> Option<Event> {
        loop {
            while let Some((timer, index)) = self.ringing.pop_front() {
                // An earlier one of this tick may have put it off.
                if self.settings[timer as usize][index as usize].wanted <= self.now {
                    return Some(Event::Ring(timer, index));
                }
            }
            if self.lookahead.is_empty() && self.events.len() >= 2 * LOOKAHEAD {
                self.lookahead.extend(std::iter::from_fn(|| self.events.pop()).take(LOOKAHEAD));
                return Some(Event::Lookahead);
            }
            let (ahead, later) = (self.lookahead.front(), self.events.peek());
            if ahead.max(later).is_some_and(|planned| planned.at <= self.next_tick) {
                let planned = if ahead > later { self.lookahead.pop_front() } else { self.events.pop() }?;
                self.now = planned.at;
                return Some(planned.event);
            }
            match self.ticks.first_entry() {
                Some(tick) if *tick.key() == self.next_tick => {
                    let mut timers = tick.remove();
                    self.now = self.next_tick;
                    timers.retain(|&(timer, index)| self.is_due(timer, index));
                    self.ringing = timers.into();
                    self.next_tick = self.ticks.first_key_value().map_or(NEVER, |(&tick, _)| tick);
                    return Some(Event::Lookahead);
                }
                None if self.events.is_empty() && self.lookahead.is_empty() => return None,
                _ => {}
            }
            self.next_tick = self.ticks.first_key_value().map_or(NEVER, |(&tick, _)| tick);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn time_only_grows_and_each_timer_rings_once_within_a_tick_of_its_last_deadline(
            steps in prop::collection::vec((0..4u32, 1..20 * TICK, any::<bool>()), 1..60),
        ) {
            let (mut agenda, mut deadlines) = (Agenda::default(), BTreeMap::new());
            let mut steps = steps.into_iter();
            agenda.plan(0, Event::Conductor);
            let mut last = 0;
            while let Some(event) = agenda.next() {
                prop_assert!(agenda.now() >= std::mem::replace(&mut last, agenda.now()));
                if let Event::Ring(_, index) = event {
                    let deadline = deadlines.remove(&index).expect("it was set");
                    prop_assert!((deadline..deadline + TICK).contains(&agenda.now()));
                } else if event == Event::Conductor && let Some((index, wait, soon)) = steps.next() {
                    agenda.set(Timer::Client, index, last + wait);
                    deadlines.insert(index, last + wait);
                    agenda.plan(last + if soon { wait / 7 } else { wait * 2 }, Event::Conductor);
                }
            }
            prop_assert_eq!(deadlines, BTreeMap::new());
        }
    }
}
