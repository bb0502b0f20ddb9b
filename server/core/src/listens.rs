//! What one session listens to.

use confstorm_proto::{ConfigKey, HeldMd5, ListenEntry, Spelling, WireKey};
use foldhash::HashMap;

use crate::{Audience, SessionId, Table};

/// A client that has asked for this many different tags hears of every tag's changes.
const MAX_TAGS: usize = 16;

/// Kept in step with the table's listeners.
#[derive(Debug, Default)]
pub struct Listens {
    keys: HashMap<ConfigKey, Listen>,
    /// From its label and from the headers of its listens.
    tags: Vec<Box<str>>,
}

/// A client may listen to a key of the default namespace in both of its spellings.
#[derive(Debug, Clone, Copy)]
struct Listen {
    plain: bool,
    public: bool,
    held: HeldMd5,
}

impl Listen {
    fn spelled(&mut self, spelling: Spelling) -> &mut bool {
        if spelling == Spelling::Public { &mut self.public } else { &mut self.plain }
    }
}

impl Listens {
    pub(crate) fn would_exceed(&self, entries: &[ListenEntry], limit: usize) -> bool {
        let new_keys = || entries.iter().filter(|entry| !self.keys.contains_key(&entry.key.key)).count();
        self.keys.len() + entries.len() > limit && self.keys.len() + new_keys() > limit
    }

    pub(crate) fn add(&mut self, table: &Table, session: SessionId, ListenEntry { key, held }: &ListenEntry) {
        let new = Listen { plain: false, public: false, held: *held };
        let listen = match self.keys.get_mut(&key.key) {
            Some(listen) => listen,
            None => self.keys.entry(table.listen(&key.key, session)).or_insert(new),
        };
        (listen.held, *listen.spelled(key.spelling)) = (*held, true);
    }

    pub(crate) fn remove(&mut self, table: &Table, session: SessionId, key: &WireKey) {
        let Some(listen) = self.keys.get_mut(&key.key) else { return };
        *listen.spelled(key.spelling) = false;
        if !listen.plain && !listen.public {
            self.keys.remove(&key.key);
            table.unlisten(&key.key, session);
        }
    }

    pub(crate) fn clear(&mut self, table: &Table, session: SessionId) {
        std::mem::take(self).keys.keys().for_each(|key| table.unlisten(key, session));
    }

    pub(crate) fn add_tag(&mut self, tag: &str) {
        if self.tags.len() < MAX_TAGS && !self.tags.iter().any(|known| **known == *tag) {
            self.tags.push(tag.into());
        }
    }

    pub(crate) fn is_in(&self, audience: &Audience, ip: &str) -> bool {
        let Audience::Only { ips, tags } = audience else { return true };
        ips.contains(ip)
            || self.tags.iter().any(|tag| tags.contains(tag))
            || (self.tags.len() == MAX_TAGS && !tags.is_empty())
    }

    /// The spellings in which a change to the key is pushed.
    pub fn spellings(&self, key: &ConfigKey) -> impl Iterator<Item = Spelling> + use<> {
        let listen = self.keys.get(key).copied();
        [Spelling::Plain, Spelling::Public]
            .into_iter()
            .filter(move |&spelling| listen.is_some_and(|mut listen| *listen.spelled(spelling)))
    }

    /// What the client said it holds when it last listened to the key.
    pub fn held(&self, key: &ConfigKey) -> Option<HeldMd5> {
        Some(self.keys.get(key)?.held)
    }

    /// In no particular order.
    pub fn all(&self) -> impl Iterator<Item = (&ConfigKey, HeldMd5)> {
        self.keys.iter().map(|(key, listen)| (key, listen.held))
    }
}
