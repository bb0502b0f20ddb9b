//! The ledger's side of publishes and reads.

use std::time::Duration;

use super::key_log::{Entry, Fate};
use super::{Ledger, Outcome, Sent};
use crate::scenario::Operation;
use crate::schedule::Arrival;

impl Ledger {
    pub(super) fn sent(&mut self, sent: Sent) {
        let log = &mut self.keys[sent.arrival.key as usize];
        assert_eq!(sent.sequence, log.last_sent + 1, "a key's publishes are sent in order");
        log.last_sent = sent.sequence;
        if sent.arrival.measured {
            log.measuring = true;
            self.tally.expected += u64::from(log.subscribers);
            self.tally.key_wait.record(sent.key_wait);
        }
        let fate = Fate::InFlight(Vec::new());
        log.open.push_back(Entry {
            sent,
            fate,
            awaited: log.subscribers,
            slowest: Default::default(),
            appeared: false,
        });
    }

    pub(super) fn answered(&mut self, key: u32, at: Duration, outcome: &Outcome, lag: Duration) {
        let (log, tally) = (&mut self.keys[key as usize], &mut self.tally);
        let entry = log.open.back_mut().expect("an answer follows a send");
        let (arrival, sequence) = (entry.sent.arrival, entry.sent.sequence);
        let fate = if *outcome == Outcome::Acked { Fate::Acked(at) } else { Fate::NotAcked };
        let Fate::InFlight(early) = std::mem::replace(&mut entry.fate, fate) else {
            panic!("a publish is answered once")
        };
        match outcome {
            Outcome::Acked => {
                log.last_acked = sequence;
                early.into_iter().for_each(|reached| entry.reach(tally, reached));
            }
            Outcome::Failed(_) => {
                log.refused.insert(sequence);
                tally.invented += u64::from(entry.appeared);
            }
            Outcome::Unknown(_) => drop(log.unknown.insert(sequence)),
        }
        if arrival.measured {
            tally.publishes.answered(arrival.planned, at, outcome, lag);
            tally.lag.record(lag);
            tally.excluded += if *outcome == Outcome::Acked { 0 } else { log.subscribers.into() };
        }
        log.trim();
        self.conclude(arrival, at, outcome);
    }

    pub(super) fn unsent(&mut self, arrival: Arrival, at: Duration) {
        self.concluded += 1;
        if !arrival.measured {
            return;
        }
        let calls = match arrival.operation {
            Operation::Read => &mut self.tally.reads,
            Operation::Publish => {
                let subscribers = u64::from(self.keys[arrival.key as usize].subscribers);
                self.tally.expected += subscribers;
                self.tally.excluded += subscribers;
                &mut self.tally.publishes
            }
        };
        calls.unsent += 1;
        calls.latency.record_unfinished(at.saturating_sub(arrival.planned), 1);
    }

    pub(super) fn conclude(&mut self, arrival: Arrival, at: Duration, outcome: &Outcome) {
        let (tally, is_publish) = (&mut self.tally, arrival.operation == Operation::Publish);
        self.concluded += 1;
        self.strain.took(at.saturating_sub(arrival.planned));
        match outcome {
            Outcome::Acked if is_publish => {
                tally.timeline.count(arrival.planned, |second| &mut second.published)
            }
            Outcome::Acked => {}
            Outcome::Failed(error) | Outcome::Unknown(error) => {
                tally.timeline.count(arrival.planned, |second| &mut second.errors);
                if !tally.faults.excuses(arrival.planned, at) {
                    return self.strain.error(error);
                }
                let excused =
                    &mut if is_publish { &mut tally.publishes } else { &mut tally.reads }.during_faults;
                let count = if matches!(outcome, Outcome::Failed(_)) {
                    &mut excused.failed
                } else {
                    &mut excused.unknown
                };
                *count += u64::from(arrival.measured);
            }
        }
    }
}
