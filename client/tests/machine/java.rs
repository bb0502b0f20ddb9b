//! The Java SDK's messages and timers.

use std::time::Duration;

use confstorm_client::*;
use confstorm_proto::*;

use crate::bench::*;

#[test]
fn a_push_costs_an_ack_a_listen_a_query_and_a_listen() {
    let mut bench = Bench::watching(&["x", "y"]);
    assert_eq!(bench.push("y"), "ack Notify, notified 1, listen y=A");
    assert_eq!(bench.reply(changed(&["y"])), "query y");
    assert_eq!(bench.reply(config("B")), "1=B by Push, listen y=B");
    assert_eq!(bench.reply(changed(&[])), "in sync");
}

#[test]
fn a_push_that_changes_nothing_stops_at_the_listen_and_an_unknown_key_is_only_acked() {
    let mut bench = Bench::watching(&["x"]);
    assert_eq!(bench.push("other"), "ack Notify");
    bench.push("x");
    assert_eq!(bench.reply(changed(&["other"])), "in sync");
}

#[test]
fn a_push_during_a_listen_is_fetched_though_the_reply_says_unchanged() {
    let mut bench = Bench::watching(&["x"]);
    bench.push("x");
    assert_eq!(bench.push("x"), "ack Notify, notified 0");
    assert_eq!(bench.reply(changed(&[])), "query x");
    assert_eq!(bench.reply(Response::NotFound), "0=- by Push, listen x=-");
}

#[test]
fn changed_keys_are_queried_one_at_a_time() {
    let mut bench = Bench::watching(&["x", "y", "z"]);
    bench.feed(Input::Disconnected("".into()));
    assert_eq!(bench.handshake(), "ready, listen x=A y=A z=A");
    assert_eq!(bench.reply(changed(&["z", "x"])), "query x");
    assert_eq!(bench.reply(config("B")), "0=B by Reconnect, query z");
    assert_eq!(bench.reply(config("C")), "2=C by Reconnect, listen x=B z=C");
}

#[test]
fn an_idle_client_checks_health_every_five_seconds_and_resyncs_after_three_minutes() {
    let mut bench = Bench::watching(&["x"]);
    for second in (5..180).step_by(5) {
        assert_eq!(bench.wait(), format!("{second}s HealthCheck"));
        bench.reply(Response::Healthy);
    }
    assert_eq!(bench.wait(), "180s HealthCheck, listen x=A");
    bench.reply(changed(&["x"]));
    assert_eq!(bench.reply(config("B")), "0=B by Resync, listen x=B");
}

#[test]
fn four_unanswered_health_checks_end_the_connection_and_its_calls() {
    let mut bench = Bench::watching(&[]);
    assert_eq!(
        bench.feed(Input::Call { token: 9, request: Request::Remove { key: key("x"), tag: None } }),
        "Remove"
    );
    let steps = [(); 5].map(|()| bench.wait());
    assert_eq!(
        steps[..4],
        ["5s HealthCheck", "8s cancel, HealthCheck", "11s cancel, HealthCheck", "14s cancel, HealthCheck"]
    );
    assert_eq!(steps[4], "17s cancel, hang up, down, answer 9 Err(Lost(\"health checks went unanswered\"))");
    assert_eq!(
        bench.feed(Input::Call { token: 10, request: Request::HealthCheck }),
        "answer 10 Err(Unsent(\"not connected\"))"
    );
    assert_eq!(bench.handshake(), "ready, in sync", "a call is never sent again");
}

#[test]
fn the_pause_between_reconnects_grows_by_100_ms_up_to_5_s() {
    let mut bench = Bench::watching(&[]);
    let mut pauses = Vec::new();
    for _ in 0..60 {
        let lost_at = bench.now;
        bench.feed(Input::Disconnected("".into()));
        bench.wait();
        pauses.push((bench.now - lost_at).as_millis());
    }
    assert_eq!((&pauses[..4], pauses[50], pauses[59]), (&[0, 100, 200, 300][..], 5000, 5000));
}

#[test]
fn each_pass_over_the_list_tries_every_server_once() {
    let mut bench = Bench::new(3);
    let dials = [(); 9].map(|()| {
        let dial = bench.wait();
        bench.feed(Input::Disconnected("".into()));
        dial.chars().last().unwrap()
    });
    assert_eq!(dials[0], '0');
    assert!(dials.chunks(3).all(|pass| "012".chars().all(|server| pass.contains(&server))), "{dials:?}");
}

#[test]
fn without_a_promised_ack_the_client_assumes_it_is_registered_after_100_ms() {
    for (acks_setup, expected) in [(false, "100ms ready, in sync"), (true, "5s hang up, down")] {
        let mut bench = Bench::new(1);
        bench.wait();
        bench.feed(Input::Connected);
        bench.reply(Response::ServerCheck { connection_id: "".into(), acks_setup });
        assert_eq!(bench.wait(), expected);
    }
}

#[test]
fn failed_listens_are_retried_and_a_301_or_a_reset_reconnects() {
    let mut bench = Bench::watching(&["x"]);
    bench.push("x");
    assert_eq!(bench.reply(Response::refused(None, ErrorCode::SERVER_ERROR, "")), "listen x=A");
    assert_eq!(
        bench.reply(Response::refused(Some(RequestKind::Listen), ErrorCode::OVERLOADED, "")),
        "stumbled"
    );
    assert_eq!(bench.wait(), "50ms listen x=A");
    assert_eq!(bench.wait(), "3.05s cancel, stumbled, HealthCheck");
    assert_eq!(bench.wait(), "3.1s listen x=A");
    assert_eq!(bench.reply(Response::refused(None, ErrorCode::UNREGISTERED, "")), "hang up, down");
    bench.handshake();
    assert_eq!(bench.feed(Input::Message(ServerMessage::Probe { id: RequestId::Number(2) })), "ack Probe");
    assert_eq!(
        bench.feed(Input::Message(ServerMessage::Reset { id: RequestId::Number(3), redirect: None })),
        "ack Reset, leaving, hang up, down"
    );
}

#[test]
fn a_fetch_is_dated_from_its_own_notification_and_not_from_an_empty_one_before() {
    let mut bench = Bench::watching(&["x"]);
    bench.push("x");
    assert_eq!(bench.reply(changed(&[])), "in sync");
    bench.now = Duration::from_secs(1);
    bench.push("x");
    bench.now = Duration::from_secs(2);
    bench.reply(changed(&["x"]));
    bench.reply(config("B"));
    assert_eq!(bench.learned_at, Duration::from_secs(1));
}
