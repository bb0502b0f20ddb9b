//! Reading scenarios, and what follows from them and their seeds.

use std::collections::BTreeSet;
use std::time::Duration;

use confstorm_document::Source;
use confstorm_loadgen::forecast::Forecast;
use confstorm_loadgen::live::{Limits, Servers, preflight};
use confstorm_loadgen::plan::Plan;
use confstorm_loadgen::scenario::{BUILT_IN, Scenario};
use confstorm_loadgen::schedule::{Arrival, Schedule};

const FILE: &str = r#"duration = "10s"

[configs.hot]
count = 10
size = "1KiB"

[clients.apps]
count = 100
configs = "hot"
listens = 3
sdk = "java"

[publishers.storm]
configs = "hot"
rate = 5

[thresholds]
"push.latency_ms.p99" = "< 500"
"#;

fn load(text: &str, overrides: &[&str]) -> Result<Scenario, String> {
    let overrides: Vec<_> = overrides.iter().map(ToString::to_string).collect();
    let source = Source::new("mine.toml", text).with_overrides(&overrides);
    source.and_then(|source| Scenario::load(&source)).map_err(|error| error.to_string())
}

fn arrivals(overrides: &[&str]) -> Vec<Arrival> {
    let scenario = load(FILE, overrides).unwrap();
    Schedule::measured(&scenario, &Plan::new(&scenario, 0, ""), Duration::ZERO).collect()
}

fn per_second(arrivals: &[Arrival]) -> Vec<usize> {
    (0..10)
        .map(|second| arrivals.iter().filter(|arrival| arrival.planned.as_secs() == second).count())
        .collect()
}

#[test]
fn the_built_in_scenarios_load_and_describe_themselves() {
    for (name, text) in BUILT_IN {
        assert!(!load(text, &[]).unwrap().description.is_empty(), "{name}");
    }
}

#[test]
fn an_error_has_the_file_the_line_the_field_and_the_fix() {
    assert_eq!(
        load(&FILE.replace("listens", "listen"), &[]).unwrap_err(),
        "mine.toml:10: clients.apps.listen: there is no such field\n    | listen = 3\nhint: did you mean `listens`?"
    );
    let cases = [
        ("listens = 3", "listens = 30", "mine.toml:10: clients.apps.listens", "raise configs.hot.count"),
        ("count = 100", "count = -1", "mine.toml:8: clients.apps.count", "a whole number"),
        ("count = 100", "count = \"100\"", "mine.toml:8: clients.apps.count", "without quotes"),
        ("count = 100\n", "", "mine.toml:7: clients.apps: `count` is missing", "count = ..."),
        ("\"10s\"", "10", "mine.toml:1: duration", "like \"20s\""),
        ("\"10s\"", "10s", "mine.toml:1: ", "double quotes"),
        ("\"1KiB\"", "\"1GiB\"", "mine.toml:5: configs.hot.size", "from 28B to 10MB"),
        ("\"java\"", "\"cobol\"", "mine.toml:11: clients.apps.sdk", "java, java1"),
        ("sdk = \"java\"", "ips = \"10.1.0.0/33\"", "mine.toml:11: clients.apps.ips", "10.1.0.0/24"),
        ("sdk = \"java\"", "drop_acks = 0.1\nsdk = \"Node\"", "mine.toml:11: clients.apps.drop_acks", "gRPC"),
        ("\"hot\"\nrate", "\"hott\"\nrate", "mine.toml:14: publishers.storm.configs", "did you mean \"hot\""),
        ("rate = 5", "rate = nan", "mine.toml:15: publishers.storm.rate", "from 0 to"),
        ("rate = 5", "rate = 0", "mine.toml:15: publishers.storm.rate", "above 0"),
        (
            "ms.p99",
            "ms.p98",
            "mine.toml:18: thresholds.push.latency_ms.p98",
            "did you mean \"push.latency_ms.p9",
        ),
        ("ms.p99", "ms", "mine.toml:18: thresholds.push.latency_ms", "did you mean \"push.latency_ms.p99\""),
        ("\"< 500\"", "500", "mine.toml:18: thresholds.push.latency_ms.p99", "like \"< 500\""),
        ("< 500", "< 1,500", "mine.toml:18: thresholds.push.latency_ms.p99", "a plain number"),
        ("[thresholds]", "[treshold]", "mine.toml:17: treshold", "did you mean `thresholds`"),
    ];
    for (from, to, start, fix) in cases {
        let error = load(&FILE.replace(from, to), &[]).unwrap_err();
        assert!(
            error.starts_with(start) && error.split("\nhint: ").last().unwrap().contains(fix),
            "{to}: {error}"
        );
    }
}

