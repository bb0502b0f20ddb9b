//! The Java SDK's listen loop.
//!
//! A pass sends one batch listen for the keys in doubt, then queries the changed ones one at a time.
//! A fetched key stays in doubt until a later listen confirms its new md5. So a push costs an ack, a
//! listen, a query and another listen.

use std::sync::Arc;
use std::time::Duration;

use confstorm_proto::{ConfigKey, Document, HeldMd5, ListenEntry, Request, Response, WireKey};

use super::{CallError, CallId, Event, Output, Profile, Trigger};

#[derive(Debug)]
pub struct Watcher {
    entries: Vec<Entry>,
    /// Slots in key order, which takes far less memory than a hash map.
    by_key: Vec<u32>,
    /// The slots for the next pass.
    doubted: Vec<u32>,
    pass: Option<Pass>,
    paused_until: Option<Duration>,
    next_resync: Duration,
    last_call: u32,
    in_sync: bool,
}

#[derive(Debug)]
struct Entry {
    key: WireKey,
    held: HeldMd5,
    trigger: Trigger,
    /// Whether it is in `doubted`.
    doubted: bool,
    /// Pushed since its pass began.
    notified: bool,
    /// The first push that no query or listen has dealt with yet.
    notified_at: Option<Duration>,
    /// Reported as changed in this pass.
    changed: bool,
}

#[derive(Debug)]
struct Pass {
    /// First the batch that is being listened to, then the slots left to query, next one last.
    slots: Vec<u32>,
    /// While querying: when the client learned of the change that it is fetching.
    querying: Option<Duration>,
    tries: u32,
    expires: Duration,
}

impl Watcher {
    pub fn new(first_resync: Duration) -> Self {
        Self {
            entries: Vec::new(),
            by_key: Vec::new(),
            doubted: Vec::new(),
            pass: None,
            paused_until: None,
            next_resync: first_resync,
            last_call: 0,
            in_sync: false,
        }
    }

    pub fn watch(&mut self, key: WireKey) {
        if let Err(position) = self.search(&key.key) {
            let (slot, trigger) = (self.entries.len() as u32, Trigger::Start);
            self.by_key.insert(position, slot);
            self.entries.push(Entry {
                key,
                held: HeldMd5::Nothing,
                trigger,
                doubted: false,
                notified: false,
                notified_at: None,
                changed: false,
            });
            self.doubt(slot, trigger);
        }
    }

    pub fn slot_of(&self, key: &ConfigKey) -> Option<usize> {
        self.search(key).ok().map(|position| self.by_key[position] as usize)
    }

    pub fn notified(&mut self, now: Duration, key: &ConfigKey, out: &mut Vec<Output>) {
        let Some(slot) = self.slot_of(key) else { return };
        self.doubt(slot as u32, Trigger::Push);
        (self.entries[slot].notified, self.entries[slot].trigger) = (true, Trigger::Push);
        self.entries[slot].notified_at.get_or_insert(now);
        out.push(Output::Event(Event::Notified { slot }));
    }

    /// The server has forgotten the listens, and pushes may have been missed.
    pub fn disconnected(&mut self) {
        (self.pass, self.paused_until, self.in_sync) = (None, None, false);
        for slot in 0..self.entries.len() {
            self.doubt(slot as u32, Trigger::Reconnect);
            self.entries[slot].trigger = Trigger::Reconnect;
        }
    }

    /// Returns whether a call timed out, which puts the connection in doubt.
    pub fn tick(&mut self, now: Duration, profile: &Profile, out: &mut Vec<Output>) -> bool {
        self.paused_until.take_if(|until| *until <= now);
        if self.next_resync <= now {
            self.next_resync = now + profile.resync;
            (0..self.entries.len()).for_each(|slot| self.doubt(slot as u32, Trigger::Resync));
        }
        let timed_out = self.pass.as_ref().is_some_and(|pass| pass.expires <= now);
        if timed_out {
            out.push(Output::Cancel(CallId::Watcher(self.last_call)));
            self.abandon_pass(now, profile);
        }
        timed_out
    }

    pub fn deadline(&self) -> Duration {
        let expires = self.pass.as_ref().map(|pass| pass.expires);
        expires.into_iter().chain(self.paused_until).fold(self.next_resync, Duration::min)
    }

