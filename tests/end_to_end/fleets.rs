//! Runs with the other SDKs' habits, HTTP loads, and rollouts.

use serde_json::Value;

use crate::harness::printed;
use crate::support::process::{Run, Server};
use crate::support::proxy::{Fault, Proxy};

const ONE_BETA: &str = r#"
warmup = "0s"
duration = "100ms"
drain = "1s"
configs.app = { count = 2 }
clients.canaries = { count = 3, configs = "app", listens = 2, ips = "192.0.2.0/30" }
clients.others = { count = 7, configs = "app", listens = 2, ips = "198.51.100.1" }
rollouts.release = { configs = "app", steps = [{ do = "beta", clients = "canaries" }] }
"#;

pub fn sets<'a>(overrides: &[&'a str]) -> Vec<&'a str> {
    overrides.iter().flat_map(|set| ["--set", set]).collect()
}

#[test]
fn every_sdk_gets_every_publish_from_both_protocols_by_push() {
    let fleets = ["java", "java1", "java3", "go", "python", "node", "rust"]
        .map(|sdk| format!("clients.{sdk}.count=5"));
    let overrides = ["warmup=0s", "duration=2s", "configs.shared.count=3"]
        .into_iter()
        .chain(fleets.iter().map(String::as_str));
    let run =
        Run::start(&printed(&["scenarios", "every-sdk"]), &sets(&overrides.collect::<Vec<_>>())).finish();
    assert_eq!(run.outcome(), (Some(0), "pass"));
    assert_eq!(
        ["publish.acked", "read.acked", "push.expected"].map(|path| run.number(path)),
        [20.0, 400.0, 700.0]
    );
    // Python's repeated listen may come just ahead of a push.
    assert!(run.number("push.cause.resync") <= 15.0 && run.number("retry.reconnects") == 0.0);
}

#[test]
fn the_built_in_rollout_moves_exactly_the_clients_that_each_step_is_for() {
    let scenario = printed(&["scenarios", "beta-rollout"]).replace("s\", do", "ms\", do");
    for sdk in ["java", "node"] {
        let fleets = [("canaries", 2), ("blue", 3), ("others", 5)].map(|(name, count)| {
            [format!("clients.{name}.count={count}"), format!("clients.{name}.sdk={sdk}")]
        });
        let overrides: Vec<_> =
            fleets.as_flattened().iter().map(String::as_str).chain(["duration=100ms"]).collect();
        let run = Run::start(&scenario, &sets(&overrides)).finish();
        assert_eq!(run.outcome(), (Some(0), "pass"));
        let affected: Vec<&Value> =
            run.at("rollouts.release").as_array().unwrap().iter().map(|step| &step["affected"]).collect();
        assert_eq!(affected, [10, 40, 0, 50, 10, 10, 15, 15, 50]);
    }
}

#[test]
fn a_beta_that_leaks_to_other_clients_fails_the_run() {
    let server = Server::start(&[]);
    let proxy = Proxy::start(server.grpc(), Fault::LeakBeta);
    let run = Run::start(ONE_BETA, &["--target", &proxy.target]).finish();
    // Seven clients and the final read, for two keys.
    assert_eq!((run.outcome(), run.number("checks.misdirected")), ((Some(1), "fail"), 16.0));
}

#[test]
fn a_beta_that_is_never_pushed_leaves_its_clients_stale() {
    let run = Run::start(ONE_BETA, &["--set", "cluster.settings.notify.window=1h"]).finish();
    assert_eq!((run.outcome(), run.number("checks.stale_at_end")), ((Some(1), "fail"), 6.0));
    assert!(run.screen.contains("step 1 (beta) of rollout release left 6 subscriptions on another version"));
}

#[test]
fn a_rollout_that_stalls_breaks_the_abort_rule() {
    let overrides = ["cluster.settings.notify.window=1h", "drain=10min", "abort.latency=2s"];
    assert!(Run::start(ONE_BETA, &sets(&overrides)).finish().screen.contains("abort.latency is 2s"));
}

#[test]
fn an_old_version_that_comes_back_between_two_steps_fails_the_run() {
    let server = Server::start(&[]);
    let target = server.address.to_string();
    let steps = "rollouts.release.steps=[{at='2s',do='publish'},{at='6s',do='delete'}]";
    let mut run = Run::start(ONE_BETA, &["--target", &target, "--set", "duration=6s", "--set", steps]);
    run.await_phase("connecting");
    let listed = printed(&["config", "list", "-s", &target]);
    let key = ["set0-0.properties", "-s", &target, "-g", listed.split('\t').next().unwrap()];
    let get = || printed(&[&["config", "get"][..], &key].concat());
    let seed = get();
    while get() == seed {}
    std::thread::sleep(std::time::Duration::from_secs(1));
    printed(&[&["config", "publish", "--content", &seed][..], &key].concat());
    let run = run.finish();
    assert!(
        run.code == Some(1)
            && run.screen.contains("step 1 (publish) of rollout release left 10 subscriptions")
    );
    assert_eq!(run.number("checks.rollbacks"), 10.0);
}
