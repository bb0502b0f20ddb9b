//! The stages of a node on a shared database, with a clock that jumps.

use std::time::Duration;

use confstorm_core::{LoadPolicy, Member, PeerCall, Replication, SyncPolicy};

fn one_peer() -> Replication {
    Replication::new(LoadPolicy::default(), SyncPolicy::default(), 1)
}

#[test]
fn a_sync_backs_off_quadratically_however_many_writes_come_until_the_peer_answers() {
    let (mut replication, mut now, mut waits) = (one_peer(), Duration::ZERO, Vec::new());
    replication.announce(now);
    let (silent, mut last_sync) = (Member { misses: 1, ..Member::default() }, None);
    while waits.len() < 9 {
        match replication.next_call(now, 0) {
            Ok(call) => {
                if call == PeerCall::Heartbeat {
                    replication.call_ended(now, 0, call, &silent);
                } else {
                    replication.announce(now);
                    replication.call_ended(now, 0, call, &silent);
                    replication.announce(now);
                    waits.extend(last_sync.replace(now).map(|then| (now - then).as_millis()));
                }
            }
            Err(wake) => now = wake,
        }
    }
    assert_eq!(waits, [500, 1500, 4500, 9500, 16_500, 25_500, 36_500, 49_500, 49_500]);
    assert!(replication.sync_gaps().iter().all(|gaps| gaps.measured_ms == gaps.count * gaps.configured_ms));
    assert_eq!(
        replication.sync_gaps().iter().map(|gaps| gaps.count).collect::<Vec<_>>(),
        [1, 1, 1, 1, 1, 1, 1, 2]
    );
    now += Duration::from_secs(1);
    assert_eq!(replication.next_call(now, 0), Ok(PeerCall::Heartbeat));
    replication.call_ended(now, 0, PeerCall::Heartbeat, &Member::default());
    assert!(matches!(replication.next_call(now, 0), Ok(PeerCall::Sync(_))));
    let sync = replication.counters().sync;
    assert_eq!((sync.submitted, sync.merged, sync.pending), (21, 20, 1));
}

#[test]
fn a_load_that_began_earlier_does_not_count_and_the_poll_comes_unasked() {
    let mut replication = one_peer();
    let running = replication.next_load(Duration::ZERO).unwrap();
    let wanted = [(); 2].map(|()| replication.want_load(Duration::ZERO));
    assert_eq!((running.number, wanted), (1, [2, 2]));
    replication.load_ended(Duration::ZERO, running, true);
    let next = replication.next_load(Duration::ZERO).unwrap();
    replication.load_ended(Duration::ZERO, next, true);
    assert!(replication.next_load(Duration::ZERO).is_none());
    assert_eq!(replication.next_load(replication.load_deadline()).map(|load| load.number), Some(3));
    assert_eq!(replication.load_deadline(), Duration::from_secs(2));
}
