//! The listen loop.
//!
//! A pass sends one batch listen for the keys in doubt, then queries the changed ones one at a time.
//! For Java, a fetched key stays in doubt until a later listen confirms its new md5, so a push costs an
//! ack, a listen, a query and another listen. Other SDKs leave out one listen or both. A long poll is a
//! listen that the server holds, and for which every key is always in doubt.

use std::sync::Arc;
use std::time::Duration;

use confstorm_proto::{ConfigKey, Document, ErrorCode, HeldMd5, ListenEntry, Request, Response, WireKey};

use super::entries::{Entries, Entry, Slots};
use super::{CallError, CallId, Event, Output, Profile, Trigger};

/// A poll that is answered later than this was woken by a change, and did not find it on arrival.
const SHORTEST_HOLD: Duration = Duration::from_millis(500);
/// Few, because a push waits behind them.
const FORBIDDEN_AT_ONCE: usize = 8;

#[derive(Debug)]
pub struct Watcher {
    entries: Entries,
    /// Keys to unlisten.
    dropped: Vec<ListenEntry>,
    pass: Option<Pass>,
    paused_until: Option<Duration>,
    next_recheck: Option<Duration>,
    next_resync: Duration,
    last_call: u32,
    in_sync: bool,
    /// Whether the last pass was for forbidden keys.
    retried_forbidden: bool,
}

#[derive(Debug)]
struct Pass {
    /// First the batch that is being listened to, then the slots left to query, next one last.
    slots: Slots,
    step: Step,
    /// The listen was refused for some key, so the queries find out which.
    denied: bool,
    tries: u32,
    /// When the step began.
    began: Duration,
    expires: Duration,
}

#[derive(Debug, Clone, Copy)]
enum Step {
    Listening,
    Querying { learned_at: Duration },
    Unlistening,
}

/// A pass has keys of one kind. Only `Listened` ones start with a listen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Listened,
    Pushed,
    Forbidden,
}

impl Kind {
    fn of(entry: &Entry, profile: &Profile) -> Self {
        match () {
            () if entry.forbidden => Self::Forbidden,
            () if entry.notified && !profile.listens_before_query => Self::Pushed,
            () => Self::Listened,
        }
    }
}

impl Watcher {
    pub fn new(start: Duration, profile: &Profile) -> Self {
        Self {
            entries: Entries::default(),
            dropped: Vec::new(),
            pass: None,
            paused_until: profile.repeats_listens.then(|| start + profile.recheck),
            next_recheck: profile.repeats_listens.then(|| start + profile.recheck),
            next_resync: start + profile.resync,
            last_call: 0,
            in_sync: false,
            retried_forbidden: false,
        }
    }

    pub fn watch(&mut self, profile: &Profile, keys: Vec<ListenEntry>) {
        self.entries.expect(keys.len());
        for mut entry in keys {
            if entry.key.key.names().2.is_empty() {
                entry.key.spelling = profile.spelling;
            }
            if let Some(slot) = self.entries.add(entry) {
                self.entries[slot].restless = profile.repeats_listens;
                self.entries.doubt(slot, Trigger::Start);
            }
        }
    }

    pub fn unwatch(&mut self, key: &ConfigKey, out: &mut Vec<Output>) {
        let Some(slot) = self.entries.remove(key) else { return };
        self.dropped.push(listen_entry(&self.entries[slot]));
        // Its slot may be another key's by the time of the reply.
        if let Some(mut pass) = self.pass.take_if(|pass| pass.slots.contains(&slot)) {
            out.push(Output::Cancel(CallId::Watcher(self.last_call)));
            pass.slots.retain(|&mut other| other != slot);
            self.doubt_again(pass);
        }
    }

    pub fn slot_of(&self, key: &ConfigKey) -> Option<usize> {
        self.entries.slot_of(key).map(|slot| slot as usize)
    }

    pub fn held(&self) -> impl Iterator<Item = &HeldMd5> {
        self.entries.iter().map(|entry| &entry.held)
    }

    pub fn key_count(&self) -> usize {
        self.entries.len()
    }

    pub fn notified(&mut self, now: Duration, key: &ConfigKey, out: &mut Vec<Output>) {
        let Some(slot) = self.entries.slot_of(key) else { return };
        self.entries.doubt(slot, Trigger::Push);
        let entry = &mut self.entries[slot];
        (entry.notified, entry.trigger) = (true, Trigger::Push);
        entry.notified_at.get_or_insert(now);
        self.in_sync = false;
        out.push(Output::Event(Event::Notified { slot: slot as usize }));
    }

