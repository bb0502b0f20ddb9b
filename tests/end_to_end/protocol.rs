//! The gRPC port, beyond what the recordings show.

use std::time::Duration;

use confstorm_proto::{Payload, Publication};
use futures_util::future::join_all;
use serde_json::json;
use tonic::Code;
use tonic::codec::CompressionEncoding;

use crate::support::grpc::{Calls, payload};
use crate::support::process::Server;

#[tokio::test]
async fn bad_requests_get_their_errors_and_the_connections_other_work_goes_on() {
    let server = Server::start(&[]);
    let (calls, mut stream) = Calls::register(server.grpc()).await;
    calls.listen(&["k"]).await;
    let oversized = Payload::new("ConfigPublishRequest", vec![b' '; 11 << 20]);
    let (status, unknown, invalid, good) = tokio::join!(
        calls.try_call(oversized),
        calls.call("InstanceRequest", json!({})),
        calls.publish("a b", "x"),
        calls.publish("k", "x"),
    );
    assert_eq!(status.unwrap_err().code(), Code::ResourceExhausted);
    assert!(
        unknown["errorCode"] == 302 && unknown["message"].as_str().unwrap().contains("service discovery")
    );
    assert_eq!((&invalid["errorCode"], &good["resultCode"]), (&json!(400), &json!(200)));
    assert_eq!(stream.next().await.unwrap().1["dataId"], "k");
    assert_eq!(calls.query("k").await["content"], "x");
}

#[tokio::test]
async fn the_largest_content_is_stored_and_read_and_one_byte_more_is_refused() {
    let server = Server::start(&[]);
    let (calls, _stream) = Calls::register(server.grpc()).await;
    let largest = "x".repeat(Publication::MAX_ENCODED_BYTES - 2);
    assert_eq!(calls.publish("k", &largest).await["resultCode"], 200);
    assert_eq!(calls.publish("k", &format!("{largest}x")).await["errorCode"], 400);
    assert!(calls.query("k").await["content"] == largest);
    let zipped = Calls(calls.0.clone().send_compressed(CompressionEncoding::Gzip));
    assert_eq!(zipped.publish("k", "small").await["resultCode"], 200);
    assert_eq!(zipped.query("k").await["content"], "small");
}

#[tokio::test]
async fn racing_writers_share_commits_and_a_cas_counter_equals_its_successes() {
    let server = Server::start(&[]);
    let (calls, _stream) = Calls::register(server.grpc()).await;
    calls.publish("n", "0").await;
    let increment = async |_| {
        let current = calls.query("n").await;
        let next = current["content"].as_str().unwrap().parse::<usize>().unwrap() + 1;
        let body =
            json!({"dataId": "n", "group": "G", "content": next.to_string(), "casMd5": current["md5"]});
        calls.call("ConfigPublishRequest", body).await["resultCode"] == 200
    };
    let mut successes = 0;
    for _ in 0..10 {
        successes += join_all((0..32).map(increment)).await.into_iter().filter(|&won| won).count();
    }
    assert!((10..320).contains(&successes));
    assert_eq!(calls.query("n").await["content"], successes.to_string());
    assert!(server.stats()["commits"].as_u64().unwrap() < 320);
}

#[tokio::test]
async fn an_unanswered_push_is_sent_again_and_in_the_end_the_connection_is_closed() {
    let server = Server::start(&["push.timeout=100ms", "push.backoff=50ms", "push.max_tries=3"]);
    let (calls, mut stream) = Calls::register(server.grpc()).await;
    calls.listen(&["k"]).await;
    calls.publish("k", "x").await;
    let mut ids = Vec::new();
    while let Some((_, push)) = stream.next().await {
        ids.push(push["requestId"].clone());
    }
    assert_eq!(ids, ["1", "2", "3"]);
    let stats = server.stats();
    assert_eq!((&stats["evictions"], &stats["stages"]["push"]["given_up"]), (&json!(1), &json!(1)));
}

#[tokio::test]
async fn an_idle_client_stays_while_it_answers_probes() {
    let server = Server::start(&["session.idle=100ms", "session.probe_timeout=2s"]);
    let (_calls, mut stream) = Calls::register(server.grpc()).await;
    for answers in [true, true, false] {
        let (kind, probe) = stream.next().await.unwrap();
        assert_eq!(kind, "ClientDetectionRequest");
        if answers {
            stream.send(payload("ClientDetectionResponse", &json!({"requestId": probe["requestId"]})));
        }
    }
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn a_closed_stream_unregisters_and_a_second_stream_does_not() {
    let server = Server::start(&[]);
    let (calls, mut first) = Calls::register(server.grpc()).await;
    calls.listen(&["k"]).await;
    let mut second = calls.open_stream().await;
    second.send(payload("ConnectionSetupRequest", &json!({"abilityTable": {}})));
    second.outbound = None;
    assert_eq!(second.next().await, None);
    calls.publish("k", "x").await;
    assert_eq!(first.next().await.unwrap().1["dataId"], "k");
    first.outbound = None;
    assert_eq!(first.next().await, None);
    assert_eq!(calls.call("HealthCheckRequest", json!({})).await["errorCode"], 301);
}

#[tokio::test]
async fn a_client_that_does_not_read_is_sent_only_what_its_window_takes_and_gets_the_rest_later() {
    let server = Server::start(&["push.timeout=1min"]);
    let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{}", server.grpc())).unwrap();
    let slow =
        Calls(tonic::client::Grpc::new(endpoint.initial_stream_window_size(1024).connect().await.unwrap()));
    let mut stream = slow.open_stream().await;
    stream.send(payload("ConnectionSetupRequest", &json!({"abilityTable": {}})));
    stream.next().await.unwrap();
    let keys: Vec<_> = (0..400).map(|n| format!("key-{n}")).collect();
    slow.listen(&keys).await;
    let (writer, _stream) = Calls::register(server.grpc()).await;
    join_all(keys.iter().map(|key| writer.publish(key, "x"))).await;
    while server.stats()["stages"]["push"]["submitted"] != 400 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert!(server.stats()["stages"]["push"]["tries"].as_u64().unwrap() < 200);
    let mut pushed = std::collections::BTreeSet::new();
    while pushed.len() < keys.len() {
        pushed.insert(stream.next().await.unwrap().1["dataId"].to_string());
    }
}
