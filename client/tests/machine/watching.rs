//! What an application adds to a fleet's client: keys that come and go, many keys, denials, and calls.

use confstorm_client::*;
use confstorm_proto::*;

use crate::bench::*;

#[test]
fn keys_are_listened_to_in_batches_of_3000() {
    let mut bench = Bench::watching(&[]);
    let first = bench.watch(&(0..7000).map(|index| format!("k{index}")).collect::<Vec<_>>());
    let batches = [first, bench.reply(changed(&[])), bench.reply(changed(&[]))];
    assert_eq!(batches.map(|batch| batch.matches('=').count()), [3000, 3000, 1000]);
    assert_eq!(bench.reply(changed(&[])), "in sync");
}

#[test]
fn a_key_that_is_unwatched_in_mid_fetch_is_not_taken_for_the_key_that_gets_its_slot() {
    let mut bench = Bench::watching(&["x", "y"]);
    bench.push("x");
    assert_eq!(bench.reply(changed(&["x"])), "query x");
    assert_eq!(bench.feed(Input::Unwatch(key("x").key)), "cancel, unlisten x=A");
    bench.watch(&["z"]);
    assert_eq!(bench.reply(changed(&[])), "listen z=-");
    assert_eq!(bench.push("x"), "ack Notify");
}

#[test]
fn one_forbidden_key_does_not_keep_the_others_from_being_listened_to() {
    let denial = |kind| Response::refused(Some(kind), ErrorCode::FORBIDDEN, "");
    let mut bench = Bench::watching(&[]);
    bench.watch(&["x", "y"]);
    assert_eq!(bench.reply(denial(RequestKind::Listen)), "query y");
    assert_eq!(bench.reply(denial(RequestKind::Query)), "denied y, query x");
    assert_eq!(bench.reply(config("A")), "0=A by Start, in sync");
    assert_eq!(bench.wait(), "5s HealthCheck, query y");
    assert_eq!(bench.reply(denial(RequestKind::Query)), "denied y, listen x=A");
}

#[test]
fn a_reset_waits_for_the_calls_that_are_out_and_takes_no_new_ones() {
    let mut bench = Bench::watching(&[]);
    let call = |token| Input::Call { token, request: Request::Remove { key: key("x"), tag: None } };
    bench.feed(call(1));
    let reset = ServerMessage::Reset { id: RequestId::Number(3), redirect: None };
    assert_eq!(bench.feed(Input::Message(reset)), "ack Reset, leaving");
    assert_eq!(bench.feed(call(2)), "answer 2 Err(Unsent(\"not connected\"))");
    assert_eq!(bench.reply(Response::Removed), "answer 1 Ok(Removed), hang up, down");
    assert_eq!(bench.wait(), "0ns dial 0");
}

#[test]
fn our_own_sdk_pauses_after_a_connection_that_did_not_last() {
    let mut bench = Bench::like(Profile::native(), 1);
    bench.handshake();
    bench.feed(Input::Disconnected("".into()));
    assert_eq!(bench.wait(), "100ms dial 0");
}
