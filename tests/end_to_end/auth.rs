//! A server with auth on.

use std::time::Duration;

use confstorm_proto::Header;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::grpc::{Calls, payload};
use crate::support::http::{Answer, CONFIGS, Http, unzipped, zipped};
use crate::support::process::Server;

const AUTH: &str = "/nacos/v1/auth";

struct Caller {
    http: Http,
    token: String,
}

async fn login(http: &Http, user: &str, password: &str) -> Answer {
    http.send(&json!({"method": "POST", "path": format!("{AUTH}/login"), "form": {"username": user, "password": password}}), None).await
}

impl Caller {
    async fn logged_in(server: &Server, user: &str, password: &str) -> Self {
        Self {
            token: login(&server.http(), user, password).await.json()["accessToken"]
                .as_str()
                .unwrap()
                .to_owned(),
            http: server.http(),
        }
    }

    async fn send(&self, method: &str, path: &str, query: Value) -> Answer {
        self.http.send(&json!({"method": method, "path": path, "query": query, "headers": {"accessToken": self.token}}), None).await
    }

    async fn manage(&self, method: &str, what: &str, query: Value) {
        assert_eq!(self.send(method, &format!("{AUTH}/{what}"), query).await.json()["code"], 200);
    }
}

/// The admin, and a user who may read and write group MINE. There is a config `k` in MINE and in OTHER.
async fn team(settings: &[&str]) -> (Server, Caller, Caller) {
    let server = Server::start(&[&["auth.enabled=true"], settings].concat());
    let first =
        json!({"method": "POST", "path": format!("{AUTH}/users/admin"), "form": {"password": "admin-pass"}});
    server.http().send(&first, None).await;
    let admin = Caller::logged_in(&server, "nacos", "admin-pass").await;
    admin.manage("POST", "users", json!({"username": "app", "password": "app-pass"})).await;
    admin.manage("POST", "roles", json!({"username": "app", "role": "apps"})).await;
    admin.manage("POST", "permissions", json!({"role": "apps", "resource": ":MINE:*", "action": "rw"})).await;
    for (group, content) in [("MINE", "mine"), ("OTHER", "SECRET")] {
        admin.send("POST", CONFIGS, json!({"dataId": "k", "group": group, "content": content})).await;
    }
    let user = Caller::logged_in(&server, "app", "app-pass").await;
    (server, admin, user)
}

fn key(group: &str, more: Value) -> Value {
    let mut params = json!({"dataId": "k", "group": group});
    params.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    params
}

