//! Replays exchanges that were recorded from Nacos 2.4.3.

use std::collections::BTreeMap;
use std::time::Duration;

use confstorm_proto::Payload;
use serde_json::{Value, json};

use crate::support::grpc::{Calls, Stream, opened, payload};
use crate::support::process::Server;

/// Time for a push that should not come, and for a stream message, which has no reply, to be handled.
const QUIET: Duration = Duration::from_millis(60);

/// Keeps only what must match.
fn comparable(name: &str, body: &Value, step: &Value) -> String {
    let mut fields = body.as_object().unwrap().clone();
    let varying = step["varies"].as_array().into_iter().flatten().filter_map(Value::as_str);
    for field in ["connectionId", "requestId", "lastModified", "message"].into_iter().chain(varying) {
        match fields.get_mut(field) {
            Some(Value::String(text)) if !text.is_empty() => *text = "set".to_owned(),
            Some(Value::Object(table)) => table.clear(),
            Some(number) if number.as_i64() > Some(0) => *number = json!(1),
            _ => {}
        }
    }
    format!("{name} {}", Value::Object(fields))
}

fn recorded(message: &Value, step: &Value) -> String {
    comparable(message["type"].as_str().unwrap(), &message["body"], step)
}

async fn replay(recording: &str) {
    let server = Server::start(&[]);
    let mut connections: BTreeMap<String, (Calls, Option<Stream>)> = BTreeMap::new();
    for line in recording.lines() {
        let step: Value = serde_json::from_str(line).unwrap();
        let (name, request, note) = (step["conn"].as_str().unwrap(), &step["request"], &step["note"]);
        if !connections.contains_key(name) {
            connections.insert(name.to_owned(), (Calls::connect(server.grpc()).await, None));
        }
        let (calls, stream) = connections.get_mut(name).unwrap();
        let compared = step.get("differs").is_none();
        match (request["stream"].as_str(), request["type"].as_str()) {
            (Some("end"), _) => stream.as_mut().unwrap().outbound = None,
            (Some(kind), _) => {
                if stream.is_none() {
                    *stream = Some(calls.open_stream().await);
                }
                stream.as_ref().unwrap().send(payload(kind, &request["body"]));
            }
            (_, kind) => {
                let body = request["raw"].as_str().map_or_else(|| request["body"].to_string(), str::to_owned);
                let (kind, reply) =
                    calls.try_call(Payload::new(kind.unwrap().to_owned(), body)).await.unwrap();
                assert!(
                    !compared || comparable(&kind, &reply, &step) == recorded(&step["reply"], &step),
                    "{note}: {kind} {reply}"
                );
            }
        }
        tokio::time::sleep(QUIET).await;
        for (name, (_, stream)) in &mut connections {
            let Some(stream) = stream else { continue };
            let mut expected =
                step["pushes"].as_array().into_iter().flatten().filter(|push| push["conn"] == **name);
            if let Some(push) = expected.next() {
                let (kind, body) = stream.next().await.unwrap();
                assert_eq!(comparable(&kind, &body, &step), recorded(push, &step), "{note}");
                stream.acknowledge(&body);
            }
            while let Ok(Ok(Some(extra))) =
                tokio::time::timeout(Duration::ZERO, stream.inbound.message()).await
            {
                assert!(!compared, "{note}: {name} also got {:?}", opened(&extra));
                stream.acknowledge(&opened(&extra).1);
            }
        }
    }
}

macro_rules! replays {
    ($($name:ident),*) => {$(
        #[tokio::test]
        async fn $name() {
            replay(include_str!(concat!("../recordings/", stringify!($name), ".jsonl"))).await;
        }
    )*};
}

replays!(cas, handshake, listen, publish, query, remove, validation);
