//! The stages of a node on a shared database, with a clock that jumps.

use std::time::Duration;

use confstorm_core::{LoadPolicy, Replication, SyncPolicy};

fn one_peer() -> Replication {
    Replication::new(LoadPolicy::default(), SyncPolicy::default(), 1)
}

#[test]
fn a_sync_backs_off_quadratically_however_many_writes_come_until_the_peer_answers() {
    let (mut replication, mut now, mut waits) = (one_peer(), Duration::ZERO, Vec::new());
    replication.announce(now);
    for _ in 0..9 {
        let ticket = replication.next_sync(now, 0).unwrap();
        replication.announce(now);
        replication.synced(now, 0, ticket, false);
        replication.announce(now);
        assert_eq!(replication.next_sync(now, 0), None);
        let retry = replication.sync_deadline(0).unwrap();
        waits.push((retry - std::mem::replace(&mut now, retry)).as_millis());
    }
    assert_eq!(waits, [500, 1500, 4500, 9500, 16_500, 25_500, 36_500, 49_500, 49_500]);
    assert!(
        replication.sync_gaps().iter().all(|gaps| (gaps.count, gaps.measured_ms) == (1, gaps.configured_ms))
    );
    replication.peer_answered(0);
    assert!(replication.next_sync(now - Duration::from_secs(40), 0).is_some());
    let sync = replication.counters().sync;
    assert_eq!((sync.submitted, sync.merged, sync.pending), (19, 18, 1));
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
