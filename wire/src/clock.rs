//! Real time, in the form that the state machines take it.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::time::Sleep;

/// Monotonic time since a fixed origin.
#[derive(Debug, Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(self) -> Duration {
        self.0.elapsed()
    }

    pub fn instant(self, time: Duration) -> Instant {
        self.0 + time
    }

    pub fn sleep_until(self, time: Duration) -> Sleep {
        tokio::time::sleep_until(self.instant(time).into())
    }
}

/// A timer for a deadline that moves with almost every message.
///
/// It is re-armed only for an earlier deadline, so it may ring early: the machine then has nothing to do.
#[derive(Debug)]
pub struct Alarm {
    clock: Clock,
    sleep: Pin<Box<Sleep>>,
    armed_for: Option<Duration>,
}

impl Alarm {
    pub fn new(clock: Clock) -> Self {
        Self { clock, sleep: Box::pin(clock.sleep_until(Duration::ZERO)), armed_for: None }
    }

    /// Ready at `deadline` at the latest. Always poll it from the same task.
    pub fn poll(&mut self, cx: &mut Context<'_>, deadline: Option<Duration>) -> Poll<()> {
        let Some(deadline) = deadline else { return Poll::Pending };
        if self.armed_for.is_none_or(|armed| deadline < armed) {
            self.sleep.as_mut().reset(self.clock.instant(deadline).into());
            self.armed_for = Some(deadline);
        }
        self.sleep.as_mut().poll(cx).map(|()| self.armed_for = None)
    }
}
