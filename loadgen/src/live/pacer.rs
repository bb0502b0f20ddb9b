//! Releases each call at its planned time. It has a thread of its own, because tokio's timers step by
//! a millisecond.

use confstorm_wire::Clock;
use crossbeam_channel::RecvTimeoutError;
use tokio::sync::mpsc;

use super::recorder::Reporter;
use crate::ledger::{Observation, Planned};
use crate::schedule::{Arrival, Schedule};

/// Runs to the schedule's end, or until the future is dropped.
pub async fn offer(
    schedule: Schedule,
    clock: Clock,
    senders: mpsc::Sender<Arrival>,
    reporter: Reporter,
) -> Planned {
    let (_running, cancelled) = crossbeam_channel::bounded::<()>(0);
    let pace = move || {
        let wait_until =
            |time| cancelled.recv_deadline(clock.instant(time)) == Err(RecvTimeoutError::Timeout);
        let (end, mut planned) = (schedule.end(), Planned::default());
        for arrival in schedule.take_while(|arrival| wait_until(arrival.planned)) {
            planned.count(arrival.operation);
            // Waiting for room would move the schedule.
            if senders.try_send(arrival).is_err() {
                reporter.report(Observation::Unsent { arrival, at: clock.now() });
            }
        }
        wait_until(end);
        planned
    };
    tokio::task::spawn_blocking(pace).await.expect("the pacer does not panic")
}
