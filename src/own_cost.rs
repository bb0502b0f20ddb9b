//! What a simulation itself costs. It differs from run to run, so it stays out of the result.

use std::time::Duration;

use confstorm_loadgen::conduct::Phase;
use confstorm_loadgen::report::words::{decimal, grouped};
use confstorm_loadgen::result::{RunResult, ratio};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

pub struct OwnCost {
    idle_kib: f64,
    phase: Phase,
    /// CPU time when measuring began, and when the drain ended.
    window: [Duration; 2],
}

/// CPU time, and the most resident memory in KiB.
fn usage() -> (Duration, f64) {
    getrusage(UsageWho::RUSAGE_SELF).map_or_else(
        |_| Default::default(),
        |usage| {
            let cpu =
                Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64);
            // macOS counts bytes.
            (cpu, usage.max_rss() as f64 / if cfg!(target_os = "macos") { 1024.0 } else { 1.0 })
        },
    )
}

impl OwnCost {
    pub fn start() -> Self {
        Self { idle_kib: usage().1, phase: Phase::Starting, window: Default::default() }
    }

    pub fn enter(&mut self, phase: Phase) {
        match (std::mem::replace(&mut self.phase, phase) == phase, phase) {
            (false, Phase::Measuring) => self.window = [usage().0; 2],
            (false, Phase::Checking) => self.window[1] = usage().0,
            _ => {}
        }
    }

    /// Per delivery and per client, it counts as a live run does.
    pub fn describe(&self, result: &RunResult) -> String {
        let ((cpu, peak_kib), events) = (usage(), result.simulation.as_ref().map_or(0, |it| it.events));
        let delivered = result.push.as_ref().map_or(0, |push| push.delivered);
        let figures = [
            (
                ratio((self.window[1] - self.window[0]).as_micros() as f64, delivered as f64),
                "µs CPU per delivery",
            ),
            (ratio(peak_kib - self.idle_kib, result.scenario.client_count() as f64), "KiB per client"),
        ];
        let figures = figures
            .map(|(value, unit)| value.map_or_else(String::new, |it| format!(", {} {unit}", decimal(it))));
        format!(
            "simulating took {} s of CPU for {} events{}",
            decimal(cpu.as_secs_f64()),
            grouped(events),
            figures.concat()
        )
    }
}
