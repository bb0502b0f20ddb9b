//! Reads every key from every node that is not known to be dead.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, future, stream};

use super::Rig;
use crate::content::Seen;
use crate::plan::Plan;

const REREAD_PAUSE: Duration = Duration::from_millis(100);

/// A key that is not current is read again until `deadline`, because Nacos serves a write some time after it has
/// acknowledged it. Returns each probe's name and values.
pub async fn read_back(
    rig: &impl Rig,
    plan: &Plan,
    is_current: impl Fn(u32, Seen) -> bool,
    deadline: Duration,
) -> Vec<(String, Result<Vec<Seen>, String>)> {
    let probes = rig.probes().await;
    let at_once = plan.calls_at_once().div_ceil(probes.len().max(1));
    let read_all = async |(probe, name)| {
        let mut values = vec![Seen::Foreign; plan.key_count() as usize];
        let mut keys: Vec<u32> = (0..plan.key_count()).collect();
        loop {
            let read = async |key: u32| Ok((key, rig.read(probe, key).await?));
            let reads = stream::iter(keys.iter().copied()).map(read).buffer_unordered(at_once);
            let outcome = reads.map_ok(|(key, seen)| values[key as usize] = seen).try_collect::<()>().await;
            keys.retain(|&key| !is_current(key, values[key as usize]));
            if keys.is_empty() || rig.now() >= deadline {
                return (name, outcome.map(|()| values));
            }
            rig.sleep(REREAD_PAUSE).await;
        }
    };
    future::join_all(probes.into_iter().map(read_all)).await
}
