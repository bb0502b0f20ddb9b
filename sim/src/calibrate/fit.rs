//! Finds the prices at which counted work adds up to measured CPU time.

use crate::work::{Unit, Work};

/// How strongly prices keep their old proportions. It settles those that the runs cannot tell apart.
const STIFFNESS: f64 = 0.004;
const STEPS: usize = 20_000;
const STEP_SIZE: f64 = 0.1;

/// `runs` has each one's work and its microseconds. It descends on the squared errors of logarithms, so that short
/// runs count as much as long ones and no price turns negative.
pub fn prices(old: &Work, runs: &[(Work, f64)]) -> Work {
    let overall: f64 = runs.iter().map(|(work, measured)| (measured / work.micros_at(old)).ln()).sum();
    let mut changes = Work::from_fn(|_| overall / runs.len().max(1) as f64);
    let changed = |changes: &Work| Work::from_fn(|unit| old[unit] * changes[unit].exp());
    for _ in 0..STEPS {
        let prices = changed(&changes);
        let mean = Unit::ALL.iter().map(|&unit| changes[unit]).sum::<f64>() / Unit::ALL.len() as f64;
        let mut slope = Work::from_fn(|unit| STIFFNESS * (changes[unit] - mean));
        for (work, measured) in runs {
            let predicted = work.micros_at(&prices);
            let error = (predicted / measured).ln();
            slope += &Work::from_fn(|unit| error * work[unit] * prices[unit] / predicted);
        }
        changes += &Work::from_fn(|unit| -STEP_SIZE * slope[unit]);
    }
    changed(&changes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_the_prices_that_runs_tell_apart_and_scales_the_rest() {
        let work = |turns, keys| {
            Work::from(
                [(Unit::Turn, turns), (Unit::Key, keys)]
                    .into_iter()
                    .collect::<std::collections::BTreeMap<_, _>>(),
            )
        };
        let runs = [work(1000.0, 0.0), work(100.0, 5000.0), work(500.0, 500.0)];
        let found = prices(&Work::from_fn(|_| 1.0), &runs.map(|run| (run, run.micros_at(&work(8.0, 2.0)))));
        assert!((found[Unit::Turn] - 8.0).abs() < 0.1 && (found[Unit::Key] - 2.0).abs() < 0.1, "{found:?}");
        assert!((found[Unit::Connect] - 4.0).abs() < 0.5, "{found:?}");
    }
}