    /// The server has forgotten the listens, and pushes may have been missed.
    pub fn disconnected(&mut self, now: Duration, profile: &Profile) {
        self.entries.sweep();
        let has_listened = self.last_call > 0;
        self.paused_until = (has_listened && !profile.listens_after_reconnect).then_some(self.next_resync);
        (self.pass, self.in_sync, self.dropped) = (None, false, Vec::new());
        self.entries.doubt_all(Trigger::Reconnect, |entry| {
            (entry.trigger, entry.restless) = (Trigger::Reconnect, profile.repeats_listens);
            true
        });
        self.next_recheck = profile.repeats_listens.then(|| now + profile.recheck);
    }

    /// Returns whether a call timed out, which puts the connection in doubt.
    pub fn tick(&mut self, now: Duration, profile: &Profile, out: &mut Vec<Output>) -> bool {
        self.paused_until.take_if(|until| *until <= now);
        if self.next_resync <= now {
            self.next_resync = now + profile.resync;
            self.entries.doubt_all(Trigger::Resync, |_| !profile.polls());
        }
        if self.next_recheck.is_some_and(|due| due <= now) {
            let any = self.entries.doubt_all(Trigger::Resync, |entry| entry.restless);
            self.next_recheck = any.then(|| now + profile.recheck);
        }
        let Some(pass) = self.pass.take_if(|pass| pass.expires <= now) else { return false };
        out.push(Output::Cancel(CallId::Watcher(self.last_call)));
        self.abandon(now, profile, pass, "a call timed out".into(), out);
        true
    }

    pub fn deadline(&self) -> Duration {
        let expires = self.pass.as_ref().map(|pass| pass.expires);
        [expires, self.paused_until, self.next_recheck]
            .into_iter()
            .flatten()
            .fold(self.next_resync, Duration::min)
    }

    /// Starts a pass if one is needed. Call it only while connected.
    pub fn proceed(&mut self, now: Duration, profile: &Profile, out: &mut Vec<Output>) {
        if self.pass.is_some() || self.paused_until.is_some() {
            return;
        }
        let mut pass = Pass {
            slots: Slots::new(),
            step: Step::Listening,
            denied: false,
            tries: 1,
            began: now,
            expires: now + profile.call_timeout,
        };
        if !self.dropped.is_empty() {
            pass.step = Step::Unlistening;
            return self.send(pass, out);
        }
        self.entries.sweep();
        if profile.polls() {
            self.entries.doubt_all(Trigger::Push, |_| true);
            pass.expires += Profile::POLL_HOLD;
        }
        // A poll that is held confirms nothing until it ends, so to have nothing to fetch has to do.
        let at_rest = profile.polls() || !self.entries.any_in_doubt();
        if at_rest && !self.in_sync {
            out.push(Output::Event(Event::InSync));
        }
        self.in_sync = at_rest;
        if !self.entries.any_in_doubt() {
            return;
        }
        // Forbidden keys take turns with the rest, so that neither kind can starve the other.
        let kinds = if self.retried_forbidden {
            [Kind::Pushed, Kind::Listened, Kind::Forbidden]
        } else {
            [Kind::Forbidden, Kind::Pushed, Kind::Listened]
        };
        for kind in kinds {
            let most = if kind == Kind::Forbidden { FORBIDDEN_AT_ONCE } else { Profile::MAX_LISTENS };
            pass.slots = self.entries.take_doubted(most, |entry| Kind::of(entry, profile) == kind);
            if pass.slots.is_empty() {
                continue;
            }
            self.retried_forbidden = kind == Kind::Forbidden;
            if kind == Kind::Listened {
                return self.send(pass, out);
            }
            pass.slots.reverse();
            return self.query_next(now, profile, pass, out);
        }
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
        let is_denial = |code| code == ErrorCode::FORBIDDEN && !profile.polls();
        match (pass.step, result) {
            // At worst the server goes on pushing a key that is ignored.
            (Step::Unlistening, _) => {}
            (Step::Listening, Ok(Response::Changed(keys))) => {
                self.plan_queries(now, profile, &mut pass, &keys, out)
            }
            (Step::Listening, Ok(Response::Refused(refusal))) if is_denial(refusal.code) => {
                pass.denied = true
            }
            (Step::Querying { learned_at }, Ok(Response::Config(document))) => {
                self.fetched(now, profile, &mut pass, Some(document), learned_at, out)
            }
            (Step::Querying { learned_at }, Ok(Response::NotFound)) => {
                self.fetched(now, profile, &mut pass, None, learned_at, out)
            }
            (Step::Querying { .. }, Ok(Response::Refused(refusal))) if is_denial(refusal.code) => {
                if let Some(slot) = pass.slots.pop() {
                    self.recheck_later(now, profile, slot);
                    self.entries[slot].forbidden = true;
                    out.push(Output::Event(Event::Denied {
                        key: self.entries[slot].key.key.clone(),
                        refusal,
                    }));
                }
            }
            (_, failure) => {
                // A refusal in the request's own type is final; anything else is tried again at once.
                let is_final = matches!(&failure, Ok(Response::Refused(refusal)) if refusal.of.is_some());
                if !is_final && pass.tries < profile.tries {
                    self.send(Pass { tries: pass.tries + 1, ..pass }, out);
                    return false;
                }
                let reason = match failure {
                    Ok(Response::Refused(refusal)) => refusal.to_string(),
                    Ok(_) => "the reply had another request's type".to_owned(),
                    Err(error) => error.to_string(),
                };
                self.abandon(now, profile, pass, reason.into(), out);
                return !is_final;
            }
        }
        self.query_next(now, profile, pass, out);
        false
    }

