//! The HTTP API beyond the recordings, and how it meets gRPC.

use std::time::Duration;

use confstorm_proto::{Md5, Publication};
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::eventually;
use crate::support::grpc::Calls;
use crate::support::http::Http;
use crate::support::process::Server;

async fn until_polled(http: &Http, data_id: &str) {
    eventually(async || http.listeners(data_id).await.get("127.0.0.1").is_some()).await;
}

#[tokio::test]
async fn content_crosses_the_transports_byte_for_byte_and_is_readable_at_once() {
    let server = Server::start(&[]);
    let (http, (grpc, _stream)) = (server.http(), Calls::register(server.grpc()).await);
    for (data_id, content) in [("k", "\u{feff}a=1\r\nb=😀 +%20&\t \n\n"), ("K", "a"), ("..", "\0\\u0041\"")]
    {
        http.publish(data_id, content).await;
        assert_eq!(grpc.query(data_id).await["content"], content);
        grpc.publish(data_id, &content.repeat(2)).await;
        let answer = http.read(data_id).await;
        assert_eq!(answer.text(), content.repeat(2));
        assert_eq!(answer.headers["content-md5"], Md5::of(answer.text()).to_string());
    }
    let (status, error) = server.get("/nacos/v1/cs/configs?dataId=k&group=G&tag=%C4%E3");
    assert!(status.contains("400") && error.contains("tag is not UTF-8"));
}

#[tokio::test]
async fn one_size_limit_holds_on_every_transport() {
    let server = Server::start(&[]);
    let (http, (grpc, _stream)) = (server.http(), Calls::register(server.grpc()).await);
    let largest = "你".repeat((Publication::MAX_ENCODED_BYTES - 2) / 3);
    assert_eq!(http.publish("k", &largest).await.text(), "true");
    assert!(grpc.query("k").await["content"] == largest);
    let refused = http.publish("k", &format!("{largest}你")).await;
    assert!(refused.status == 400 && refused.text().contains("the limit is"));
}

#[tokio::test]
async fn a_cas_counter_over_grpc_and_http_equals_its_successes() {
    let server = Server::start(&[]);
    let (http, (grpc, _stream)) = (server.http(), Calls::register(server.grpc()).await);
    http.publish("n", "0").await;
    let count = async |writer: usize| {
        let mut successes = 0;
        for _ in 0..10 {
            let current = http.read("n").await.text().to_owned();
            let (md5, next) =
                (Md5::of(&current).to_string(), (current.parse::<usize>().unwrap() + 1).to_string());
            let body = json!({"dataId": "n", "group": "G", "content": next, "casMd5": md5});
            successes += usize::from(match writer % 2 {
                0 => grpc.call("ConfigPublishRequest", body).await["resultCode"] == 200,
                _ => http.configs("POST", body).await.status == 200,
            });
        }
        successes
    };
    let successes: usize = join_all((0..16).map(count)).await.into_iter().sum();
    assert!((10..160).contains(&successes));
    assert_eq!(http.read("n").await.text(), successes.to_string());
}

#[tokio::test]
async fn a_batch_delete_notifies_streams_and_polls_and_a_deleted_key_stays_quiet() {
    let server = Server::start(&[]);
    let (http, (grpc, mut stream)) = (server.http(), Calls::register(server.grpc()).await);
    let mut ids = Vec::new();
    for data_id in ["a", "b:1"] {
        http.publish(data_id, "x").await;
        ids.push(
            http.configs("GET", json!({"dataId": data_id, "group": "G", "show": "all"})).await.json()["id"]
                .as_str()
                .unwrap()
                .to_owned(),
        );
    }
    grpc.listen(&["a"]).await;
    let records = format!("b:1\u{2}G\u{2}{}\u{2}public\u{1}", Md5::of("x"));
    let delete = async {
        until_polled(&http, "b:1").await;
        assert_eq!(http.listeners("b:1").await, json!({"127.0.0.1": Md5::of("x").to_string()}));
        http.configs("DELETE", json!({"delType": "ids", "ids": ids.join(",")})).await
    };
    assert_eq!(tokio::join!(http.poll(&records), delete).0.text(), "b%3A1%02G%02public%01\n");
    assert_eq!(stream.next().await.unwrap().1["dataId"], "a");
    assert!(
        tokio::time::timeout(Duration::from_millis(300), http.poll("b:1\u{2}G\u{2}\u{1}")).await.is_err()
    );
    // The poll's client has gone, and its listen goes with it.
    eventually(async || http.listeners("b:1").await == json!({})).await;
}

