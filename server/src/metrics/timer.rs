//! A timer as Nacos reports one: a count, a sum, and a maximum that is forgotten after a while.

use std::ops::Range;
use std::time::Duration;

#[derive(Debug, Clone, Copy, Default)]
pub struct Timer {
    pub count: u64,
    pub sum: Duration,
    /// A minute, and its longest time. Even and odd minutes take turns.
    peaks: [(u64, Duration); 2],
}

fn minute(time: Duration) -> u64 {
    time.as_secs() / 60
}

impl Timer {
    pub fn record(&mut self, Range { start, end }: Range<Duration>) {
        let (took, peak) = (end.saturating_sub(start), &mut self.peaks[minute(end) as usize % 2]);
        *peak = (minute(end), took).max(*peak);
        self.count += 1;
        self.sum += took;
    }

    pub fn merge(&mut self, other: &Self) {
        self.peaks = [0, 1].map(|turn| self.peaks[turn].max(other.peaks[turn]));
        self.count += other.count;
        self.sum += other.sum;
    }

    /// Over this minute and the one before.
    pub fn max(&self, now: Duration) -> Duration {
        let recent = self.peaks.iter().filter(|(then, _)| then + 1 >= minute(now));
        recent.map(|(_, took)| *took).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_maximum_is_forgotten_and_the_sum_is_not() {
        let (mut timer, second) = (Timer::default(), Duration::from_secs);
        timer.record(second(1)..second(9));
        timer.record(second(70)..second(72));
        assert_eq!([119, 120, 180].map(|now| timer.max(second(now)).as_secs()), [8, 2, 0]);
        assert_eq!((timer.count, timer.sum), (2, second(10)));
    }
}
