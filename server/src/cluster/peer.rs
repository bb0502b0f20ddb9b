//! One task for each peer: it sends the syncs, and a heartbeat whenever a second has passed without one.

use std::sync::Arc;
use std::time::Duration;

use super::{Report, call};
use crate::state::State;

const HEARTBEAT: Duration = Duration::from_secs(1);

/// It ends only if the peer turns out to be this node.
pub async fn keep_in_touch(state: Arc<State>, peer: usize) {
    let (writes, clock) = (&state.writes, state.clock);
    let Some(mut connection) = state.members.connection(peer) else { return };
    let (mut announced, mut next_heartbeat) = (writes.announced.subscribe(), Duration::ZERO);
    loop {
        announced.mark_unchanged();
        let next = writes.replicate(|replication| {
            (replication.next_sync(clock.now(), peer), replication.sync_deadline(peer))
        });
        let (sync, retry) = next.unwrap_or_default();
        if sync.is_none() && clock.now() < next_heartbeat {
            let wake = retry.map_or(next_heartbeat, |retry| retry.min(next_heartbeat));
            let _ = tokio::time::timeout_at(clock.instant(wake).into(), announced.changed()).await;
            continue;
        }
        let path = if sync.is_some() { "sync" } else { "heartbeat" };
        let report: Result<Report, _> =
            call(&state, &mut connection, path, state.settings.sync.timeout.0).await;
        next_heartbeat = clock.now() + HEARTBEAT;
        let is_self = report.as_ref().is_ok_and(|report| report.boot_id == state.boot_id);
        writes.replicate(|replication| match sync {
            _ if is_self => replication.peer_is_self(peer),
            Some(ticket) => replication.synced(clock.now(), peer, ticket, report.is_ok()),
            None if report.is_ok() => replication.peer_answered(peer),
            None => {}
        });
        note(&state, peer, report, is_self);
        if is_self {
            return;
        }
    }
}

fn note(state: &State, peer: usize, report: Result<Report, String>, is_self: bool) {
    let member = &mut state.members.known.lock()[peer];
    let (was, old_boot) = (member.condition(), member.report.as_ref().map(|report| report.boot_id.clone()));
    let was_current = member.is_current();
    let error = report.as_ref().err().cloned();
    match report {
        Ok(report) => (member.report, member.misses, member.is_self) = (Some(report), 0, is_self),
        Err(_) => member.misses = member.misses.saturating_add(1),
    }
    let (is, restarted) =
        (member.condition(), old_boot != member.report.as_ref().map(|report| report.boot_id.clone()));
    if is != was && !is_self {
        tracing::info!(peer = %member.address, error, "a member is {is}");
    }
    // A first start of all nodes is no return, and nor is a missed heartbeat.
    if is == "UP"
        && (was == "DOWN"
            || old_boot.is_some() && (restarted || was == "STARTING" || member.is_current() && !was_current))
    {
        state.members.returned.notify_one();
    }
}
