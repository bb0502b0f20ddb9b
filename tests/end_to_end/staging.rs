//! What makes a run safe to aim at a server that others use.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{SMALL, printed};
use crate::support::balancer::Balancer;
use crate::support::process::{Run, Server, confstorm, outcome_of};

#[test]
fn a_run_goes_through_a_balancer_with_its_own_grpc_port_and_stays_in_its_namespace() {
    let server = Server::start(&[]);
    let [main, grpc] = [server.address, server.grpc()].map(|node| Balancer::start(vec![node]));
    let (target, port) = (main.address.to_string(), grpc.address.port().to_string());
    let mut run = Run::start(
        SMALL,
        &["--target", &target, "--grpc-port", &port, "--load-balancer", "1", "--namespace", "load"],
    );
    run.await_phase("measuring");
    let count = |namespace| {
        printed(&["config", "list", "--server", &target, "--grpc-port", &port, "-n", namespace])
            .lines()
            .count()
    };
    assert_eq!(["load", "public"].map(count), [3, 0]);
    let run = run.finish();
    assert_eq!(
        (run.outcome(), run.at("namespace"), run.at("merge.stages")),
        ((Some(0), "pass"), &"load".into(), &Value::Null)
    );
    assert_eq!(count("load"), 0);
}

#[test]
fn nodes_that_disagree_behind_a_balancer_are_found() {
    let servers = [(); 2].map(|()| Server::start(&[]));
    let main = Balancer::start(servers.iter().map(|server| server.address).collect());
    let grpc = Balancer::start(servers.iter().map(Server::grpc).collect());
    let (target, port) = (main.address.to_string(), grpc.address.port().to_string());
    let arguments =
        ["--target", &target, "--grpc-port", &port, "--set", "drain=100ms", "--set", "duration=100ms"];
    assert!(Run::start(SMALL, &arguments).finish().screen.contains("several nodes answer at one address"));
    let run = Run::start(SMALL, &[&arguments[..], &["--load-balancer", "2"]].concat()).finish();
    assert!(run.screen.contains("does not serve the configs that were just published"));
}

#[test]
fn a_dry_run_prints_the_load_and_connects_to_nothing() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (target, port) =
        (listener.local_addr().unwrap().to_string(), listener.local_addr().unwrap().port().to_string());
    let screen = printed(&[
        "run",
        "fanout",
        "--dry-run",
        "--target",
        &target,
        "--grpc-port",
        &port,
        "--set",
        "warmup=0s",
    ]);
    assert!(
        screen.contains("10,000 clients like java") && screen.contains("about 60,000 if none merge"),
        "{screen}"
    );
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn the_abort_rule_stops_a_run_on_a_stall_and_on_errors() {
    let long = ["--set", "duration=10min"];
    for load in ["readers={}", "publishers={}"] {
        let server = Server::start(&[]);
        let target = ["--target", &server.address.to_string(), "--set", "abort.latency=2s"];
        let loads = ["--set", "readers.boot={configs='hot',rate=10}", "--set", load];
        let mut run = Run::start(SMALL, &[&long[..], &target, &loads].concat());
        run.await_phase("measuring");
        server.process.signal(Signal::SIGSTOP);
        run.await_phase("cleaning up");
        server.process.signal(Signal::SIGCONT);
        let run = run.finish();
        assert!(run.outcome() == (Some(1), "fail") && run.screen.contains("abort.latency is 2s"));
        assert_eq!(printed(&["config", "list", "--server", target[1]]), "");
    }
    for refusing in ["cluster.settings.session.max_connections=20", "cluster.settings.session.max_listens=1"]
    {
        let run = Run::start(SMALL, &[&long[..], &["--set", refusing, "--set", "abort.errors=5"]].concat())
            .finish();
        assert!(run.code == Some(1) && run.screen.contains("abort.errors is 5"));
    }
}

#[test]
fn a_write_that_may_still_land_keeps_the_run_findable() {
    let server = Server::start(&[]);
    let target = server.address.to_string();
    let mut run =
        Run::start(SMALL, &["--target", &target, "--set", "duration=10min", "--set", "abort.latency=1s"]);
    run.await_phase("measuring");
    server.process.signal(Signal::SIGSTOP);
    run.await_phase("cleaning up");
    std::thread::sleep(std::time::Duration::from_secs(4));
    server.process.signal(Signal::SIGCONT);
    let run = run.finish();
    let group = run.at("group").as_str().unwrap();
    assert!(run.screen.contains(&format!("`confstorm clean {group}`")));
    assert!(printed(&["clean", "--target", &target, group]).contains("removed"));
    assert_eq!(printed(&["config", "list", "--server", &target]), "");
}

#[test]
fn clean_removes_all_that_a_killed_run_left_and_nothing_else() {
    let server = Server::start(&[]);
    let target = server.address.to_string();
    let config = |arguments: &[&str]| printed(&[&["config", "--server", &target], arguments].concat());
    config(&["publish", "footprint.json", "-g", "confstorm-mine", "--content", "not a run's"]);
    let steps =
        "rollouts.r={configs='app',steps=[{do='beta',clients='few'},{do='tag',tag='blue'},{do='delete'}]}";
    let sets =
        ["duration=10min", "configs.app={}", "clients.few={count=1,configs='app',ips='192.0.2.1'}", steps];
    let mut run = Run::start(
        SMALL,
        &[&["--target", &target][..], sets.map(|set| ["--set", set]).as_flattened()].concat(),
    );
    run.await_phase("measuring");
    while !config(&["list", "set0-*"]).is_empty() {}
    drop(run);

    let clean =
        |groups: &[&str]| outcome_of(confstorm().args(["clean", "--target", &target]).args(groups), b"");
    let listed = String::from_utf8(clean(&[]).1).unwrap();
    assert!(listed.lines().count() == 1 && listed.ends_with("3 keys\n"), "{listed}");
    let group = listed.split('\t').next().unwrap();
    let leftovers = || {
        [["--ip", "192.0.2.1"], ["--tag", "blue"]].map(|reader| {
            !config(&[&["get", "set0-0.properties", "-g", group][..], &reader].concat()).is_empty()
        })
    };
    assert_eq!(leftovers(), [true; 2]);
    assert_eq!([clean(&["confstorm-mine"]).0, clean(&[group]).0], [1, 0]);
    assert_eq!(
        (leftovers(), config(&["list"])),
        ([false; 2], "confstorm-mine\tfootprint.json\tjson\n".to_owned())
    );
}
