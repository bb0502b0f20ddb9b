//! Runs that break real nodes and links.

use nix::sys::signal::Signal;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::fleets::sets;
use crate::harness::{SMALL, printed};
use crate::support::database::Database;
use crate::support::process::{Finished, Run, Server};

const THREE_NODES: &str = r#"
warmup = "0s"
duration = "4s"
cluster.nodes = 3
configs.hot = { count = 5 }
clients.apps = { count = 30, configs = "hot", listens = 2 }
publishers.storm = { configs = "hot", rate = 40 }
"#;

/// With no database, the nodes share the run's own file.
fn run(database: Option<&Database>, scenario: &str, overrides: &[&str]) -> Finished {
    let url = database.map_or("", |database| &database.url);
    let run = Run::start_with(&[("CONFSTORM_DATABASE", url)], scenario, &sets(overrides)).finish();
    assert_eq!(
        (run.outcome(), run.number("checks.deaf"), run.number("checks.rollbacks")),
        ((Some(0), "pass"), 0.0, 0.0)
    );
    run
}

fn on_both_stores(check: impl Fn(Option<&Database>)) {
    check(None);
    Database::mysql().iter().for_each(|database| check(Some(database)));
}

/// `CONFSTORM_TEST_KILLS=100` makes it a soak.
#[test]
fn kills_at_random_moments_lose_no_write_and_all_end_on_one_value() {
    let kills: u32 = std::env::var("CONFSTORM_TEST_KILLS").map_or(8, |kills| kills.parse().unwrap());
    let mut rng = ChaCha8Rng::seed_from_u64(kills.into());
    let mut kill = |turn| {
        let (node, at, length) =
            (rng.random_range(0..3), 700 * turn + rng.random_range(0..400), rng.random_range(0..300));
        format!("faults.kill{turn}={{kind='kill',node={node},at='{at}ms',for='{length}ms'}}")
    };
    // Each key is written once, so no later write can cover up a lost one.
    let ledger =
        [format!("configs.once.count={}", kills * 140), "publishers.once={configs='once',rate=200}".into()];
    let overrides: Vec<_> =
        (0..kills).map(&mut kill).chain(ledger).chain([format!("duration={}ms", 700 * kills)]).collect();
    on_both_stores(|database| {
        let run = run(database, THREE_NODES, &overrides.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(run.at("faults").as_object().unwrap().len(), kills as usize);
        assert!(
            run.number("publish.acked") > run.number("publish.planned") / 2.0
                && run.number("retry.reconnects") >= 10.0
        );
    });
}

#[test]
fn a_node_that_stays_dead_costs_exactly_its_clients_and_its_counters_are_kept() {
    let run = run(
        None,
        THREE_NODES,
        &["faults.crash={kind='kill',node=1,at='2s'}", "thresholds.faults.crash.current_ms.max=<3s"],
    );
    assert_eq!(
        (run.at("faults.crash.spread_before"), &run.at("clients.spread")[1]),
        (&json!([10, 10, 10]), &json!(0))
    );
    assert_eq!(
        ["cut_off", "notice_ms.count", "current_ms.count"]
            .map(|path| run.number(&format!("faults.crash.{path}"))),
        [10.0; 3]
    );
    let parts = ["before", "during"].map(|part| run.number(&format!("faults.crash.push_{part}_ms.count")));
    assert_eq!(
        (parts[0] + parts[1], run.at("faults.crash.healed_s").is_null()),
        (run.number("push.latency_ms.count"), true)
    );
    let timeline = run.at("timeline").as_array().unwrap();
    let total = |field: &str| timeline.iter().map(|second| second[field].as_f64().unwrap()).sum::<f64>();
    assert_eq!([total("published"), total("reconnects")], [run.number("publish.acked"), 10.0]);
    // Each commit is announced to two peers.
    assert!(
        run.number("merge.stages.sync.submitted") > run.number("publish.acked")
            && run.number("retry.stages.sync.retries") > 0.0
    );
    assert_eq!(run.at("retry.sync_gaps")[0]["configured_ms"], 500);
}

#[test]
fn a_rolling_upgrade_fails_no_write() {
    let marker = tempfile::tempdir().unwrap();
    let upgraded = format!(
        "['sh','-c','touch {}/{{node}}; exec \"$0\" serve --port {{port}} --data-dir {{data_dir}}','{}']",
        marker.path().display(),
        env!("CARGO_BIN_EXE_confstorm")
    );
    let restarts = [0, 1, 2].map(|node| {
        format!(
            "faults.node{node}={{kind='restart',node={node},at='{}ms',command={upgraded}}}",
            500 + 2500 * node
        )
    });
    let run = run(None, THREE_NODES, &[&restarts[0], &restarts[1], &restarts[2], "duration=7s"]);
    assert_eq!((run.number("publish.acked"), marker.path().read_dir().unwrap().count()), (280.0, 3));
    assert!(run.number("faults.node0.boot_ms") > 0.0 && run.number("faults.node0.cut_off") == 10.0);
}

#[test]
fn a_node_that_is_cut_off_or_frozen_catches_up_unaided() {
    on_both_stores(|database| {
        let split = run(
            database,
            THREE_NODES,
            &[
                "faults.split={kind='partition',node=2,at='1s',for='2s'}",
                "publishers.storm.node=0",
                "cluster.settings.cluster.rebalance_rate=0",
            ],
        );
        // It lives on its poll.
        assert!(
            (500.0..3000.0).contains(&split.number("faults.split.push_during_ms.max"))
                && split.number("retry.reconnects") == 0.0
        );
        let one_way = run(
            database,
            THREE_NODES,
            &[
                "faults.split={kind='partition',direction='out',node=2,at='1s',for='2s'}",
                "publishers.storm.node=0",
            ],
        );
        // The syncs go the other way.
        assert_eq!(one_way.number("retry.stages.sync.retries"), 0.0);
        assert!(split.number("retry.stages.sync.retries") > 0.0);
        let frozen = run(
            database,
            THREE_NODES,
            &["faults.freeze={kind='pause',node=2,at='1s',for='2s'}", "publishers.storm.node=0"],
        );
        assert!(
            frozen.number("push.latency_ms.max") > 1500.0 && frozen.number("publish.latency_ms.max") < 1500.0
        );
    });
}

#[test]
fn a_node_that_has_lost_the_database_takes_no_client_back_in_time() {
    let Some(database) = Database::mysql() else { return };
    let overrides = [
        "faults.alone={kind='database-down',node=1,at='500ms',for='3s'}",
        "publishers.storm.node=0",
        "clients.apps.reconnects_every=500ms",
    ];
    let run = run(Some(&database), THREE_NODES, &overrides);
    assert!(run.number("retry.reconnects") > 100.0 && run.number("checks.rollbacks") == 0.0);
}

#[test]
fn reads_survive_the_built_in_database_outage() {
    let Some(database) = Database::mysql() else { return };
    let shorter = [
        "warmup=0s",
        "duration=5s",
        "clients.apps.count=30",
        "faults.outage={kind='database-down',at='1s',for='3s'}",
        "faults.crash.at=2s",
        "faults.crash.for=500ms",
    ];
    let run = run(Some(&database), &printed(&["scenarios", "database-outage"]), &shorter);
    assert!(run.number("publish.failed") >= 20.0 && run.number("read.acked") >= 990.0);
    assert!(run.number("publish.latency_ms.max") < 2000.0);
}

#[test]
fn a_reset_is_noticed_at_once_and_a_silent_link_only_by_health_checks() {
    let server = Server::start(&[]);
    let faults = [
        "faults.reset={kind='disconnect',at='500ms'}",
        "faults.silence={kind='disconnect',at='1500ms',silent=true}",
    ];
    let overrides = sets(&[faults[0], faults[1], "clients.apps.health_check=100ms", "drain=30s"]);
    let run =
        Run::start(SMALL, &[&["--target", &server.address.to_string()][..], &overrides].concat()).finish();
    assert_eq!(
        (run.outcome(), run.number("faults.reset.cut_off"), run.number("faults.silence.cut_off")),
        ((Some(0), "pass"), 30.0, 30.0)
    );
    // Four health checks of 3 s each.
    assert!(
        run.number("faults.reset.notice_ms.max") < 1000.0
            && run.number("faults.silence.notice_ms.p50") > 11_000.0
    );
    assert!(run.number("push.cause.reconnect") >= 60.0);
}

#[test]
fn clients_that_are_deaf_after_a_fault_fail_the_run_though_they_look_current() {
    // The Rust SDK does not listen again until its resync.
    let overrides =
        ["clients.apps.sdk=rust", "publishers={}", "faults.reset={kind='disconnect',at='1s'}", "drain=100ms"];
    let run = Run::start(SMALL, &sets(&overrides)).finish();
    assert_eq!(
        (run.code, run.number("checks.stale_at_end"), run.number("checks.deaf")),
        (Some(1), 0.0, 60.0)
    );
}

#[test]
fn any_server_can_be_the_command_and_one_that_loses_its_data_fails() {
    let forgetful = format!(
        "cluster.command=['sh','-c','exec \"$0\" serve --port {{port}} --data-dir {{data_dir}}/$$','{}']",
        env!("CARGO_BIN_EXE_confstorm")
    );
    let run = Run::start(
        SMALL,
        &sets(&[
            &forgetful,
            "publishers={}",
            "faults.crash={kind='kill',node=0,at='1s',for='0s'}",
            "drain=1s",
        ]),
    )
    .finish();
    assert_eq!((run.code, run.number("checks.lost_writes")), (Some(1), 2.0));
    let run = Run::start(SMALL, &["--set", "cluster.command=['false']"]).finish();
    assert!(run.code == Some(5) && run.screen.contains("node 0 did not start"));
}

#[test]
fn an_exec_is_healed_even_after_ctrl_c_and_one_that_fails_ends_the_run() {
    let marker = tempfile::tempdir().unwrap();
    let file = marker.path().join("broken");
    let fault = format!(
        "faults.mine={{kind='exec',at='0s',command=['touch','{0}'],heal=['rm','{0}']}}",
        file.display()
    );
    let run = Run::start(SMALL, &sets(&[&fault, "duration=10min"]));
    while !file.exists() {
        std::thread::yield_now();
    }
    run.process.signal(Signal::SIGINT);
    assert_eq!((run.finish().code, file.exists()), (Some(130), false));
    let run = Run::start(SMALL, &["--set", "faults.mine={kind='exec',at='0s',command=['false']}"]).finish();
    assert!(run.code == Some(5) && run.screen.contains("the fault mine could not be carried out"));
}

#[test]
fn mute_and_stalled_clients_cost_the_others_no_time_and_the_server_no_memory() {
    on_both_stores(|database| {
        let [calm, troubled] = [0, 1].map(|count| {
            let fleets = ["mute", "not-reading", "slow", "restless"]
                .map(|name| format!("clients.{name}.count={count}"));
            let fixed = [
                "warmup=0s",
                "duration=4s",
                "cluster.nodes=2",
                "configs.hot.count=5",
                "clients.healthy.count=18",
                "thresholds={}",
            ];
            let overrides: Vec<_> = fleets.iter().map(String::as_str).chain(fixed).collect();
            let variables = [("CONFSTORM_DATABASE", database.map_or("", |database| &database.url))];
            Run::start_with(&variables, &printed(&["scenarios", "slow-clients"]), &sets(&overrides)).finish()
        });
        assert_eq!((troubled.outcome(), troubled.number("push.expected")), ((Some(0), "pass"), 18.0 * 400.0));
        // The changes for two clients were merged, and did not pile up.
        assert!(
            troubled.number("merge.stages.push.merged") > 500.0 && troubled.number("retry.reconnects") >= 1.0
        );
        // Far under the 3 s that a wait for a mute client would take.
        assert!(troubled.number("push.latency_ms.p50") < calm.number("push.latency_ms.p50") + 300.0);
        assert!(troubled.number("server.peak_kib") < calm.number("server.peak_kib") * 1.25);
    });
}

#[test]
fn merge_policy_shows_what_the_tick_costs_and_saves_beside_our_policy() {
    let overrides =
        ["warmup=0s", "duration=2s", "clients.confstorm-policy.count=5", "clients.nacos-policy.count=5"];
    let slow_tick = printed(&["scenarios", "merge-policy"]).replace("\"100ms\"", "\"1s\"");
    let run = Run::start(&slow_tick, &sets(&overrides)).finish();
    let both =
        |path: &str| ["confstorm", "nacos"].map(|fleet| run.number(&format!("fleets.{fleet}-policy.{path}")));
    let (latency, notifications) = (both("push_latency_ms.p90"), both("notifications"));
    assert!(run.code == Some(0) && latency[0] < latency[1] && notifications[0] > notifications[1]);
    assert_eq!(both("push_latency_ms.count").iter().sum::<f64>(), run.number("push.expected"));
}

#[test]
fn a_crash_is_not_hidden_by_a_later_restart_and_a_partition_that_cuts_nothing_is_an_error() {
    let command = |script: &str| {
        format!(
            "cluster.command=['sh','-c','{script} serve --port {{port}} --data-dir {{data_dir}}','{}']",
            env!("CARGO_BIN_EXE_confstorm")
        )
    };
    let short_lived = command("test -e {data_dir}/lock || set -- timeout 3; exec \"$@\" \"$0\"");
    let overrides =
        [&*short_lived, "publishers={}", "duration=5s", "faults.again={kind='restart',node=0,at='4s'}"];
    let run = Run::start(SMALL, &sets(&overrides)).finish();
    assert!(run.code == Some(1) && run.screen.contains("node 0 of the server ended by itself"));
    let loner = command("CONFSTORM_PEERS= exec \"$0\"");
    let run = Run::start(
        THREE_NODES,
        &sets(&[&loner, "faults.split={kind='partition',node=0,at='0s',for='100ms'}"]),
    )
    .finish();
    assert!(run.code == Some(5) && run.screen.contains("it cut nothing"));
}

#[test]
fn long_polling_clients_are_cut_off_once_and_for_as_long_as_the_fault_lasts() {
    let overrides =
        ["clients.apps.sdk=node", "faults.away={kind='disconnect',at='500ms',for='1s'}", "abort.errors=0"];
    let run = run(None, SMALL, &overrides);
    assert!(
        run.number("faults.away.cut_off") == 30.0 && run.number("faults.away.reconnect_ms.p50") >= 1000.0
    );
}

#[test]
fn ctrl_c_during_a_database_outage_still_removes_the_keys() {
    let Some(database) = Database::mysql() else { return };
    let overrides = sets(&["duration=10min", "faults.outage={kind='database-down',at='0s'}"]);
    let mut run = Run::start_with(&[("CONFSTORM_DATABASE", &database.url)], THREE_NODES, &overrides);
    run.await_phase("measuring");
    std::thread::sleep(std::time::Duration::from_millis(500));
    run.process.signal(Signal::SIGINT);
    assert_eq!(run.finish().code, Some(130));
    let server = Server::start_with(|command| command.env("CONFSTORM_DATABASE", &database.url));
    assert_eq!(printed(&["config", "list", "-s", &server.address.to_string()]), "");
}
