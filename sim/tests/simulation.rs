//! Each part of the simulated world, on scenarios whose answers can be worked out by hand.

use std::sync::atomic::AtomicBool;

use confstorm_document::{Source, Span};
use confstorm_loadgen::result::{RunResult, Verdict};
use confstorm_loadgen::scenario::{self, BUILT_IN, Scenario};
use confstorm_sim::{Profile, Setup, Simulator, Unit, Work, calibrate, probes, with_random_faults};
use serde_json::Value;

/// 20 publishes, each to 30 clients, in a world without chance.
const SMALL: &str = r#"
warmup = "0s"
duration = "10s"
sim = { delay = "1ms", jitter = "0s", commit = "0s" }
configs.hot = {}
clients.apps = { count = 30, configs = "hot" }
publishers.storm = { configs = "hot", rate = 2 }
"#;

static GOES_ON: AtomicBool = AtomicBool::new(false);

fn load(source: Source, overrides: &[&str]) -> Scenario {
    let overrides: Vec<_> = overrides.iter().map(ToString::to_string).collect();
    Scenario::load(&source.with_overrides(&overrides).unwrap()).unwrap()
}

fn simulate(name: &str, scenario: &Scenario, profile: &Profile, like_live: bool) -> RunResult {
    let simulator = Simulator { name, profile, like_live, interrupted: &GOES_ON };
    simulator.run(scenario, &Setup::new(scenario, profile, like_live).unwrap(), None, &mut |_| {}).result
}

/// Only packets cost anything: 10 µs each.
fn plain_profile() -> Profile {
    let server = Work::from_fn(|unit| if unit == Unit::Packet { 10.0 } else { 0.0 });
    Profile { server, generator: server, boot: Span::millis(50), ..Profile::default() }
}

struct Outcome(Value);

fn small(overrides: &[&str]) -> Outcome {
    let scenario = load(Source::new("small", SMALL), &[overrides, &["sim.audit=true"]].concat());
    Outcome(serde_json::to_value(simulate("small", &scenario, &plain_profile(), false)).unwrap())
}

impl Outcome {
    fn number(&self, path: &str) -> f64 {
        path.split('.').fold(&self.0, |value, field| &value[field]).as_f64().unwrap()
    }

    #[track_caller]
    fn has(&self, path: &str, low: f64, high: f64) -> &Self {
        assert!((low..=high).contains(&self.number(path)), "{path} is {}", self.number(path));
        self
    }

    #[track_caller]
    fn passed(self) -> Self {
        assert_eq!(self.0["verdict"], "pass", "{}", self.0["reasons"]);
        self
    }
}

#[test]
fn a_push_takes_the_commit_and_six_trips() {
    // The publish, the notification, and a listen and a query with their replies.
    small(&[]).passed().has("push.latency_ms.p50", 6.0, 6.3).has("push.delivered", 600.0, 600.0);
    small(&["sim.delay=20ms"]).has("push.latency_ms.max", 120.0, 120.3);
    small(&["clients.apps.sdk=rust"]).has("push.latency_ms.p50", 4.0, 4.3);
    small(&["clients.apps.sdk=java1"]).has("push.latency_ms.p50", 4.0, 4.3);
    small(&["sim.commit=100ms"]).has("push.latency_ms.mean", 96.0, 116.0);
    small(&["sim.jitter=10ms"]).has("push.latency_ms.mean", 32.0, 40.0);
    small(&["cluster.settings.notify.window=300ms"]).has("push.latency_ms.max", 200.0, 307.0);
}

#[test]
fn a_lost_packet_is_a_delay() {
    small(&["sim.loss=0.01"]).passed().has("push.latency_ms.p50", 6.0, 6.3).has(
        "push.latency_ms.max",
        200.0,
        1500.0,
    );
}

#[test]
fn large_configs_queue_on_a_nodes_bandwidth() {
    // 30 times 100 KB at 10 MB a second, after the publish's own 10 ms.
    small(&["configs.hot.size=100KB", "sim.bandwidth_mbps=80"]).has("push.last_client_ms.p50", 310.0, 325.0);
}

