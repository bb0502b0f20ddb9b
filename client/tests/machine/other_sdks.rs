//! Where the other SDKs differ from Java's.

use std::time::Duration;

use confstorm_client::*;
use confstorm_proto::*;

use crate::bench::*;

fn checked() -> Response {
    Response::ServerCheck { connection_id: "".into(), acks_setup: true }
}

fn dialled(profile: Profile) -> (Bench, String) {
    let mut bench = Bench::like(profile, 1);
    bench.watch(&["x"]);
    bench.wait();
    let first = bench.feed(Input::Connected);
    (bench, first)
}

fn pauses(bench: &mut Bench, count: usize) -> Vec<u128> {
    let pause = |_| {
        let lost_at = bench.now;
        bench.feed(Input::Disconnected("".into()));
        bench.wait();
        (bench.now - lost_at).as_millis()
    };
    (0..count).map(pause).collect()
}

#[test]
fn go_waits_for_no_setup_ack_and_acks_with_the_wrong_type() {
    let (mut bench, _) = dialled(Profile::go());
    assert_eq!(bench.reply(checked()), "setup");
    assert_eq!(bench.wait(), "100ms ready, listen x=-");
    bench.reply(changed(&[]));
    assert_eq!(bench.push("x"), "ack NotifySubscriber, notified 0, listen x=-");
    bench.reply(changed(&["x"]));
    assert_eq!(bench.reply(config("A")), "0=A by Push, listen x=A");
}

#[test]
fn python_listens_on_its_tick_and_again_at_each_until_the_key_is_pushed() {
    let (mut bench, _) = dialled(Profile { health_period: Duration::from_secs(999), ..Profile::python() });
    bench.reply(checked());
    assert_eq!(bench.feed(Input::Message(ServerMessage::SetupAck)), "ready");
    assert_eq!(bench.wait(), "5s listen x=-");
    bench.reply(changed(&["x"]));
    assert_eq!(bench.reply(config("A")), "0=A by Start, in sync");
    assert_eq!(bench.wait(), "10s listen x=A");
    bench.reply(changed(&[]));
    bench.push("x");
    bench.reply(changed(&["x"]));
    assert_eq!(bench.reply(config("B")), "0=B by Push, in sync");
    assert_eq!(bench.wait(), "300s listen x=B");
    assert_eq!(pauses(&mut bench, 3), [0, 500, 500]);
}

#[test]
fn rust_sets_up_first_queries_straight_after_a_push_and_is_deaf_after_a_reconnect() {
    let (mut bench, first) = dialled(Profile { health_period: Duration::from_secs(999), ..Profile::rust() });
    assert_eq!(first, "setup, HealthCheck");
    bench.reply(Response::refused(None, ErrorCode::UNREGISTERED, ""));
    assert_eq!(bench.wait(), "300ms HealthCheck");
    assert_eq!(bench.reply(Response::Healthy), "ServerCheck");
    assert_eq!(bench.reply(checked()), "ready, listen x=-");
    bench.reply(changed(&[]));
    assert_eq!(bench.push("x"), "ack Notify, notified 0, query x");
    assert_eq!(bench.reply(config("A")), "0=A by Push, in sync");

    assert_eq!(pauses(&mut bench, 4), [0, 2000, 4000, 8000]);
    bench.feed(Input::Connected);
    bench.reply(Response::Healthy);
    assert_eq!(bench.reply(checked()), "ready");
    assert_eq!(bench.wait(), "60s listen x=A");
}

#[test]
fn a_poller_gets_what_its_poll_names_and_polls_again_with_every_key() {
    let (mut bench, first) = dialled(Profile::java1());
    assert_eq!(first, "ready, in sync, listen x=-");
    bench.watch(&["y"]);
    assert_eq!(bench.reply(changed(&["x"])), "query x");
    assert_eq!(bench.reply(config("A")), "0=A by Start, listen y=- x=A");
    bench.now = Duration::from_secs(9);
    assert_eq!(bench.reply(changed(&["y"])), "notified 1, query y");
    assert_eq!(bench.reply(config("B")), "1=B by Push, in sync, listen x=A y=B");
    assert_eq!(bench.reply(changed(&[])), "listen x=A y=B");
    assert_eq!(bench.wait(), "42s cancel, stumbled, hang up, down");
    assert_eq!(bench.wait(), "44s dial 0");
    assert_eq!(pauses(&mut dialled(Profile::node()).0, 3), [1, 1, 1]);
}
