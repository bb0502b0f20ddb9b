//! A run's progress on standard error: one line that changes on a terminal, plain lines in a log.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use confstorm_loadgen::conduct::{Phase, Progress};
use indicatif::{ProgressBar, ProgressFinish};

const LOG_PERIOD: Duration = Duration::from_secs(5);

pub struct ProgressLine {
    spinner: ProgressBar,
    last_logged: Option<(Phase, Instant)>,
}

impl ProgressLine {
    /// The line is cleared when this is dropped.
    pub fn new() -> Self {
        Self { spinner: ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear), last_logged: None }
    }

    pub fn show(&mut self, progress: &Progress) {
        if !self.spinner.is_hidden() {
            self.spinner.set_message(progress.to_string());
            self.spinner.tick();
        } else if self
            .last_logged
            .is_none_or(|(phase, at)| phase != progress.phase || at.elapsed() >= LOG_PERIOD)
        {
            self.last_logged = Some((progress.phase, Instant::now()));
            // A closed log must not end the run before it has cleaned up.
            let _ = writeln!(io::stderr(), "{progress}");
        }
    }
}
