//! The client crate, as an application uses it.

use std::sync::Arc;
use std::time::Duration;

use confstorm_client::{ConfigClient, Error, Login, Md5, Options, Publish, Source, Version, Watch};
use futures_util::future::{join_all, try_join_all};
use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::support::eventually;
use crate::support::grpc::PATIENCE;
use crate::support::process::Server;

fn client_with(server: &Server, change: impl FnOnce(&mut Options)) -> ConfigClient {
    let mut options = server.options();
    change(&mut options);
    ConfigClient::new(options).unwrap()
}

pub async fn next(watch: &mut Watch) -> Result<Option<String>, Error> {
    let config = tokio::time::timeout(PATIENCE, watch.changed()).await.unwrap()?;
    Ok(config.map(|config| config.content().to_owned()))
}

pub fn text(content: &str) -> Result<Option<String>, Error> {
    Ok(Some(content.to_owned()))
}

async fn read(client: &ConfigClient, data_id: &str) -> Result<Option<(String, Source)>, Error> {
    Ok(client.get(data_id, "G").await?.map(|config| (config.content().to_owned(), config.source())))
}

/// On the same ports.
fn replace(server: Server, directory: Arc<TempDir>, settings: &[&str]) -> Server {
    let port = server.address.port().to_string();
    drop(server);
    Server::launch(directory, |command| {
        command
            .args(["--port", &port])
            .args(settings.iter().flat_map(|setting| ["--set", setting]))
            .env("CONFSTORM_ADMIN_PASSWORD", "pw")
    })
}

#[tokio::test]
async fn each_failure_has_its_own_error() {
    let server = Server::start(&[]);
    let client = client_with(&server, |options| options.timeout = Duration::from_secs(2));
    let cas = |text| Publish { if_md5: Some(Md5::of(text)), ..Publish::default() };
    client.publish("k.yml", "G", "1").await.unwrap();
    assert_eq!(client.publish_with("k.yml", "G", "2", cas("1")).await, Ok(()));
    assert_eq!(client.publish_with("k.yml", "G", "3", cas("1")).await, Err(Error::Conflict));
    for version in [Version::Beta(Vec::new()), Version::Tag(" ".into())] {
        let outcome = client
            .publish_with("k.yml", "G", "for everyone?", Publish { version, ..Publish::default() })
            .await;
        assert!(matches!(outcome, Err(Error::Invalid(_))));
    }
    let config = client.get("k.yml", "G").await.unwrap().unwrap();
    assert_eq!((config.content(), config.content_type()), ("2", "yaml"));
    assert!(matches!(client.get("a b", "G").await, Err(Error::Invalid(_))));

    server.process.signal(Signal::SIGSTOP);
    assert!(matches!(client.remove("k.yml", "G").await, Err(Error::Unknown(_))));
    drop(server);
    assert!(matches!(client.get("k.yml", "G").await, Err(Error::Unavailable(_))));
    assert!(matches!(client.remove("k.yml", "G").await, Err(Error::Unavailable(_))));
}

#[tokio::test]
async fn a_get_takes_the_failover_file_then_the_server_then_the_snapshot() {
    let (server, cache) = (Server::start(&[]), TempDir::new().unwrap());
    let mut options = server.options();
    options.cache_dir = Some(cache.path().to_owned());
    let client = ConfigClient::new(options.clone()).unwrap();
    for data_id in ["k", "K", "..", "deleted"] {
        client.publish(data_id, "G", data_id).await.unwrap();
        assert_eq!(read(&client, data_id).await, Ok(Some((data_id.into(), Source::Server))));
    }
    client.remove("deleted", "G").await.unwrap();
    assert_eq!(read(&client, "deleted").await, Ok(None));

    let (mut watch, failover) =
        (client.watch("k", "G").await.unwrap(), cache.path().join("failover/public/G/k"));
    std::fs::create_dir_all(failover.parent().unwrap()).unwrap();
    std::fs::write(&failover, "override").unwrap();
    assert_eq!(read(&client, "k").await, Ok(Some(("override".into(), Source::Failover))));
    assert_eq!(next(&mut watch).await, text("override"));
    client.publish("k", "G", "hidden").await.unwrap();
    std::fs::remove_file(failover).unwrap();
    assert_eq!(next(&mut watch).await, text("hidden"));

    drop(server);
    let restarted = ConfigClient::new(options.clone()).unwrap();
    for (data_id, content) in [("k", "hidden"), ("K", "K"), ("..", "..")] {
        assert_eq!(read(&restarted, data_id).await, Ok(Some((content.into(), Source::Snapshot))));
    }
    assert!(matches!(read(&restarted, "deleted").await, Err(Error::Unavailable(_))));
    options.tag = Some("other".into());
    assert!(read(&ConfigClient::new(options).unwrap(), "k").await.is_err(), "another reader's snapshot");
}

