//! A scrape: our own metrics, and those that Nacos dashboards ask for, under Nacos's names.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use confstorm_core::SessionTotals;
use confstorm_proto::{RequestKind, ServerStats, StageCounters, Stages};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::timer::Timer;
use super::{Fault, HttpCall, PUSH_BUCKETS_MS, Tally};
use crate::auth::{Access, Identity};
use crate::state::State;

const MOST_CHANGED_KEYS: usize = 10;

type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
struct Scrape {
    families: Vec<Family>,
    push_buckets: Vec<(f64, u64)>,
    push_seconds: f64,
}

#[derive(Debug)]
struct Family {
    kind: MetricType,
    name: String,
    help: &'static str,
    samples: Vec<(Labels, f64)>,
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.to_owned())).into()
}

fn of_config(name: &str) -> Labels {
    labels([("module", "config"), ("name", name)])
}

/// In OpenMetrics text. `reader` sees the names of only those keys that it may read.
pub fn export(state: &State, reader: &Identity) -> String {
    let (mut scrape, tally) = (Scrape::default(), state.meters.total());
    // Adding up the sessions locks each one, so a scrape does it once.
    let sessions = state.sessions.totals();
    let stats = state.stats_with(&sessions);
    scrape.add_own(state, &stats, &sessions, &tally);
    scrape.add_nacos(state, &stats.stages, &sessions, &tally, reader);
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(scrape));
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a String takes any write");
    text
}

impl Scrape {
    fn add(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        self.families.push(Family {
            kind,
            name: name.to_owned(),
            help,
            samples: samples.into_iter().collect(),
        });
    }

    fn add_own(&mut self, state: &State, stats: &ServerStats, sessions: &SessionTotals, tally: &Tally) {
        let pending_writes = state.writes.node().pending_writes() as u64;
        for (kind, name, help, value) in [
            (Gauge, "confstorm_revision", "The newest revision served", stats.revision),
            (
                Gauge,
                "confstorm_writes_pending",
                "Writes that wait for a commit, or are in one",
                pending_writes,
            ),
            (
                Gauge,
                "confstorm_database_up",
                "Whether the last look at the database worked",
                u64::from(!state.health.database_down.get()),
            ),
            (Counter, "confstorm_commits", "Synced transactions", stats.commits),
            (
                Counter,
                "confstorm_evictions",
                "Connections closed for silence or unanswered pushes",
                stats.evictions,
            ),
            (
                Counter,
                "confstorm_connections_refused",
                "Connections and polls over the limit",
                stats.refused_connections,
            ),
        ] {
            self.add(kind, name, help, [(Labels::new(), value as f64)]);
        }
        let open = [("grpc", sessions.streams), ("long_poll", sessions.polls)];
        let open = open.map(|(transport, count)| (labels([("transport", transport)]), count as f64));
        self.add(Gauge, "confstorm_connections", "Open gRPC connections and held polls", open);

        let Stages { notify, push, dump, sync, load } = stats.stages;
        let stages = [("notify", notify), ("push", push), ("dump", dump), ("sync", sync), ("load", load)];
        let mut by_stage = |kind, name: &str, help, value: fn(StageCounters) -> f64| {
            let samples = stages.map(|(stage, counters)| (labels([("stage", stage)]), value(counters)));
            self.add(kind, &format!("confstorm_tasks_{name}"), help, samples);
        };
        by_stage(Gauge, "pending", "Tasks waiting or running", |stage| stage.pending as f64);
        by_stage(Counter, "submitted", "Tasks given to the queue", |stage| stage.submitted as f64);
        by_stage(Counter, "merged", "Tasks folded into another for the same key", |stage| {
            stage.merged as f64
        });
        by_stage(Counter, "executed", "Tasks that succeeded", |stage| stage.executed as f64);
        by_stage(Counter, "dropped", "Tasks given up or no longer wanted", |stage| stage.dropped as f64);
        by_stage(Counter, "tries", "Attempts started", |stage| stage.tries as f64);
        by_stage(Counter, "retries", "Attempts that followed a failed one", |stage| stage.retries as f64);
        by_stage(Counter, "given_up", "Keys whose tries ran out", |stage| stage.given_up as f64);
        by_stage(Counter, "backoff_seconds", "Back-offs scheduled", |stage| stage.backoff_ms as f64 / 1e3);

        let bounds = PUSH_BUCKETS_MS.iter().map(|&millis| f64::from(millis) / 1e3).chain([f64::INFINITY]);
        self.push_buckets = bounds.zip(tally.push_buckets).collect();
        self.push_seconds = tally.push_total.as_secs_f64();
    }