#[test]
fn a_bad_override_is_blamed_and_a_good_one_replaces_the_file() {
    for bad in [
        "clients.apps.count=many",
        "clients.app.count=5",
        "drain=0s",
        "nonsense",
        "thresholds.push.latency_ms.p99=5",
    ] {
        let error = load(FILE, &["seed=2", bad]).unwrap_err();
        assert!(error.starts_with(&format!("--set {bad}: ")), "{error}");
    }
    for threshold in ["thresholds.push.latency_ms.p99=<=2s", "thresholds.\"push.latency_ms.p99\"=\"<= 2000\""]
    {
        let scenario = load(FILE, &["duration=1m", "configs.hot.size=5 kb", threshold]).unwrap();
        assert_eq!((scenario.duration.0.as_secs(), scenario.configs["hot"].size.0), (60, 5000));
        let thresholds = scenario.thresholds.parse(&scenario.faults).unwrap();
        assert!(thresholds.len() == 1 && thresholds[0].holds(2000.0) && !thresholds[0].holds(2000.1));
    }
}

#[test]
fn a_file_as_people_save_and_type_it_means_the_same() {
    let meaning = |text: &str| serde_json::to_value(load(text, &[]).unwrap()).unwrap();
    let variants = [
        format!("\u{feff}{}", FILE.replace('\n', "\r\n")),
        FILE.replace("1KiB", "1 kib").replace("10s", "10 Seconds").replace("java", "Java"),
        FILE.replace("\"push.latency_ms.p99\"", "push.latency_ms.p99").replace("rate = 5", "rate = 5.0"),
    ];
    for variant in variants {
        assert_eq!(meaning(&variant), meaning(FILE), "{variant}");
    }
}

#[test]
fn a_fleet_over_the_descriptor_or_port_limit_is_refused() {
    let scenario = load(FILE, &["clients.apps.count=30000"]).unwrap();
    let check = |targets: usize, descriptors, ports| {
        let servers = Servers::Targets {
            target: confstorm_loadgen::live::Target {
                addresses: vec!["127.0.0.1:1".parse().unwrap(); targets],
                namespace: String::new(),
                login: None,
                ca_cert: None,
                balanced_nodes: None,
            },
            pids: Vec::new(),
        };
        preflight(&scenario, &servers, Limits { descriptors, ports: Some(ports) })
    };
    let (descriptors, ports) = (check(1, 20_000, 60_000).unwrap_err(), check(1, 99_000, 28_000).unwrap_err());
    assert!(descriptors.hint.contains("ulimit") && ports.hint.contains("ip_local_port_range"));
    assert_eq!([descriptors.path, ports.path], [["clients", "apps", "count"]; 2]);
    assert_eq!(check(2, 99_000, 28_000), Ok(()));
}

#[test]
fn a_steady_load_is_even_from_time_zero_and_the_keys_take_turns() {
    let steady = arrivals(&[]);
    assert!(
        steady
            .iter()
            .enumerate()
            .all(|(n, arrival)| arrival.planned == Duration::from_millis(200 * n as u64))
    );
    assert!((0..10).all(|key| steady.iter().filter(|arrival| arrival.key == key).count() == 5));
    assert_eq!(arrivals(&["publishers.storm.rate=0.1", "duration=30s"]).len(), 3);
}