    /// Starts a pass if one is needed. Call it only while connected.
    pub fn proceed(&mut self, now: Duration, profile: &Profile, out: &mut Vec<Output>) {
        if self.pass.is_some() || self.paused_until.is_some() || self.in_sync {
            return;
        }
        if self.doubted.is_empty() {
            self.in_sync = true;
            return out.push(Output::Event(Event::InSync));
        }
        let slots = std::mem::take(&mut self.doubted);
        for &slot in &slots {
            let entry = &mut self.entries[slot as usize];
            (entry.doubted, entry.notified, entry.changed) = (false, false, false);
        }
        self.send(Pass { slots, querying: None, tries: 1, expires: now + profile.call_timeout }, out);
    }

    /// Returns whether the call's tries ran out, which puts the connection in doubt.
    pub fn reply(
        &mut self,
        now: Duration,
        profile: &Profile,
        call: u32,
        result: Result<Response, CallError>,
        out: &mut Vec<Output>,
    ) -> bool {
        let Some(mut pass) = self.pass.take_if(|_| call == self.last_call) else { return false };
        match (pass.querying, result) {
            (None, Ok(Response::Changed(keys))) => self.plan_queries(&mut pass.slots, &keys),
            (Some(learned_at), Ok(Response::Config(document))) => {
                self.fetched(&mut pass.slots, Some(document), learned_at, out)
            }
            (Some(learned_at), Ok(Response::NotFound)) => {
                self.fetched(&mut pass.slots, None, learned_at, out)
            }
            (_, failure) => {
                // A refusal in the request's own type is final; anything else is tried again at once.
                let is_final = matches!(failure, Ok(Response::Refused(refusal)) if refusal.of.is_some());
                if !is_final && pass.tries < profile.tries {
                    self.send(Pass { tries: pass.tries + 1, ..pass }, out);
                    return false;
                }
                self.pass = Some(pass);
                self.abandon_pass(now, profile);
                return !is_final;
            }
        }
        if let Some(&next) = pass.slots.last() {
            let querying = Some(self.entries[next as usize].notified_at.take().unwrap_or(now));
            self.send(Pass { querying, tries: 1, expires: now + profile.call_timeout, ..pass }, out);
        }
        false
    }

    /// Keeps the slots that changed or were pushed during the listen. The others are confirmed.
    fn plan_queries(&mut self, slots: &mut Vec<u32>, changed: &[WireKey]) {
        for key in changed {
            if let Some(slot) = self.slot_of(&key.key) {
                self.entries[slot].changed = true;
            }
        }
        slots.retain(|&slot| {
            let entry = &mut self.entries[slot as usize];
            let stale = entry.changed || entry.notified;
            entry.notified_at.take_if(|_| !stale);
            stale
        });
        slots.reverse();
    }

    fn fetched(
        &mut self,
        slots: &mut Vec<u32>,
        document: Option<Arc<Document>>,
        learned_at: Duration,
        out: &mut Vec<Output>,
    ) {
        let Some(slot) = slots.pop() else { return };
        let entry = &mut self.entries[slot as usize];
        let trigger = entry.trigger;
        entry.held = document.as_ref().map(|document| document.content.md5()).into();
        self.doubt(slot, trigger);
        out.push(Output::Event(Event::Fetched { slot: slot as usize, document, trigger, learned_at }));
    }

    fn send(&mut self, pass: Pass, out: &mut Vec<Output>) {
        let entry = |slot: &u32| &self.entries[*slot as usize];
        let request = match pass.slots.last().map(entry) {
            Some(next) if pass.querying.is_some() => {
                Request::Query { key: next.key.clone(), tag: None, notified: next.trigger != Trigger::Start }
            }
            _ => {
                let listen = |entry: &Entry| ListenEntry { key: entry.key.clone(), held: entry.held };
                Request::Listen(pass.slots.iter().map(entry).map(listen).collect())
            }
        };
        self.last_call = self.last_call.wrapping_add(1);
        self.pass = Some(pass);
        out.push(Output::Request { call: CallId::Watcher(self.last_call), request });
    }

    fn abandon_pass(&mut self, now: Duration, profile: &Profile) {
        for slot in self.pass.take().into_iter().flat_map(|pass| pass.slots) {
            self.doubt(slot, self.entries[slot as usize].trigger);
        }
        self.paused_until = Some(now + profile.listen_retry);
    }

    /// Puts a slot into the next pass. One that is there already keeps its reason.
    fn doubt(&mut self, slot: u32, trigger: Trigger) {
        let entry = &mut self.entries[slot as usize];
        if !entry.doubted {
            (entry.doubted, entry.trigger) = (true, trigger);
            self.doubted.push(slot);
        }
        self.in_sync = false;
    }

    fn search(&self, key: &ConfigKey) -> Result<usize, usize> {
        self.by_key.binary_search_by(|&slot| self.entries[slot as usize].key.key.cmp(key))
    }
}
