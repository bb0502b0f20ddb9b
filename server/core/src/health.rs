//! What a node can do just now.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::WriteError;

#[derive(Debug, Default)]
pub struct Health {
    /// It has read the database or its dump.
    pub has_configs: Flag,
    /// Its last look at the database failed.
    pub database_down: Flag,
    /// It is sending its clients to other nodes.
    pub leaving: Flag,
}

#[derive(Debug, Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub fn get(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    /// Returns whether that changed it.
    pub fn set(&self, value: bool) -> bool {
        self.0.swap(value, Ordering::AcqRel) != value
    }
}

impl Health {
    /// Why it takes no new clients, if so. A node that can serve reads is ready, even with the database down.
    pub fn unready(&self) -> Option<&'static str> {
        match () {
            () if !self.has_configs.get() => {
                Some("the database is down, and this node has no dump to serve from")
            }
            () if self.leaving.get() => Some("this node is stopping"),
            () => None,
        }
    }

    pub fn takes_writes(&self) -> Result<(), WriteError> {
        match self.database_down.get() {
            true => Err(WriteError::NotStored("the database is down".into())),
            false => Ok(()),
        }
    }
}
