//! The one screen that ends a run.

use std::fmt::{self, Display, Formatter};

use super::words::{counted, decimal, figure, grouped, percent, printable};
use crate::result::{Calls, Cost, FleetOutcome, Latency, Percentile, RolloutStep, RunResult, Simulation};

/// Plain text, for a terminal or a CI log.
pub struct Screen<'a>(pub &'a RunResult);

impl Display for Screen<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let result = self.0;
        writeln!(f, "{}  {}", format!("{:?}", result.verdict).to_uppercase(), self.headline())?;
        result.reasons.iter().try_for_each(|reason| writeln!(f, "  - {reason}"))?;
        result.warnings.iter().try_for_each(|warning| writeln!(f, "  ! {warning}"))?;
        if result.push.is_none() {
            return Ok(());
        }
        self.latencies(f)?;
        writeln!(f)?;
        let sections = [
            ("Publishes", result.publish.iter().filter_map(|publish| calls(&publish.calls)).collect()),
            ("Reads", result.read.iter().filter_map(calls).collect()),
            ("Ledger", self.ledger().unwrap_or_default()),
            ("Fleets", self.fleets()),
            ("Rollouts", self.rollouts()),
            ("Faults", self.faults()),
            ("Checks", self.checks().into_iter().collect()),
            ("Merging", self.merging().unwrap_or_default()),
            ("Retries", self.retries().unwrap_or_default()),
            ("Server", self.server().into_iter().collect()),
            ("Generator", self.generator().unwrap_or_default()),
            ("Predicted", self.simulation().unwrap_or_default()),
        ];
        for (title, lines) in sections {
            for (index, line) in lines.iter().enumerate() {
                writeln!(f, "{:<11}{line}", if index == 0 { title } else { "" })?;
            }
        }
        Ok(())
    }
}