#[tokio::test]
async fn a_held_poll_is_listed_by_its_address_and_ends_when_the_server_stops() {
    let server = Server::start(&[]);
    let http = server.http();
    let stop = async {
        until_polled(&http, "k").await;
        let request = json!({"method": "GET", "path": "/nacos/v1/cs/listener", "query": {"ip": "127.0.0.1"}});
        assert_eq!(http.send(&request, None).await.json()["lisentersGroupkeyStatus"], json!({"k+G": ""}));
        server.process.signal(Signal::SIGTERM);
    };
    let (answer, ()) = tokio::join!(http.poll("k\u{2}G\u{2}\u{1}"), stop);
    assert_eq!((answer.status, answer.text()), (200, ""));
}

#[tokio::test]
async fn a_foreign_web_page_can_neither_publish_nor_read() {
    let server = Server::start(&["http.allowed_hosts=['config.example.com']"]);
    let http = server.http();
    http.configs(
        "POST",
        json!({"dataId": "k", "group": "G", "content": "<script>1</script>", "type": "html"}),
    )
    .await;
    let cases = [
        (json!({"Origin": "http://example.org"}), 403),
        (json!({"Origin": "null"}), 403),
        (json!({"Sec-Fetch-Site": "cross-site"}), 403),
        (json!({"Host": "rebound.example.org:8848", "Origin": "http://rebound.example.org:8848"}), 403),
        (json!({"Origin": format!("http://{}", server.address)}), 200),
        (json!({"Host": "Config.Example.com"}), 200),
        (json!({"Host": "nacos:8848"}), 200),
        (json!({"Host": "[::1]:8848"}), 200),
    ];
    for (headers, status) in cases {
        for method in ["GET", "POST"] {
            let query =
                json!({"dataId": if method == "GET" { "k" } else { "new" }, "group": "G", "content": "x"});
            assert_eq!(
                http.send(&json!({"method": method, "query": query, "headers": headers}), None).await.status,
                status,
                "{headers}"
            );
        }
    }
    assert_eq!(http.read("k").await.headers["content-security-policy"], "sandbox");
}

#[tokio::test]
async fn bad_input_is_a_4xx_that_names_its_cause_and_changes_nothing() {
    let server = Server::start(&[]);
    let http = server.http();
    let cases = [
        (http.configs("POST", json!({"dataId": "k", "group": "G"})).await, "content"),
        (http.configs("GET", json!({"dataId": "k"})).await, "group"),
        (http.configs("GET", json!({"search": "blur", "pageNo": "0"})).await, "pageNo"),
        (http.configs("GET", json!({"search": "blur", "pageSize": "many"})).await, "pageSize"),
        (http.configs("DELETE", json!({"delType": "ids"})).await, "ids"),
        (http.configs("POST", json!({"import": "true", "policy": "merge"})).await, "policy"),
        (http.send(&json!({"method": "POST", "form": {"dataId": "k", "group": "G", "content": "x"}, "headers": {"betaIps": "192.0.2.1，192.0.2.2"}}), None).await, "betaIps"),
        (http.poll("k\u{1}").await, "Listening-Configs"),
    ];
    for (answer, cause) in cases {
        assert!(answer.status == 400 && answer.text().contains(cause), "{cause}: {}", answer.text());
    }
    assert_eq!(server.stats()["revision"], 0);
}
