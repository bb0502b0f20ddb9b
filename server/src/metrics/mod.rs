//! What the server times and counts for Prometheus, beyond the counters of its queues.
//!
//! Each thread counts for itself and a scrape adds them up, so no call waits for another's counter.

mod export;
mod timer;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use confstorm_proto::{ConfigKey, ErrorCode, RequestKind, Response};
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use thread_local::ThreadLocal;

pub use export::export;
use timer::Timer;

use crate::state::State;

/// Upper bounds in milliseconds: from a push on one host, to one that needed several retries.
const PUSH_BUCKETS_MS: [u32; 15] =
    [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000];
/// Nacos ranks the most changed keys over this period.
const CHANGE_PERIOD_SECONDS: u64 = 30;

#[derive(Default)]
pub struct Meters {
    tallies: ThreadLocal<Mutex<Tally>>,
    changes: Mutex<Changes>,
}

#[derive(Debug, Clone, Copy)]
pub enum HttpCall {
    Read,
    Publish,
    BlurSearch,
}

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    BadParameter,
    Database,
    Other,
}

#[derive(Default)]
struct Tally {
    /// By the request's kind and the error code.
    grpc: BTreeMap<(Option<RequestKind>, i32), Timer>,
    http: [Timer; 3],
    faults: [u64; 3],
    /// The last one has no upper bound.
    push_buckets: [u64; PUSH_BUCKETS_MS.len() + 1],
    push_total: Duration,
}

/// Bounded by the writes of two periods.
#[derive(Default)]
struct Changes {
    period: u64,
    current: HashMap<ConfigKey, u64>,
    previous: HashMap<ConfigKey, u64>,
}

impl Changes {
    fn advance(&mut self, now: Duration) {
        let period = now.as_secs() / CHANGE_PERIOD_SECONDS;
        for _ in 0..period.saturating_sub(self.period).min(2) {
            self.previous = std::mem::take(&mut self.current);
        }
        self.period = self.period.max(period);
    }
}

impl Meters {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tallies.get_or_default().lock()
    }

    pub fn grpc_call(&self, kind: Option<RequestKind>, response: &Response, span: Range<Duration>) {
        let (code, mut tally) = (response.error_code(), self.tally());
        tally.grpc.entry((kind, code.map_or(0, |code| code.0))).or_default().record(span);
        match code {
            Some(ErrorCode::BAD_PARAM) => tally.faults[Fault::BadParameter as usize] += 1,
            Some(ErrorCode::SERVER_ERROR) => tally.faults[Fault::Other as usize] += 1,
            _ => {}
        }
    }

    pub fn fault(&self, fault: Fault) {
        self.tally().faults[fault as usize] += 1;
    }

    /// A client has acknowledged a change that was applied this long ago.
    pub fn pushed(&self, latency: Duration) {
        let bucket = PUSH_BUCKETS_MS.partition_point(|&bound| Duration::from_millis(bound.into()) < latency);
        let mut tally = self.tally();
        tally.push_buckets[bucket] += 1;
        tally.push_total += latency;
    }

    pub fn changed<'a>(&self, now: Duration, keys: impl Iterator<Item = &'a ConfigKey>) {
        let mut changes = self.changes.lock();
        changes.advance(now);
        keys.for_each(|key| *changes.current.entry(key.clone()).or_default() += 1);
    }

    /// How often each key changed in the last whole period.
    fn recent_changes(&self, now: Duration) -> Vec<(ConfigKey, u64)> {
        let mut changes = self.changes.lock();
        changes.advance(now);
        changes.previous.iter().map(|(key, count)| (key.clone(), *count)).collect()
    }

    fn total(&self) -> Tally {
        let mut total = Tally::default();
        for tally in self.tallies.iter().map(Mutex::lock) {
            tally.grpc.iter().for_each(|(labels, timer)| total.grpc.entry(*labels).or_default().merge(timer));
            total.http.iter_mut().zip(&tally.http).for_each(|(sum, timer)| sum.merge(timer));
            let sums = total.faults.iter_mut().chain(&mut total.push_buckets);
            sums.zip(tally.faults.iter().chain(&tally.push_buckets)).for_each(|(sum, count)| *sum += count);
            total.push_total += tally.push_total;
        }
        total
    }
}

/// Times a call until it is dropped, however the call ends.
pub struct Stopwatch<'a> {
    state: &'a State,
    call: HttpCall,
    began: Duration,
}

impl<'a> Stopwatch<'a> {
    pub fn start(state: &'a State, call: HttpCall) -> Self {
        Self { state, call, began: state.clock.now() }
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        self.state.meters.tally().http[self.call as usize].record(self.began..self.state.clock.now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_are_ranked_for_the_period_after_their_own() {
        let (meters, key) = (Meters::default(), ConfigKey::new("a", "G", "").unwrap());
        meters.changed(Duration::from_secs(5), [&key, &key].into_iter());
        let counts = [29, 30, 59, 60].map(|second| meters.recent_changes(Duration::from_secs(second)));
        assert_eq!(counts, [vec![], vec![(key.clone(), 2)], vec![(key, 2)], vec![]]);
    }
}
