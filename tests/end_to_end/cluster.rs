//! What must hold for nodes that share a database, on real processes and on both stores.

use std::time::{Duration, Instant};

use confstorm_client::{ConfigClient, Error, Login, Options};
use confstorm_loadgen::live::Gate;
use confstorm_loadgen::scenario::Cut;
use futures_util::future::try_join_all;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::sdk::{next, text};
use crate::support::cluster::Cluster;
use crate::support::database::Database;
use crate::support::eventually;
use crate::support::grpc::{Calls, PATIENCE};
use crate::support::process::{Server, confstorm, outcome_of};

/// Only a sync can bring a change in the time of a test.
const NO_POLL: &str = "load.poll=1h";
const NO_SYNC: &str = "peers=[]";

#[tokio::test]
async fn a_sync_brings_writes_and_grants_to_every_node_and_listeners_are_listed_across_them() {
    for database in Database::both() {
        let cluster = Cluster::start(&database.url, 3, &[NO_POLL, "auth.enabled=true"]).await;
        let client = |node: usize, user: &str| {
            let mut options = cluster.nodes[node].options();
            options.login = Some(Login { user: user.into(), password: "pw".into() });
            ConfigClient::new(options).unwrap()
        };
        let admin = async |method: &str, path: &str, query| {
            let request = json!({"method": method, "path": path, "query": query, "headers": {"Authorization": "Basic bmFjb3M6cHc="}});
            cluster.nodes[0].http().send(&request, None).await
        };
        admin("POST", "/nacos/v1/auth/users", json!({"username": "app", "password": "pw"})).await;
        admin("POST", "/nacos/v1/auth/roles", json!({"username": "app", "role": "r"})).await;
        let app = client(2, "app");
        assert!(matches!(app.get("k", "G").await, Err(Error::Denied(_))));
        admin("POST", "/nacos/v1/auth/permissions", json!({"role": "r", "resource": ":G:*", "action": "r"}))
            .await;
        eventually(async || app.get("k", "G").await.is_ok()).await;

        let mut watch = app.watch("k", "G").await.unwrap();
        for node in [0, 1] {
            client(node, "nacos").publish("k", "G", &node.to_string()).await.unwrap();
            assert_eq!(next(&mut watch).await, text(&node.to_string()));
        }
        let listeners =
            admin("GET", "/nacos/v1/cs/configs/listener", json!({"dataId": "k", "group": "G"})).await;
        assert!(listeners.json()["lisentersGroupkeyStatus"].get("127.0.0.1").is_some());
        // Not even the admin is a peer.
        assert_eq!(admin("POST", "/confstorm/v1/peer/sync", json!({})).await.status, 403);
    }
}

#[tokio::test]
async fn changes_to_accounts_and_loads_do_not_wait_for_each_other_for_ever() {
    let database = Database::sqlite();
    let cluster = Cluster::start(&database.url, 1, &["load.poll=1ms"]).await;
    for turn in 0..100 {
        let request = json!({"method": "POST", "path": "/nacos/v1/auth/permissions", "form": {"role": "r", "resource": format!("n{turn}:*:*"), "action": "r"}});
        assert_eq!(
            tokio::time::timeout(PATIENCE, cluster.nodes[0].http().send(&request, None))
                .await
                .unwrap()
                .status,
            200
        );
    }
}

#[tokio::test]
async fn a_sync_that_is_never_sent_costs_about_the_poll_period() {
    for database in Database::both() {
        let mut cluster = Cluster::start(&database.url, 2, &[NO_SYNC]).await;
        let mut watch = cluster.nodes[1].client().watch("k", "G").await.unwrap();
        cluster.nodes[0].http().publish("k", "1").await;
        cluster.kill(0);
        let killed = Instant::now();
        assert_eq!(next(&mut watch).await, text("1"));
        assert!(killed.elapsed() < Duration::from_secs(3));
    }
}

