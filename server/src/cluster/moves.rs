//! Carries out the moves of clients to other nodes.

use std::sync::Arc;

use confstorm_core::{Move, Moves};

use crate::sessions::Link;
use crate::state::State;

async fn send_away(state: &State, links: Vec<Arc<Link>>, mut moves: Moves) {
    while let Some(next) = moves.next(state.clock.now()) {
        match next {
            Move::Send { client, member, port } => {
                links[client].reset(Some((state.members.addresses[member].host().into(), port)))
            }
            Move::WaitUntil(time) => state.clock.sleep_until(time).await,
        }
    }
}

/// Takes no new clients from here on. It returns at once if no other node is up.
pub async fn hand_over(state: &State) {
    state.health.leaving.set(true);
    let (links, within) = (state.sessions.stream_links(), state.settings.cluster.hand_over);
    let Some(moves) = Moves::hand_over(state.clock.now(), &state.members.all(), links.len(), within) else {
        return;
    };
    send_away(state, links, moves).await;
    let deadline = state.clock.now() + Moves::LEAVING_GRACE;
    while state.sessions.streams() > 0 && state.clock.now() < deadline {
        tokio::time::sleep(Moves::TICK).await;
    }
}

pub async fn rebalance(state: Arc<State>) {
    loop {
        state.members.returned.notified().await;
        tokio::time::sleep(Moves::SETTLING).await;
        let (links, rate) = (state.sessions.stream_links(), state.settings.cluster.rebalance_rate);
        if let Some(moves) = Moves::rebalance(state.clock.now(), &state.members.all(), links.len(), rate) {
            send_away(&state, links, moves).await;
        }
    }
}