    fn add_nacos(
        &mut self,
        state: &State,
        stages: &Stages,
        sessions: &SessionTotals,
        tally: &Tally,
        reader: &Identity,
    ) {
        let now = state.clock.now();
        let grpc = |wanted| {
            let mut total = Timer::default();
            tally
                .grpc
                .iter()
                .filter(|((kind, _), _)| *kind == Some(wanted))
                .for_each(|(_, timer)| total.merge(timer));
            total
        };
        let [query, listen, publish] =
            [RequestKind::Query, RequestKind::Listen, RequestKind::Publish].map(grpc);
        let [http_read, http_publish, search] =
            [HttpCall::Read, HttpCall::Publish, HttpCall::BlurSearch].map(|call| tally.http[call as usize]);
        let monitor = [
            (of_config("getConfig"), query.count + listen.count + http_read.count),
            (of_config("publish"), publish.count + http_publish.count),
            (of_config("fuzzySearch"), search.count),
            (of_config("configCount"), state.table.config_count() as u64),
            (of_config("longPolling"), sessions.polls),
            (of_config("dumpTask"), stages.dump.pending),
            (of_config("notifyTask"), stages.sync.pending),
            (of_config("notifyClientTask"), sessions.push.pending),
            (of_config("longConnection"), sessions.streams),
            (labels([("module", "core"), ("name", "longConnection")]), sessions.streams),
        ];
        self.add(
            Gauge,
            "nacos_monitor",
            "Nacos's counts",
            monitor.map(|(labels, count)| (labels, count as f64)),
        );

        let subscribers = [("v1", sessions.polls), ("v2", sessions.listening_streams)];
        let subscribers = subscribers.map(|(version, count)| (labels([("version", version)]), count as f64));
        self.add(
            Gauge,
            "nacos_config_subscriber",
            "Held polls (v1) and listening connections (v2)",
            subscribers,
        );

        let faults =
            [("illegalArgument", Fault::BadParameter), ("db", Fault::Database), ("nacos", Fault::Other)];
        let faults = faults.map(|(name, fault)| (of_config(name), tally.faults[fault as usize] as f64));
        self.add(
            Counter,
            "nacos_exception",
            "Bad parameters, failed commits, and other failed calls",
            faults,
        );

        let timers = [
            ("readConfigRt", http_read),
            ("writeConfigRt", http_publish),
            ("readConfigRpcRt", query),
            ("writeConfigRpcRt", publish),
        ];
        self.add_timers("nacos_timer", now, &timers.map(|(name, timer)| (of_config(name), timer)));
        let calls = tally.grpc.iter().map(|(&(kind, code), timer)| {
            let internal = matches!(kind, None | Some(RequestKind::ServerCheck | RequestKind::HealthCheck));
            let labels = labels([
                ("errorCode", &code.to_string()),
                ("module", if internal { "internal" } else { "config" }),
                ("requestClass", kind.map_or("unknown", |kind| kind.type_names().0)),
                ("success", if code == 0 { "true" } else { "false" }),
                ("throwableClass", "None"),
            ]);
            (labels, *timer)
        });
        self.add_timers("grpc_server_requests", now, &calls.collect::<Vec<_>>());

        let mut changes = state.meters.recent_changes(now);
        changes.retain(|(key, _)| reader.may(Access::Read, key));
        changes.sort_unstable_by_key(|(key, count)| (Reverse(*count), key.clone()));
        // Names hold no character that a label would have to escape.
        let most_changed = changes.iter().take(MOST_CHANGED_KEYS).map(|(key, count)| {
            let (data_id, group, namespace) = key.names();
            (labels([("config", &format!("{namespace}@{group}@{data_id}"))]), *count as f64)
        });
        self.add(Gauge, "config_change_count", "The most changed keys of the last 30 s", most_changed);
    }

    /// As gauges, because the library has no summary, and would rename a counter.
    fn add_timers(&mut self, name: &str, now: Duration, timers: &[(Labels, Timer)]) {
        let mut add = |part: &str, help, value: &dyn Fn(&Timer) -> f64| {
            let samples = timers.iter().map(|(labels, timer)| (labels.clone(), value(timer)));
            self.add(Gauge, &format!("{name}_seconds_{part}"), help, samples);
        };
        add("count", "Calls handled", &|timer| timer.count as f64);
        add("sum", "The time that they took", &|timer| timer.sum.as_secs_f64());
        add("max", "The longest in the last minute or two", &|timer| timer.max(now).as_secs_f64());
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Family { kind, name, help, samples } in &self.families {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in samples {
                let mut sample = family.encode_family(labels)?;
                match kind {
                    Counter => sample.encode_counter::<NoLabelSet, f64, f64>(value, None)?,
                    _ => sample.encode_gauge(value)?,
                }
            }
        }
        let help = "From a change's commit until a client acknowledges its notification";
        let count = self.push_buckets.iter().map(|(_, count)| count).sum();
        encoder
            .encode_descriptor("confstorm_push_latency_seconds", help, None, Histogram)?
            .encode_histogram::<NoLabelSet>(self.push_seconds, count, &self.push_buckets, None)
    }
}