#[test]
fn ramps_and_bursts_have_their_shapes() {
    let up = arrivals(&["publishers.storm.rate=0", "publishers.storm.ramp_to=20"]);
    assert_eq!(per_second(&up), [1, 3, 5, 7, 9, 11, 13, 15, 17, 19]);
    let down = arrivals(&["publishers.storm.rate=20", "publishers.storm.ramp_to=0"]);
    assert_eq!(per_second(&down), [19, 17, 15, 13, 11, 9, 7, 5, 3, 1]);
    let bursts = arrivals(&["publishers.storm.rate=1", "publishers.storm.burst={size=7,every='4s'}"]);
    assert_eq!(per_second(&bursts), [8, 1, 1, 1, 8, 1, 1, 1, 8, 1]);
    assert!(bursts.is_sorted_by_key(|arrival| arrival.planned));
}

#[test]
fn skewed_keys_follow_zipf_and_the_seed() {
    let skewed = |seed| arrivals(&["publishers.storm.rate=2000", "publishers.storm.skew=1", seed]);
    let first = skewed("seed=1");
    let share = |key| first.iter().filter(|arrival| arrival.key == key).count() as f64 / first.len() as f64;
    // The tenth harmonic number is 2.929.
    assert!((share(0) - 1.0 / 2.929).abs() < 0.02 && (share(9) - 0.1 / 2.929).abs() < 0.01);
    assert!(first == skewed("seed=1") && first != skewed("seed=2"));
}

#[test]
fn a_fleets_keys_are_distinct_and_depend_on_no_other_fleet() {
    let plan = |overrides: &[&str]| Plan::new(&load(FILE, overrides).unwrap(), 0, "").subscriptions;
    let alone = plan(&[]);
    assert!(alone.chunks(3).all(|keys| keys.iter().collect::<BTreeSet<_>>().len() == 3));
    assert_eq!(plan(&["clients.a={count=1,configs='hot'}"])[1..], alone);
    assert_ne!(plan(&["seed=2"]), alone);
}

#[test]
fn a_rollout_that_could_not_be_checked_is_refused() {
    let fault = |set: &str, steps: &str| {
        let rollout = format!("rollouts.r={{configs='{set}',steps=[{steps}]}}");
        load(FILE, &["configs.app={}", "configs.unheard={}", "clients.few={count=1,configs='app'}", &rollout])
            .unwrap_err()
    };
    for (error, cause) in [
        (fault("hot", "{do='delete'}"), "a set of its own"),
        (fault("unheard", "{do='delete'}"), "no client listens"),
        (fault("app", "{do='promote'}"), "no beta to promote"),
        (fault("app", "{do='beta',clients='few'}"), "ips ="),
        (fault("app", "{do='tag'}"), "tag needs `tag`"),
        (fault("app", "{do='Stop_Beta',at='11s'}"), "out of range"),
    ] {
        assert!(error.contains(cause), "{error}");
    }
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_forecast_counts_the_calls_of_the_schedule(rate in 1..500u32, ramp_to in 0..500u32, burst in 1..9u32, every in 100..4000u32) {
        let load_fields = format!("configs='hot',rate={},ramp_to={},burst={{size={burst},every='{every}ms'}}", f64::from(rate) / 10.0, f64::from(ramp_to) / 10.0);
        let scenario = load(FILE, &[&format!("publishers.storm={{{load_fields}}}")]).unwrap();
        let plan = Plan::new(&scenario, 0, "");
        let scheduled = Schedule::warmup(&scenario, &plan, Duration::ZERO).chain(Schedule::measured(&scenario, &plan, Duration::ZERO)).count();
        // A ramp to 0 may put one more call on its very last instant.
        proptest::prop_assert!(Forecast::of(&scenario, 1).publish.planned.abs_diff(scheduled as u64) <= u64::from(ramp_to == 0));
    }
}
