//! One publish through the server's core to every listener, with each client's four messages. No sockets.

use std::sync::Arc;
use std::time::Duration;

use confstorm_core::*;
use confstorm_proto::*;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NOW: Duration = Duration::ZERO;

fn fanout(c: &mut Criterion) {
    let mut group = c.benchmark_group("fanout");
    let key = WireKey::from(ConfigKey::new("hot", "DEFAULT_GROUP", "").unwrap());
    let listen = |held| Ok(Request::Listen(vec![ListenEntry { key: key.clone(), held }]));
    for listeners in [1000, 10_000, 100_000] {
        let (table, rules) = (Table::default(), Arc::<SessionRules>::default());
        let mut node = Node::new(NotifyPolicy::default());
        let connect = |id| {
            let mut session = Session::new(SessionId(id), "".into(), rules.clone(), NOW);
            session.register(NOW, Setup { client_ip: "192.0.2.1".into(), ..Setup::default() });
            session.request(NOW, &table, listen(HeldMd5::Nothing), None);
            session
        };
        let mut sessions: Vec<_> = (0..listeners).map(connect).collect();
        group.throughput(Throughput::Elements(listeners));
        group.bench_function(BenchmarkId::from_parameter(listeners), |b| {
            b.iter(|| {
                let text = node.applied().0.to_string();
                let publication =
                    Box::new(Publication::new(key.clone(), &text, None, Details::default()).unwrap());
                let new = HeldMd5::Digest(publication.content.md5());
                node.submit((), Write::new(Action::Publish(publication), "")).unwrap();
                let batch = node.next_batch().unwrap();
                node.committed(
                    NOW,
                    &table,
                    Ok(Commit::plan(&table, batch.applied, Vec::new(), &batch.writes, 0)),
                );
                let fanout = node.next_fanout(NOW, &table).unwrap();
                for &SessionId(id) in &fanout.sessions {
                    let session = &mut sessions[id as usize];
                    session.changed(NOW, &fanout);
                    let Some(ServerMessage::Notify { id, .. }) = session.next_message(NOW) else {
                        panic!("no push")
                    };
                    session.acknowledge(NOW, &id, true);
                    session.request(NOW, &table, listen(HeldMd5::Nothing), None);
                    session.request(
                        NOW,
                        &table,
                        Ok(Request::Query { key: key.clone(), tag: None, notified: true }),
                        None,
                    );
                    session.request(NOW, &table, listen(new), None);
                }
                node.fanout_done(NOW, fanout.ticket);
            });
        });
    }
}

criterion_group!(benches, fanout);
criterion_main!(benches);
