//! Faults that users of Nacos and r-nacos report, tried on the real server.

use std::time::Duration;

use confstorm_client::{ConfigClient, Publish, Version};
use confstorm_proto::Md5;
use futures_util::future::{join_all, try_join_all};
use serde_json::{Value, json};

use crate::sdk::{next, text};
use crate::support::eventually;
use crate::support::grpc::Calls;
use crate::support::process::Server;

const QUIET: Duration = Duration::from_millis(300);

#[tokio::test]
async fn many_writers_on_one_key_end_on_one_value_everywhere() {
    let server = Server::start(&[]);
    let (http, clients) = (server.http(), [(); 8].map(|()| server.client()));
    let watches = try_join_all(clients.iter().map(|client| client.watch("k", "G"))).await.unwrap();
    let write = async |number: usize| match number % 2 {
        0 => clients[number / 2 % 8].publish("k", "G", &number.to_string()).await.is_ok(),
        _ => http.publish("k", &number.to_string()).await.status == 200,
    };
    assert_eq!(join_all((0..200).map(write)).await, [true; 200]);
    let last = http.read("k").await.text().to_owned();
    eventually(async || {
        watches.iter().all(|watch| watch.current().is_some_and(|config| config.content() == last))
    })
    .await;
    let directory = server.directory.clone();
    drop(server);
    assert_eq!(Server::start_in(directory, &[]).http().read("k").await.text(), last);
}

#[tokio::test]
async fn after_a_b_a_in_one_window_a_client_that_read_b_is_told() {
    let server = Server::start(&["notify.window=2s"]);
    let (grpc, mut stream) = Calls::register(server.grpc()).await;
    grpc.listen(&["k"]).await;
    grpc.publish("k", "A").await;
    let (_, push) = stream.next().await.unwrap();
    stream.acknowledge(&push);
    grpc.publish("k", "B").await;
    assert_eq!(grpc.query("k").await["content"], "B");
    grpc.publish("k", "A").await;
    assert_eq!(stream.next().await.unwrap().1["dataId"], "k");
}

#[tokio::test]
async fn a_new_ip_list_alone_moves_the_beta_and_promoting_it_moves_nobody_back() {
    let server = Server::start(&[]);
    let at = |ip: &str| {
        let mut options = server.options();
        options.ip = ip.parse().ok();
        ConfigClient::new(options).unwrap()
    };
    let beta = |ip: &str| Publish { version: Version::Beta(vec![ip.parse().unwrap()]), ..Publish::default() };
    let writer = server.client();
    writer.publish("k", "G", "old").await.unwrap();
    let (mut first, mut second) =
        (at("192.0.2.1").watch("k", "G").await.unwrap(), at("192.0.2.2").watch("k", "G").await.unwrap());
    writer.publish_with("k", "G", "new", beta("192.0.2.1")).await.unwrap();
    assert_eq!(next(&mut first).await, text("new"));
    writer.publish_with("k", "G", "new", beta("192.0.2.2")).await.unwrap();
    assert_eq!([next(&mut first).await, next(&mut second).await], [text("old"), text("new")]);
    writer.publish("k", "G", "new").await.unwrap();
    writer.remove_version("k", "G", &Version::Beta(Vec::new())).await.unwrap();
    assert_eq!(next(&mut first).await, text("new"));
    assert!(tokio::time::timeout(QUIET, second.changed()).await.is_err());
}

#[tokio::test]
async fn an_absent_key_a_leading_zero_and_a_key_in_another_case_stay_quiet() {
    let server = Server::start(&[]);
    let (http, (grpc, mut stream)) = (server.http(), Calls::register(server.grpc()).await);
    let md5 = Md5::of("a").to_string();
    assert!(md5.starts_with('0'));
    http.publish("zero", "a").await;
    http.publish("ABSENT", "another key").await;
    assert_eq!(grpc.query("zero").await["md5"], md5);
    let contexts =
        json!([{"dataId": "zero", "group": "G", "md5": md5}, {"dataId": "absent", "group": "G", "md5": ""}]);
    assert_eq!(
        grpc.call("ConfigBatchListenRequest", json!({"configListenContexts": contexts})).await["changedConfigs"],
        json!([])
    );
    http.publish("Zero", "another key").await;
    http.configs("DELETE", json!({"dataId": "absent", "group": "G"})).await;
    let records = format!("zero\u{2}G\u{2}{md5}\u{1}absent\u{2}G\u{2}\u{1}");
    let (poll, push) = tokio::join!(
        tokio::time::timeout(QUIET, http.poll(&records)),
        tokio::time::timeout(QUIET, stream.next())
    );
    assert!(poll.is_err() && push.is_err());
    assert_eq!(http.read("zero").await.text(), "a");
}

