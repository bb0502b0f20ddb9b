//! The counts and histograms of the measured part of a run.

use std::ops::Range;
use std::time::Duration;

use super::faults::FaultLog;
use super::key_log::Reached;
use super::timeline::Timeline;
use super::timing::{Judged, Timing};
use super::{Outcome, Sent};
use crate::report::words::printable;
use crate::result::{Causes, DuringFaults};

/// What made a client fetch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Push,
    Retry,
    Reconnect,
    Resync,
}

#[derive(Debug, Default)]
pub struct Tally {
    /// When measured calls are planned.
    pub window: Range<Duration>,
    pub publishes: Calls,
    pub reads: Calls,
    pub key_wait: Timing,

    pub expected: u64,
    pub delivered: u64,
    pub superseded: u64,
    pub undelivered: u64,
    pub excluded: u64,
    pub causes: Causes,
    pub push: Judged,
    /// Until sent, acknowledged, notified and fetched.
    pub phases: [Timing; 4],
    pub last_client: Judged,
    /// The same, for the first and the last third of the window.
    pub trend: [Timing; 2],

    pub notifications: u64,
    pub fetches: u64,
    pub ignored: u64,
    pub repeated: u64,
    pub gap: Timing,
    pub reconnects: u64,
    pub connect: Timing,
    /// The generator's part in each timed latency.
    pub lag: Timing,

    /// By number.
    pub fleets: Vec<FleetTally>,
    pub faults: FaultLog,
    pub timeline: Timeline,

    pub invented: u64,
    pub misdirected: u64,
    pub rollbacks: u64,
}

#[derive(Debug, Default)]
pub struct Calls {
    pub acked: u64,
    pub failed: u64,
    pub unknown: u64,
    pub unsent: u64,
    pub during_faults: DuringFaults,
    pub latency: Judged,
    pub last_ack: Duration,
    pub first_error: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct FleetTally {
    pub push: Timing,
    pub notifications: u64,
    pub fetches: u64,
}

impl Calls {
    pub fn answered(&mut self, planned: Duration, at: Duration, outcome: &Outcome, lag: Duration) {
        let latency = at.saturating_sub(planned);
        let error = match outcome {
            Outcome::Acked => {
                self.acked += 1;
                self.last_ack = self.last_ack.max(at);
                return self.latency.record(latency, lag);
            }
            Outcome::Failed(error) => {
                self.failed += 1;
                error
            }
            Outcome::Unknown(error) => {
                self.unknown += 1;
                self.latency.record_unfinished(latency, 1);
                error
            }
        };
        self.first_error.get_or_insert_with(|| printable(error));
    }
}

impl Tally {
    pub fn fleet(&mut self, number: u32) -> &mut FleetTally {
        self.fleets.resize_with(self.fleets.len().max(number as usize + 1), FleetTally::default);
        &mut self.fleets[number as usize]
    }

    /// Counts one pair of an acknowledged publish, and returns its latency, as measured and net of lag.
    pub fn pair(&mut self, sent: &Sent, acked_at: Duration, reached: Reached) -> (Duration, Duration) {
        *match reached.delivered_by {
            None => &mut self.superseded,
            Some(_) => &mut self.delivered,
        } += 1;
        match reached.delivered_by {
            Some(Cause::Push) => self.causes.push += 1,
            Some(Cause::Retry) => self.causes.retry += 1,
            Some(Cause::Reconnect) => self.causes.reconnect += 1,
            Some(Cause::Resync) => self.causes.resync += 1,
            None => {}
        }
        // A push may overtake the ack, and a fetch may find a version newer than its notification. The
        // marks are put in order, so the phases always add up to the latency.
        let held = reached.at.max(sent.at);
        let notified = reached.learned_at.clamp(sent.at, held);
        let marks = [sent.arrival.planned, sent.at, acked_at.clamp(sent.at, notified), notified, held];
        for (phase, ends) in self.phases.iter_mut().zip(marks.windows(2)) {
            phase.record(ends[1].saturating_sub(ends[0]));
        }
        let latency = held.saturating_sub(sent.arrival.planned);
        let lag = (sent.lag + reached.lag).min(latency);
        self.push.record(latency, lag);
        self.lag.record(lag);
        self.fleet(reached.fleet).push.record(latency);
        self.faults.pushed(sent.arrival.planned, latency);
        self.timeline.pushed(sent.arrival.planned, latency);
        (latency, latency - lag)
    }

    pub fn reached_everyone(&mut self, planned: Duration, (latency, net): (Duration, Duration)) {
        self.last_client.record(latency, latency - net);
        let third = (self.window.end - self.window.start) / 3;
        if planned < self.window.start + third {
            self.trend[0].record(latency);
        } else if planned >= self.window.end - third {
            self.trend[1].record(latency);
        }
    }
}