#[tokio::test]
async fn a_watch_sees_creation_change_and_deletion_and_its_last_drop_unlistens() {
    let server = Server::start(&[]);
    let (client, http) = (server.client(), server.http());
    let (mut watch, mut twin) =
        (client.watch("k", "G").await.unwrap(), client.watch("k", "G").await.unwrap());
    assert!(watch.current().is_none());
    http.publish("k", "1").await;
    assert_eq!([next(&mut watch).await, next(&mut twin).await], [text("1"), text("1")]);
    drop(twin);
    client.remove("k", "G").await.unwrap();
    assert_eq!(next(&mut watch).await, Ok(None));
    drop(watch);
    eventually(async || http.listeners("k").await == json!({})).await;
}

#[tokio::test]
async fn more_keys_than_one_batch_holds_catch_up_after_a_restart() {
    let server = Server::start(&[]);
    let (client, names) = (server.client(), (0..3500).map(|index| format!("k{index}")).collect::<Vec<_>>());
    let mut watches = try_join_all(names.iter().map(|name| client.watch(name, "G"))).await.unwrap();
    let server = replace(server, Arc::new(TempDir::new().unwrap()), &[]);
    let writer = server.client();
    try_join_all(names.iter().map(|name| writer.publish(name, "G", name))).await.unwrap();
    assert!(join_all(watches.iter_mut().map(next)).await.into_iter().eq(names.iter().map(|name| text(name))));
}

#[tokio::test]
async fn a_resync_finds_a_change_that_was_never_pushed() {
    let server = Server::start(&["notify.window=1h"]);
    let client = client_with(&server, |options| options.resync = Duration::from_millis(200));
    let mut watch = client.watch("k", "G").await.unwrap();
    eventually(async || server.http().listeners("k").await != json!({})).await;
    client.publish("k", "G", "1").await.unwrap();
    assert_eq!(next(&mut watch).await, text("1"));
}

#[tokio::test]
async fn a_client_follows_a_redirect_and_fails_over() {
    let mut servers: Vec<_> = (0..3).map(|_| Server::start(&[])).collect();
    for (index, server) in servers.iter().enumerate() {
        server.http().publish("k", &index.to_string()).await;
    }
    let list: Vec<_> = servers.iter().map(|server| server.address.to_string()).collect();
    let client = ConfigClient::new(Options::new(&list.join(";")).unwrap()).unwrap();
    let mut watch = client.watch("k", "G").await.unwrap();
    let mut at: usize = watch.current().unwrap().content().parse().unwrap();
    for _ in 0..6 {
        let (from, to) = (at, (at + 1) % 3);
        servers[from]
            .http()
            .get("/nacos/v2/core/loader/reloadCurrent", json!({"count": 0, "redirectAddress": list[to]}))
            .await;
        assert_eq!(next(&mut watch).await, text(&to.to_string()));
        at = to;
    }
    let survivor = (at + 1) % 3;
    let _alive = servers.swap_remove(survivor);
    drop(servers);
    assert_eq!(next(&mut watch).await, text(&survivor.to_string()));
}

