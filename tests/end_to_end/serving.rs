//! Starting and stopping `confstorm serve`.

use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::grpc::{Calls, payload};
use crate::support::process::{Server, confstorm};

/// Stops a server in the middle of a storm. Returns its exit code and, for each writer, the last value
/// that was acknowledged and the value that a new server then holds.
async fn stop_under_load(signal: Signal) -> (Option<i32>, Vec<(u32, u32)>) {
    let mut server = Server::start(&[]);
    let (calls, _stream) = Calls::register(server.grpc()).await;
    let write = async |writer: u32| {
        let body =
            |value: u32| json!({"dataId": writer.to_string(), "group": "G", "content": value.to_string()});
        let mut acked = 0;
        while let Ok((_, reply)) = calls.try_call(payload("ConfigPublishRequest", &body(acked + 1))).await
            && reply["resultCode"] == 200
        {
            acked += 1;
        }
        acked
    };
    let stop = async {
        while calls.query("15").await["content"].as_str().is_none_or(|value| value.len() < 2) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        server.process.signal(signal);
    };
    let (acked, ()) = tokio::join!(join_all((0..16).map(write)), stop);
    let code = tokio::task::block_in_place(|| server.process.0.wait().unwrap().code());

    let server = Server::start_in(server.directory.clone(), &[]);
    let (calls, _stream) = Calls::register(server.grpc()).await;
    let stored = async |writer: u32| {
        calls.query(&writer.to_string()).await["content"].as_str().unwrap().parse().unwrap()
    };
    (code, acked.into_iter().zip(join_all((0..16).map(stored)).await).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_answers_every_write_that_it_stores() {
    let (code, writers) = stop_under_load(Signal::SIGTERM).await;
    assert_eq!(code, Some(0));
    assert!(writers.iter().all(|(acked, stored)| acked == stored), "{writers:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn sigkill_loses_no_acknowledged_write() {
    let (code, writers) = stop_under_load(Signal::SIGKILL).await;
    assert_eq!(code, None);
    assert!(writers.iter().all(|&(acked, stored)| stored == acked || stored == acked + 1), "{writers:?}");
}

#[test]
fn a_ready_server_says_so_and_each_start_has_its_own_boot_id() {
    let (one, other) = (Server::start(&[]), Server::start(&[]));
    assert_eq!(
        one.get("/nacos/v1/console/health/readiness"),
        ("HTTP/1.1 200 OK".to_owned(), "OK".to_owned())
    );
    assert_ne!(one.stats()["boot_id"], other.stats()["boot_id"]);
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let (running, spare) = (Server::start(&[]), tempfile::tempdir().unwrap());
    let (taken_directory, taken_port) =
        (running.directory.path().to_str().unwrap(), running.address.port().to_string());
    let cases = [
        (vec!["--data-dir", taken_directory, "--port", "0"], 5, "another confstorm server"),
        (vec!["--port", &taken_port], 5, "cannot listen on"),
        (vec!["--set", "push.merg=false"], 2, "did you mean `merge`?"),
    ];
    for (arguments, code, message) in cases {
        let output = confstorm().arg("serve").args(&arguments).current_dir(spare.path()).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(code) && error.contains(message), "{arguments:?}: {error}");
    }
}
