//! What a run needs from the world that it runs in: real sockets, or the simulator.

use std::ops::Range;
use std::time::Duration;

use confstorm_client::Version;
use confstorm_proto::ServerStats;

use super::{Course, RunError};
use crate::content::Seen;
use crate::ledger::{Accounts, Ledger, Observation, Planned};
use crate::result::RunResult;
use crate::schedule::Schedule;

/// The methods that take `&mut self` are called once each, in their order here.
pub trait Rig: Sized {
    /// Returns once every key's seed is acknowledged.
    fn start_servers(&mut self, result: &mut RunResult) -> impl Future<Output = Result<(), RunError>>;

    /// Lets the fleets begin to connect, and returns once the publishers and readers have.
    fn start_clients(&mut self) -> impl Future<Output = Result<(), RunError>>;

    /// Starts to count cost, and turns the fleets' bad habits on.
    fn begin_measuring(&mut self);

    /// Turns those habits off.
    fn begin_draining(&mut self);

    /// Stops counting, and ends every call in the ledger. `settled` is whether the drain ended before its deadline.
    fn end_measuring(&mut self, settled: bool) -> impl Future<Output = Result<(), RunError>>;

    /// The fleets are no longer needed, and may go. A run with faults skips this.
    fn dismiss_clients(&mut self) {}

    /// Fills in `server` and `generator`.
    fn report_cost(&mut self, result: &mut RunResult, accounts: &Accounts);

    fn now(&self) -> Duration;

    fn sleep_until(&self, time: Duration) -> impl Future<Output = ()>;

    /// Uses the ledger, with all that has been observed so far. While there is none, observations are dropped.
    fn with_books<T>(&self, use_books: impl FnOnce(&mut Option<Ledger>) -> T) -> T;

    /// Called a few times a second. Returns how long the generator has been running late in all.
    fn sample(&self) -> Duration;

    /// Runs to the schedule's end, or until the future is dropped.
    fn offer(&self, schedule: Schedule) -> impl Future<Output = Planned>;

    /// Carries out a fault whose time has come, and heals it.
    fn inflict(&self, course: Course<'_, Self>) -> impl Future<Output = Result<(), RunError>>;

    /// Publishes the content of this number as a version of each key, or else removes the version.
    fn write(
        &self,
        keys: Range<u32>,
        version: &Version,
        sequence: Option<u32>,
    ) -> impl Future<Output = Result<(), String>>;

    /// The number and the name of each connection through which keys are read back. A dead node has none.
    fn probes(&self) -> impl Future<Output = Vec<(usize, String)>>;

    fn read(&self, probe: usize, key: u32) -> impl Future<Output = Result<Seen, String>>;

    /// The counters of every boot so far, if they can be had.
    fn stats(&self) -> impl Future<Output = Option<Vec<ServerStats>>>;

    fn sleep(&self, time: Duration) -> impl Future<Output = ()> {
        self.sleep_until(self.now() + time)
    }

    fn with_ledger<T>(&self, use_ledger: impl FnOnce(&mut Ledger) -> T) -> T {
        self.with_books(|books| {
            use_ledger(books.as_mut().expect("a ledger is open while clients are followed"))
        })
    }

    fn record(&self, observation: Observation) {
        self.with_ledger(|ledger| ledger.record(observation));
    }
}
