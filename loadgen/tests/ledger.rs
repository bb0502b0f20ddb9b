//! The ledger and the verdict, on histories whose right answers are known exactly.

use std::time::Duration;

use confstorm_client::Trigger;
use confstorm_document::Source;
use confstorm_loadgen::content::Seen;
use confstorm_loadgen::ledger::*;
use confstorm_loadgen::plan::Plan;
use confstorm_loadgen::result::{Causes, Checks, Cost, Generator, Percentile, RunResult, Verdict};
use confstorm_loadgen::scenario::{Operation, Scenario};
use confstorm_loadgen::schedule::Arrival;
use confstorm_loadgen::verdict::judge;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// One key, and clients that each hold its seed.
struct Run {
    scenario: Scenario,
    ledger: Ledger,
    sent: u32,
    /// How long the generator has been late so far.
    late: Duration,
    late_share: f64,
    notified_at: Option<Duration>,
}

impl Run {
    fn new(clients: u32, thresholds: &str) -> Self {
        let text = format!(
            "configs.k = {{}}\nclients.c = {{ count = {clients}, configs = 'k' }}\n[thresholds]\n{thresholds}"
        );
        let scenario = Scenario::load(&Source::new("", text)).unwrap();
        let mut ledger = Ledger::new(&Plan::new(&scenario, 0, ""));
        ledger.measure(ms(0)..ms(10_000));
        let mut run = Self { scenario, ledger, sent: 0, late: ms(0), late_share: 0.0, notified_at: None };
        for client in 0..clients {
            run.ledger.record(Observation::Connected { client, node: 0, planned: ms(0), at: ms(0) });
            run.fetch(client, 0, 0);
        }
        run
    }

    fn send(&mut self, planned: u64, at: u64) {
        self.sent += 1;
        let arrival =
            Arrival { operation: Operation::Publish, load: 0, key: 0, planned: ms(planned), measured: true };
        let sent = Sent {
            arrival,
            sequence: self.sent,
            at: ms(at),
            key_wait: ms(at - planned),
            lag: ms(0),
            lateness: [self.late].into(),
        };
        self.ledger.record(Observation::Sent(Box::new(sent)));
    }

    fn answer(&mut self, at: u64, outcome: Outcome) {
        self.ledger.record(Observation::Answered { key: 0, at: ms(at), outcome, lag: ms(0) });
    }

    fn publish(&mut self, at: u64) {
        self.send(at, at);
        self.answer(at, Outcome::Acked);
    }

    fn notify(&mut self, client: u32, at: u64) {
        self.notified_at = Some(ms(at));
        self.ledger.record(Observation::Notified { client, subscription: client, at: ms(at) });
    }

    fn see(&mut self, client: u32, at: u64, seen: Seen, trigger: Trigger) {
        let lateness = Lateness { thread: 0, total: self.late };
        let learned_at = self.notified_at.take().unwrap_or(ms(at));
        self.ledger.record(Observation::Fetched(Fetch {
            client,
            subscription: client,
            learned_at,
            at: ms(at),
            seen,
            trigger,
            lateness,
        }));
        self.ledger.record(Observation::InSync { client });
    }

    fn fetch(&mut self, client: u32, at: u64, version: u32) {
        self.see(client, at, Seen::Version(version), Trigger::Push);
    }

    /// Ends at 20 s, with one node that holds `stored`.
    fn close(self, stored: u32) -> RunResult {
        let planned = Planned { publishes: self.sent.into(), reads: 0 };
        let accounts = self.ledger.close(ms(20_000), planned, &[Some(vec![Seen::Version(stored)])]);
        let mut result = RunResult::begin("", &self.scenario, "", String::new(), Default::default());
        result.generator = Some(Generator {
            threads: 1,
            cost: Cost::default(),
            lag_ms: accounts.lag_ms.clone(),
            schedule_lag_ms: None,
            loop_lag_ms: None,
            late_share: self.late_share,
            late_share_of_drain: Some(self.late_share),
            net_of_lag: accounts.net_of_lag.clone(),
            throttled_ms: None,
            steal_share: None,
        });
        result.enter(accounts);
        judge(&mut result);
        result
    }
}

#[track_caller]
fn assert_near(measured: f64, expected: f64) {
    assert!((measured - expected).abs() <= expected / 1000.0, "{measured} is not {expected}");
}

