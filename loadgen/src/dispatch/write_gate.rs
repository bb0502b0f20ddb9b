//! Keeps one write in flight for each key. Overlapping writes have no order that a client could know.

use std::collections::VecDeque;

/// Writes that may wait for their keys in all. Past it, a write is not sent.
const MAX_WAITING: usize = 1_000_000;

/// `T` is a write that is due.
#[derive(Debug)]
pub struct WriteGate<T> {
    keys: Vec<KeyState<T>>,
    waiting: usize,
}

#[derive(Debug)]
struct KeyState<T> {
    last_sequence: u32,
    in_flight: bool,
    waiting: VecDeque<T>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Admission<T> {
    /// Send it now, with this sequence number.
    Send(T, u32),
    Waits,
    Full(T),
}

impl<T> WriteGate<T> {
    pub fn new(keys: u32) -> Self {
        let idle = |_| KeyState { last_sequence: 0, in_flight: false, waiting: VecDeque::new() };
        Self { keys: (0..keys).map(idle).collect(), waiting: 0 }
    }

    pub fn admit(&mut self, key: u32, write: T) -> Admission<T> {
        let state = &mut self.keys[key as usize];
        if !state.in_flight {
            state.in_flight = true;
            state.last_sequence += 1;
            Admission::Send(write, state.last_sequence)
        } else if self.waiting < MAX_WAITING {
            self.waiting += 1;
            state.waiting.push_back(write);
            Admission::Waits
        } else {
            Admission::Full(write)
        }
    }

    /// The key's write was answered, or its connection dropped. Returns the next one to send.
    pub fn release(&mut self, key: u32) -> Option<(T, u32)> {
        let state = &mut self.keys[key as usize];
        let next = state.waiting.pop_front();
        state.in_flight = next.is_some();
        next.map(|write| {
            self.waiting -= 1;
            state.last_sequence += 1;
            (write, state.last_sequence)
        })
    }

    /// Takes out the writes that are still waiting.
    pub fn abandon(&mut self) -> impl Iterator<Item = T> {
        self.waiting = 0;
        self.keys.iter_mut().flat_map(|state| state.waiting.drain(..))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_to_one_key_go_one_at_a_time_and_in_order() {
        let mut gate = WriteGate::new(2);
        assert_eq!(gate.admit(0, "a"), Admission::Send("a", 1));
        assert_eq!(gate.admit(0, "b"), Admission::Waits);
        assert_eq!(gate.admit(0, "c"), Admission::Waits);
        assert_eq!(gate.admit(1, "other"), Admission::Send("other", 1));
        assert_eq!(gate.release(0), Some(("b", 2)));
        assert_eq!(gate.abandon().collect::<Vec<_>>(), ["c"]);
        assert_eq!(gate.release(0), None);
        assert_eq!(gate.admit(0, "d"), Admission::Send("d", 3));
    }

    #[test]
    fn a_full_gate_hands_the_write_back() {
        let mut gate = WriteGate::new(1);
        let refused = (0..MAX_WAITING + 3).filter(|_| gate.admit(0, ()) == Admission::Full(())).count();
        assert_eq!(refused, 2);
    }
}
