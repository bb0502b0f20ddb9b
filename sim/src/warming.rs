//! Brings the state that the next events will use into the processor's caches. It changes nothing.
//!
//! A large fleet is far bigger than any cache, and one event waits for each of its cache misses in turn. In these
//! short loops the processor waits for many at once. Each loop follows the pointers that the one before has fetched.

use std::hint::black_box;

use crate::agenda::{Event, Timer};
use crate::network::{Connection, Owner};
use crate::world::World;

/// A smaller fleet stays in the caches anyway.
const SMALLEST_COLD_FLEET: usize = 2000;
/// Of a client with more, most would be fetched for nothing.
const FEW_KEYS: usize = 4;
const CACHE_LINE: usize = 64;

pub fn prefetch<T>(value: &T) {
    let first = std::ptr::from_ref(value).cast::<u8>();
    for offset in (0..size_of::<T>()).step_by(CACHE_LINE).chain([size_of::<T>() - 1]) {
        branches::prefetch_read_data::<_, 0>(first.wrapping_add(offset));
    }
}

impl World {
    pub fn warm_for_next_events(&self) {
        if self.connections.len() < SMALLEST_COLD_FLEET {
            return;
        }
        let [mut served, mut arriving, mut clients] = [(); 3].map(|()| Vec::with_capacity(64));
        for event in self.agenda.next_events() {
            match event {
                Event::Core(process) => served.extend(self.processes[process as usize].next_served()),
                Event::Up(slot) => {
                    self.connections.get(slot as usize).into_iter().for_each(|it| prefetch(&it.up))
                }
                Event::Down(slot) => arriving.push(slot),
                Event::Ring(Timer::Client, client) => clients.push(client),
                _ => {}
            }
        }
        let arriving = arriving.iter().filter_map(|&slot| self.connections.get(slot as usize));
        for Connection { owner, down, .. } in arriving {
            down.0.front().into_iter().for_each(prefetch);
            clients.extend(if let Owner::Client(client) = *owner { Some(client) } else { None });
        }
        for &client in &clients {
            self.clients.prefetch(client);
            self.agenda.prefetch(Timer::Client, client);
        }
        self.warm_sessions(served.into_iter());
        for &client in &clients {
            self.clients.machine(client).held().take(FEW_KEYS).for_each(prefetch);
            self.ledger
                .iter()
                .flat_map(|ledger| ledger.versions_reached(client).take(FEW_KEYS))
                .for_each(prefetch);
        }
    }

    pub fn warm_sessions(&self, slots: impl Iterator<Item = u32> + Clone) {
        let connections = slots.clone().filter_map(|slot| self.connections.get(slot as usize));
        slots.for_each(|slot| self.agenda.prefetch(Timer::Session, slot));
        connections.clone().for_each(prefetch);
        for Connection { up, session, .. } in connections {
            up.0.iter().take(2).for_each(prefetch);
            if let Some(session) = session {
                session.listens().all().take(FEW_KEYS).for_each(|(key, _)| prefetch(key));
                black_box(session.deadline());
            }
        }
    }
}