#[test]
fn a_wave_takes_its_cpu_time_over_the_cores() {
    // Four packets of 10 µs for each of 2,000 clients.
    let wave = |cores| small(&["clients.apps.count=2000", "duration=400ms", "sim.delay=10us", cores]);
    wave("sim.cores=1").has("push.last_client_ms.max", 77.0, 81.0).has(
        "server.cpu_us_per_delivery",
        40.0,
        41.0,
    );
    wave("sim.cores=4").has("push.last_client_ms.max", 19.0, 21.0);
}

#[test]
fn overload_shows_as_a_queue_that_grows() {
    let reads = |rate| {
        let readers = format!("readers.boot={{configs='hot',protocol='http',connections=500,rate={rate}}}");
        small(&["duration=200ms", "sim.cores=1", &readers])
    };
    reads(50_000).has("read.latency_ms.max", 2.0, 5.0);
    // Twice what the core can do, so the last read waits for as long as they were offered.
    reads(200_000).has("read.latency_ms.max", 195.0, 210.0);
}

#[test]
fn writes_that_come_during_a_commit_share_the_next() {
    let outcome = small(&["configs.hot.count=100", "publishers.storm.rate=200", "sim.commit=50ms"]);
    outcome.passed().has("merge.writes_per_commit", 9.0, 11.0);
}

#[test]
fn an_ignored_notification_comes_again_after_the_time_out_and_the_back_off() {
    let outcome = small(&["clients.apps.drop_acks=0.5", "publishers.storm.rate=0.01", "duration=6s"]);
    outcome.passed().has("retry.gap_ms.p50", 5000.0, 5003.0).has("push.cause.retry", 3.0, 27.0);
}

#[test]
fn a_full_node_turns_clients_away() {
    let outcome = small(&["cluster.settings.session.max_connections=28", "clients.apps.connect_rate=100"]);
    assert_eq!(outcome.has("clients.connected", 20.0, 20.0).0["verdict"], "fail");
}

fn with_fault(fault: &str, more: &[&str]) -> Outcome {
    small(&[&["cluster.nodes=3", "duration=40s", &format!("faults.it={{at='2.2s',{fault}}}")], more].concat())
        .passed()
}

#[test]
fn the_clients_of_a_killed_node_fail_over_at_once_and_some_are_sent_back() {
    let outcome = with_fault("kind='kill',node=1,for='5s'", &[]);
    outcome.has("faults.it.cut_off", 10.0, 10.0).has("faults.it.current_ms.max", 5.0, 20.0).has(
        "faults.it.boot_ms",
        50.0,
        50.0,
    );
    assert!(outcome.0["clients"]["spread"][1].as_u64() > Some(4));
}

#[test]
fn a_restart_hands_clients_over_and_loses_no_write() {
    let outcome = with_fault("kind='restart',node=0", &["publishers.storm.rate=100", "duration=4s"]);
    outcome.has("faults.it.cut_off", 10.0, 10.0).has("publish.acked", 400.0, 400.0);
}

#[test]
fn only_health_checks_reveal_a_frozen_node_or_a_dead_link() {
    for fault in ["kind='pause',node=2,for='30s'", "kind='disconnect',node=2,silent=true"] {
        with_fault(fault, &["publishers.storm.node=0"]).has("faults.it.notice_ms.max", 17_000.0, 22_000.0);
    }
    with_fault("kind='disconnect',node=2", &[]).has("faults.it.notice_ms.max", 1.0, 1.1);
}

#[test]
fn a_one_way_partition_slows_only_the_changes_that_cross_it() {
    let cut = |node, direction| {
        with_fault(
            &format!("kind='partition',node={node},direction='{direction}'"),
            &["publishers.storm.node=0"],
        )
    };
    for (node, direction) in [(0, "out"), (2, "in"), (2, "both")] {
        cut(node, direction).has("push.latency_ms.max", 500.0, 1020.0);
    }
    for (node, direction) in [(0, "in"), (2, "out")] {
        cut(node, direction).has("push.latency_ms.max", 6.0, 15.0);
    }
}

