//! Draws faults and a world from a scenario's seed, to hunt for bugs.

use std::time::Duration;

use confstorm_document::Span;
use confstorm_loadgen::plan::rng;
use confstorm_loadgen::scenario::{AbortRule, Direction, Fault, FaultKind, Scenario, Thresholds};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;

const MOST_FAULTS: usize = 6;
/// Longer than any SDK takes to notice a dead link, reconnect and listen again.
const DRAIN: Span = Span::secs(300);
/// So that a client's own check of all its keys does not cover up a lost push.
const NO_RESYNC: Span = Span::secs(86_400);
/// Those under which a write cannot fail, as a rollout's must not.
const GENTLE: [FaultKind; 2] = [FaultKind::Disconnect, FaultKind::Partition];
const HARSH: [FaultKind; 4] =
    [FaultKind::Kill, FaultKind::Restart, FaultKind::Pause, FaultKind::DatabaseDown];

/// The scenario with random faults in place of its own. Only correctness then decides its verdict.
pub fn with_random_faults(mut scenario: Scenario) -> Scenario {
    let rng = &mut rng(scenario.seed, "faults", "");
    let is_gentle = !scenario.rollouts.is_empty() && rng.random_ratio(1, 3);
    let mut kinds = GENTLE.to_vec();
    if !is_gentle {
        scenario.rollouts.clear();
        kinds.extend(HARSH);
    }
    kinds.retain(|&kind| kind != FaultKind::Partition || scenario.cluster.nodes > 1);

    let calls = scenario.loads().map(|(operation, ..)| operation.noun());
    let outcomes = calls.flat_map(|noun| ["failed", "unknown"].map(|outcome| format!("{noun}.{outcome}")));
    (scenario.thresholds, scenario.abort) = (Thresholds::tolerating(outcomes), AbortRule::default());
    scenario.drain = scenario.drain.max(DRAIN);
    for fleet in scenario.clients.values_mut() {
        let sdk = fleet.sdk.profile();
        fleet.resync = fleet.resync.or((sdk.listens_after_reconnect && !sdk.polls()).then_some(NO_RESYNC));
    }

    let mut micros = |choices: &[u64]| choices.choose(rng).map(|&micros| Span(Duration::from_micros(micros)));
    let sim = &mut scenario.sim;
    sim.delay = sim.delay.or(micros(&[50, 1000, 20_000]));
    sim.jitter = sim.jitter.or(micros(&[50, 2000, 50_000]));
    sim.commit = sim.commit.or(micros(&[500, 5000, 50_000]));
    sim.loss = sim.loss.or([0.0, 0.0, 0.001, 0.01].choose(rng).copied());
    sim.audit = true;

    scenario.faults.clear();
    for number in 1..=rng.random_range(1..=MOST_FAULTS) {
        let (name, fault) = (format!("random-{number}"), draw(&scenario, &kinds, rng));
        scenario.faults.insert(name.clone(), fault);
        // Two faults cannot have one process at a time, and a node must be left.
        if scenario.check().and(scenario.check_nodes(scenario.cluster.nodes.into())).is_err() {
            scenario.faults.remove(&name);
        }
    }
    scenario
}

fn draw(scenario: &Scenario, kinds: &[FaultKind], rng: &mut ChaCha8Rng) -> Fault {
    let (kind, length) =
        (kinds[rng.random_range(0..kinds.len())], scenario.duration.0.as_millis().max(1) as u64);
    let cuts_links = matches!(kind, FaultKind::Disconnect | FaultKind::DatabaseDown);
    // A load that knows one node needs it alive.
    let may_stay_dead = kind == FaultKind::Kill
        && scenario.cluster.nodes > 1
        && scenario.loads().all(|(_, _, load)| load.node.is_none());
    Fault {
        kind,
        node: Some(rng.random_range(0..scenario.cluster.nodes)).filter(|_| !cuts_links || rng.random()),
        at: Span::millis(rng.random_range(0..length)),
        // As many blinks as long ones.
        length: Some(Span::millis(rng.random_range(0..=length) >> [0, 1, 4, 8][rng.random_range(0..4)]))
            .filter(|_| !may_stay_dead || rng.random_ratio(4, 5)),
        silent: cuts_links && rng.random(),
        direction: match kind {
            FaultKind::Partition => [Direction::Both, Direction::In, Direction::Out][rng.random_range(0..3)],
            _ => Direction::Both,
        },
        command: Vec::new(),
        heal: Vec::new(),
    }
}