    /// Keeps the slots that changed or were pushed during the listen. The others are confirmed.
    fn plan_queries(
        &mut self,
        now: Duration,
        profile: &Profile,
        pass: &mut Pass,
        changed: &[WireKey],
        out: &mut Vec<Output>,
    ) {
        for key in changed {
            let Some(slot) = self.entries.slot_of(&key.key) else { continue };
            let entry = &mut self.entries[slot];
            entry.changed = true;
            // A poll's answer is its notification.
            if profile.polls() && (entry.trigger == Trigger::Push || now >= pass.began + SHORTEST_HOLD) {
                (entry.trigger, entry.notified_at, self.in_sync) = (Trigger::Push, Some(now), false);
                out.push(Output::Event(Event::Notified { slot: slot as usize }));
            }
        }
        pass.slots.retain(|&mut slot| {
            let entry = &mut self.entries[slot];
            let stale = entry.changed || entry.notified;
            entry.notified_at.take_if(|_| !stale);
            entry.restless &= profile.repeats_listens;
            stale
        });
        pass.slots.reverse();
    }

    fn query_next(&mut self, now: Duration, profile: &Profile, pass: Pass, out: &mut Vec<Output>) {
        if let Some(&next) = pass.slots.last() {
            let step = Step::Querying { learned_at: self.entries[next].notified_at.take().unwrap_or(now) };
            self.send(Pass { step, tries: 1, began: now, expires: now + profile.query_timeout, ..pass }, out);
        }
    }

    fn fetched(
        &mut self,
        now: Duration,
        profile: &Profile,
        pass: &mut Pass,
        document: Option<Arc<Document>>,
        learned_at: Duration,
        out: &mut Vec<Output>,
    ) {
        let Some(slot) = pass.slots.pop() else { return };
        let entry = &mut self.entries[slot];
        let (key, trigger, was_forbidden) =
            (entry.key.key.clone(), entry.trigger, std::mem::take(&mut entry.forbidden));
        entry.held = document.as_ref().map(|document| document.content.md5()).into();
        entry.restless &= trigger != Trigger::Push;
        if pass.denied {
            // Not at once: Nacos may allow every query and still refuse the listen.
            self.recheck_later(now, profile, slot);
        } else if profile.listens_after_query || was_forbidden {
            self.entries.doubt(slot, trigger);
        }
        out.push(Output::Event(Event::Fetched { slot: slot as usize, key, document, trigger, learned_at }));
    }

    fn recheck_later(&mut self, now: Duration, profile: &Profile, slot: u32) {
        self.entries[slot].restless = true;
        self.next_recheck.get_or_insert(now + profile.recheck);
    }

    fn send(&mut self, pass: Pass, out: &mut Vec<Output>) {
        let entry = |slot: &u32| &self.entries[*slot];
        let request = match (pass.step, pass.slots.last().map(entry)) {
            (Step::Querying { .. }, Some(next)) => {
                Request::Query { key: next.key.clone(), tag: None, notified: next.trigger != Trigger::Start }
            }
            (Step::Unlistening, _) => Request::Unlisten(
                self.dropped.split_off(self.dropped.len().saturating_sub(Profile::MAX_LISTENS)),
            ),
            _ => Request::Listen(pass.slots.iter().map(entry).map(listen_entry).collect()),
        };
        self.last_call = self.last_call.wrapping_add(1);
        self.pass = Some(pass);
        out.push(Output::Request { call: CallId::Watcher(self.last_call), request });
    }

    fn abandon(
        &mut self,
        now: Duration,
        profile: &Profile,
        pass: Pass,
        reason: Arc<str>,
        out: &mut Vec<Output>,
    ) {
        out.push(Output::Event(Event::Stumbled { reason }));
        self.doubt_again(pass);
        self.paused_until = Some(now + profile.listen_retry);
    }

    fn doubt_again(&mut self, pass: Pass) {
        pass.slots.into_iter().for_each(|slot| self.entries.doubt(slot, self.entries[slot].trigger));
    }
}

fn listen_entry(entry: &Entry) -> ListenEntry {
    ListenEntry { key: entry.key.clone(), held: entry.held }
}
