//! The keys that a client watches, by slot and by name, and which of them are in doubt.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use confstorm_proto::{ConfigKey, HeldMd5, ListenEntry, WireKey};

use smallvec::SmallVec;

use super::Trigger;

/// Most clients have a few keys, and then a push allocates no list of them.
pub type Slots = SmallVec<[u32; 4]>;

#[derive(Debug, Default)]
pub struct Entries {
    slots: Vec<Entry>,
    /// The slots in use, in key order, which takes far less memory than a hash map.
    by_key: Slots,
    vacant: Vec<u32>,
    removed_in_doubt: Vec<u32>,
    /// The slots for the next pass.
    doubted: Slots,
}

#[derive(Debug)]
pub struct Entry {
    pub key: WireKey,
    pub held: HeldMd5,
    pub trigger: Trigger,
    /// Whether it is in `doubted`.
    doubted: bool,
    /// Pushed since its pass began.
    pub notified: bool,
    /// The first push that no query or listen has dealt with yet.
    pub notified_at: Option<Duration>,
    /// Reported as changed in this pass.
    pub changed: bool,
    /// It is put in doubt at every recheck.
    pub restless: bool,
    /// The server refused its last query. It stays out of listens, where it would spoil the batch.
    pub forbidden: bool,
}

impl Entries {
    /// A first batch of keys is usually all of them, so it gets no spare room.
    pub fn expect(&mut self, keys: usize) {
        if self.slots.is_empty() {
            self.slots.reserve_exact(keys);
        }
    }

    /// Returns the slot, unless the key has one already.
    pub fn add(&mut self, ListenEntry { key, held }: ListenEntry) -> Option<u32> {
        let position = self.search(&key.key).err()?;
        let entry = Entry {
            key,
            held,
            trigger: Trigger::Start,
            doubted: false,
            notified: false,
            notified_at: None,
            changed: false,
            restless: false,
            forbidden: false,
        };
        let slot = self.vacant.pop().unwrap_or(self.slots.len() as u32);
        match self.slots.get_mut(slot as usize) {
            Some(vacant) => *vacant = entry,
            None => self.slots.push(entry),
        }
        self.by_key.insert(position, slot);
        Some(slot)
    }

    /// Returns the slot, whose entry stays readable until the next `add`.
    pub fn remove(&mut self, key: &ConfigKey) -> Option<u32> {
        let slot = self.by_key.remove(self.search(key).ok()?);
        if std::mem::take(&mut self[slot].doubted) { &mut self.removed_in_doubt } else { &mut self.vacant }
            .push(slot);
        Some(slot)
    }

    /// Takes removed keys out of doubt. Doing that at each removal would be quadratic.
    pub fn sweep(&mut self) {
        if !self.removed_in_doubt.is_empty() {
            self.doubted.retain(|&mut slot| self.slots[slot as usize].doubted);
            self.vacant.append(&mut self.removed_in_doubt);
        }
    }

    pub fn slot_of(&self, key: &ConfigKey) -> Option<u32> {
        self.search(key).ok().map(|position| self.by_key[position])
    }

    /// In key order.
    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.by_key.iter().map(|&slot| &self[slot])
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn any_in_doubt(&self) -> bool {
        !self.doubted.is_empty()
    }

    /// Puts a slot into the next pass. One that is there already keeps its reason.
    pub fn doubt(&mut self, slot: u32, trigger: Trigger) {
        let entry = &mut self[slot];
        if !entry.doubted {
            (entry.doubted, entry.trigger) = (true, trigger);
            self.doubted.push(slot);
        }
    }

    /// The same, for every entry that `pick` accepts. Returns whether it accepted any.
    pub fn doubt_all(&mut self, trigger: Trigger, mut pick: impl FnMut(&mut Entry) -> bool) -> bool {
        let mut any = false;
        for position in 0..self.by_key.len() {
            let slot = self.by_key[position];
            if pick(&mut self[slot]) {
                self.doubt(slot, trigger);
                any = true;
            }
        }
        any
    }

    /// Starts a pass with the slots in doubt that `pick` accepts, oldest first.
    pub fn take_doubted(&mut self, most: usize, pick: impl Fn(&Entry) -> bool) -> Slots {
        let slots = &mut self.slots;
        let mut taken = Slots::new();
        self.doubted.retain(|&mut slot| {
            let entry = &mut slots[slot as usize];
            let takes = taken.len() < most && pick(entry);
            if takes {
                (entry.doubted, entry.notified, entry.changed) = (false, false, false);
                taken.push(slot);
            }
            !takes
        });
        taken
    }

    fn search(&self, key: &ConfigKey) -> Result<usize, usize> {
        self.by_key.binary_search_by(|&slot| self[slot].key.key.cmp(key))
    }
}

impl Index<u32> for Entries {
    type Output = Entry;

    fn index(&self, slot: u32) -> &Entry {
        &self.slots[slot as usize]
    }
}

impl IndexMut<u32> for Entries {
    fn index_mut(&mut self, slot: u32) -> &mut Entry {
        &mut self.slots[slot as usize]
    }
}
