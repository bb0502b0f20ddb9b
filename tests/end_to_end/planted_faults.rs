//! The harness is given faults whose answers are known, and must report them.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::harness::SMALL;
use crate::support::process::{Finished, Process, Run, Server};
use crate::support::proxy::{Fault, Proxy};

fn freeze_for_two_seconds(process: &Process) {
    process.signal(Signal::SIGSTOP);
    sleep(Duration::from_secs(2));
    process.signal(Signal::SIGCONT);
}

fn run_through(fault: Fault) -> Finished {
    let server = Server::start(&[]);
    let proxy = Proxy::start(server.grpc(), fault);
    Run::start(SMALL, &["--target", &proxy.target, "--set", "drain=2s"]).finish()
}

const GATED: [&str; 4] = ["--set", "duration=3s", "--set", "thresholds.push.latency_ms.p90=<1000"];

#[test]
fn a_stall_is_in_the_latency_of_every_publish_planned_during_it() {
    let server = Server::start(&[]);
    let mut run = Run::start(SMALL, &[&GATED[..], &["--target", &server.address.to_string()]].concat());
    run.await_phase("measuring");
    sleep(Duration::from_millis(300));
    freeze_for_two_seconds(&server.process);
    let run = run.finish();
    assert_eq!(run.outcome(), (Some(1), "fail"));
    assert_eq!((run.number("publish.acked"), run.number("push.undelivered")), (30.0, 0.0));
    // Twenty of the thirty publishes wait for the end of the stall: at least 1,900, 1,800, ... 0 ms. A
    // closed loop would have timed only two of them.
    for latency in ["push.latency_ms", "push.last_client_ms", "publish.latency_ms"] {
        for (figure, least) in [("max", 1900.0), ("p90", 1600.0), ("p50", 400.0), ("mean", 633.0)] {
            let measured = run.number(&format!("{latency}.{figure}"));
            assert!((least..least + 1000.0).contains(&measured), "{latency}.{figure} is {measured}");
        }
    }
    assert!(run.number("publish.key_wait_ms.max") > 1500.0);
}

#[test]
fn the_same_stall_in_the_generator_is_invalid() {
    let mut run = Run::start(SMALL, &GATED);
    run.await_phase("measuring");
    sleep(Duration::from_millis(300));
    freeze_for_two_seconds(&run.process);
    let run = run.finish();
    assert_eq!(run.outcome(), (Some(4), "invalid"));
    assert!(run.number("generator.lag_ms.max") > 1800.0 && run.number("generator.loop_lag_ms.max") > 1900.0);
}

#[test]
fn a_load_that_the_generator_cannot_offer_is_invalid() {
    let scenario = "warmup = '0s'\nduration = '1s'\ndrain = '200ms'\nconfigs.hot = {}\nreaders.flood = { configs = 'hot', rate = 1000000 }";
    let run = Run::start(scenario, &[]).finish();
    assert_eq!(run.outcome(), (Some(4), "invalid"));
    assert!(run.number("read.planned") == 1e6 && run.number("read.unsent") > 0.0);
}

#[test]
fn clients_that_are_never_notified_are_exactly_that_many_undelivered_pairs() {
    let run = run_through(Fault::NeverNotify(3));
    assert_eq!(run.outcome(), (Some(1), "fail"));
    assert_eq!((run.number("push.undelivered"), run.number("checks.stale_at_end")), (3.0 * 20.0, 3.0 * 2.0));
    assert_eq!(*run.at("push.latency_ms.censored"), serde_json::json!(["p99", "p999", "max", "mean"]));
    assert!(run.at("merge.stages").is_null() && run.at("server.cpu_ms").is_null());
}

#[test]
fn a_lost_write_fails_the_run() {
    let run = run_through(Fault::LoseWrite(10));
    assert_eq!(run.outcome(), (Some(1), "fail"));
    assert_eq!((run.number("checks.lost_writes"), run.number("push.undelivered")), (2.0, 60.0));
}

#[test]
fn a_refusal_inside_a_grpc_ok_is_a_failure() {
    let run = run_through(Fault::RefuseWrite(4));
    assert_eq!(run.outcome(), (Some(1), "fail"));
    assert_eq!(
        ["publish.acked", "publish.failed", "push.excluded"].map(|path| run.number(path)),
        [18.0, 2.0, 60.0]
    );
    assert_eq!(
        run.result["reasons"],
        serde_json::json!(["2 publishes failed (first error: error 403: denied)"])
    );
}

#[test]
fn damaged_content_is_invented() {
    let run = run_through(Fault::DamageWrite(10));
    assert_eq!(run.outcome(), (Some(1), "fail"));
    // Each client's two keys, and the node's.
    assert_eq!(run.number("checks.invented"), 62.0);
}

#[test]
fn a_server_that_dies_fails_the_run() {
    let server = Server::start(&[]);
    let mut run = Run::start(SMALL, &["--target", &server.address.to_string(), "--set", "drain=500ms"]);
    run.await_phase("measuring");
    server.process.signal(Signal::SIGKILL);
    let run = run.finish();
    assert_eq!(run.outcome(), (Some(1), "fail"));
    assert!(run.number("publish.failed") > 10.0 && run.number("checks.stale_nodes") == 1.0);
}