#[test]
fn latency_runs_from_the_plan_and_its_phases_add_up() {
    let mut run = Run::new(1, "");
    run.send(100, 110);
    run.answer(130, Outcome::Acked);
    run.notify(0, 160);
    run.fetch(0, 200, 1);
    let push = run.close(1).push.unwrap();
    let phases = push.phases_ms;
    assert_eq!(
        [phases.wait, phases.commit, phases.notify, phases.fetch].map(|phase| phase.unwrap().max),
        [10.0, 20.0, 30.0, 40.0]
    );
    assert_eq!((push.latency_ms.unwrap().p50, push.last_client_ms.unwrap().max), (100.0, 100.0));
}

#[test]
fn a_server_that_starves_its_clients_is_timed_on_every_publish() {
    let mut run = Run::new(1, "");
    (0..10).for_each(|index| run.publish(index * 100));
    run.fetch(0, 1000, 10);
    let push = run.close(10).push.unwrap();
    assert_eq!((push.delivered, push.superseded), (1, 9));
    assert_near(push.latency_ms.as_ref().unwrap().p50, 500.0);
    assert_near(push.latency_ms.unwrap().mean, 550.0);
}

#[test]
fn a_push_that_overtakes_its_answer_counts_only_if_the_publish_is_acknowledged() {
    let outcomes = [
        (Outcome::Acked, 1, 0, 0),
        (Outcome::Unknown("".into()), 0, 1, 0),
        (Outcome::Failed("".into()), 0, 1, 2),
    ];
    for (outcome, delivered, excluded, invented) in outcomes {
        let mut run = Run::new(1, "");
        run.send(0, 0);
        run.fetch(0, 5, 1);
        run.answer(9, outcome);
        let result = run.close(1);
        let push = result.push.unwrap();
        assert_eq!(
            (push.delivered, push.excluded, result.checks.unwrap().invented),
            (delivered, excluded, invented)
        );
    }
}

#[test]
fn percentiles_among_undelivered_pairs_are_lower_bounds_and_fail() {
    let mut run = Run::new(100, "'push.latency_ms.p90' = '< 50'\n'push.latency_ms.p99' = '< 1min'");
    run.publish(1000);
    (0..98).for_each(|client| run.fetch(client, 1010, 1));
    assert!(!run.ledger.is_settled(1));
    let result = run.close(1);
    let latency = result.push.as_ref().unwrap().latency_ms.clone().unwrap();
    assert_near(latency.p90, 10.0);
    assert_eq!((latency.p99, latency.count), (19_000.0, 100));
    assert_eq!(latency.censored, [Percentile::P99, Percentile::P999, Percentile::Max, Percentile::Mean]);
    assert_eq!(
        result.thresholds.iter().map(|outcome| outcome.verdict).collect::<Vec<_>>(),
        [Verdict::Pass, Verdict::Fail]
    );
    assert_eq!((result.push.unwrap().undelivered, result.checks.unwrap().stale_at_end), (2, 2));
}

#[test]
fn each_delivery_has_its_cause_and_a_repeat_has_its_gap() {
    let mut run = Run::new(4, "");
    run.publish(0);
    run.notify(0, 1);
    run.fetch(0, 2, 1);
    run.ledger.record(Observation::Ignored { subscription: 1, at: ms(1) });
    run.notify(1, 5001);
    run.fetch(1, 5002, 1);
    run.see(2, 7000, Seen::Version(1), Trigger::Reconnect);
    run.see(3, 9000, Seen::Version(1), Trigger::Resync);
    assert!(run.ledger.is_settled(1));
    let result = run.close(1);
    assert_eq!(result.push.unwrap().cause, Causes { push: 1, retry: 1, reconnect: 1, resync: 1 });
    let retry = result.retry.unwrap();
    assert_eq!(
        (retry.ignored_notifications, retry.repeated_notifications, retry.gap_ms.unwrap().max),
        (1, 1, 5000.0)
    );
}

#[test]
fn the_next_publishs_notification_is_not_a_retry() {
    for already_on_its_way in [false, true] {
        let mut run = Run::new(1, "");
        run.publish(0);
        if already_on_its_way {
            run.publish(1);
        }
        run.ledger.record(Observation::Ignored { subscription: 0, at: ms(2) });
        if !already_on_its_way {
            run.publish(3);
        }
        run.notify(0, 4);
        run.fetch(0, 5, 2);
        let result = run.close(2);
        assert_eq!((result.retry.unwrap().repeated_notifications, result.push.unwrap().cause.retry), (0, 0));
    }
}

