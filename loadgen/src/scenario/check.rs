//! Finds what is wrong with a scenario whose fields all have the right types.

use std::fmt::Display;
use std::ops::RangeInclusive;

use confstorm_client::Profile;
use confstorm_document::{Problem, Size, Span, closest};

use super::{ConfigSet, Fleet, Load, Scenario};
use crate::content::HEADER_BYTES;

const MAX_KEYS: u64 = 10_000_000;
const MAX_SUBSCRIPTIONS: u64 = 100_000_000;
const MAX_RATE: f64 = 1_000_000.0;
/// With its line ends escaped, this still fits the 10 MiB reply that SDKs accept.
const MAX_SIZE: Size = Size(10_000_000);
const PERIODS: RangeInclusive<Span> = Span::millis(1)..=Span::secs(365 * 86_400);

pub fn check(scenario: &Scenario) -> Result<(), Problem> {
    within(&["duration"], scenario.duration, PERIODS)?;
    within(&["drain"], scenario.drain, PERIODS)?;
    within(&["generator", "threads"], scenario.generator.threads.unwrap_or(1), 1..=1024)?;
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
    if scenario.client_count() == 0 && scenario.loads().next().is_none() {
        let hint = "add clients, publishers or readers; `confstorm scenarios quick` prints an example";
        return Err(Problem::new(&[], "the scenario has nothing to do", hint));
    }
    scenario.thresholds.parse().map(drop)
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
    fleet.connect_rate.map_or(Ok(()), |rate| within(&["connect_rate"], rate, 1.0..=MAX_RATE))?;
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

fn set_named<'a>(scenario: &'a Scenario, name: &str) -> Result<&'a ConfigSet, Problem> {
    scenario.configs.get(name).ok_or_else(|| {
        let hint = match closest(name, scenario.configs.keys().map(String::as_str)) {
            Some(other) => format!("did you mean {other:?}?"),
            None => format!("add a table [configs.{name}]"),
        };
        Problem::new(&["configs"], format!("there is no config set named {name:?}"), hint)
    })
}

fn within<T: PartialOrd + Display>(path: &[&str], value: T, range: RangeInclusive<T>) -> Result<(), Problem> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Problem::new(
        path,
        format!("{value} is out of range"),
        format!("use a value from {} to {}", range.start(), range.end()),
    ))
}
