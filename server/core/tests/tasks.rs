use std::collections::BTreeSet;
use std::time::Duration;

use confstorm_core::{Attempt, Backoff, Merge, Tasks};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The serial numbers of the submissions that a task stands for, oldest first.
#[derive(Debug, Clone, PartialEq)]
struct Covers(Vec<u32>);

impl Merge for Covers {
    fn absorb(&mut self, newer: Self) {
        self.0.extend(newer.0);
    }
}

struct Linear {
    tries: u32,
}

impl Backoff for Linear {
    fn after(&self, failures: u32) -> Option<Duration> {
        (failures < self.tries).then(|| s(2) * failures)
    }
}

const ENDLESS: Linear = Linear { tries: u32::MAX };

fn s(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[test]
fn a_merge_keeps_the_earlier_due_time() {
    for dues in [[5, 9], [9, 5]] {
        let mut tasks = Tasks::default();
        tasks.submit(s(0), s(dues[0]), "k", Covers(vec![1]));
        tasks.submit(s(1), s(dues[1]), "k", Covers(vec![2]));
        assert_eq!((tasks.deadline(), tasks.has_ready()), (Some(s(5)), false));
        tasks.advance(s(5));
        assert_eq!(tasks.start(None).unwrap().task, Covers(vec![1, 2]));
        assert_eq!((tasks.start(None), tasks.deadline()), (None, None));
    }
}

#[test]
fn a_failed_task_merges_under_the_newer_one_and_skips_its_back_off() {
    let mut tasks = Tasks::default();
    tasks.submit(s(0), s(0), "k", Covers(vec![1]));
    let first = tasks.start(None).unwrap();
    tasks.submit(s(1), s(1), "k", Covers(vec![2]));
    assert_eq!(tasks.start(None), None);
    assert!(!tasks.fail(s(3), first.ticket, &ENDLESS));
    assert_eq!(tasks.start(None).unwrap().task, Covers(vec![1, 2]));
    assert_eq!((tasks.counters().retries, tasks.counters().backoff_ms), (1, 0));
}

#[test]
fn giving_up_on_a_task_keeps_the_newer_one() {
    let mut tasks = Tasks::default();
    tasks.submit(s(0), s(0), "k", Covers(vec![1]));
    tasks.start(Some(s(3))).unwrap();
    tasks.submit(s(1), s(1), "k", Covers(vec![2]));
    assert!(tasks.expire(s(3), &Linear { tries: 1 }));
    assert_eq!(tasks.start(None).unwrap().task, Covers(vec![2]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_submission_is_executed_once_in_order_with_two_tasks_a_key_at_most(
        steps in prop::collection::vec((0..6u8, 0..3usize, 0..4u64), 0..120),
    ) {
        let (mut tasks, mut now) = (Tasks::default(), s(0));
        let mut running: Vec<(Attempt<usize, Covers>, Duration)> = Vec::new();
        let (mut submitted, mut executed) = (vec![Vec::new(); 3], vec![Vec::new(); 3]);
        // The tail lets everything come due and succeed.
        let tail = (0..12).flat_map(|_| [(3, 0, 0), (3, 0, 0), (3, 0, 0), (5, 0, 1000), (2, 0, 0)]);
        for (serial, (step, key, wait)) in steps.into_iter().chain(tail).enumerate() {
            match step {
                0 | 1 => {
                    submitted[key].push(serial as u32);
                    tasks.submit(now, now + s(wait), key, Covers(vec![serial as u32]));
                }
                2 => running.extend(tasks.start(Some(now + s(3))).map(|attempt| (attempt, now + s(3)))),
                3 | 4 if !running.is_empty() => {
                    let (attempt, _) = running.remove(key % running.len());
                    if step == 3 {
                        tasks.succeed(now, attempt.ticket);
                        executed[attempt.key].extend(attempt.task.0);
                    } else {
                        prop_assert!(!tasks.fail(now, attempt.ticket, &ENDLESS));
                    }
                }
                _ => {
                    now += s(wait);
                    prop_assert!(!tasks.expire(now, &ENDLESS));
                    tasks.advance(now);
                    // A late answer must clear nothing.
                    running.extract_if(.., |(_, expires)| *expires <= now).for_each(|(late, _)| assert!(tasks.succeed(now, late.ticket).is_none()));
                }
            }
            let c = tasks.counters();
            prop_assert_eq!(c.submitted, c.merged + c.executed + c.dropped + c.pending);
            prop_assert!(c.pending <= 6);
            prop_assert_eq!(running.iter().map(|(attempt, _)| attempt.key).collect::<BTreeSet<_>>().len(), running.len());
        }
        prop_assert_eq!(executed, submitted);
        prop_assert_eq!((tasks.counters().pending, tasks.deadline()), (0, None));
    }
}