impl Screen<'_> {
    fn headline(&self) -> String {
        let RunResult { name, server, clients, scenario, seed, .. } = self.0;
        let (Some(server), Some(clients)) = (server, clients) else { return name.clone() };
        let server = match (&self.0.simulation, &server.confstorm_version) {
            (Some(_), _) => counted(scenario.cluster.nodes.into(), "simulated node"),
            (None, Some(version)) => format!("confstorm {version}"),
            (None, None) => server.addresses.join(", "),
        };
        let how = if self.0.simulation.is_some() { "predicted" } else { "measured" };
        let fleet = match clients.planned {
            0 => String::new(),
            planned => {
                format!("{} of {} connected, ", grouped(clients.connected), counted(planned, "client"))
            }
        };
        format!("{name} on {server}: {fleet}{} {how}, seed {seed}", scenario.duration)
    }

    fn latencies(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let result = self.0;
        let Some(push) = &result.push else { return Ok(()) };
        let phases = &push.phases_ms;
        let phase_total: f64 = [&phases.wait, &phases.commit, &phases.notify, &phases.fetch]
            .into_iter()
            .flatten()
            .map(|phase| phase.mean)
            .sum();
        let rows = [
            ("push, publish to client", push.latency_ms.as_ref()),
            ("  waiting to be sent", phases.wait.as_ref()),
            ("  commit", phases.commit.as_ref()),
            ("  notify", phases.notify.as_ref()),
            ("  fetch", phases.fetch.as_ref()),
            ("push, to the last client", push.last_client_ms.as_ref()),
            ("publish call", result.publish.as_ref().and_then(|publish| publish.calls.latency_ms.as_ref())),
            ("read call", result.read.as_ref().and_then(|read| read.latency_ms.as_ref())),
            ("connect", result.clients.as_ref().and_then(|clients| clients.connect_ms.as_ref())),
        ];
        write!(f, "\n{:<26}", "Latency (ms)")?;
        ["p50", "p90", "p99", "p99.9", "max"].iter().try_for_each(|name| write!(f, "{name:>9}"))?;
        writeln!(f, "{}", if phase_total > 0.0 { "   of the time" } else { "" })?;
        let mut any_censored = false;
        for (name, latency) in rows.into_iter().filter_map(|(name, latency)| Some((name, latency?))) {
            any_censored |= !latency.censored.is_empty();
            let share = if name.starts_with(' ') {
                format!("{:>8}", percent(latency.mean, phase_total))
            } else {
                String::new()
            };
            writeln!(f, "{name:<26}{}{share}", figures(latency))?;
        }
        if any_censored {
            writeln!(f, "(> marks a lower bound: it falls among operations that never finished)")?;
        }
        Ok(())
    }

    fn ledger(&self) -> Option<Vec<String>> {
        let push = self.0.push.as_ref().filter(|push| push.expected > 0)?;
        let [expected, delivered, superseded, undelivered, excluded] =
            [push.expected, push.delivered, push.superseded, push.undelivered, push.excluded].map(grouped);
        let cause = push.cause;
        let [pushed, retry, reconnect, resync] =
            [cause.push, cause.retry, cause.reconnect, cause.resync].map(grouped);
        Some(vec![
            format!(
                "{expected} expected = {delivered} delivered + {superseded} superseded + {undelivered} undelivered + {excluded} excluded"
            ),
            format!("delivered by push {pushed}, retry {retry}, reconnect {reconnect}, resync {resync}"),
        ])
    }

    fn fleets(&self) -> Vec<String> {
        let width = self.0.fleets.keys().map(String::len).max().unwrap_or(0);
        let line = |(name, fleet): (&String, &FleetOutcome)| {
            let [p50, p99] = [Percentile::P50, Percentile::P99]
                .map(|percentile| figure(fleet.push_latency_ms.as_ref(), percentile));
            let (notifications, fetches) =
                (counted(fleet.notifications, "notification"), counted(fleet.fetches, "fetch"));
            format!("{name:<width$}  push p50 {p50} ms, p99 {p99} ms; {notifications}, {fetches}")
        };
        self.0.fleets.iter().filter(|_| self.0.fleets.len() > 1).map(line).collect()
    }

    fn rollouts(&self) -> Vec<String> {
        let steps = self
            .0
            .rollouts
            .iter()
            .flat_map(|(name, steps)| steps.iter().zip(1..).map(move |step| (name, step)));
        let line = |(name, (step, number)): (_, (&RolloutStep, u32))| {
            let outcome = step.settled_ms.map_or_else(
                || "did not settle".to_owned(),
                |millis| format!("settled in {} ms", decimal(millis)),
            );
            format!(
                "{name} {number}: {:<9} changed {}, {outcome}",
                step.action.word(),
                counted(step.affected, "subscription")
            )
        };
        steps.map(line).collect()
    }

    fn faults(&self) -> Vec<String> {
        let mut faults: Vec<_> = self.0.faults.iter().collect();
        faults.sort_by(|a, b| a.1.began_s.total_cmp(&b.1.began_s));
        let mut lines: Vec<_> = faults
            .into_iter()
            .flat_map(|(name, outcome)| super::faults::lines(name, &self.0.scenario.faults[name], outcome))
            .collect();
        let spread = self
            .0
            .clients
            .as_ref()
            .filter(|_| !lines.is_empty())
            .map(|clients| super::faults::spread(&clients.spread));
        lines.extend(spread.map(|spread| format!("clients by node at the end: {spread}")));
        lines
    }

    fn checks(&self) -> Option<String> {
        let checks = self.0.checks?;
        let (lost, rollbacks) =
            (counted(checks.lost_writes, "lost write"), counted(checks.rollbacks, "rollback"));
        let misdirected = if self.0.rollouts.is_empty() {
            String::new()
        } else {
            format!("{} misdirected, ", grouped(checks.misdirected))
        };
        let deaf =
            checks.deaf.map_or_else(String::new, |deaf| format!("{} deaf after the faults, ", grouped(deaf)));
        Some(format!(
            "{lost}, {} invented, {misdirected}{} stale at the end, {deaf}{rollbacks}",
            grouped(checks.invented),
            grouped(checks.stale_at_end)
        ))
    }

    fn merging(&self) -> Option<Vec<String>> {
        let (merge, push) = (self.0.merge.as_ref()?, self.0.push.as_ref()?);
        // Pairs that were never served saved nothing.
        let served = Some(push.delivered + push.superseded).filter(|&served| served > 0)?;
        let saved = |done: u64| percent(served.saturating_sub(done) as f64, served as f64);
        let first_notifications = merge.notifications - self.0.retry.as_ref()?.repeated_notifications;
        let mut lines = vec![format!(
            "{} and {} served {}: {} and {} saved",
            counted(merge.notifications, "notification"),
            counted(merge.fetches, "fetch"),
            counted(served, "pair"),
            saved(first_notifications),
            saved(merge.fetches),
        )];
        lines.extend(merge.stages.as_ref().map(|stages| {
            let [notify, push] = [stages.notify, stages.push]
                .map(|stage| format!("{} of {}", grouped(stage.merged), grouped(stage.submitted)));
            let commits = merge
                .writes_per_commit
                .map_or_else(String::new, |writes| format!("; writes per commit {}", decimal(writes)));
            format!("in the server: {notify} notify tasks and {push} push tasks merged{commits}")
        }));
        lines.extend(merge.stages.as_ref().and_then(|stages| {
            let [sync, load, dump] = [stages.sync?, stages.load?, stages.dump?]
                .map(|stage| format!("{} of {}", grouped(stage.merged), grouped(stage.submitted)));
            Some(format!("between nodes: {sync} sync tasks, {load} load tasks and {dump} dump tasks merged"))
        }));
        Some(lines)
    }

    fn retries(&self) -> Option<Vec<String>> {
        self.0.clients.as_ref().filter(|clients| clients.planned > 0)?;
        let retry = self.0.retry.as_ref()?;
        let gap = retry.gap_ms.as_ref().map_or_else(String::new, |gap| {
            format!(" (after {} ms at p50, {} ms at most)", decimal(gap.p50), decimal(gap.max))
        });
        let (ignored, reconnects) =
            (counted(retry.ignored_notifications, "notification"), counted(retry.reconnects, "reconnect"));
        let mut lines = vec![format!(
            "{ignored} ignored, {} repeated{gap}, {reconnects}",
            grouped(retry.repeated_notifications)
        )];
        lines.extend(retry.stages.as_ref().map(|stages| {
            let [tries, retries, given_up] =
                [stages.push.tries, stages.push.retries, stages.push.given_up].map(grouped);
            format!("in the server: {retries} of {tries} push tries were retries, {given_up} given up")
        }));
        let gaps = retry.sync_gaps.iter().map(|gap| {
            format!(
                "{} after {} ms (set: {})",
                gap.count,
                decimal(gap.measured_ms),
                grouped(gap.configured_ms)
            )
        });
        lines.extend(
            gaps.reduce(|all, gap| format!("{all}, {gap}")).map(|gaps| format!("sync retries: {gaps}")),
        );
        Some(lines)
    }

    fn server(&self) -> Option<String> {
        let server = self.0.server.as_ref()?;
        Some(
            cost(&server.cost)
                .unwrap_or_else(|| "cost not measured: --pid names the process to watch".to_owned()),
        )
    }

    fn simulation(&self) -> Option<Vec<String>> {
        let Simulation { fitted_to, like_live, world, .. } = self.0.simulation.as_ref()?;
        let sharing = if *like_live { " in all, shared with a load generator" } else { " a node" };
        let loss =
            if world.loss > 0.0 { format!(", {}% loss", decimal(world.loss * 100.0)) } else { String::new() };
        let [delay, jitter, commit] =
            [world.delay, world.jitter, world.commit].map(|it| decimal(it.0.as_secs_f64() * 1e3));
        let cpu = self.0.machine.cpu.as_deref().unwrap_or(&self.0.machine.arch);
        Some(vec![
            format!(
                "from the costs of {} on {}; {}{sharing}",
                printable(fitted_to),
                printable(cpu),
                counted(world.cores.into(), "core")
            ),
            format!(
                "delay {delay} ms, jitter {jitter} ms{loss}, {} Mbit/s, commit {commit} ms; trace {}",
                decimal(world.bandwidth_mbps),
                self.0.trace_hash.as_ref()?
            ),
        ])
    }

    fn generator(&self) -> Option<Vec<String>> {
        let generator = self.0.generator.as_ref()?;
        let lag = generator.lag_ms.as_ref().map_or_else(String::new, |lag| {
            format!(
                "; its part in a latency is up to {} ms at p50, {} ms at p99",
                decimal(lag.p50),
                decimal(lag.p99)
            )
        });
        let late = format!("late {} of the time{lag}", percent(generator.late_share, 1.0));
        Some(cost(&generator.cost).into_iter().chain([late]).collect())
    }
}

