//! `confstorm run` and `confstorm scenarios`, as users call them.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::process::{Run, Server, confstorm};

/// 20 publishes, each to all 30 clients.
pub const SMALL: &str = r#"
warmup = "0s"
duration = "2s"
configs.hot = { count = 2 }
clients.apps = { count = 30, configs = "hot", listens = 2 }
publishers.storm = { configs = "hot", rate = 10 }
"#;

pub fn printed(arguments: &[&str]) -> String {
    String::from_utf8(confstorm().args(arguments).output().unwrap().stdout).unwrap()
}

#[test]
fn a_run_starts_its_own_server_and_counts_exactly_the_measured_load() {
    let run = Run::start(SMALL, &["--set", "warmup=500ms", "--set", "readers.boot={configs='hot',rate=50}"])
        .finish();
    assert_eq!(run.outcome(), (Some(0), "pass"));
    let counts = [
        "publish.acked",
        "read.acked",
        "push.expected",
        "push.latency_ms.count",
        "push.last_client_ms.count",
        "clients.connected",
    ];
    assert_eq!(counts.map(|path| run.number(path)), [20.0, 100.0, 600.0, 600.0, 20.0, 30.0]);
    assert_eq!(run.number("merge.stages.notify.submitted"), 20.0);
    assert_eq!(run.number("merge.stages.push.executed"), run.number("merge.notifications"));
    assert!(run.number("server.cpu_us_per_delivery") > 0.0 && run.number("generator.kib_per_client") > 0.0);
    for start in [
        "PASS",
        "push, publish to client",
        "  fetch",
        "push, to the last client",
        "Ledger",
        "Merging",
        "Retries",
        "Server",
        "Generator",
    ] {
        assert!(run.screen.lines().any(|line| line.starts_with(start)), "no line for {start}");
    }
}

#[test]
fn a_printed_scenario_runs_and_json_goes_to_standard_output() {
    for name in printed(&["scenarios"]).lines().map(|line| line.split(' ').next().unwrap()) {
        let shrink: &[&str] = match name {
            "reads" => &["readers.boot.rate=100"],
            // They have tests of their own.
            "every-sdk" | "beta-rollout" | "slow-clients" | "merge-policy" | "chaos" => continue,
            _ if printed(&["scenarios", name]).contains("[faults") => continue,
            _ => &["clients.apps.count=20"],
        };
        let sets = [
            "warmup=0s",
            "duration=500ms",
            "cluster.settings.push={timeout='200ms',backoff='0s'}",
            "thresholds={}",
        ];
        let arguments: Vec<_> =
            sets.iter().chain(shrink).flat_map(|set| ["--set", set]).chain(["--json"]).collect();
        let run = Run::start(&printed(&["scenarios", name]), &arguments).finish();
        assert_eq!(run.outcome(), (Some(0), "pass"), "{name}");
        assert_eq!(serde_json::from_str::<Value>(&run.screen).unwrap(), run.result);
    }
}

#[test]
fn a_missed_threshold_fails_with_its_reason() {
    let run =
        Run::start(SMALL, &["--set", "duration=500ms", "--set", "thresholds.publish.acked=>5"]).finish();
    assert_eq!(run.outcome(), (Some(1), "fail"));
    assert_eq!(run.result["reasons"][0], "publish.acked is 5, and must be >5");
}

#[test]
fn a_window_merges_and_costs_latency_and_without_merging_every_change_is_pushed() {
    let storm = ["--set", "publishers.storm.rate=40", "--set"];
    let windowed =
        Run::start(SMALL, &[&storm[..], &["cluster.settings.notify.window=500ms"]].concat()).finish();
    assert!(
        windowed.number("merge.publishes_per_notification") > 5.0
            && windowed.number("push.latency_ms.p50") > 150.0
    );
    assert!(windowed.number("push.superseded") > windowed.number("push.delivered"));
    let unmerged = Run::start(SMALL, &[&storm[..], &["cluster.settings.push.merge=false"]].concat()).finish();
    assert_eq!(unmerged.number("merge.stages.push.merged"), 0.0);
}

#[test]
fn ignored_notifications_come_again_after_the_time_out_and_the_back_off() {
    let sets = [
        "clients.apps.drop_acks=1",
        "duration=1s",
        "publishers.storm.rate=2",
        "cluster.settings.push={timeout='1s',backoff='500ms'}",
    ];
    let run = Run::start(SMALL, &sets.map(|set| ["--set", set]).concat()).finish();
    assert_eq!(run.outcome(), (Some(0), "pass"));
    let counts = [
        "retry.ignored_notifications",
        "retry.repeated_notifications",
        "push.cause.retry",
        "retry.stages.push.retries",
    ];
    assert_eq!(counts.map(|path| run.number(path)), [60.0; 4]);
    assert!((1300.0..2500.0).contains(&run.number("retry.gap_ms.p50")));
}

