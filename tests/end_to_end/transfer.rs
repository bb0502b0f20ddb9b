//! Zips, out and in.

use serde_json::{Value, json};

use crate::support::http::{Http, zipped};
use crate::support::process::Server;

async fn import(http: &Http, zip: &[u8]) -> Value {
    http.send(&json!({"method": "POST", "query": {"import": "true", "policy": "skip"}}), Some(zip))
        .await
        .json()
}

async fn everything(http: &Http) -> Value {
    http.configs("GET", json!({"search": "blur", "pageSize": 100_000})).await.json()["pageItems"].take()
}

#[tokio::test]
async fn odd_names_and_content_survive_an_export_in_both_formats() {
    let source = Server::start(&[]);
    for (group, data_id, app) in
        [("..", "..", "a=b"), (".", "007", "no"), ("G", "a.yaml", "x: #y"), ("null", "1e3", "应用")]
    {
        let content_type = if data_id == "a.yaml" { "yaml" } else { "text" };
        let form = json!({"group": group, "dataId": data_id, "content": "\u{feff}😀\r\n ", "appName": app, "type": content_type});
        assert_eq!(source.http().configs("POST", form).await.text(), "true");
    }
    for format in ["export", "exportV2"] {
        let (zip, copy) =
            (source.http().configs("GET", json!({format: "true"})).await.body, Server::start(&[]));
        assert_eq!(
            import(&copy.http(), &zip).await["data"],
            json!({"succCount": 4, "skipCount": 0}),
            "{format}"
        );
        assert_eq!(everything(&copy.http()).await, everything(&source.http()).await, "{format}");
    }
}

#[tokio::test]
async fn a_zip_made_by_hand_imports_and_names_what_it_left_out() {
    let server = Server::start(&[]);
    let entries: [(&str, &[u8]); 7] = [
        ("G/", b""),
        ("G\\windows.YML", b"a: 1"),
        (".meta.yml", "\u{feff}G.windows~YML.app=shop\n".as_bytes()),
        ("__MACOSX/._G", b"x"),
        ("G/gbk.txt", b"\xc4\xe3"),
        ("G/blank.txt", b" "),
        ("G/huge.txt", &vec![b'x'; 11 << 20]),
    ];
    let data = import(&server.http(), &zipped(&entries)).await["data"].take();
    assert_eq!((&data["succCount"], &data["unrecognizedCount"]), (&json!(1), &json!(4)));
    let stored = &everything(&server.http()).await[0];
    assert_eq!([&stored["dataId"], &stored["type"], &stored["appName"]], ["windows.YML", "yaml", "shop"]);
}

#[tokio::test]
async fn a_large_namespace_moves_whole() {
    const CONFIGS: usize = 30_000;
    let (source, copy) = (Server::start(&[]), Server::start(&[]));
    let entries: Vec<_> = (0..CONFIGS).map(|n| (format!("G/{n}.json"), n.to_string())).collect();
    import(&source.http(), &zipped(&entries)).await;
    let zip = source.http().configs("GET", json!({"exportV2": "true"})).await.body;
    assert_eq!(import(&copy.http(), &zip).await["data"], json!({"succCount": CONFIGS, "skipCount": 0}));
    let found = copy
        .http()
        .configs("GET", json!({"search": "blur", "dataId": "2999*", "types": "json"}))
        .await
        .json();
    assert_eq!(found["totalCount"], 11);
}

#[tokio::test]
async fn restoring_an_export_keeps_data_keys_and_goes_to_the_namespace_under_either_name() {
    let server = Server::start(&[]);
    let http = server.http();
    let namespace = json!({"customNamespaceId": "prod", "namespaceName": "prod"});
    http.send(&json!({"method": "POST", "path": "/nacos/v1/console/namespaces", "form": namespace}), None)
        .await;
    let config = json!({"dataId": "cipher-k", "group": "G", "tenant": "prod", "content": "c2VhbGVk", "encryptedDataKey": "key"});
    http.configs("POST", config.clone()).await;
    let zip = http.configs("GET", json!({"exportV2": "true", "ids": 1})).await.body;
    let restore =
        json!({"method": "POST", "query": {"import": "true", "tenant": "prod", "policy": "OVERWRITE"}});
    assert_eq!(http.send(&restore, Some(&zip)).await.json()["data"]["succCount"], 1);
    assert_eq!(http.configs("GET", config).await.headers["encrypted-data-key"], "key");
    assert_eq!(everything(&http).await, json!([]));
}
