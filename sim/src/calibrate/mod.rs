//! Fits a profile to live runs: each is simulated to count its work, and the prices are set to explain its CPU time.

mod fit;

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use confstorm_document::{Source, Span, Table};
use confstorm_loadgen::result::{Cost, RunResult};
use confstorm_loadgen::scenario::Scenario;

use crate::profile::MAX_UNEVENNESS;
use crate::work::Work;
use crate::{Outcome, Profile, Setup, Simulator};

/// The work depends a little on the prices, through what gets batched and who is woken.
const ROUNDS: usize = 4;

/// The scenarios to run live, by name.
pub fn probes() -> Vec<(String, Scenario)> {
    let probes: Table = Source::new("probes", include_str!("probes.toml")).parse().expect("a test reads it");
    let probe = |(name, table): (String, toml::Value)| (name, table.try_into().expect("a test reads it"));
    probes.into_iter().map(probe).collect()
}

pub struct Calibration {
    pub profile: Profile,
    /// What the profile predicts for each of the runs.
    pub predicted: Vec<RunResult>,
}

/// `measured` has the results of [`probes`] on one server. Without its CPU times, only its overall speed is fitted.
pub fn calibrate(measured: &[RunResult]) -> Result<Calibration, String> {
    let first = measured.first().ok_or("there are no runs to fit to")?;
    let version = first.server.as_ref().and_then(|server| server.confstorm_version.as_ref());
    let boot = measured.iter().flat_map(|run| run.faults.values()).find_map(|fault| fault.boot_ms);
    let usual = Profile::default();
    let mut profile = usual.clone();
    profile.fitted_to = version.map_or("another server".to_owned(), |version| format!("confstorm {version}"));
    profile.boot = boot.map_or(profile.boot, span_of_millis);
    profile.machine = first.machine.clone();
    for _ in 0..ROUNDS {
        let predicted = predict(&profile, measured)?;
        let runs = |work: fn(&Outcome) -> Work, cost: fn(&RunResult) -> Option<&Cost>| -> Vec<_> {
            let run = |(live, simulated)| Some((work(simulated), cost(live)?.cpu_ms? as f64 * 1e3));
            measured.iter().zip(&predicted).filter_map(run).collect()
        };
        let generator = runs(|run| run.usage.generator, |run| Some(&run.generator.as_ref()?.cost));
        let server = runs(|run| run.usage.server, |run| Some(&run.server.as_ref()?.cost));
        let pairs = || measured.iter().zip(predicted.iter().map(|outcome| &outcome.result));
        profile.generator = rounded(&fit::prices(&usual.generator, &generator));
        profile.server = rounded(&if server.is_empty() {
            let ratios: Vec<_> =
                pairs().filter_map(|(live, sim)| Some(push_p50(live)? / push_p50(sim)?)).collect();
            let scale = ratios.iter().product::<f64>().powf(1.0 / ratios.len().max(1) as f64);
            Work::from_fn(|unit| profile.server[unit] * scale)
        } else {
            fit::prices(&usual.server, &server)
        });
        let publish_p50 = |run: &RunResult| Some(run.publish.as_ref()?.calls.latency_ms.as_ref()?.p50);
        let single = pairs().find(|(live, _)| live.name == "writes");
        let excess = single.and_then(|(live, sim)| Some(publish_p50(live)? - publish_p50(sim)?));
        profile.commit = span_of_millis(profile.commit.0.as_secs_f64() * 1e3 + excess.unwrap_or(0.0));
        let spread =
            |run: &RunResult| run.push.as_ref()?.last_client_ms.as_ref().map(|last| last.p90 / last.p50);
        let waves = pairs().find(|(live, _)| live.name == "waves");
        let excess = waves.and_then(|(live, sim)| Some(spread(live)? - spread(sim)?)).unwrap_or(0.0);
        profile.unevenness = thousandths((profile.unevenness + excess).clamp(0.0, MAX_UNEVENNESS));
    }
    let predicted = predict(&profile, measured)?.into_iter().map(|outcome| outcome.result).collect();
    Ok(Calibration { profile, predicted })
}

fn predict(profile: &Profile, measured: &[RunResult]) -> Result<Vec<Outcome>, String> {
    let predict = |live: &RunResult| {
        let mut scenario = live.scenario.clone();
        scenario.cluster.nodes = live.server.as_ref().map_or(1, |server| server.addresses.len() as u32);
        let setup = Setup::new(&scenario, profile, true).map_err(|problem| problem.message)?;
        let simulator =
            Simulator { name: &live.name, profile, like_live: true, interrupted: &AtomicBool::new(false) };
        Ok(simulator.run(&scenario, &setup, None, &mut |_| {}))
    };
    measured.iter().map(predict).collect()
}

fn push_p50(run: &RunResult) -> Option<f64> {
    Some(run.push.as_ref()?.latency_ms.as_ref()?.p50)
}

fn span_of_millis(millis: f64) -> Span {
    Span(Duration::from_micros((millis * 1e3) as u64))
}

fn rounded(prices: &Work) -> Work {
    Work::from_fn(|unit| thousandths(prices[unit]))
}

fn thousandths(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}