fn figures(latency: &Latency) -> String {
    use Percentile::{Max, P50, P90, P99, P999};
    [P50, P90, P99, P999, Max].map(|percentile| format!("{:>9}", figure(Some(latency), percentile))).concat()
}

fn calls(calls: &Calls) -> Option<String> {
    let [planned, acked, failed, unknown, unsent] =
        [calls.planned, calls.acked, calls.failed, calls.unknown, calls.unsent].map(grouped);
    let rate = decimal(calls.per_s?);
    let excused = calls.during_faults.failed + calls.during_faults.unknown;
    let excused = if excused > 0 { format!("; {} met a fault", grouped(excused)) } else { String::new() };
    Some(format!(
        "{planned} planned = {acked} acked + {failed} failed + {unknown} unknown + {unsent} unsent; {rate} a second{excused}"
    ))
}

fn cost(cost: &Cost) -> Option<String> {
    let figures = [
        (cost.cpu_us_per_delivery, "µs CPU per delivery"),
        (cost.cpu_us_per_read, "µs CPU per read"),
        (cost.kib_per_client, "KiB per client"),
        (cost.cpu_cores, "cores"),
        (cost.peak_kib.map(|kib| kib as f64 / 1024.0), "MiB at peak"),
    ];
    let shown: Vec<_> =
        figures.into_iter().filter_map(|(value, unit)| Some(format!("{} {unit}", decimal(value?)))).collect();
    (!shown.is_empty()).then(|| shown.join(", "))
}
