//! Carries out the node's `notify` tasks: marks a changed key on each of its listeners.

use std::sync::Arc;

use confstorm_core::Fanout;
use confstorm_wire::Alarm;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::state::State;

pub async fn run(state: Arc<State>) {
    let mut alarm = Alarm::new(state.clock);
    // At most one for each key.
    let mut running = FuturesUnordered::new();
    loop {
        let deadline = {
            let (now, mut node) = (state.clock.now(), state.writes.node());
            while let Some(fanout) = node.next_fanout(now, &state.table) {
                running.push(carry_out(&state, fanout));
            }
            node.deadline()
        };
        tokio::select! {
            () = state.writes.applied.notified() => {}
            () = std::future::poll_fn(|cx| alarm.poll(cx, deadline)) => {}
            Some(()) = running.next() => {}
        }
    }
}

async fn carry_out(state: &State, fanout: Fanout) {
    for (turn, sessions) in fanout.sessions.chunks(Fanout::SESSIONS_PER_TURN).enumerate() {
        if turn > 0 {
            tokio::task::yield_now().await;
        }
        state.sessions.tell_changed(state.clock.now(), &fanout, sessions);
    }
    state.writes.node().fanout_done(state.clock.now(), fanout.ticket);
}
