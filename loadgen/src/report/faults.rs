//! A fault's lines on the screen.

use super::words::{counted, decimal, figure, grouped};
use crate::result::{FaultOutcome, Percentile};
use crate::scenario::Fault;

const MAX_LISTED_NODES: usize = 6;

pub fn spread(clients: &[u64]) -> String {
    match clients.iter().min().zip(clients.iter().max()) {
        Some((&fewest, &most)) if clients.len() > MAX_LISTED_NODES => {
            format!("{} to {}", grouped(fewest), grouped(most))
        }
        _ => clients.iter().map(|&count| grouped(count)).collect::<Vec<_>>().join(" / "),
    }
}

pub fn lines(name: &str, fault: &Fault, outcome: &FaultOutcome) -> Vec<String> {
    let node = fault.node.map_or_else(String::new, |node| format!(" of node {node}"));
    let healed = outcome
        .healed_s
        .map_or_else(|| "never healed".to_owned(), |at| format!("healed at {} s", decimal(at)));
    let boot =
        outcome.boot_ms.map_or_else(String::new, |boot| format!(" after a start of {} ms", decimal(boot)));
    let mut lines = vec![format!(
        "{name}: {}{node} at {} s, {healed}{boot}",
        fault.kind.word(),
        decimal(outcome.began_s)
    )];
    if outcome.cut_off > 0 {
        let [notice, reconnect, current] = [&outcome.notice_ms, &outcome.reconnect_ms, &outcome.current_ms]
            .map(|latency| figure(latency.as_ref(), Percentile::Max));
        lines.push(format!("  cut off {}; the last noticed after {notice} ms, reconnected after {reconnect}, was current after {current}", counted(outcome.cut_off, "client")));
        lines.push(format!(
            "  up to {} reconnects in a second; clients by node {}, then {}",
            grouped(outcome.reconnect_peak_per_s),
            spread(&outcome.spread_before),
            spread(&outcome.spread_after)
        ));
    }
    let [before, during, after] = [&outcome.push_before_ms, &outcome.push_during_ms, &outcome.push_after_ms]
        .map(|latency| figure(latency.as_ref(), Percentile::P99));
    lines.push(format!("  push p99 in ms: {before} before, {during} during, {after} after"));
    lines
}
