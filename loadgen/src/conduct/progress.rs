//! Where a run is, for whoever shows it.

use std::fmt;
use std::time::Duration;

use crate::ledger::Counts;
use crate::report::words::grouped;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Connecting,
    WarmingUp,
    Measuring,
    Draining,
    Checking,
    CleaningUp,
}

#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    pub phase: Phase,
    /// Time spent in this phase, and its length if that is fixed.
    pub elapsed: Duration,
    pub length: Option<Duration>,
    pub group: &'a str,
    pub clients: u64,
    pub counts: Counts,
}

impl fmt::Display for Progress<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.phase {
            Phase::Starting => return write!(f, "starting: storing the configs in group {}", self.group),
            Phase::Checking => return f.write_str("checking: reading every key back"),
            Phase::CleaningUp => return f.write_str("cleaning up"),
            Phase::Connecting => "connecting",
            Phase::WarmingUp => "warming up",
            Phase::Measuring => "measuring",
            Phase::Draining => "draining",
        };
        write!(f, "{name} {}s", self.elapsed.as_secs())?;
        if let Some(length) = self.length {
            write!(f, " of {}", humantime::format_duration(length))?;
        }
        let Counts { connected, started, published, delivered, read } = self.counts;
        let started = if self.phase == Phase::Connecting { started } else { 0 };
        write!(f, ": {} of {} clients", grouped(connected), grouped(self.clients))?;
        let figures = [
            (started, "configs fetched"),
            (published, "published"),
            (delivered, "delivered"),
            (read, "read"),
        ];
        figures
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, what)| write!(f, ", {} {what}", grouped(count)))
    }
}
