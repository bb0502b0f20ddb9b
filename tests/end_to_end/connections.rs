//! Resets, the connection limit, client metrics and pings.

use futures_util::future::join_all;
use serde_json::json;

use crate::support::eventually;
use crate::support::grpc::{Calls, payload};
use crate::support::process::Server;

const LOADER: &str = "/nacos/v2/core/loader";

#[tokio::test]
async fn a_reset_goes_to_one_connection_or_to_all_over_a_count() {
    let server = Server::start(&[]);
    let (http, (oldest, mut first)) = (server.http(), Calls::register(server.grpc()).await);
    let mut others = join_all([(); 2].map(|()| Calls::register(server.grpc()))).await;
    let id = oldest.call("ServerCheckRequest", json!({})).await["connectionId"].as_str().unwrap().to_owned();
    let listed = http.get(&format!("{LOADER}/current"), json!({})).await.json();
    assert_eq!(
        (listed.as_object().unwrap().len(), &listed[&id]["metaInfo"]["connectionId"]),
        (3, &json!(id))
    );

    let headers = json!({"User-Agent": "Mozilla/5.0 Gecko/20100101"});
    let from_a_page = json!({"method": "GET", "path": format!("{LOADER}/reloadCurrent"), "query": {"count": 0}, "headers": headers});
    assert_eq!(http.send(&from_a_page, None).await.status, 403);
    assert_eq!(http.get(&format!("{LOADER}/reloadCurrent"), json!({"count": 1})).await.text(), "success");
    for (_, stream) in &mut others {
        let (name, body) = stream.next().await.unwrap();
        assert_eq!((name.as_str(), body.get("serverIp")), ("ConnectResetRequest", None));
    }
    http.get(
        &format!("{LOADER}/reloadClient"),
        json!({"connectionId": id, "redirectAddress": "192.0.2.7:8848"}),
    )
    .await;
    let (_, body) = first.next().await.unwrap();
    assert_eq!((&body["serverIp"], &body["serverPort"]), (&json!("192.0.2.7"), &json!("8848")));
    for query in [json!({"connectionId": "gone"}), json!({"connectionId": id, "redirectAddress": "nowhere"})]
    {
        assert_eq!(http.get(&format!("{LOADER}/reloadClient"), query).await.status, 400);
    }
}

#[tokio::test]
async fn past_the_limit_connections_and_polls_are_refused_until_one_leaves() {
    let server = Server::start(&["session.max_connections=2"]);
    let mut admitted = join_all([(); 2].map(|()| Calls::register(server.grpc()))).await;
    assert!(server.client().get("k", "G").await.is_err());
    let refused = server.http().poll("k\u{2}G\u{2}\u{1}").await;
    assert!(refused.status == 503 && refused.text().contains("session.max_connections"));
    assert_eq!(admitted[0].0.publish("k", "still served").await["resultCode"], 200);
    assert!(server.stats()["refused_connections"].as_u64() >= Some(2));
    admitted.pop();
    eventually(async || server.client().get("k", "G").await.is_ok()).await;
}

#[tokio::test]
async fn client_metrics_come_from_the_clients_at_an_address_and_a_silent_one_is_left_out() {
    let server = Server::start(&[]);
    let watch = server.client().watch("k", "G").await.unwrap();
    let mut streams = Vec::new();
    for _ in 0..2 {
        let mut stream = Calls::connect(server.grpc()).await.open_stream().await;
        let mut setup = payload("ConnectionSetupRequest", &json!({"abilityTable": {}}));
        setup.metadata.as_mut().unwrap().client_ip = "192.0.2.1".into();
        stream.send(setup);
        stream.next().await;
        streams.push(stream);
    }
    let (http, path) = (server.http(), "/nacos/v1/cs/metrics/current");
    let answer = async {
        let (name, asked) = streams[0].next().await.unwrap();
        assert_eq!(
            (name.as_str(), &asked["metricsKeys"][0]),
            ("ClientConfigMetricRequest", &json!({"type": "cacheData", "key": "k+G+ns"}))
        );
        streams[0].send(payload(
            "ClientConfigMetricResponse",
            &json!({"requestId": asked["requestId"], "metrics": {"me": "{}"}}),
        ));
    };
    let (gathered, ()) = tokio::join!(
        http.get(path, json!({"ip": "192.0.2.1", "dataId": "k", "group": "G", "tenant": "ns"})),
        answer
    );
    assert_eq!(gathered.json(), json!({"me": "{}"}));
    assert!(
        http.get(path, json!({"ip": "127.0.0.1"})).await.text().contains(r#"\"listenConfigSize\":\"1\""#)
    );
    drop(watch);
}

#[tokio::test]
async fn any_number_of_pings_is_answered() {
    let server = Server::start(&[]);
    let socket = tokio::net::TcpStream::connect(server.grpc()).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let (_sender, mut connection) = h2::client::handshake(socket).await.unwrap();
    let mut pinger = connection.ping_pong().unwrap();
    tokio::spawn(connection);
    for _ in 0..100 {
        assert!(pinger.ping(h2::Ping::opaque()).await.is_ok());
    }
}