#[tokio::test]
async fn a_client_renews_its_token_and_logs_in_again_at_a_server_that_does_not_know_it() {
    let server = replace(
        Server::start(&[]),
        Arc::new(TempDir::new().unwrap()),
        &["auth={enabled=true,token_ttl='2s'}"],
    );
    let cache = TempDir::new().unwrap();
    let logged_in = |server: &Server, password: &str| {
        client_with(server, |options| {
            options.login = Some(Login { user: "nacos".into(), password: password.into() });
            options.cache_dir = Some(cache.path().to_owned());
        })
    };
    let client = logged_in(&server, "pw");
    client.publish("k", "G", "0").await.unwrap();
    let mut watch = client.watch("k", "G").await.unwrap();
    assert!(
        matches!(logged_in(&server, "wrong").get("k", "G").await, Err(Error::Denied(_))),
        "not the snapshot"
    );
    tokio::time::sleep(Duration::from_secs(3)).await;
    logged_in(&server, "pw").publish("k", "G", "1").await.unwrap();
    assert_eq!(next(&mut watch).await, text("1"));

    let server = replace(server, Arc::new(TempDir::new().unwrap()), &["auth.enabled=true"]);
    eventually(async || client.publish("k", "G", "2").await.is_ok()).await;
    eventually(async || watch.current().is_some_and(|config| config.content() == "2")).await;
    drop(server);
}

#[tokio::test]
async fn a_revoked_key_is_denied_while_the_others_go_on_and_a_stale_token_is_no_denial() {
    let start = async |server| {
        let server = replace(server, Arc::new(TempDir::new().unwrap()), &["auth.enabled=true"]);
        manage(&server, "POST", "users", json!({"username": "app", "password": "pw"})).await;
        manage(&server, "POST", "roles", json!({"username": "app", "role": "r"})).await;
        for data_id in ["kept", "revoked"] {
            manage(&server, "POST", "permissions", grant(data_id)).await;
        }
        server
    };
    let server = start(Server::start(&[])).await;
    let as_user = |server: &Server, user: &str| {
        client_with(server, |options| {
            options.login = Some(Login { user: user.into(), password: "pw".into() })
        })
    };
    let app = as_user(&server, "app");
    let (mut kept, mut revoked) =
        (app.watch("kept", "G").await.unwrap(), app.watch("revoked", "G").await.unwrap());

    let server = start(server).await;
    manage(&server, "DELETE", "permissions", grant("revoked")).await;
    let admin = as_user(&server, "nacos");
    for data_id in ["kept", "revoked"] {
        admin.publish(data_id, "G", "1").await.unwrap();
    }
    assert!(matches!(next(&mut revoked).await, Err(Error::Denied(_))));
    eventually(async || kept.current().is_some()).await;
    assert_eq!(next(&mut kept).await, text("1"));
    manage(&server, "POST", "permissions", grant("revoked")).await;
    assert_eq!(next(&mut revoked).await, text("1"));
}

fn grant(data_id: &str) -> serde_json::Value {
    json!({"role": "r", "resource": format!(":G:config/{data_id}"), "action": "r"})
}

async fn manage(server: &Server, method: &str, what: &str, query: serde_json::Value) {
    // nacos:pw
    let headers = json!({"Authorization": "Basic bmFjb3M6cHc="});
    let request = json!({"method": method, "path": format!("/nacos/v1/auth/{what}"), "query": query, "headers": headers});
    assert_eq!(server.http().send(&request, None).await.status, 200);
}

#[tokio::test]
async fn removing_a_failover_file_during_an_outage_is_no_deletion() {
    let (server, cache) = (Server::start(&[]), TempDir::new().unwrap());
    let failover = cache.path().join("failover/public/G/k");
    std::fs::create_dir_all(failover.parent().unwrap()).unwrap();
    std::fs::write(&failover, "override").unwrap();
    server.process.signal(Signal::SIGSTOP);
    let mut watch = client_with(&server, |options| options.cache_dir = Some(cache.path().to_owned()))
        .watch("k", "G")
        .await
        .unwrap();
    std::fs::remove_file(failover).unwrap();
    assert!(tokio::time::timeout(Duration::from_secs(3), watch.changed()).await.is_err());
    server.process.signal(Signal::SIGCONT);
    assert_eq!(next(&mut watch).await, Ok(None));
}
