//! Encoding and decoding the messages of one delivery.

use std::hint::black_box;
use std::sync::Arc;

use bytes::Bytes;
use confstorm_proto::*;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn key(index: u64) -> WireKey {
    ConfigKey::new(&format!("service-{index}.properties"), "DEFAULT_GROUP", "").unwrap().into()
}

fn received(frame: &Bytes) -> Payload {
    Payload::from_message(whole_message(frame).unwrap()).unwrap()
}

fn listen(c: &mut Criterion) {
    let (mut group, envelope) = (c.benchmark_group("listen"), Envelope::java("app", 0));
    for keys in [1, 3000] {
        let entry = |index| ListenEntry { key: key(index), held: HeldMd5::Digest(Md5::of("x")) };
        let request = Request::Listen((0..keys).map(entry).collect());
        let frame = request.encode(&envelope, &Origin::default()).to_frame();
        group.throughput(Throughput::Elements(keys));
        group.bench_function(BenchmarkId::new("encode", keys), |b| {
            b.iter(|| request.encode(&envelope, &Origin::default()).to_frame())
        });
        group.bench_function(BenchmarkId::new("decode", keys), |b| {
            b.iter(|| Request::decode(&received(&frame)).unwrap())
        });
    }
}

fn query_reply(c: &mut Criterion) {
    let mut group = c.benchmark_group("query_reply");
    for bytes in [5_000, 1_000_000] {
        let content = Content::new(&"service.setting.timeout=30000 # in milliseconds  \n".repeat(bytes / 50));
        let reply = || Response::Config(Arc::new(Document::new(content.clone(), None, None, 0)));
        let shared = reply();
        let frame = shared.to_frame();
        group.bench_function(BenchmarkId::new("encode_first", bytes), |b| b.iter(|| reply().to_frame()));
        group.bench_function(BenchmarkId::new("encode_again", bytes), |b| {
            b.iter(|| black_box(&shared).to_frame())
        });
        group.bench_function(BenchmarkId::new("decode", bytes), |b| {
            b.iter(|| Response::decode(&received(&frame)).unwrap())
        });
    }
}

fn push(c: &mut Criterion) {
    let push = ServerMessage::Notify { id: RequestId::Number(12_345), key: key(0) };
    let ack = ClientMessage::Ack { kind: AckKind::Notify, id: RequestId::Number(12_345), ok: true }
        .encode()
        .to_frame();
    c.bench_function("push/encode", |b| b.iter(|| push.encode().to_frame()));
    c.bench_function("push/decode_ack", |b| b.iter(|| ClientMessage::decode(&received(&ack)).unwrap()));
}

criterion_group!(benches, listen, query_reply, push);
criterion_main!(benches);