#[test]
fn without_the_database_writes_fail_and_a_node_starts_from_its_dump() {
    let more = [
        "faults.crash={kind='kill',node=1,at='4s',for='1s'}",
        "readers.boot={configs='hot',rate=10,node=1,protocol='http'}",
    ];
    let outcome = with_fault("kind='database-down',for='10s'", &more);
    outcome.has("publish.failed", 19.0, 21.0).has("read.failed", 10.0, 11.0);
}

#[test]
fn a_node_that_has_lost_the_database_takes_no_client_back_in_time() {
    let more = ["clients.apps.reconnects_every=1s", "publishers.storm.node=0", "duration=15s"];
    let outcome = with_fault("kind='database-down',node=1,for='10s'", &more);
    outcome.has("checks.rollbacks", 0.0, 0.0).has("retry.reconnects", 400.0, 500.0);
}

#[test]
fn every_built_in_scenario_passes() {
    for (name, text) in BUILT_IN {
        let mut scenario = load(Source::new(name, text), &["thresholds={}", "sim.audit=true"]);
        scenario.clients.values_mut().for_each(|fleet| fleet.count = fleet.count.min(20));
        scenario.readers.values_mut().for_each(|load| load.rate = load.rate.min(100.0));
        for like_live in [false, true] {
            let result = simulate(name, &scenario, &Profile::default(), like_live);
            assert_eq!(result.verdict, Verdict::Pass, "{name}: {:?}", result.reasons);
        }
    }
}

#[test]
fn a_sweep_with_random_faults_breaks_no_invariant() {
    let (scenario, profile) = (load(scenario::open("chaos").unwrap(), &[]), Profile::default());
    let simulator = Simulator { name: "chaos", profile: &profile, like_live: false, interrupted: &GOES_ON };
    let sweep = simulator.sweep(&scenario, 1..=300, true, || {});
    assert_eq!(sweep.passed, 300, "{:?}", sweep.failures);
    assert!(sweep.faults > 600 && sweep.deliveries > 100_000, "{sweep:?}");
}

#[test]
fn random_faults_are_legal_and_of_every_kind_but_exec() {
    let mut kinds = std::collections::BTreeSet::new();
    for (seed, nodes) in (1..=200).zip([1, 2, 3].into_iter().cycle()) {
        let written =
            load(Source::new("small", SMALL), &[&format!("seed={seed}"), &format!("cluster.nodes={nodes}")]);
        let scenario = with_random_faults(written);
        assert!(!scenario.faults.is_empty(), "seed {seed}");
        scenario.check().and(Setup::new(&scenario, &Profile::default(), false).map(drop)).unwrap();
        kinds.extend(scenario.faults.values().map(|fault| fault.kind.word()));
    }
    assert_eq!(
        Vec::from_iter(kinds),
        ["database-down", "disconnect", "kill", "partition", "pause", "restart"]
    );
}

#[test]
fn calibration_finds_the_costs_of_a_slower_server() {
    let usual = Profile::default();
    let slow = Profile {
        server: Work::from_fn(|unit| 3.0 * usual.server[unit]),
        commit: Span::millis(4),
        ..usual.clone()
    };
    probes().iter().for_each(|(name, probe)| assert!(probe.check().is_ok(), "{name}"));
    let quick =
        probes().into_iter().filter(|(name, _)| ["trickle", "large", "writes"].contains(&name.as_str()));
    let measured: Vec<_> = quick.map(|(name, probe)| simulate(&name, &probe, &slow, true)).collect();
    let fitted =
        Profile::load(&Source::new("fitted", calibrate(&measured).unwrap().profile.to_toml())).unwrap();
    for unit in [Unit::Turn, Unit::Kib, Unit::Commit] {
        assert!((fitted.server[unit] / slow.server[unit] - 1.0).abs() < 0.1, "{unit:?}: {fitted:?}");
    }
    assert!(fitted.commit.0.abs_diff(slow.commit.0).as_micros() < 300, "{fitted:?}");
}
