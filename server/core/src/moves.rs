//! Sends clients to other nodes, a few at a time: all of them before a stop, and a surplus when a node returns.

use std::ops::Range;
use std::time::Duration;

use confstorm_document::Span;

use crate::Member;

/// Clients a second. A stop with few clients need not take its whole time.
const SLOWEST_HAND_OVER: f64 = 500.0;
/// A node keeps up to this share more than the average.
const TOLERANCE: f64 = 0.1;

/// Clients are named by their place among the node's streams, oldest first.
#[derive(Debug)]
pub struct Moves {
    clients: Range<usize>,
    /// Each one's place among the members, and its main port.
    homes: Vec<(usize, u16)>,
    per_second: f64,
    began: Duration,
    sent: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    Send { client: usize, member: usize, port: u16 },
    WaitUntil(Duration),
}

impl Moves {
    pub const TICK: Duration = Duration::from_millis(20);
    /// After a hand-over, for the last clients to finish their calls and go. One that ignores a reset is cut off.
    pub const LEAVING_GRACE: Duration = Duration::from_secs(1);
    /// From a member's return to the rebalance: long enough for a heartbeat from every member.
    pub const SETTLING: Duration = Duration::from_millis(1500);

    /// `None` if no other node is up.
    pub fn hand_over(now: Duration, members: &[Member], streams: usize, within: Span) -> Option<Self> {
        let any_current = members.iter().any(|member| member.is_up() && member.is_current());
        let per_second = (streams as f64 / within.0.as_secs_f64()).max(SLOWEST_HAND_OVER);
        Self::new(now, 0..streams, per_second, members, |member| member.is_current() || !any_current)
    }

    /// Once for each return, and not all the time: a client that knows only this node comes straight back.
    pub fn rebalance(now: Duration, members: &[Member], streams: usize, per_second: u32) -> Option<Self> {
        let load = |member: &Member| member.report.as_ref().map_or(0.0, |report| report.streams as f64);
        let others = members.iter().filter(|member| member.is_up() && member.is_current());
        let average = (others.clone().map(load).sum::<f64>() + streams as f64) / (others.count() + 1) as f64;
        if per_second == 0 || streams as f64 <= average * (1.0 + TOLERANCE) + 2.0 {
            return None;
        }
        let has_room = |member: &Member| member.is_current() && load(member) < average * (1.0 - TOLERANCE);
        Self::new(now, average.ceil() as usize..streams, per_second.into(), members, has_room)
    }

    fn new(
        began: Duration,
        clients: Range<usize>,
        per_second: f64,
        members: &[Member],
        is_home: impl Fn(&Member) -> bool,
    ) -> Option<Self> {
        let homes = members.iter().enumerate().filter(|(_, member)| member.is_up() && is_home(member));
        let homes: Vec<_> =
            homes.filter_map(|(place, member)| Some((place, member.report.as_ref()?.port))).collect();
        (!homes.is_empty()).then_some(Self { clients, homes, per_second, began, sent: 0 })
    }

    /// `None` once all are sent.
    pub fn next(&mut self, now: Duration) -> Option<Move> {
        let client = self.clients.clone().nth(self.sent)?;
        let due = self.began + Duration::from_secs_f64(self.sent as f64 / self.per_second);
        if now < due {
            return Some(Move::WaitUntil(due.max(now + Self::TICK)));
        }
        let (member, port) = self.homes[self.sent % self.homes.len()];
        self.sent += 1;
        Some(Move::Send { client, member, port })
    }
}
