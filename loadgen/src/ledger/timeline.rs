//! The measured time and the drain, second by second.

use std::time::Duration;

use crate::result::{Second, ratio};

#[derive(Debug, Default)]
pub struct Timeline {
    /// `None` until measuring begins.
    pub start: Option<Duration>,
    /// Each with the sum and the longest of its push latencies.
    seconds: Vec<(Second, Duration, Duration)>,
}

impl Timeline {
    fn slot(&mut self, time: Duration) -> Option<&mut (Second, Duration, Duration)> {
        let index = time.checked_sub(self.start?)?.as_secs() as usize;
        if index >= self.seconds.len() {
            self.seconds.resize(index + 1, Default::default());
        }
        Some(&mut self.seconds[index])
    }

    pub fn count(&mut self, time: Duration, counter: fn(&mut Second) -> &mut u64) {
        self.slot(time).into_iter().for_each(|(second, ..)| *counter(second) += 1);
    }

    pub fn pushed(&mut self, planned: Duration, latency: Duration) {
        if let Some((second, sum, longest)) = self.slot(planned) {
            (second.pushed, *sum, *longest) = (second.pushed + 1, *sum + latency, latency.max(*longest));
        }
    }

    pub fn close(self) -> Vec<Second> {
        let finish = |(second, sum, longest): (Second, Duration, Duration)| Second {
            push_mean_ms: ratio(sum.as_secs_f64() * 1e3, second.pushed as f64),
            push_max_ms: ratio(longest.as_secs_f64() * 1e3, second.pushed.min(1) as f64),
            ..second
        };
        self.seconds.into_iter().map(finish).collect()
    }
}
