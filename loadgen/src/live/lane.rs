//! A thread that runs sockets, and knows when it has been running late.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use confstorm_wire::Clock;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::ledger::Timing;

const TICK: Duration = Duration::from_millis(5);
/// tokio's timers step by a millisecond, so an idle thread's tick is up to this late.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// Dropping it ends its tasks, closes their sockets and joins the thread.
pub struct Lane {
    pub runtime: Handle,
    pub gauge: Arc<LagGauge>,
    stop: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// A timer joins the thread's run queue at the back, so its delay is the delay of any other work.
pub struct LagGauge(Mutex<Lag>);

struct Lag {
    next_tick: Duration,
    late: Duration,
    /// The end of the last late spell, so that overlapping spells count once.
    counted_until: Duration,
    ticks: Timing,
}

impl Lag {
    fn uncounted(&self, due: Duration, now: Duration) -> Duration {
        now.saturating_sub((due + TIMER_SLACK).max(self.counted_until))
    }

    fn ran(&mut self, due: Duration, now: Duration) {
        let late = self.uncounted(due, now);
        if !late.is_zero() {
            (self.late, self.counted_until) = (self.late + late, now);
        }
    }
}

impl LagGauge {
    /// How long the thread has been running late in all, including the present delay.
    pub fn lateness(&self, now: Duration) -> Duration {
        let lag = self.0.lock();
        lag.late + lag.uncounted(lag.next_tick, now)
    }

    /// Notes work that was taken up only now. A backlog in a channel does not delay the timer.
    pub fn took_up(&self, due: Duration, now: Duration) {
        self.0.lock().ran(due, now);
    }

    /// The delays of the ticks since the last call.
    pub fn take_ticks(&self) -> Timing {
        std::mem::take(&mut self.0.lock().ticks)
    }

    async fn tick(self: Arc<Self>, clock: Clock) {
        loop {
            let due = self.0.lock().next_tick;
            clock.sleep_until(due).await;
            let (mut lag, now) = (self.0.lock(), clock.now());
            lag.ticks.record(now.saturating_sub(due));
            lag.ran(due, now);
            lag.next_tick = now + TICK;
        }
    }
}

impl Lane {
    pub fn spawn(name: &str, clock: Clock) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let lag = Lag {
            next_tick: clock.now() + TICK,
            late: Duration::ZERO,
            counted_until: Duration::ZERO,
            ticks: Timing::default(),
        };
        let gauge = Arc::new(LagGauge(Mutex::new(lag)));
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        // A task of its own: the future in `block_on` would jump the queue.
        runtime.spawn(gauge.clone().tick(clock));
        let thread = std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || drop(runtime.block_on(stopped)))?;
        Ok(Self { runtime: handle, gauge, stop: Some((stop, thread)) })
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.stop.take() {
            drop(stop);
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}
