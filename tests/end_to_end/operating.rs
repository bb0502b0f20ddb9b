//! Settings from their four sources, and Prometheus metrics.

use std::collections::BTreeMap;

use serde_json::json;

use crate::support::eventually;
use crate::support::grpc::Calls;
use crate::support::process::{Server, confstorm, outcome_of};

#[tokio::test]
async fn the_environment_overrides_the_file_and_set_overrides_the_environment() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("settings.toml");
    let example = outcome_of(confstorm().args(["serve", "--example-config"]), b"").1;
    std::fs::write(
        &file,
        String::from_utf8(example).unwrap().replace("max_listens = 100000", "max_listens = 1"),
    )
    .unwrap();
    for (variable, sets, limit) in
        [("", &[][..], 1), ("2", &[], 2), ("2", &["--set", "session.max_listens=3"], 3)]
    {
        let server = Server::start_with(|command| {
            let command =
                command.arg("--config").arg(&file).args(sets).env("CONFSTORM_SESSION_MAX_LISTENS", variable);
            command
                .env("CONFSTORM_HTTP_ALLOWED_HOSTS", "a.example.com, b.example.com")
                .env("CONFSTORM_PUSH_MERGE", "False")
        });
        let records: String = (0..4).map(|key| format!("k{key}\u{2}G\u{2}\u{1}")).collect();
        assert!(server.http().poll(&records).await.text().contains(&format!("at most {limit} keys")));
        let request =
            json!({"method": "GET", "path": "/confstorm/v1/stats", "headers": {"Host": "b.example.com"}});
        assert_eq!(server.http().send(&request, None).await.status, 200);
    }
}

#[test]
fn a_wrong_variable_is_named_and_one_from_kubernetes_is_ignored() {
    let directory = tempfile::tempdir().unwrap();
    let serve = |name, value| {
        outcome_of(
            confstorm()
                .args(["serve", "--port", "0", "--stop-with-stdin", "--data-dir"])
                .arg(directory.path())
                .env(name, value),
            b"",
        )
    };
    let (code, _, error) = serve("CONFSTORM_PUSH_TIMEOUT", "soon");
    assert!(code == 2 && error.starts_with("error: CONFSTORM_PUSH_TIMEOUT: push.timeout"), "{error}");
    assert!(serve("CONFSTORM_AUTH_ENABLE", "true").2.contains("did you mean CONFSTORM_AUTH_ENABLED?"));
    for (name, value) in [
        ("CONFSTORM_PORT", "tcp://192.0.2.1:8848"),
        ("CONFSTORM_SERVICE_PORT", "8848"),
        ("CONFSTORM_SERVER", "a:1"),
    ] {
        let (code, _, log) = serve(name, value);
        assert!(code == 0 && !log.contains("WARN"), "{log}");
    }
}

fn scrape(server: &Server) -> BTreeMap<String, f64> {
    let text = server.get("/nacos/actuator/prometheus").1;
    let samples =
        text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(name, value)| (name.replace('"', "'"), value.parse().unwrap())).collect()
}

#[tokio::test]
async fn metrics_count_exactly_what_was_done_under_our_names_and_under_nacos_names() {
    let server = Server::start(&["push.timeout=1s", "push.backoff=0s"]);
    let (http, (grpc, mut stream)) = (server.http(), Calls::register(server.grpc()).await);
    grpc.listen(&["a"]).await;
    http.publish("a", "1").await;
    // The first push goes unanswered.
    stream.next().await;
    let (_, retry) = stream.next().await.unwrap();
    stream.acknowledge(&retry);
    grpc.publish("b", "1").await;
    grpc.query("b").await;
    grpc.query("absent").await;
    http.read("a").await;
    http.publish("a", " ").await;
    http.configs("GET", json!({"search": "blur"})).await;
    eventually(async || scrape(&server)["confstorm_push_latency_seconds_count"] == 1.0).await;

    let samples = scrape(&server);
    for (name, value) in [
        ("confstorm_connections{transport='grpc'}", 1),
        ("confstorm_commits_total", 2),
        ("confstorm_tasks_submitted_total{stage='notify'}", 2),
        ("confstorm_tasks_retries_total{stage='push'}", 1),
        ("confstorm_push_latency_seconds_bucket{le='0.1'}", 0),
        ("confstorm_push_latency_seconds_bucket{le='+Inf'}", 1),
        ("nacos_monitor{module='config',name='getConfig'}", 4),
        ("nacos_monitor{module='config',name='publish'}", 3),
        ("nacos_monitor{module='config',name='fuzzySearch'}", 1),
        ("nacos_monitor{module='config',name='configCount'}", 2),
        ("nacos_monitor{module='core',name='longConnection'}", 1),
        ("nacos_config_subscriber{version='v2'}", 1),
        ("nacos_timer_seconds_count{module='config',name='readConfigRpcRt'}", 2),
        ("nacos_exception_total{module='config',name='illegalArgument'}", 1),
        (
            "grpc_server_requests_seconds_count{errorCode='300',module='config',requestClass='ConfigQueryRequest',success='false',throwableClass='None'}",
            1,
        ),
    ] {
        assert_eq!(samples.get(name), Some(&value.into()), "{name} in {samples:#?}");
    }
    assert!(samples["nacos_timer_seconds_max{module='config',name='writeConfigRt'}"] > 0.0);
}