#[test]
fn a_target_is_watched_by_pid_and_left_without_the_runs_keys_even_after_ctrl_c() {
    let server = Server::start(&[]);
    let (target, pid) = (format!("localhost:{}", server.address.port()), server.process.0.id().to_string());
    let run = Run::start(SMALL, &["--target", &target, "--pid", &pid]).finish();
    assert_eq!(run.outcome(), (Some(0), "pass"));
    assert!(run.number("server.peak_kib") > 0.0);
    // The footprint, two seeds, the publishes and three removals.
    assert_eq!(server.stats()["revision"], 26);

    let mut run =
        Run::start(SMALL, &["--target", &target, "--set", "duration=10min", "--set", "publishers={}"]);
    run.await_phase("measuring");
    run.process.signal(Signal::SIGINT);
    assert_eq!(run.finish().outcome(), (Some(130), "error"));
    assert_eq!(server.stats()["revision"], 32);
}

#[test]
fn the_server_does_not_outlive_a_harness_that_is_killed() {
    let mut run = Run::start(SMALL, &["--set", "duration=10min"]);
    run.await_phase("measuring");
    run.process.signal(Signal::SIGKILL);
    run.await_silence();
    let data = run
        .directory()
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(|path| path.is_dir())
        .unwrap();
    // Its files are closed one after another, so this waits.
    std::fs::File::open(data.join("node-0/lock")).unwrap().lock().unwrap();
}

#[test]
fn a_target_that_does_not_answer_is_an_error_with_a_result() {
    let server = Server::start(&[]);
    server.process.signal(Signal::SIGSTOP);
    let run = Run::start(SMALL, &["--target", &server.address.to_string()]).finish();
    assert_eq!(run.outcome(), (Some(5), "error"));
    assert!(run.screen.contains("cannot connect") && run.result["push"].is_null());
}

#[test]
fn a_wrong_scenario_is_refused_before_anything_starts() {
    let cases = [
        (vec!["fanot"], "did you mean `fanout`?"),
        (vec!["missing.toml"], "cannot read the file"),
        (
            vec!["--set", "cluster.settings.notify.windw=1s"],
            "cluster.settings.notify.windw: there is no such field",
        ),
        (vec!["--set", "cluster.nodes=0"], "out of range"),
        (vec!["database-outage"], "CONFSTORM_DATABASE"),
        (vec!["node-failure", "--target", "127.0.0.1:1,127.0.0.1:2"], "cannot do this to a --target"),
        (vec!["node-failure", "--set", "faults.crash.node=3"], "there is no node 3"),
        (
            vec!["node-failure", "--set", "faults.more={kind='pause',node=1,at='6s'}"],
            "another fault has this node",
        ),
        (vec!["node-failure", "--set", "faults={}"], "thresholds.faults.crash"),
        (vec!["--set", "publishers.storm.node=1"], "there is no node 1"),
        (vec!["--set", "clients.apps.count=30000000"], "use "),
        (vec!["--pid", "1"], "--target"),
    ];
    for (arguments, message) in cases {
        let output =
            confstorm().arg("run").env_remove("CONFSTORM_DATABASE").args(&arguments).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2) && error.starts_with("error: ") && error.contains(message),
            "{arguments:?}: {error}"
        );
    }
}

#[test]
fn the_published_schema_is_the_current_one() {
    assert!(
        printed(&["schema"]) == include_str!("../../docs/result.schema.json"),
        "run `cargo run -- schema > docs/result.schema.json`"
    );
}

#[test]
fn a_run_logs_in_renews_its_token_and_shows_no_password() {
    const PASSWORD: &str = "s3cret &+=word";
    let server = Server::start_with(|command| {
        command
            .args(["--set", "auth={enabled=true,token_ttl='2s'}"])
            .env("CONFSTORM_ADMIN_PASSWORD", PASSWORD)
    });
    let arguments = ["--target", &server.address.to_string(), "--set", "duration=4s"];
    let run = Run::start_as(("nacos", PASSWORD), SMALL, &arguments).finish();
    assert_eq!((run.outcome(), run.number("merge.stages.notify.submitted")), ((Some(0), "pass"), 40.0));
    assert!(!format!("{}{}", run.screen, run.result).contains("s3cret"));
    for (login, cause) in [(("", ""), "CONFSTORM_USERNAME"), (("nacos", "wrong"), "the login failed")] {
        let run = Run::start_as(login, SMALL, &arguments).finish();
        assert!(run.code == Some(5) && run.screen.contains(cause));
    }
    let own = Run::start(SMALL, &["--set", "duration=500ms", "--set", "cluster.settings.auth.enabled=true"])
        .finish();
    assert_eq!(own.outcome(), (Some(0), "pass"));
}
