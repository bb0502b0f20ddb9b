//! Finds what is wrong with a scenario whose fields all have the right types.

use std::fmt::Display;
use std::ops::RangeInclusive;

use confstorm_client::Profile;
use confstorm_document::{Problem, Size, Span, closest};
use confstorm_proto::Tag;

use super::{Action, ConfigSet, Fleet, Load, Rollout, Scenario, Step};
use crate::content::HEADER_BYTES;

pub const MAX_KEYS: u64 = 10_000_000;
const MAX_SUBSCRIPTIONS: u64 = 100_000_000;
/// Their list fits the 32,768 characters that our server takes, in IPv6 too. Nacos takes 1,024.
const MAX_BETA_ADDRESSES: usize = 800;
const MAX_NODES: u32 = 32;
const MAX_FAULTS: usize = 200;
const MAX_STEPS: usize = 100;
const MAX_RATE: f64 = 1_000_000.0;
/// With its line ends escaped, this still fits the 10 MiB reply that SDKs accept.
const MAX_SIZE: Size = Size(10_000_000);
const PERIODS: RangeInclusive<Span> = Span::millis(1)..=Span::secs(365 * 86_400);

pub fn check(scenario: &Scenario) -> Result<(), Problem> {
    within(&["duration"], scenario.duration, PERIODS)?;
    within(&["drain"], scenario.drain, PERIODS)?;
    within(&["generator", "threads"], scenario.generator.threads.unwrap_or(1), 1..=1024)?;
    scenario.sim.check().map_err(|problem| problem.under(&["sim"]))?;
    let mut keys = 0;
    for (name, set) in &scenario.configs {
        keys += u64::from(set.count);
        within(&["configs", name, "count"], u64::from(set.count), 1..=MAX_KEYS)?;
        within(&["configs", name, "size"], set.size, Size(HEADER_BYTES as u64)..=MAX_SIZE)?;
        if keys > MAX_KEYS {
            return Err(Problem::new(
                &["configs", name, "count"],
                format!("the sets hold over {MAX_KEYS} keys"),
                "use fewer",
            ));
        }
    }
    let mut subscriptions = 0;
    for (name, fleet) in &scenario.clients {
        check_fleet(scenario, fleet).map_err(|problem| problem.under(&["clients", name]))?;
        subscriptions += u64::from(fleet.count) * u64::from(fleet.listens);
        if subscriptions > MAX_SUBSCRIPTIONS {
            let message = format!("the fleets listen to over {MAX_SUBSCRIPTIONS} keys in all");
            return Err(Problem::new(&["clients", name, "count"], message, "lower count or listens"));
        }
    }
    for (operation, name, load) in scenario.loads() {
        check_load(scenario, load).map_err(|problem| problem.under(&[operation.table(), name]))?;
    }
    for (name, rollout) in &scenario.rollouts {
        check_rollout(scenario, rollout).map_err(|problem| problem.under(&["rollouts", name]))?;
    }
    within(&["cluster", "nodes"], scenario.cluster.nodes, 1..=MAX_NODES)?;
    within(
        &["cluster", "node_settings"],
        scenario.cluster.node_settings.len(),
        0..=scenario.cluster.nodes as usize,
    )?;
    within(&["faults"], scenario.faults.len(), 0..=MAX_FAULTS)?;
    for (name, fault) in &scenario.faults {
        fault.check(scenario).map_err(|problem| problem.under(&["faults", name]))?;
    }
    scenario.abort.latency.map_or(Ok(()), |limit| within(&["abort", "latency"], limit, PERIODS))?;
    if scenario.client_count() == 0 && scenario.loads().next().is_none() {
        let hint = "add clients, publishers or readers; `confstorm scenarios quick` prints an example";
        return Err(Problem::new(&[], "the scenario has nothing to do", hint));
    }
    scenario.thresholds.parse(&scenario.faults).map(drop)
}

fn check_fleet(scenario: &Scenario, fleet: &Fleet) -> Result<(), Problem> {
    let set = set_named(scenario, &fleet.configs)?;
    within(&["listens"], fleet.listens, 1..=Profile::MAX_LISTENS as u32)?;
    if fleet.listens > set.count {
        let message =
            format!("a client cannot listen to {} different keys of a set of {}", fleet.listens, set.count);
        return Err(Problem::new(
            &["listens"],
            message,
            format!("lower listens, or raise configs.{}.count", fleet.configs),
        ));
    }
    within(&["drop_acks"], fleet.drop_acks, 0.0..=1.0)?;
    let of_streams = [
        ("drop_acks", fleet.drop_acks > 0.0),
        ("health_check", fleet.health_check.is_some()),
        ("resync", fleet.resync.is_some()),
    ];
    if let Some((field, _)) = of_streams.into_iter().find(|(_, given)| *given && fleet.sdk.profile().polls())
    {
        let message =
            format!("{} clients long-poll, so they have no acks, health checks or resyncs", fleet.sdk.word());
        return Err(Problem::new(&[field], message, "remove it, or pick an SDK that uses gRPC"));
    }
    fleet.tag.as_deref().map_or(Ok(()), check_tag)?;
    fleet.connect_rate.map_or(Ok(()), |rate| within(&["connect_rate"], rate, 1.0..=MAX_RATE))?;
    fleet.reads_every.map_or(Ok(()), |period| within(&["reads_every"], period, PERIODS))?;
    fleet.reconnects_every.map_or(Ok(()), |period| within(&["reconnects_every"], period, PERIODS))?;
    fleet.health_check.map_or(Ok(()), |period| within(&["health_check"], period, PERIODS))?;
    fleet.resync.map_or(Ok(()), |period| within(&["resync"], period, PERIODS))
}

