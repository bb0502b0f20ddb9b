//! The client against a scripted server, with a clock that jumps.

use std::sync::Arc;
use std::time::Duration;

use confstorm_client::*;
use confstorm_proto::*;

struct Bench {
    now: Duration,
    client: Client,
    call: Option<CallId>,
    learned_at: Duration,
}

fn key(name: &str) -> WireKey {
    ConfigKey::new(name, "G", "").unwrap().into()
}

fn config(text: &str) -> Response {
    Response::Config(Arc::new(Document::new(Content::new(text), None, None, 0)))
}

fn changed(names: &[&str]) -> Response {
    Response::Changed(names.iter().map(|name| key(name)).collect())
}

impl Bench {
    fn new(servers: usize) -> Self {
        let client = Client::new(Arc::new(Profile::java()), servers, 0, 1, Duration::ZERO);
        Self { now: Duration::ZERO, client, call: None, learned_at: Duration::ZERO }
    }

    /// Connected, and holding "A" under each name.
    fn watching(names: &[&str]) -> Self {
        let mut bench = Self::new(1);
        bench.feed(Input::Watch(names.iter().map(|name| key(name)).collect()));
        bench.handshake();
        if !names.is_empty() {
            bench.reply(changed(names));
            names.iter().for_each(|_| drop(bench.reply(config("A"))));
            assert_eq!(bench.reply(changed(&[])), "in sync");
        }
        bench
    }

    fn handshake(&mut self) -> String {
        assert!(self.wait().ends_with("dial 0"));
        assert_eq!(self.feed(Input::Connected), "ServerCheck");
        assert_eq!(self.reply(Response::ServerCheck { connection_id: "".into(), acks_setup: true }), "setup");
        self.feed(Input::Message(ServerMessage::SetupAck))
    }

    fn reply(&mut self, response: Response) -> String {
        let call = self.call.take().expect("a call is out");
        self.feed(Input::Reply { call, result: Ok(response) })
    }

    fn push(&mut self, name: &str) -> String {
        self.feed(Input::Message(ServerMessage::Notify { id: RequestId::Number(1), key: key(name) }))
    }

    /// Jumps from deadline to deadline until the client does something.
    fn wait(&mut self) -> String {
        loop {
            self.now = self.client.deadline();
            let outputs = self.feed(Input::Tick);
            if !outputs.is_empty() {
                return format!("{:?} {outputs}", self.now);
            }
        }
    }

    fn feed(&mut self, input: Input) -> String {
        let mut outputs = Vec::new();
        self.client.handle(self.now, input, &mut outputs);
        outputs.into_iter().map(|output| self.describe(output)).collect::<Vec<_>>().join(", ")
    }

    fn describe(&mut self, output: Output) -> String {
        let held = |entry: &ListenEntry| {
            let text = ["A", "B", "C"].into_iter().find(|text| entry.held == HeldMd5::Digest(Md5::of(text)));
            format!(" {}={}", entry.key.key.names().0, text.unwrap_or("-"))
        };
        match output {
            Output::Request { call, request } => {
                self.call = Some(call);
                match request {
                    Request::Listen(entries) => {
                        format!("listen{}", entries.iter().map(held).collect::<String>())
                    }
                    Request::Query { key, .. } => format!("query {}", key.key.names().0),
                    other => format!("{:?}", other.kind()),
                }
            }
            Output::Dial(server) => format!("dial {server}"),
            Output::HangUp => "hang up".into(),
            Output::Cancel(_) => "cancel".into(),
            Output::Stream(ClientMessage::Setup(_)) => "setup".into(),
            Output::Stream(ClientMessage::Ack { kind, .. }) => format!("ack {kind:?}"),
            Output::Event(Event::Ready { .. }) => "ready".into(),
            Output::Event(Event::Down { .. }) => "down".into(),
            Output::Event(Event::InSync) => "in sync".into(),
            Output::Event(Event::Notified { slot }) => format!("notified {slot}"),
            Output::Event(Event::Fetched { slot, document, trigger, learned_at }) => {
                self.learned_at = learned_at;
                format!(
                    "{slot}={} by {trigger:?}",
                    document.as_ref().map_or("-", |document| document.content.text())
                )
            }
            Output::Event(Event::Answer { token, result }) => format!("answer {token} {result:?}"),
        }
    }
}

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
        "answer 10 Err(NotConnected)"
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
    assert_eq!(bench.reply(Response::refused(Some(RequestKind::Listen), ErrorCode::OVERLOADED, "")), "");
    assert_eq!(bench.wait(), "50ms listen x=A");
    assert_eq!(bench.wait(), "3.05s cancel, HealthCheck");
    assert_eq!(bench.wait(), "3.1s listen x=A");
    assert_eq!(bench.reply(Response::refused(None, ErrorCode::UNREGISTERED, "")), "hang up, down");
    bench.handshake();
    assert_eq!(bench.feed(Input::Message(ServerMessage::Probe { id: RequestId::Number(2) })), "ack Probe");
    assert_eq!(
        bench.feed(Input::Message(ServerMessage::Reset { id: RequestId::Number(3) })),
        "ack Reset, hang up, down"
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
