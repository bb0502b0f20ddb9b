//! Follows each fault, and each client that it cuts off, until the client is current again.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Timing;
use crate::result::{FaultOutcome, ratio};
use crate::scenario::{Fault, FaultKind};

/// SDKs pause for up to this long between tries, so calls may go on failing after a fault has healed.
const AFTERMATH: Duration = Duration::from_secs(5);
/// The Java SDK gives up a silent connection after at most 22 s.
const SLOWEST_NOTICE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct FaultLog {
    faults: Vec<Course>,
    /// Clients on each node.
    spread: Vec<u64>,
    /// By client.
    cut_off: BTreeMap<u32, Recovery>,
}

#[derive(Debug, Default)]
struct Course {
    node: Option<u32>,
    cuts_clients: bool,
    shuts_gate: bool,
    began: Option<Duration>,
    healed: Option<Duration>,
    boot: Option<Duration>,
    cut_off: u64,
    recovering: u64,
    last_recovery: Duration,
    notice: Timing,
    reconnect: Timing,
    current: Timing,
    reconnects_by_second: BTreeMap<u64, u64>,
    spreads: [Vec<u64>; 2],
    /// Before, during and after.
    push: [Timing; 3],
}

#[derive(Debug)]
struct Recovery {
    fault: usize,
    /// Once it has reconnected: the version that each of its subscriptions has to reach.
    targets: Option<Vec<u32>>,
}

/// A client's connection.
#[derive(Debug, Clone, Copy)]
pub struct Seat {
    pub node: usize,
    pub since: Duration,
}

impl Course {
    fn part(&mut self, planned: Duration) -> &mut Timing {
        let is_over = self.recovering == 0
            && self.healed.is_some_and(|healed| healed.max(self.last_recovery) <= planned);
        &mut self.push
            [if self.began.is_none_or(|began| planned < began) { 0 } else { 1 + usize::from(is_over) }]
    }
}

impl FaultLog {
    pub fn new(faults: &[Fault]) -> Self {
        let course = |fault: &Fault| Course {
            node: fault.node,
            cuts_clients: !matches!(fault.kind, FaultKind::Partition | FaultKind::DatabaseDown),
            shuts_gate: fault.kind == FaultKind::Disconnect,
            ..Course::default()
        };
        Self { faults: faults.iter().map(course).collect(), ..Self::default() }
    }

    pub fn spread(&self) -> &[u64] {
        &self.spread
    }

    pub fn began(&mut self, fault: usize, at: Duration) {
        (self.faults[fault].began, self.faults[fault].spreads[0]) = (Some(at), self.spread.clone());
    }

    pub fn healed(&mut self, fault: usize, at: Duration, boot: Option<Duration>) {
        let course = &mut self.faults[fault];
        (course.healed, course.boot, course.spreads[1]) = (Some(at), boot, self.spread.clone());
    }

    /// Whether a call that was out over this time met a fault.
    pub fn excuses(&self, planned: Duration, ended: Duration) -> bool {
        let met = |course: &Course| {
            course.began.is_some_and(|began| began <= ended)
                && course.healed.is_none_or(|healed| planned <= healed + AFTERMATH)
        };
        self.faults.iter().any(met)
    }

    pub fn pushed(&mut self, planned: Duration, latency: Duration) {
        self.faults.iter_mut().for_each(|course| course.part(planned).record(latency));
    }

    pub fn never_pushed(&mut self, planned: Duration, waited: Duration, count: u32) {
        self.faults.iter_mut().for_each(|course| course.part(planned).record_unfinished(waited, count));
    }

    pub fn unseat(&mut self, seat: Seat) {
        self.spread[seat.node] -= 1;
    }

