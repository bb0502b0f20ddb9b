//! `confstorm sim`, as users call it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::SMALL;
use crate::support::process::{Process, Run, confstorm, outcome_of};

fn sim(arguments: &[&str]) -> (i32, String, String) {
    let (code, output, errors) = outcome_of(confstorm().arg("sim").args(arguments), b"");
    (code, String::from_utf8(output).unwrap(), errors)
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn one_seed_gives_the_same_bytes_in_two_processes_and_another_seed_does_not() {
    let run = |seed| sim(&["chaos", "--random-faults", "--json", "--set", seed]).1;
    let (first, other) = (run("seed=3"), run("seed=4"));
    assert_eq!(first, run("seed=3"));
    assert_ne!(json(&first)["trace_hash"], json(&other)["trace_hash"]);
    jsonschema::validate(&json(include_str!("../../docs/result.schema.json")), &json(&first)).unwrap();
}

#[test]
fn a_simulation_counts_what_a_live_run_counts_and_says_that_it_predicts() {
    let (live, directory) = (Run::start(SMALL, &[]).finish(), TempDir::new().unwrap());
    let file = directory.path().join("small.toml");
    std::fs::write(&file, SMALL).unwrap();
    let (code, screen, _) =
        sim(&[file.to_str().unwrap(), "--like-live", "--out", directory.path().to_str().unwrap()]);
    let result = json(&std::fs::read_to_string(directory.path().join("result.json")).unwrap());
    for path in [
        "/publish/acked",
        "/push/expected",
        "/clients/connected",
        "/merge/stages/notify/submitted",
        "/checks",
    ] {
        assert_eq!(result.pointer(path).unwrap(), live.result.pointer(path).unwrap(), "{path}");
    }
    assert_eq!((code, result["mode"].as_str()), (0, Some("sim")));
    assert!(screen.contains("2s predicted") && !screen.contains("beyond"), "{screen}");
    assert!(
        sim(&[file.to_str().unwrap(), "--like-live", "--set", "cluster.nodes=4"]).1.contains("over 3 nodes")
    );
}

#[test]
fn a_sweep_prints_the_command_that_replays_each_failure() {
    let limit = "thresholds={'push.latency_ms.p50'='< 0.001'}";
    let (code, screen, _) = sim(&["chaos", "--seeds", "5..6", "--set", limit]);
    assert!(code == 1 && screen.contains("0 of 2 seeds passed"), "{screen}");
    let [.., reason, command] = screen.lines().collect::<Vec<_>>()[..] else { panic!("{screen}") };
    let words = shlex::split(command).unwrap();
    let (code, replayed, _) = sim(&words[2..].iter().map(String::as_str).collect::<Vec<_>>());
    assert!(code == 1 && replayed.contains(reason) && replayed.contains("seed 6"), "{replayed}");
    assert!(replayed.ends_with(&format!("{command}\n")), "{replayed}");
}

#[test]
fn a_trace_follows_one_client_or_key_and_changes_nothing() {
    let plain = sim(&["chaos", "--json"]).1;
    let (_, result, client) = sim(&["chaos", "--json", "--trace", "clients.go.1"]);
    assert_eq!(result, plain);
    for step in ["-> node", "is connected", ": notify 1", ": ack 1", "(after a push)"] {
        assert!(client.lines().any(|line| line.contains("clients.go.1") && line.contains(step)), "{step}");
    }
    assert!(!client.contains("clients.go.0"));
    let key = sim(&["chaos", "--trace", "configs.hot.2"]).2;
    for step in [": publish", "commits revision", "loads revision", "listeners of", "holds"] {
        assert!(key.contains(step), "{step}");
    }
}

#[test]
fn what_cannot_be_simulated_is_refused_with_its_cause() {
    let cases: [(&[&str], &str); 8] = [
        (&["--set", "faults.it={kind='exec',at='1s',command=['true']}"], "runs no commands"),
        (&["--set", "cluster.command=['nacos']"], "only confstorm's own server"),
        (&["--set", "faults.it={kind='kill',at='1s',node=1}"], "there is no node 1"),
        (&["--set", "cluster.settings.push.timeout=0s"], "no client can answer"),
        (&["--set", "sim.cores=0"], "out of range"),
        (&["--seeds", "9..1"], "like 1..200"),
        (&["--trace", "clients.apps.1000"], "clients.apps.0 to .999"),
        (&["--profile", "missing.toml"], "cannot read"),
    ];
    for (arguments, cause) in cases {
        let (code, _, errors) = sim(arguments);
        assert!(code == 2 && errors.contains(cause), "{arguments:?}: {errors}");
    }
}

#[test]
fn a_profile_reads_as_people_save_it() {
    let (directory, shipped) = (TempDir::new().unwrap(), include_str!("../../sim/default-profile.toml"));
    let with = |text: String| {
        let file = directory.path().join("profile.toml");
        std::fs::write(&file, text).unwrap();
        sim(&["chaos", "--json", "--profile", file.to_str().unwrap()])
    };
    assert_eq!(with(format!("\u{feff}{}", shipped.replace('\n', "\r\n"))).1, sim(&["chaos", "--json"]).1);
    let (code, _, errors) = with(shipped.replacen("\nturn = ", "\nturn = -", 1));
    assert!(code == 2 && errors.contains("no possible cost"), "{errors}");
}

#[test]
fn an_interrupted_simulation_still_writes_a_result() {
    let directory = TempDir::new().unwrap();
    let mut command = confstorm();
    command.args(["sim", "--set", "duration=300days", "--out"]).arg(directory.path());
    let mut process = Process(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let mut progress = BufReader::new(process.0.stderr.take().unwrap()).lines();
    assert!(progress.any(|line| line.unwrap().starts_with("measuring")));
    process.signal(Signal::SIGINT);
    assert_eq!(process.0.wait().unwrap().code(), Some(130));
    assert_eq!(
        json(&std::fs::read_to_string(directory.path().join("result.json")).unwrap())["verdict"],
        "error"
    );
}