#[test]
fn lost_and_invented_writes_fail_even_when_the_generator_is_starved() {
    let mut run = Run::new(3, "");
    run.late_share = 1.0;
    run.publish(0);
    run.fetch(0, 1, 1);
    run.fetch(0, 2, 0);
    run.fetch(1, 3, 7);
    run.see(2, 4, Seen::Foreign, Trigger::Push);
    let result = run.close(0);
    assert_eq!(
        result.checks,
        Some(Checks {
            lost_writes: 1,
            invented: 2,
            misdirected: 0,
            stale_at_end: 4,
            stale_nodes: 1,
            deaf: None,
            rollbacks: 1
        })
    );
    assert_eq!(result.verdict, Verdict::Fail);
}

#[test]
fn a_miss_is_invalid_only_if_the_generators_lag_covers_it() {
    for (late, verdict) in [(0, Verdict::Fail), (300, Verdict::Fail), (600, Verdict::Invalid)] {
        let mut run = Run::new(1, "'push.latency_ms.p99' = '< 500'");
        // Lag from before the publish excuses nothing.
        run.late = ms(5000);
        run.publish(0);
        run.late += ms(late);
        run.fetch(0, 1000, 1);
        assert_eq!(run.close(1).verdict, verdict, "late for {late} ms");
    }
}

#[test]
fn a_threshold_without_samples_never_passes() {
    for threshold in
        ["'push.latency_ms.p99' = '< 500'", "'read.failed' = '== 0'", "'server.kib_per_client' = '< 99'"]
    {
        let result = Run::new(1, threshold).close(0);
        assert_eq!((result.verdict, result.thresholds[0].value), (Verdict::Fail, None), "{threshold}");
    }
}

#[test]
fn a_refused_publish_fails_the_run_unless_a_threshold_allows_it() {
    for (threshold, verdict) in [("", Verdict::Fail), ("'publish.failed' = '<= 1'", Verdict::Pass)] {
        let mut run = Run::new(1, threshold);
        run.send(0, 0);
        run.answer(1, Outcome::Failed("error 403".into()));
        assert_eq!(run.close(0).verdict, verdict);
    }
}

#[test]
fn a_latency_that_is_still_falling_is_flagged() {
    for (early, warnings) in [(200, 1), (20, 0)] {
        let mut run = Run::new(1, "");
        for index in 0..20 {
            run.publish(index * 500);
            run.fetch(0, index * 500 + if index < 10 { early } else { 20 }, run.sent);
        }
        assert_eq!(run.close(20).warnings.len(), warnings);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 128, ..Default::default() })]

    #[test]
    fn every_pair_ends_as_a_full_table_of_pairs_says(steps in prop::collection::vec((0..6u8, 0..3u32, 0..3u32), 0..80)) {
        let mut run = Run::new(3, "");
        let (mut acked, mut held) = (Vec::new(), [(); 3].map(|()| vec![0]));
        for (at, (step, client, behind)) in (0..).zip(steps.into_iter().chain([(1, 0, 0)])) {
            let in_flight = acked.len() < run.sent as usize;
            match step {
                0 if !in_flight => run.send(at, at),
                1 | 2 if in_flight => {
                    acked.push(step == 1);
                    run.answer(at, if step == 1 { Outcome::Acked } else { Outcome::Unknown("".into()) });
                }
                3.. => {
                    held[client as usize].push(run.sent.saturating_sub(behind));
                    run.fetch(client, at, run.sent.saturating_sub(behind));
                }
                _ => {}
            }
        }
        let mut expected = [0; 4];
        for (version, &acked) in (1..).zip(&acked) {
            for history in &held {
                expected[match history.iter().find(|&&seen| seen >= version) {
                    _ if !acked => 3,
                    Some(&seen) => usize::from(seen > version),
                    None => 2,
                }] += 1;
            }
        }
        let slowest = held.iter().map(|history| *history.iter().max().unwrap()).min().unwrap();
        prop_assert!(run.ledger.open_publishes() <= (run.sent - slowest) as usize);
        let sent = run.sent;
        let push = run.close(sent).push.unwrap();
        prop_assert_eq!([push.delivered, push.superseded, push.undelivered, push.excluded], expected);
        prop_assert_eq!(push.expected, u64::from(sent) * 3);
    }
}