    /// The loss is the newest fault's that hit the connection's node while the connection was there.
    pub fn lost(&mut self, client: u32, seat: Seat, at: Duration) {
        let hit = |(_, course): &(usize, &Course)| {
            let healed = course.healed.unwrap_or(at);
            course.cuts_clients
                && course.node.is_none_or(|node| node as usize == seat.node)
                && course.began.is_some_and(|began| began <= at)
                && seat.since <= healed
                && at <= healed + SLOWEST_NOTICE
        };
        let Some((fault, _)) =
            self.faults.iter().enumerate().filter(hit).max_by_key(|(_, course)| course.began)
        else {
            return;
        };
        // One that is still recovering stays with its first fault.
        self.cut_off.entry(client).or_insert_with(|| {
            let course = &mut self.faults[fault];
            (course.cut_off, course.recovering) = (course.cut_off + 1, course.recovering + 1);
            course.notice.record(at - course.began.unwrap_or(at));
            Recovery { fault, targets: None }
        });
    }

    /// `acknowledged` gives the newest acknowledged version of each of its subscriptions.
    pub fn connected(&mut self, client: u32, seat: Seat, acknowledged: impl FnOnce() -> Vec<u32>) {
        self.spread.resize(self.spread.len().max(seat.node + 1), 0);
        self.spread[seat.node] += 1;
        if let Some(Recovery { fault, targets: targets @ None }) = self.cut_off.get_mut(&client) {
            let course = &mut self.faults[*fault];
            // A client that long-polls takes any open socket for a connection, one to a shut gate too.
            if course.shuts_gate
                && course.healed.is_none()
                && course.node.is_none_or(|node| node as usize == seat.node)
            {
                return;
            }
            let took = seat.since.saturating_sub(course.began.unwrap_or_default());
            course.reconnect.record(took);
            *course.reconnects_by_second.entry(took.as_secs()).or_default() += 1;
            *targets = Some(acknowledged());
        }
    }

    /// `held` is the version that each of its subscriptions has reached.
    pub fn check_recovery(&mut self, client: u32, at: Duration, held: impl Iterator<Item = u32>) {
        let Some(Recovery { fault, targets: Some(targets) }) = self.cut_off.get(&client) else { return };
        if held.zip(targets).all(|(held, &target)| held >= target) {
            let course = &mut self.faults[*fault];
            course.current.record(at.saturating_sub(course.began.unwrap_or_default()));
            (course.recovering, course.last_recovery) = (course.recovering - 1, course.last_recovery.max(at));
            self.cut_off.remove(&client);
        }
    }

    pub fn any_recovering(&self) -> bool {
        !self.cut_off.is_empty()
    }

    /// `None` for a fault that never began.
    pub fn close(mut self, start: Duration, end: Duration) -> Vec<Option<FaultOutcome>> {
        for Recovery { fault, targets } in self.cut_off.values() {
            let course = &mut self.faults[*fault];
            let waited = end.saturating_sub(course.began.unwrap_or_default());
            course.current.record_unfinished(waited, 1);
            course.reconnect.record_unfinished(waited, targets.is_none().into());
        }
        let seconds = |time: Duration| ratio(time.saturating_sub(start).as_secs_f64(), 1.0);
        let outcome = |course: Course| {
            let [spread_before, healed_spread] = course.spreads;
            let [push_before_ms, push_during_ms, push_after_ms] = course.push.each_ref().map(Timing::summary);
            Some(FaultOutcome {
                began_s: seconds(course.began?)?,
                healed_s: course.healed.and_then(seconds),
                cut_off: course.cut_off,
                notice_ms: course.notice.summary(),
                reconnect_ms: course.reconnect.summary(),
                current_ms: course.current.summary(),
                reconnect_peak_per_s: course.reconnects_by_second.into_values().max().unwrap_or(0),
                boot_ms: course.boot.and_then(|boot| ratio(boot.as_micros() as f64, 1e3)),
                spread_before,
                spread_after: if course.healed.is_some() { healed_spread } else { self.spread.clone() },
                push_before_ms,
                push_during_ms,
                push_after_ms,
            })
        };
        self.faults.into_iter().map(outcome).collect()
    }
}
