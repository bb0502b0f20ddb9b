//! The merging task queue.

use std::time::Duration;

use confstorm_core::{PushPolicy, Tasks};
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NOW: Duration = Duration::ZERO;
const LATER: Duration = Duration::from_secs(60);

fn tasks(c: &mut Criterion) {
    let mut group = c.benchmark_group("tasks");
    for keys in [1, 1000, 100_000_u64] {
        let mut tasks = Tasks::<u64>::default();
        let submit_all = |tasks: &mut Tasks<u64>| (0..keys).for_each(|key| tasks.submit(NOW, NOW, key, ()));
        let run_all = |tasks: &mut Tasks<u64>| {
            while let Some(attempt) = tasks.start(None) {
                tasks.succeed(LATER, attempt.ticket);
            }
        };
        group.throughput(Throughput::Elements(keys));
        group.bench_function(BenchmarkId::new("run", keys), |b| {
            b.iter(|| {
                submit_all(&mut tasks);
                run_all(&mut tasks);
            });
        });
        group.bench_function(BenchmarkId::new("time_out_and_retry", keys), |b| {
            b.iter(|| {
                submit_all(&mut tasks);
                while tasks.start(Some(NOW)).is_some() {}
                assert!(!tasks.expire(NOW, &PushPolicy::default()));
                tasks.advance(LATER);
                run_all(&mut tasks);
            });
        });
        submit_all(&mut tasks);
        group.bench_function(BenchmarkId::new("merge", keys), |b| b.iter(|| submit_all(&mut tasks)));
    }
}

criterion_group!(benches, tasks);
criterion_main!(benches);
