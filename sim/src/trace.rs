//! Follows one client or one key through a run, in words.

use std::fmt::Arguments;

use confstorm_client::Event;
use confstorm_loadgen::plan::Plan;
use confstorm_loadgen::scenario::Scenario;
use confstorm_proto::ConfigKey;

use crate::message::Message;
use crate::network::{Connection, Owner};
use crate::world::World;

/// A client or a key, by its number in the whole run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Client(u32),
    Key(u32),
}

impl Subject {
    /// From `clients.NAME.N` or `configs.NAME.N`, with N counted from 0.
    pub fn parse(text: &str, scenario: &Scenario) -> Result<Self, String> {
        let fleets = scenario.clients.iter().map(|(name, fleet)| (name, fleet.count));
        let sets = scenario.configs.iter().map(|(name, set)| (name, set.count));
        let tables = [
            ("clients", fleets.collect::<Vec<_>>(), Self::Client as fn(_) -> _),
            ("configs", sets.collect(), Self::Key),
        ];
        let (path, number) = text.trim().rsplit_once('.').unwrap_or_default();
        let mut choices = Vec::new();
        for (table, groups, subject) in tables {
            let mut first = 0;
            for (name, count) in groups.into_iter().filter(|(_, count)| *count > 0) {
                let number = number.parse().ok().filter(|&number: &u32| number < count);
                if let Some(number) = number.filter(|_| path == format!("{table}.{name}")) {
                    return Ok(subject(first + number));
                }
                first += count;
                choices.push(format!("{table}.{name}.0 to .{}", count - 1));
            }
        }
        Err(format!("the scenario has no client or key {text:?}; it has {}", choices.join(", ")))
    }
}

pub struct Tracer {
    client: Option<u32>,
    /// For a client, those that it listens to.
    keys: Vec<ConfigKey>,
    /// Each fleet's name, after the number of its first client.
    fleets: Vec<(u32, String)>,
    print: Box<dyn FnMut(Arguments)>,
}

impl Tracer {
    pub fn new(subject: Subject, scenario: &Scenario, plan: &Plan, print: Box<dyn FnMut(Arguments)>) -> Self {
        let (client, keys) = match subject {
            Subject::Key(key) => (None, vec![plan.wire_key(key).key]),
            Subject::Client(client) => {
                let watched = plan.watched_by(&plan.members[client as usize]);
                (Some(client), watched.into_iter().map(|entry| entry.key.key).collect())
            }
        };
        let fleets = scenario.clients.iter().scan(0, |next, (name, fleet)| {
            Some((std::mem::replace(next, *next + fleet.count), name.clone()))
        });
        Self { client, keys, fleets: fleets.collect(), print }
    }

    fn name(&self, client: u32) -> String {
        let fleet = self.fleets.iter().rfind(|(first, _)| *first <= client);
        fleet.map_or_else(String::new, |(first, name)| {
            format!("clients.{}.{}", name.escape_debug(), client - first)
        })
    }
}

impl World {
    /// For what concerns everyone.
    pub fn trace_world(&mut self, what: Arguments) {
        if let Some(tracer) = &mut self.tracer {
            (tracer.print)(format_args!("{:>12.6} {what}", self.agenda.time().as_secs_f64()));
        }
    }

    pub fn trace_key(&mut self, key: &ConfigKey, what: Arguments) {
        if self.tracer.as_ref().is_some_and(|tracer| tracer.keys.contains(key)) {
            self.trace_world(format_args!("{what} of {}", key.names().0));
        }
    }

    #[inline]
    pub fn trace_message(&mut self, slot: u32, is_up: bool, message: &impl Message) {
        let Some(tracer) = &self.tracer else { return };
        let Connection { owner, node, .. } = self.connections[slot as usize];
        let caller = match (owner, tracer.client) {
            (Owner::Client(client), Some(followed)) if client == followed => tracer.name(client),
            (_, Some(_)) => return,
            _ if !tracer.keys.iter().any(|key| message.mentions(key)) => return,
            (Owner::Client(client), None) if (client as usize) < self.plan.members.len() => {
                tracer.name(client)
            }
            _ => "the harness".to_owned(),
        };
        let arrow = if is_up { "->" } else { "<-" };
        self.trace_world(format_args!("{caller} {arrow} node {node}: {}", message.describe()));
    }

    #[inline]
    pub fn trace_event(&mut self, client: u32, event: &Event) {
        let Some(tracer) = &self.tracer else { return };
        let what = match event {
            Event::Fetched { key, document, trigger, .. }
                if tracer.client.map_or_else(|| tracer.keys.contains(key), |followed| followed == client) =>
            {
                let md5 = document.as_ref().map_or("nothing".to_owned(), |it| it.content.md5().to_string());
                format!(
                    "holds {md5:.8} of {} (after a {})",
                    key.names().0,
                    format!("{trigger:?}").to_lowercase()
                )
            }
            _ if tracer.client != Some(client) => return,
            Event::Ready { .. } => "is connected".to_owned(),
            Event::Down { reason } => format!("gives up its connection: {reason}"),
            Event::Stumbled { reason } => format!("will try again: {reason}"),
            _ => return,
        };
        self.trace_world(format_args!("{} {what}", tracer.name(client)));
    }
}