#[tokio::test]
async fn a_new_connection_never_finds_a_node_behind_and_a_starting_node_has_every_key() {
    for database in Database::both() {
        let mut cluster = Cluster::start(&database.url, 2, &[NO_SYNC, NO_POLL, "load.catch_up=10s"]).await;
        for turn in 0..20 {
            let (from, to, value) =
                (&cluster.nodes[turn % 2], &cluster.nodes[1 - turn % 2], turn.to_string());
            from.http().publish("k", &value).await;
            match turn % 4 {
                0 | 1 => assert_eq!(to.http().read("k").await.text(), value),
                _ => assert_eq!(to.client().get("k", "G").await.unwrap().unwrap().content(), value),
            }
        }
        let reader = cluster.nodes[1].client();
        let reading = tokio::spawn(async move { while !matches!(reader.get("k", "G").await, Ok(None)) {} });
        for _ in 0..3 {
            cluster.restart(1);
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        assert!(!reading.is_finished(), "a live key was called absent");
        reading.abort();
    }
}

#[tokio::test]
async fn a_dead_member_is_seen_down_its_syncs_back_off_and_clients_are_sent_to_it_when_it_returns() {
    let database = Database::sqlite();
    let mut cluster = Cluster::start(&database.url, 2, &[]).await;
    cluster.kill(1);
    let list = cluster.nodes.iter().map(|node| node.address.to_string()).collect::<Vec<_>>().join(",");
    let clients: Vec<_> = (0..40).map(|_| ConfigClient::new(Options::new(&list).unwrap()).unwrap()).collect();
    try_join_all(clients.iter().map(|client| client.publish("k", "G", "x"))).await.unwrap();
    eventually(async || {
        cluster.conditions(0).await == ["UP", "DOWN"]
            && cluster.nodes[0].stats()["sync_gaps"][1]["count"] == 1
    })
    .await;
    let measured =
        |retry: usize| cluster.nodes[0].stats()["sync_gaps"][retry]["measured_ms"].as_u64().unwrap();
    assert!((500..1500).contains(&measured(0)) && (1500..4500).contains(&measured(1)));

    cluster.restart(1);
    eventually(async || cluster.nodes.iter().all(|node| node.stats()["connections"] == 20)).await;
    assert_eq!(cluster.nodes[0].stats()["stages"]["sync"]["pending"], 0);
}

#[tokio::test]
async fn a_stopping_node_is_unready_and_sends_its_clients_to_a_peer_while_it_still_serves_them() {
    let database = Database::sqlite();
    let cluster = Cluster::start(&database.url, 2, &[]).await;
    let (grpc, mut stream) = Calls::register(cluster.nodes[0].grpc()).await;
    cluster.nodes[0].process.signal(Signal::SIGTERM);
    let (name, reset) = stream.next().await.unwrap();
    assert_eq!(
        (name.as_str(), &reset["serverPort"]),
        ("ConnectResetRequest", &json!(cluster.nodes[1].address.port().to_string()))
    );
    assert!(cluster.nodes[0].get("/nacos/v1/console/health/readiness").0.contains("500"));
    assert_eq!(grpc.publish("k", "x").await["resultCode"], 200);
}

#[tokio::test]
async fn a_frozen_node_holds_up_the_writes_of_others_for_seconds_at_most_on_mysql() {
    let Some(database) = Database::mysql() else { return };
    let cluster = Cluster::start(&database.url, 2, &[]).await;
    let (busy, mut longest) = (cluster.nodes[0].client(), Duration::ZERO);
    let storm = |writer: usize| {
        let busy = busy.clone();
        async move {
            loop {
                let _ = busy.publish(&format!("k{writer}"), "G", "x").await;
            }
        }
    };
    let _storm: tokio::task::JoinSet<()> = (0..64).map(storm).collect();
    // Until it has once been caught holding the lock.
    eventually(async || {
        tokio::time::sleep(Duration::from_millis(200)).await;
        cluster.nodes[0].process.signal(Signal::SIGSTOP);
        let frozen = Instant::now();
        assert_eq!(cluster.nodes[1].http().publish("other", "x").await.text(), "true");
        longest = longest.max(frozen.elapsed());
        cluster.nodes[0].process.signal(Signal::SIGCONT);
        longest > Duration::from_secs(1)
    })
    .await;
    assert!(longest < Duration::from_secs(5));
    eventually(async || busy.publish("after", "G", "x").await.is_ok()).await;
}

#[tokio::test]
async fn after_a_restore_from_a_backup_listeners_get_what_the_backup_holds() {
    for database in Database::both() {
        let cluster = Cluster::start(&database.url, 1, &[]).await;
        for value in ["backed up", "lost"] {
            cluster.nodes[0].http().publish("k", value).await;
        }
        let mut watch = cluster.nodes[0].client().watch("k", "G").await.unwrap();
        database.execute("BEGIN; UPDATE config SET revision = 1, writes = 1; DELETE FROM version WHERE revision = 2; UPDATE head SET revision = 1; COMMIT");
        assert_eq!(next(&mut watch).await, text("backed up"));
    }
}

fn health(node: &Server) -> (bool, String) {
    (node.get("/nacos/v1/console/health/readiness").0.contains("200"), node.get("/nacos/v1/cs/health").1)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn with_the_database_down_reads_go_on_also_after_a_restart_and_recovery_needs_nobody() {
    let Some(database) = Database::mysql() else { return };
    let gate = Gate::default();
    let mut cluster = Cluster::start(&gate.in_front_of_database(&database.url).await.unwrap(), 1, &[]).await;
    let direct = Cluster::start(&database.url, 1, &[]).await;
    for key in ["kept", "changed", "deleted"] {
        cluster.nodes[0].http().publish(key, "1").await;
    }
    let client = cluster.nodes[0].client();
    let (mut changed, mut deleted) =
        (client.watch("changed", "G").await.unwrap(), client.watch("deleted", "G").await.unwrap());
    eventually(async || cluster.nodes[0].stats()["stages"]["dump"]["pending"] == 0).await;

    gate.close(Cut::Reset);
    eventually(async || health(&cluster.nodes[0]).1.starts_with("WARN:")).await;
    direct.nodes[0].http().publish("changed", "2").await;
    direct.nodes[0].client().remove("deleted", "G").await.unwrap();
    for restarted in [false, true] {
        let http = cluster.nodes[0].http();
        assert_eq!((http.read("kept").await.text(), http.publish("kept", "2").await.status), ("1", 503));
        assert_eq!(
            (http.read("unknown").await.status, health(&cluster.nodes[0]).0),
            (if restarted { 503 } else { 404 }, true)
        );
        cluster.restart(0);
    }
    let (grpc, _stream) = Calls::register(cluster.nodes[0].grpc()).await;
    assert!(cluster.nodes[0].client().export(None).await.is_err(), "a backup that may lack keys");
    assert_eq!(grpc.query("unknown").await["errorCode"], 503);
    let held = json!([{"dataId": "kept", "group": "G", "md5": ""}, {"dataId": "changed", "group": "G", "md5": "c81e728d9d4c2f636f067f89cc14862c"}]);
    let reported = grpc.call("ConfigBatchListenRequest", json!({"configListenContexts": held})).await;
    assert_eq!(
        reported["changedConfigs"],
        json!([{"dataId": "kept", "group": "G"}]),
        "no client is taken back in time"
    );

    gate.open();
    assert_eq!([next(&mut changed).await, next(&mut deleted).await], [text("2"), Ok(None)]);
    eventually(async || {
        health(&cluster.nodes[0]).1 == "UP" && client.publish("kept", "G", "3").await.is_ok()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_torn_or_missing_dump_is_never_served_and_is_made_anew() {
    let Some(database) = Database::mysql() else { return };
    let gate = Gate::default();
    let mut cluster = Cluster::start(&gate.in_front_of_database(&database.url).await.unwrap(), 1, &[]).await;
    cluster.nodes[0].http().publish("k", "the original").await;
    let dump = cluster.nodes[0].directory.path().join("dump.db");
    type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;
    let damages: [Damage; 4] = [
        |_| None,
        |bytes| Some(bytes[..bytes.len() / 2].into()),
        |bytes| {
            Some(
                bytes
                    .windows(8)
                    .enumerate()
                    .map(|(at, word)| if word == b"original" { b'O' } else { bytes[at] })
                    .chain(bytes[bytes.len() - 7..].iter().copied())
                    .collect(),
            )
        },
        Some,
    ];
    for (damage, is_intact) in damages.into_iter().zip([false, false, false, true]) {
        cluster.nodes[0].process.signal(Signal::SIGTERM);
        cluster.nodes[0].process.0.wait().unwrap();
        damage(std::fs::read(&dump).unwrap())
            .map_or_else(|| std::fs::remove_file(&dump), |bytes| std::fs::write(&dump, bytes))
            .unwrap();
        gate.close(Cut::Reset);
        cluster.restart(0);
        assert_eq!(health(&cluster.nodes[0]).0, is_intact);
        assert_eq!(cluster.nodes[0].http().read("k").await.status, if is_intact { 200 } else { 503 });
        assert_eq!(cluster.nodes[0].client().get("k", "G").await.is_ok(), is_intact);
        gate.open();
        eventually(async || health(&cluster.nodes[0]).1 == "UP").await;
        assert_eq!(cluster.nodes[0].http().read("k").await.text(), "the original");
    }
}

#[test]
fn a_cluster_that_is_set_up_wrongly_says_so_and_shows_no_password() {
    let directory = tempfile::tempdir().unwrap();
    let wrong_user = Database::mysql()
        .map(|database| format!("mysql://nobody:s3cret@{}", database.url.rsplit_once('@').unwrap().1));
    let cases = [
        (vec!["--peers", "127.0.0.1:1"], "--database"),
        (vec!["--database", "mysql://me:s3cret@127.0.0.1:1"], "database's name"),
        (vec!["--set", "database=postgres://me:s3cret@127.0.0.1:1/db"], "no database's URL"),
    ];
    for (arguments, cause) in cases
        .into_iter()
        .chain(wrong_user.as_deref().map(|url| (vec!["--database", url], "refused the login")))
    {
        let mut serve = confstorm();
        let (code, _, error) = outcome_of(
            serve
                .args(["serve", "--port", "0", "--stop-with-stdin", "--data-dir"])
                .arg(directory.path())
                .args(arguments),
            b"",
        );
        assert!(code != 0 && error.contains(cause) && !error.contains("s3cret"), "{error}");
    }
}