#[tokio::test]
async fn no_path_gives_away_or_changes_a_config_without_its_permission() {
    let (server, _admin, user) = team(&[]).await;
    let stranger = Caller { http: server.http(), token: String::new() };
    let (other, listener) = (|more| key("OTHER", more), format!("{CONFIGS}/listener"));
    let forbidden = [
        ("GET", CONFIGS, other(json!({}))),
        ("GET", CONFIGS, other(json!({"show": "all"}))),
        ("GET", CONFIGS, other(json!({"beta": "true"}))),
        ("POST", CONFIGS, other(json!({"content": "x"}))),
        ("DELETE", CONFIGS, other(json!({}))),
        ("DELETE", CONFIGS, other(json!({"beta": "true"}))),
        ("DELETE", CONFIGS, json!({"delType": "ids", "ids": "1,2"})),
        ("GET", "/nacos/v2/cs/config", other(json!({}))),
        ("GET", &listener, other(json!({}))),
        ("POST", &listener, json!({"Listening-Configs": "k\u{2}MINE\u{2}\u{1}k\u{2}OTHER\u{2}\u{1}"})),
        ("GET", "/nacos/v1/cs/listener", json!({"ip": "127.0.0.1"})),
        ("GET", "/nacos/v1/cs/history", other(json!({"search": "accurate"}))),
        ("GET", "/nacos/v1/cs/history", other(json!({"nid": 2}))),
        ("GET", "/nacos/v2/cs/history/previous", other(json!({}))),
        ("POST", "/nacos/v1/console/namespaces", json!({"namespaceName": "n"})),
        ("PUT", "/nacos/v2/console/namespace", json!({"namespaceId": "n", "namespaceName": "n"})),
        ("DELETE", "/nacos/v1/console/namespaces", json!({"namespaceId": "n"})),
        ("GET", "/nacos/v1/auth/users", json!({})),
        ("PUT", "/nacos/v1/auth/users", json!({"username": "nacos", "newPassword": "x"})),
        ("DELETE", "/nacos/v1/auth/users", json!({"username": "app"})),
        ("POST", "/nacos/v1/auth/roles", json!({"username": "app", "role": "more"})),
        ("POST", "/nacos/v1/auth/permissions", json!({"role": "apps", "resource": "*", "action": "rw"})),
    ];
    let statuses = forbidden.iter().flat_map(|(method, path, query)| {
        [&user, &stranger].map(move |caller| async move {
            (caller.send(method, path, query.clone()).await.status, format!("{method} {path} {query}"))
        })
    });
    for (status, request) in join_all(statuses).await {
        assert_eq!(status, 403, "{request}");
    }
    for path in ["/confstorm/v1/stats", "/nacos/v1/console/namespaces", "/nacos/v1/console/server/state"] {
        assert_eq!(
            [
                stranger.send("GET", path, json!({})).await.status,
                user.send("GET", path, json!({})).await.status
            ],
            [403, 200]
        );
    }

    assert_eq!(user.send("GET", CONFIGS, json!({"search": "blur"})).await.json()["totalCount"], 1);
    assert_eq!(
        unzipped(&user.send("GET", CONFIGS, json!({"export": "true"})).await.body),
        [("MINE/k".into(), "mine".into())]
    );
    let post = |query, json| json!({"method": "POST", "query": query, "headers": {"accessToken": user.token}, "json": json});
    for items in [
        json!([{"cfgId": 2, "group": "MINE", "dataId": "copy"}]),
        json!([{"cfgId": 1, "group": "OTHER", "dataId": "copy"}]),
    ] {
        assert_eq!(user.http.send(&post(json!({"clone": "true"}), items), None).await.status, 403);
    }
    let import = json!({"method": "POST", "query": {"import": "true", "accessToken": user.token}});
    assert_eq!(
        user.http.send(&import, Some(&zipped(&[("MINE/new", "x"), ("OTHER/new", "x")]))).await.status,
        403
    );
    assert_eq!(user.send("GET", "/confstorm/v1/stats", json!({})).await.json()["revision"], 2);
}

