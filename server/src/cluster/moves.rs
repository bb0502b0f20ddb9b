//! Sends clients to other nodes, a few at a time: all of them before a stop, and a surplus when a node returns.

use std::sync::Arc;
use std::time::Duration;

use super::Member;
use crate::sessions::Link;
use crate::state::State;

const TICK: Duration = Duration::from_millis(20);
/// Clients a second. A stop with few clients need not take its whole time.
const SLOWEST_HAND_OVER: f64 = 500.0;
/// For the last clients to finish their calls and go. One that ignores a reset is cut off after it.
const LEAVING_GRACE: Duration = Duration::from_secs(1);
/// Long enough for a heartbeat from every member.
const SETTLING: Duration = Duration::from_millis(1500);
/// A node keeps up to this share more than the average.
const TOLERANCE: f64 = 0.1;

async fn send_away(links: &[Arc<Link>], per_second: f64, homes: &[Member]) {
    let home = |member: &Member| Some((member.address.host().into(), member.report.as_ref()?.port));
    let began = tokio::time::Instant::now();
    for ((link, member), sent) in links.iter().zip(homes.iter().cycle()).zip(0u32..) {
        if began.elapsed().as_secs_f64() * per_second < sent.into() {
            tokio::time::sleep(TICK.max(Duration::from_secs_f64(1.0 / per_second))).await;
        }
        link.reset(home(member));
    }
}

/// Takes no new clients from here on. It returns at once if no other node is up.
pub async fn hand_over(state: &State) {
    state.health.leaving.set(true);
    let mut homes: Vec<Member> = state.members.up().into_iter().map(|(_, member)| member).collect();
    if homes.iter().any(Member::is_current) {
        homes.retain(Member::is_current);
    }
    if homes.is_empty() {
        return;
    }
    let (links, time) = (state.sessions.stream_links(), state.settings.cluster.hand_over.0);
    send_away(&links, (links.len() as f64 / time.as_secs_f64()).max(SLOWEST_HAND_OVER), &homes).await;
    drop(links);
    let deadline = state.clock.now() + LEAVING_GRACE;
    while state.sessions.streams() > 0 && state.clock.now() < deadline {
        tokio::time::sleep(TICK).await;
    }
}

/// Once for each return, and not all the time: a client that knows only this node comes straight back.
pub async fn rebalance(state: Arc<State>) {
    let rate = state.settings.cluster.rebalance_rate;
    loop {
        state.members.returned.notified().await;
        tokio::time::sleep(SETTLING).await;
        let streams = |member: &Member| member.report.as_ref().map_or(0.0, |report| report.streams as f64);
        let (links, mut homes) = (
            state.sessions.stream_links(),
            state.members.up().into_iter().map(|(_, member)| member).collect::<Vec<_>>(),
        );
        homes.retain(Member::is_current);
        let average =
            (homes.iter().map(streams).sum::<f64>() + links.len() as f64) / (homes.len() + 1) as f64;
        homes.retain(|member| streams(member) < average * (1.0 - TOLERANCE));
        if rate > 0 && links.len() as f64 > average * (1.0 + TOLERANCE) + 2.0 {
            send_away(&links[average.ceil() as usize..], rate.into(), &homes).await;
        }
    }
}
