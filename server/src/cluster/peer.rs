//! One task for each peer: it sends the syncs and the heartbeats.

use std::sync::Arc;

use confstorm_core::{Member, PeerCall, Report};

use super::call;
use crate::state::State;

/// It ends only if the peer turns out to be this node.
pub async fn keep_in_touch(state: Arc<State>, peer: usize) {
    let (writes, clock) = (&state.writes, state.clock);
    let Some(mut connection) = state.members.connection(peer) else { return };
    let mut announced = writes.announced.subscribe();
    while let Some(next) = writes.replicate(|replication| replication.next_call(clock.now(), peer)) {
        let due = match next {
            Ok(due) => due,
            Err(wake) => {
                let _ = tokio::time::timeout_at(clock.instant(wake).into(), announced.changed()).await;
                continue;
            }
        };
        let path = if due == PeerCall::Heartbeat { "heartbeat" } else { "sync" };
        let answer = call(&state, &mut connection, path, state.settings.sync.timeout.0).await;
        let member = note(&state, peer, answer);
        writes.replicate(|replication| replication.call_ended(clock.now(), peer, due, &member));
        if member.is_self {
            return;
        }
    }
}

fn note(state: &State, peer: usize, answer: Result<Report, String>) -> Member {
    let member = &mut state.members.known.lock()[peer];
    let (was, error) = (member.condition(), answer.as_ref().err().cloned());
    if member.called(answer.ok(), &state.boot_id) {
        state.members.returned.notify_one();
    }
    if member.condition() != was && !member.is_self {
        tracing::info!(peer = %state.members.addresses[peer], error, "a member is {}", member.condition());
    }
    member.clone()
}