#[tokio::test]
async fn grpc_authorises_each_key_of_a_listen_and_takes_a_password_too() {
    let (server, admin, user) = team(&[]).await;
    let (calls, _stream) = Calls::register(server.grpc()).await;
    let call = async |name, body: Value, headers: &[(&'static str, &str)]| {
        let mut request = payload(name, &body);
        request.metadata.as_mut().unwrap().headers = headers
            .iter()
            .map(|(name, value)| Header { name: (*name).into(), value: value.to_string().into() })
            .collect();
        calls.try_call(request).await.unwrap().1["errorCode"].take()
    };
    let (token, listen) = (
        [("accessToken", &*user.token)],
        |groups: &[&str]| json!({"configListenContexts": groups.iter().map(|group| key(group, json!({}))).collect::<Vec<_>>()}),
    );
    assert_eq!(call("ConfigBatchListenRequest", listen(&["MINE"]), &token).await, 0);
    assert_eq!(call("ConfigBatchListenRequest", listen(&["MINE", "OTHER"]), &token).await, 403);
    assert_eq!(call("ConfigRemoveRequest", key("OTHER", json!({})), &token).await, 403);
    assert_eq!(call("HealthCheckRequest", json!({}), &[]).await, 0);
    assert_eq!(
        call("ConfigQueryRequest", key("MINE", json!({})), &[("username", "app"), ("password", "wrong")])
            .await,
        403
    );
    let disguised = key("MINE", json!({"content": "x", "additionMap": {"src_user": "nacos"}}));
    assert_eq!(
        call("ConfigPublishRequest", disguised, &[("username", "app"), ("password", "app-pass")]).await,
        0
    );
    assert_eq!(
        admin.send("GET", CONFIGS, key("MINE", json!({"show": "all"}))).await.json()["createUser"],
        "app"
    );
    assert_eq!(call("ConfigRemoveRequest", key("MINE", json!({})), &token).await, 0);
    let last = admin.send("GET", "/nacos/v1/cs/history/previous", key("MINE", json!({}))).await.json();
    assert_eq!([&last["opType"], &last["srcUser"]], ["D", "app"]);
}

#[tokio::test]
async fn a_revoked_grant_a_new_password_and_a_deleted_user_apply_at_once() {
    let (server, admin, user) = team(&[]).await;
    let read = async |caller: &Caller| caller.send("GET", CONFIGS, key("MINE", json!({}))).await.status;
    let with = async |request: Value| server.http().send(&request, None).await.status;
    let as_node_does =
        json!({"method": "GET", "query": key("MINE", json!({"username": "app", "password": "app-pass"}))});
    let as_a_scraper_does = json!({"method": "GET", "path": "/confstorm/v1/stats", "headers": {"Authorization": "Basic YXBwOmFwcC1wYXNz"}});
    assert_eq!(
        [read(&user).await, with(as_node_does.clone()).await, with(as_a_scraper_does).await],
        [200; 3]
    );

    user.manage("PUT", "users", json!({"username": "app", "newPassword": "new-pass"})).await;
    assert_eq!([read(&user).await, with(as_node_does).await], [403; 2]);
    let user = Caller::logged_in(&server, "app", "new-pass").await;
    for (method, status) in [("DELETE", 403), ("POST", 200)] {
        admin
            .manage(method, "permissions", json!({"role": "apps", "resource": ":MINE:*", "action": "rw"}))
            .await;
        assert_eq!(read(&user).await, status);
    }
    admin.manage("DELETE", "users", json!({"username": "app"})).await;
    admin.manage("POST", "users", json!({"username": "app", "password": "new-pass"})).await;
    assert_eq!(
        [read(&user).await, read(&Caller::logged_in(&server, "app", "new-pass").await).await],
        [403; 2]
    );
}

#[tokio::test]
async fn a_token_outlives_a_restart_works_on_no_other_server_and_expires() {
    let ((server, admin, _), (other, ..)) = tokio::join!(team(&[]), team(&[]));
    let stats = async |server: &Server, token: &str| {
        Caller { http: server.http(), token: token.to_owned() }
            .send("GET", "/confstorm/v1/stats", json!({}))
            .await
            .status
    };
    let directory = server.directory.clone();
    drop(server);
    let server = Server::start_in(directory, &["auth.enabled=true", "auth.token_ttl=1s"]);
    assert_eq!([stats(&server, &admin.token).await, stats(&other, &admin.token).await], [200, 403]);
    let brief = Caller::logged_in(&server, "nacos", "admin-pass").await;
    tokio::time::sleep(Duration::from_millis(2100)).await;
    assert_eq!(stats(&server, &brief.token).await, 403);
}

#[tokio::test]
async fn the_first_admin_comes_from_the_environment_or_from_this_machine_and_never_through_a_proxy() {
    let server = Server::start(&["auth.enabled=true"]);
    let create = async |server: &Server, headers| {
        server
            .http()
            .send(&json!({"method": "POST", "path": format!("{AUTH}/users/admin"), "headers": headers}), None)
            .await
    };
    for headers in [
        json!({"X-Forwarded-For": "192.0.2.1"}),
        json!({"Host": "config.example.com"}),
        json!({"Origin": "http://example.org"}),
    ] {
        assert_eq!(create(&server, headers).await.status, 403);
    }
    let made_up = create(&server, json!({})).await.json();
    assert_eq!(
        login(&server.http(), "nacos", made_up["password"].as_str().unwrap()).await.json()["globalAdmin"],
        true
    );

    let server = Server::start_with(|command| {
        command.args(["--set", "auth.enabled=true"]).env("CONFSTORM_ADMIN_PASSWORD", "from-env")
    });
    assert_eq!(login(&server.http(), "nacos", "from-env").await.status, 200);
    assert_eq!(create(&server, json!({})).await.json()["code"], 409);
}

#[tokio::test]
async fn a_storm_of_wrong_passwords_waits_in_a_bounded_queue_and_holds_up_nobody_else() {
    let (server, _admin, user) = team(&[]).await;
    rlimit::increase_nofile_limit(4096).unwrap();
    let mut storm = tokio::task::JoinSet::new();
    for attempt in 0..400 {
        let http = server.http();
        storm.spawn(async move { login(&http, "app", &attempt.to_string()).await.status });
    }
    while storm.join_next().await.unwrap().unwrap() != 503 {}
    assert_eq!(user.send("POST", CONFIGS, key("MINE", json!({"content": "x"}))).await.status, 200);
    assert_eq!(login(&server.http(), "app", "app-pass").await.status, 200);
    while storm.try_join_next().is_some() {}
    assert!(storm.len() > 100, "those two calls waited for the queue");
}
