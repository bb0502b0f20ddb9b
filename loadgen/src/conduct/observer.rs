//! What goes on while the conductor waits: progress, samples of memory, and the abort rule.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};

use super::{Phase, Progress, Rig};
use crate::abort::{Abort, Tripwire};
use crate::ledger::Counts;

const SETTLE_POLL: Duration = Duration::from_millis(10);
const PERIOD: Duration = Duration::from_millis(200);

pub struct Observer<'a> {
    pub group: &'a str,
    pub clients: u64,
    pub tripwire: Option<Tripwire>,
    pub show_progress: &'a mut dyn FnMut(&Progress),
}

impl Observer<'_> {
    pub fn announce(&mut self, phase: Phase) {
        self.show(phase, Duration::ZERO, None, Counts::default());
    }

    fn show(&mut self, phase: Phase, elapsed: Duration, length: Option<Duration>, counts: Counts) {
        (self.show_progress)(&Progress {
            phase,
            elapsed,
            length,
            group: self.group,
            clients: self.clients,
            counts,
        });
    }

    /// If the abort rule is broken, it drops `work`.
    pub async fn during<T>(
        &mut self,
        phase: Phase,
        length: Option<Duration>,
        rig: &impl Rig,
        work: impl Future<Output = T>,
    ) -> Result<T, Abort> {
        let (began, mut work) = (rig.now(), pin!(work));
        let mut pause = Duration::ZERO;
        loop {
            if let Either::Left((output, _)) = select(&mut work, pin!(rig.sleep(pause))).await {
                return Ok(output);
            }
            pause = PERIOD;
            let (lateness, now) = (rig.sample(), rig.now());
            self.show(phase, now - began, length, rig.with_ledger(|ledger| ledger.counts()));
            if let Some(tripwire) = &mut self.tripwire {
                tripwire.check(now, &rig.with_ledger(|ledger| ledger.strain(now)), lateness)?;
            }
        }
    }

    /// Waits until `calls` calls have ended and every client is current. False if `deadline` came first.
    pub async fn settle(
        &mut self,
        phase: Phase,
        rig: &impl Rig,
        calls: u64,
        deadline: Duration,
    ) -> Result<bool, Abort> {
        let settled = async {
            while !rig.with_ledger(|ledger| ledger.is_settled(calls)) {
                if rig.now() >= deadline {
                    return false;
                }
                rig.sleep(SETTLE_POLL).await;
            }
            true
        };
        self.during(phase, None, rig, settled).await
    }
}