fn check_load(scenario: &Scenario, load: &Load) -> Result<(), Problem> {
    set_named(scenario, &load.configs)?;
    within(&["rate"], load.rate, 0.0..=MAX_RATE)?;
    within(&["ramp_to"], load.ramp_to.unwrap_or(0.0), 0.0..=MAX_RATE)?;
    within(&["skew"], load.skew, 0.0..=10.0)?;
    within(&["connections"], load.connections, 1..=10_000)?;
    if let Some(burst) = load.burst {
        within(&["burst", "every"], burst.every, PERIODS)?;
        within(
            &["burst", "size"],
            f64::from(burst.size),
            1.0..=MAX_RATE * burst.every.0.as_secs_f64().min(1.0),
        )?;
    } else if load.rate == 0.0 && load.ramp_to.unwrap_or(0.0) == 0.0 {
        return Err(Problem::new(
            &["rate"],
            "this load makes no calls",
            "give it a rate above 0, a ramp_to or a burst",
        ));
    }
    Ok(())
}

fn check_rollout(scenario: &Scenario, rollout: &Rollout) -> Result<(), Problem> {
    set_named(scenario, &rollout.configs)?;
    let users = scenario
        .loads()
        .map(|(_, _, load)| &load.configs)
        .chain(scenario.rollouts.values().map(|other| &other.configs));
    if users.filter(|set| **set == rollout.configs).count() > 1 {
        let message =
            format!("a publisher, a reader or another rollout uses the set {:?} too", rollout.configs);
        return Err(Problem::new(&["configs"], message, "give the rollout a set of its own"));
    }
    if !scenario.clients.values().any(|fleet| fleet.configs == rollout.configs && fleet.count > 0) {
        let hint = format!("add a fleet with configs = {:?}", rollout.configs);
        return Err(Problem::new(
            &["configs"],
            "no client listens to this set, so no step could be checked",
            hint,
        ));
    }
    if scenario.clients.values().any(|fleet| fleet.configs == rollout.configs && fleet.drop_acks > 0.0) {
        let message =
            "a fleet on this set ignores notifications, so a step could fail on a server that is right";
        return Err(Problem::new(&["configs"], message, "remove its drop_acks"));
    }
    if !(1..=MAX_STEPS).contains(&rollout.steps.len()) {
        return Err(Problem::new(
            &["steps"],
            format!("there are {} steps", rollout.steps.len()),
            format!("write 1 to {MAX_STEPS}"),
        ));
    }
    let mut has_beta = false;
    for (index, step) in rollout.steps.iter().enumerate() {
        check_step(scenario, step, has_beta)
            .map_err(|problem| problem.under(&["steps", &format!("[{index}]")]))?;
        has_beta = (has_beta || step.action == Action::Beta) && step.action != Action::StopBeta;
    }
    Ok(())
}

fn check_step(scenario: &Scenario, step: &Step, has_beta: bool) -> Result<(), Problem> {
    within(&["at"], step.at, Span::secs(0)..=scenario.duration)?;
    let word = step.action.word();
    let fields = [
        ("clients", step.clients.is_some(), step.action == Action::Beta),
        ("tag", step.tag.is_some(), matches!(step.action, Action::Tag | Action::Untag)),
    ];
    if let Some((field, given, _)) = fields.into_iter().find(|(_, given, needed)| given != needed) {
        let (message, hint) = if given { ("takes no", "remove it") } else { ("needs", "add it") };
        return Err(Problem::new(&[field], format!("{word} {message} `{field}`"), hint));
    }
    if step.action == Action::Promote && !has_beta {
        return Err(Problem::new(&["do"], "there is no beta to promote", "put a beta step before it"));
    }
    if let Some(name) = &step.clients {
        let addresses = scenario
            .clients
            .get(name)
            .map_or(0, |fleet| fleet.addresses().take(MAX_BETA_ADDRESSES + 1).count());
        if !(1..=MAX_BETA_ADDRESSES).contains(&addresses) {
            let message = format!("a beta needs a fleet with 1 to {MAX_BETA_ADDRESSES} addresses");
            return Err(Problem::new(
                &["clients"],
                message,
                format!("give [clients.{name}] a line like ips = \"10.1.0.0/26\""),
            ));
        }
    }
    step.tag.as_deref().map_or(Ok(()), check_tag)
}

fn check_tag(tag: &str) -> Result<(), Problem> {
    let fault = Tag::parse(Some(tag))
        .map_or_else(|fault| Some(fault.0), |tag| tag.is_none().then(|| "the tag is blank".to_owned()));
    fault.map_or(Ok(()), |fault| Err(Problem::new(&["tag"], fault, "write a short name, like \"blue\"")))
}

fn set_named<'a>(scenario: &'a Scenario, name: &str) -> Result<&'a ConfigSet, Problem> {
    scenario.configs.get(name).ok_or_else(|| {
        let hint = match closest(name, scenario.configs.keys().map(String::as_str)) {
            Some(other) => format!("did you mean {other:?}?"),
            None => format!("add a table [configs.{name}]"),
        };
        Problem::new(&["configs"], format!("there is no config set named {name:?}"), hint)
    })
}

pub(super) fn within<T: PartialOrd + Display>(
    path: &[&str],
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), Problem> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Problem::new(
        path,
        format!("{value} is out of range"),
        format!("use a value from {} to {}", range.start(), range.end()),
    ))
}
