//! What a node knows of the other nodes on its database.

use serde::{Deserialize, Serialize};

use crate::{Health, Revision};

/// Missed heartbeats in a row, after which a suspicious member is down.
const MISSES_UNTIL_DOWN: u32 = 3;

/// What a node says of itself to a peer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub boot_id: String,
    /// Its main port, which is not the peer's way to it if there is a proxy between them.
    pub port: u16,
    pub revision: u64,
    pub streams: u64,
    pub ready: bool,
    /// Whether it follows the database. Clients that are sent to one that does not may go back in time.
    pub current: bool,
}

impl Report {
    pub fn new(boot_id: &str, port: u16, applied: Revision, streams: u64, health: &Health) -> Self {
        Self {
            boot_id: boot_id.to_owned(),
            port,
            revision: applied.0,
            streams,
            ready: health.unready().is_none(),
            current: !health.database_down.get(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Member {
    /// The last that it gave.
    pub report: Option<Report>,
    pub misses: u32,
    pub is_self: bool,
}

impl Member {
    /// In Nacos's words.
    pub fn condition(&self) -> &'static str {
        match (self.misses, &self.report) {
            (0, Some(report)) if report.ready => "UP",
            (0, _) => "STARTING",
            (..MISSES_UNTIL_DOWN, _) => "SUSPICIOUS",
            _ => "DOWN",
        }
    }

    /// Whether it is another node, and takes clients.
    pub fn is_up(&self) -> bool {
        !self.is_self && self.condition() == "UP"
    }

    pub(crate) fn is_current(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.current)
    }

    /// Notes how a call to it ended. Returns whether it was away and is back.
    pub fn called(&mut self, answer: Option<Report>, own_boot_id: &str) -> bool {
        let (was, was_current) = (self.condition(), self.is_current());
        let Some(report) = answer else {
            self.misses = self.misses.saturating_add(1);
            return false;
        };
        let has_changed = |old: &Report| {
            old.boot_id != report.boot_id || was == "STARTING" || report.current && !was_current
        };
        // A first start of all nodes is no return, and nor is a missed heartbeat.
        let returned = report.ready && (was == "DOWN" || self.report.as_ref().is_some_and(has_changed));
        *self = Self { is_self: report.boot_id == own_boot_id, report: Some(report), misses: 0 };
        returned
    }
}
