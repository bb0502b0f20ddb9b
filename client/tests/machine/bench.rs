//! The client against a scripted server, with a clock that jumps.

use std::sync::Arc;
use std::time::Duration;

use confstorm_client::*;
use confstorm_proto::*;

pub struct Bench {
    pub now: Duration,
    client: Client,
    call: Option<CallId>,
    pub learned_at: Duration,
}

pub fn key(name: &str) -> WireKey {
    ConfigKey::new(name, "G", "").unwrap().into()
}

pub fn config(text: &str) -> Response {
    Response::Config(Arc::new(Document::new(Content::new(text), None, None, 0)))
}

pub fn changed(names: &[&str]) -> Response {
    Response::Changed(names.iter().map(|name| key(name)).collect())
}

impl Bench {
    pub fn new(servers: usize) -> Self {
        Self::like(Profile::java(), servers)
    }

    pub fn like(profile: Profile, servers: usize) -> Self {
        let client = Client::new(Arc::new(profile), servers, 0, 1, Duration::ZERO);
        Self { now: Duration::ZERO, client, call: None, learned_at: Duration::ZERO }
    }

    /// Connected, and holding "A" under each name.
    pub fn watching(names: &[&str]) -> Self {
        let mut bench = Self::new(1);
        bench.watch(names);
        bench.handshake();
        if !names.is_empty() {
            bench.reply(changed(names));
            names.iter().for_each(|_| drop(bench.reply(config("A"))));
            assert_eq!(bench.reply(changed(&[])), "in sync");
        }
        bench
    }

    pub fn watch(&mut self, names: &[impl AsRef<str>]) -> String {
        self.feed(Input::Watch(
            names
                .iter()
                .map(|name| ListenEntry { key: key(name.as_ref()), held: HeldMd5::Nothing })
                .collect(),
        ))
    }

    pub fn handshake(&mut self) -> String {
        assert!(self.wait().ends_with("dial 0"));
        assert_eq!(self.feed(Input::Connected), "ServerCheck");
        assert_eq!(self.reply(Response::ServerCheck { connection_id: "".into(), acks_setup: true }), "setup");
        self.feed(Input::Message(ServerMessage::SetupAck))
    }

    pub fn reply(&mut self, response: Response) -> String {
        let call = self.call.take().expect("a call is out");
        self.feed(Input::Reply { call, result: Ok(response) })
    }

    pub fn push(&mut self, name: &str) -> String {
        self.feed(Input::Message(ServerMessage::Notify { id: RequestId::Number(1), key: key(name) }))
    }

    /// Jumps from deadline to deadline until the client does something.
    pub fn wait(&mut self) -> String {
        loop {
            self.now = self.client.deadline();
            let outputs = self.feed(Input::Tick);
            if !outputs.is_empty() {
                return format!("{:?} {outputs}", self.now);
            }
        }
    }

    pub fn feed(&mut self, input: Input) -> String {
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
                    Request::Unlisten(entries) => {
                        format!("unlisten{}", entries.iter().map(held).collect::<String>())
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
            Output::Stream(ClientMessage::Metrics { metrics, .. }) => {
                format!("metrics {}", metrics.values().next().unwrap().as_str().unwrap())
            }
            Output::Event(Event::Stumbled { .. }) => "stumbled".into(),
            Output::Event(Event::Leaving) => "leaving".into(),
            Output::Event(Event::Denied { key, .. }) => format!("denied {}", key.names().0),
            Output::Event(Event::InSync) => "in sync".into(),
            Output::Event(Event::Notified { slot }) => format!("notified {slot}"),
            Output::Event(Event::Fetched { slot, document, trigger, learned_at, .. }) => {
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