#[tokio::test]
async fn public_empty_null_and_absent_are_one_namespace_in_every_call() {
    let server = Server::start(&[]);
    let (http, (grpc, _stream)) = (server.http(), Calls::register(server.grpc()).await);
    let spellings = [
        json!({"tenant": "public", "namespaceId": "public"}),
        json!({"tenant": "", "namespaceId": ""}),
        json!({}),
    ];
    let pairs = spellings.iter().flat_map(|writer| spellings.iter().map(move |reader| (writer, reader)));
    let cases =
        pairs.flat_map(|pair| ["grpc", "/nacos/v1/cs/configs", "/nacos/v2/cs/config"].map(|way| (pair, way)));
    for (number, ((writer, reader), way)) in cases.enumerate() {
        let data_id = format!("k{number}");
        let key = |spelling: &Value, more: Value| {
            let mut key = json!({"dataId": data_id, "group": "G"});
            key.as_object_mut().unwrap().extend(
                [spelling.clone(), more].into_iter().flat_map(|fields| fields.as_object().cloned()).flatten(),
            );
            key
        };
        let nulls =
            json!({"content": "x", "casMd5": null, "additionMap": null, "tag": null, "requestId": null});
        match way {
            "grpc" => drop(grpc.call("ConfigPublishRequest", key(writer, nulls.clone())).await),
            path => drop(
                http.send(
                    &json!({"method": "POST", "path": path, "form": key(writer, json!({"content": "x"}))}),
                    None,
                )
                .await,
            ),
        }

        let mut query = key(reader, nulls);
        query["tenant"] = reader["tenant"].clone();
        assert_eq!(grpc.call("ConfigQueryRequest", query).await["content"], "x");
        let listen = json!({"configListenContexts": [key(reader, json!({"md5": ""}))]});
        assert_eq!(
            grpc.call("ConfigBatchListenRequest", listen).await["changedConfigs"][0]["tenant"],
            reader["tenant"]
        );
        let tenant = reader["tenant"].as_str().map_or_else(String::new, |tenant| format!("\u{2}{tenant}"));
        assert!(http.poll(&format!("{data_id}\u{2}G\u{2}{tenant}\u{1}")).await.text().starts_with(&data_id));
        for (path, more) in [
            ("/nacos/v1/cs/configs", json!({})),
            ("/nacos/v1/cs/configs", json!({"show": "all"})),
            ("/nacos/v1/cs/configs", json!({"search": "accurate"})),
            ("/nacos/v1/cs/configs", json!({"exportV2": "true"})),
            ("/nacos/v1/cs/configs/listener", json!({})),
            ("/nacos/v1/cs/history", json!({"search": "accurate"})),
            ("/nacos/v1/cs/history/configs", json!({})),
            ("/nacos/v2/cs/config", json!({})),
            ("/nacos/v2/cs/history/list", json!({})),
        ] {
            let body = String::from_utf8_lossy(&http.get(path, key(reader, more)).await.body).into_owned();
            let found = body == "x"
                || body.contains(&data_id)
                || body.contains(r#""data":"x""#)
                || body.contains(r#"{"":""}"#);
            assert!(found, "{path} as {reader}: {body}");
        }

        match way {
            "grpc" => drop(grpc.call("ConfigRemoveRequest", key(reader, json!({}))).await),
            path => drop(
                http.send(&json!({"method": "DELETE", "path": path, "query": key(reader, json!({}))}), None)
                    .await,
            ),
        }
        assert_eq!(http.configs("GET", key(writer, json!({}))).await.status, 404);
    }
}
