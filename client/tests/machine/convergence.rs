//! Whatever the order of events, every profile ends up holding the newest value of each watched key.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use confstorm_client::*;
use confstorm_proto::*;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::bench::{config, key};

/// A client, and a server whose answers wait in a queue.
struct World {
    now: Duration,
    client: Client,
    values: BTreeMap<ConfigKey, String>,
    listened: BTreeSet<ConfigKey>,
    held_poll: Option<(CallId, Vec<ListenEntry>)>,
    in_transit: VecDeque<Input>,
    holds: BTreeMap<ConfigKey, Option<String>>,
}

impl World {
    fn feed(&mut self, input: Input) {
        let mut outputs = Vec::new();
        self.client.handle(self.now, input, &mut outputs);
        for output in outputs {
            match output {
                Output::Dial(_) => self.in_transit.push_back(Input::Connected),
                Output::HangUp => (self.listened, self.held_poll, self.in_transit) = Default::default(),
                Output::Request { call, request } => self.serve(call, request),
                Output::Stream(ClientMessage::Setup(setup)) if setup.wants_ack => {
                    self.in_transit.push_back(Input::Message(ServerMessage::SetupAck))
                }
                Output::Event(Event::Fetched { key, document, .. }) => {
                    *self.holds.get_mut(&key).expect("only watched keys are fetched") =
                        document.map(|document| document.content.text().to_owned())
                }
                _ => {}
            }
        }
    }

    fn serve(&mut self, call: CallId, request: Request) {
        let response = match request {
            Request::ServerCheck => Response::ServerCheck { connection_id: "".into(), acks_setup: true },
            Request::Query { key, .. } => {
                self.values.get(&key.key).map_or(Response::NotFound, |text| config(text))
            }
            Request::Unlisten(entries) => {
                entries.iter().for_each(|entry| _ = self.listened.remove(&entry.key.key));
                Response::Changed(Vec::new())
            }
            Request::Listen(entries) => {
                let differs = |entry: &&ListenEntry| {
                    !entry.held.matches(self.values.get(&entry.key.key).map(|text| Md5::of(text)))
                };
                let changed: Vec<_> = entries.iter().filter(differs).map(|entry| entry.key.clone()).collect();
                if !self.client.profile().polls() {
                    self.listened.extend(entries.into_iter().map(|entry| entry.key.key));
                } else if changed.is_empty() {
                    return self.held_poll = Some((call, entries));
                }
                Response::Changed(changed)
            }
            _ => Response::Healthy,
        };
        self.in_transit.push_back(Input::Reply { call, result: Ok(response) });
    }

    fn write(&mut self, key: WireKey, value: Option<String>) {
        match value {
            Some(value) => self.values.insert(key.key.clone(), value),
            None => self.values.remove(&key.key),
        };
        if self.listened.contains(&key.key) {
            self.in_transit
                .push_back(Input::Message(ServerMessage::Notify { id: RequestId::Number(1), key }));
        }
        if let Some((call, entries)) = self.held_poll.take() {
            self.serve(call, Request::Listen(entries));
        }
    }

    /// Delivers a message, or else jumps to the client's deadline.
    fn step(&mut self) {
        let input = self.in_transit.pop_front().unwrap_or_else(|| {
            self.now = self.now.max(self.client.deadline());
            Input::Tick
        });
        self.feed(input);
    }
}

#[test]
fn every_profile_converges_without_its_resync() {
    let never = Duration::from_secs(1 << 30);
    let profiles = [Profile::java(), Profile::go(), Profile::python(), Profile::java1(), Profile::node()];
    // Rust's own resync is how it recovers from a reconnect.
    let profiles =
        profiles.map(|profile| Profile { resync: never, ..profile }).into_iter().chain([Profile::rust()]);
    for (profile, seed) in
        profiles.map(Arc::new).flat_map(|profile| (0..200).map(move |seed| (profile.clone(), seed)))
    {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut world = World {
            now: Duration::ZERO,
            client: Client::new(profile.clone(), 1, 0, seed, Duration::ZERO),
            values: BTreeMap::new(),
            listened: BTreeSet::new(),
            held_poll: None,
            in_transit: VecDeque::new(),
            holds: BTreeMap::new(),
        };
        for _ in 0..200 {
            let key = key(&format!("k{}", rng.random_range(0..4)));
            match rng.random_range(0..40) {
                0 => world.feed(Input::Disconnected("".into())),
                1..4 => {
                    world.holds.entry(key.key.clone()).or_default();
                    world.feed(Input::Watch(vec![ListenEntry { key, held: HeldMd5::Nothing }]));
                }
                4..6 => {
                    world.holds.remove(&key.key);
                    world.feed(Input::Unwatch(key.key));
                }
                6..14 => world.write(
                    key,
                    Some(rng.random_range(0..3)).filter(|&value| value > 0).map(|value| value.to_string()),
                ),
                _ => world.step(),
            }
        }
        let end = world.now + Duration::from_secs(200);
        while world.now < end {
            world.step();
        }
        let newest: BTreeMap<_, _> =
            world.holds.keys().map(|key| (key.clone(), world.values.get(key).cloned())).collect();
        assert_eq!(world.holds, newest, "{} with seed {seed}", profile.version);
        assert!(
            world.listened.iter().all(|key| world.holds.contains_key(key)),
            "{} with seed {seed}",
            profile.version
        );
    }
}
