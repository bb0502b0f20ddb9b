//! The ledger's cost for each pair of a publish and a subscriber.

use std::time::Duration;

use confstorm_client::Trigger;
use confstorm_document::Source;
use confstorm_loadgen::content::Seen;
use confstorm_loadgen::ledger::{Fetch, Lateness, Ledger, Observation, Outcome, Sent};
use confstorm_loadgen::plan::Plan;
use confstorm_loadgen::scenario::{Operation, Scenario};
use confstorm_loadgen::schedule::Arrival;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn ledger(c: &mut Criterion) {
    let mut group = c.benchmark_group("ledger");
    for (name, publishes_per_fetch) in [("delivered", 1), ("superseded", 20)] {
        for clients in [1000, 100_000] {
            let text = format!("configs.hot = {{}}\nclients.apps = {{ count = {clients}, configs = 'hot' }}");
            let mut ledger =
                Ledger::new(&Plan::new(&Scenario::load(&Source::new("bench", text)).unwrap(), 0, ""));
            let (mut sequence, none) = (0, Duration::ZERO);
            group.throughput(Throughput::Elements(u64::from(clients) * publishes_per_fetch));
            group.bench_function(BenchmarkId::new(name, clients), |b| {
                b.iter(|| {
                    for _ in 0..publishes_per_fetch {
                        sequence += 1;
                        let arrival = Arrival {
                            operation: Operation::Publish,
                            load: 0,
                            key: 0,
                            planned: none,
                            measured: true,
                        };
                        let sent = Sent {
                            arrival,
                            sequence,
                            at: none,
                            key_wait: none,
                            lag: none,
                            lateness: [none].into(),
                        };
                        ledger.record(Observation::Sent(Box::new(sent)));
                        ledger.record(Observation::Answered {
                            key: 0,
                            at: none,
                            outcome: Outcome::Acked,
                            lag: none,
                        });
                    }
                    for client in 0..clients {
                        let (at, seen) =
                            (Duration::from_micros(u64::from(client) * 10), Seen::Version(sequence));
                        let (subscription, trigger, lateness) = (client, Trigger::Push, Lateness::default());
                        ledger.record(Observation::Notified { client, subscription, at: at / 2 });
                        ledger.record(Observation::Fetched(Fetch {
                            client,
                            subscription,
                            learned_at: at / 2,
                            at,
                            seen,
                            trigger,
                            lateness,
                        }));
                        ledger.record(Observation::InSync { client });
                    }
                });
            });
        }
    }
}

criterion_group!(benches, ledger);
criterion_main!(benches);
