//! What goes on while the conductor waits: progress, samples of memory, and the abort rule.

use std::sync::Arc;
use std::time::Duration;

use confstorm_wire::Clock;

use super::lane::LagGauge;
use super::recorder::Recorder;
use super::resources::Meter;
use super::{Phase, Progress};
use crate::abort::{Abort, Tripwire};
use crate::ledger::Counts;

const SETTLE_POLL: Duration = Duration::from_millis(10);
const PERIOD: Duration = Duration::from_millis(200);

pub struct Observer<'a> {
    pub clock: Clock,
    pub group: String,
    pub clients: u64,
    pub own_meter: Meter,
    pub server_meter: Meter,
    /// Those of the generator's threads.
    pub gauges: Vec<Arc<LagGauge>>,
    pub tripwire: Option<Tripwire>,
    pub show_progress: &'a mut dyn FnMut(&Progress),
}

impl Observer<'_> {
    pub fn meters(&mut self) -> impl Iterator<Item = &mut Meter> {
        [&mut self.own_meter, &mut self.server_meter].into_iter()
    }

    pub fn announce(&mut self, phase: Phase) {
        self.show(phase, Duration::ZERO, None, Counts::default());
    }

    fn show(&mut self, phase: Phase, elapsed: Duration, length: Option<Duration>, counts: Counts) {
        (self.show_progress)(&Progress {
            phase,
            elapsed,
            length,
            group: &self.group,
            clients: self.clients,
            counts,
        });
    }

    /// If the abort rule is broken, it drops `work`.
    pub async fn during<T>(
        &mut self,
        phase: Phase,
        length: Option<Duration>,
        recorder: &Recorder,
        work: impl Future<Output = T>,
    ) -> Result<T, Abort> {
        let (began, mut work) = (self.clock.now(), std::pin::pin!(work));
        let mut pause = Duration::ZERO;
        loop {
            if let Ok(output) = tokio::time::timeout(pause, &mut work).await {
                return Ok(output);
            }
            pause = PERIOD;
            self.meters().for_each(Meter::sample);
            let now = self.clock.now();
            self.show(phase, now - began, length, recorder.with(|ledger| ledger.counts()));
            if let Some(tripwire) = &mut self.tripwire {
                let lateness = self.gauges.iter().map(|gauge| gauge.lateness(now)).max().unwrap_or_default();
                tripwire.check(now, &recorder.with(|ledger| ledger.strain(now)), lateness)?;
            }
        }
    }

    /// Waits until `calls` calls have ended and every client is current. False if `deadline` came first.
    pub async fn settle(
        &mut self,
        phase: Phase,
        recorder: &Recorder,
        calls: u64,
        deadline: Duration,
    ) -> Result<bool, Abort> {
        let clock = self.clock;
        let settled = async {
            while !recorder.with(|ledger| ledger.is_settled(calls)) {
                if clock.now() >= deadline {
                    return false;
                }
                tokio::time::sleep(SETTLE_POLL).await;
            }
            true
        };
        self.during(phase, None, recorder, settled).await
    }
}
