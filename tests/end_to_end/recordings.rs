//! Replays exchanges that were recorded from Nacos 2.4.3. `tests/recordings/README.md` has the format.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use confstorm_proto::{Header, Payload};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::support::grpc::{Calls, PATIENCE, Stream, opened};
use crate::support::http::{Answer, CONFIGS, unzipped, zipped};
use crate::support::process::Server;

/// Time for a push that should not come, and for a message that has no reply to be handled.
const QUIET: Duration = Duration::from_millis(60);
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings");

/// Keeps only what must match.
fn comparable(value: &Value, step: &Value) -> Value {
    const VARYING: [&str; 11] = [
        "connectionId",
        "requestId",
        "id",
        "lastModified",
        "createTime",
        "modifyTime",
        "createdTime",
        "lastModifiedTime",
        "message",
        "timestamp",
        "accessToken",
    ];
    let field = |(name, field): (&String, &Value)| {
        let kept = match field {
            _ if step["varies"].as_array().is_some_and(|names| names.contains(&json!(name))) => return None,
            _ if name == "encryptedDataKey" && field.as_str().is_none_or(str::is_empty) => return None,
            Value::String(text) if VARYING.contains(&name.as_str()) => {
                json!(if text.is_empty() { "" } else { "set" })
            }
            Value::Number(number) if VARYING.contains(&name.as_str()) => {
                json!(number.as_i64().unwrap().min(1))
            }
            Value::String(_) if name == "data" && value["code"].as_u64() >= Some(10_000) => json!("wording"),
            other => comparable(other, step),
        };
        Some((name.clone(), kept))
    };
    match value {
        Value::Object(fields) => Value::Object(fields.iter().filter_map(field).collect()),
        Value::Array(items) => {
            let mut items: Vec<_> = items.iter().map(|item| comparable(item, step)).collect();
            if step["unordered"] == true {
                items.sort_by_key(Value::to_string);
            }
            items.into()
        }
        other => other.clone(),
    }
}

fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    value.pointer(&format!("/{}", path.replace('.', "/"))).unwrap_or(&Value::Null)
}

fn assert_grpc(got: (String, Value), recorded: &Value, step: &Value) {
    let expected = (recorded["type"].as_str().unwrap().to_owned(), comparable(&recorded["body"], step));
    assert_eq!((got.0, comparable(&got.1, step)), expected, "{}", step["note"]);
}

fn assert_http(got: &Answer, recorded: &Value, step: &Value) {
    let (note, request) = (&step["note"], &step["request"]);
    assert_eq!(got.status, recorded["status"], "{note}: {}", got.text());
    if let Some(paths) = step["only"].as_array() {
        paths
            .iter()
            .filter_map(Value::as_str)
            .for_each(|path| assert_eq!(at(&got.json(), path), at(&recorded["json"], path), "{note}"));
    } else if let Some(json) = recorded.get("json") {
        assert_eq!(comparable(&got.json(), step), comparable(json, step), "{note}");
    } else if let Some(entries) = recorded["zip"].as_object() {
        // An index's lines may differ in order and quoting.
        let entry = |name: &str, text: &str| {
            let mut lines: Vec<_> =
                text.split_inclusive('\n').map(|line| line.replace(['"', '\''], "")).collect();
            lines.sort();
            (name.to_owned(), if name.starts_with(".meta") { lines.concat() } else { text.to_owned() })
        };
        let expected: BTreeMap<_, _> =
            entries.iter().map(|(name, text)| entry(name, text.as_str().unwrap())).collect();
        assert_eq!(
            unzipped(&got.body).iter().map(|(name, text)| entry(name, text)).collect::<BTreeMap<_, _>>(),
            expected,
            "{note}"
        );
    } else if got.status == 200 {
        assert_eq!(got.text(), recorded["text"], "{note}");
    }
    let reads_content = request["path"] == CONFIGS && recorded["headers"].get("content-md5").is_some();
    for (name, expected) in recorded["headers"].as_object().unwrap().iter().filter(|_| got.status == 200) {
        let value = got.headers.get(name).map(|value| value.to_str().unwrap());
        match name.as_str() {
            "content-type" | "cache-control" | "pragma" if !reads_content => {}
            "authorization" | "last-modified" | "content-disposition" => {
                assert!(value.is_some(), "{note}: no {name}")
            }
            _ => assert_eq!(value, expected.as_str(), "{note}: {name}"),
        }
    }
}

fn recorded_payload(kind: &Value, request: &Value) -> Payload {
    let body = request["raw"].as_str().map_or_else(|| request["body"].to_string(), str::to_owned);
    let mut payload = Payload::new(kind.as_str().unwrap().to_owned(), body);
    let (metadata, bytes) =
        (payload.metadata.as_mut().unwrap(), |text: &Value| text.as_str().unwrap_or("").to_owned().into());
    let headers = request["headers"].as_object().into_iter().flatten();
    metadata.headers =
        headers.map(|(name, value)| Header { name: name.clone().into(), value: bytes(value) }).collect();
    metadata.client_ip = bytes(&request["clientIp"]);
    payload
}

/// The zip's entries in the order of the line, which matters to an import.
fn upload(request: &Value, line: &str) -> Option<Vec<u8>> {
    let upload = request.get("upload")?;
    Some(match (upload["file"].as_str(), upload["zip"].as_object()) {
        (Some(file), _) => std::fs::read(Path::new(FOLDER).join(file)).unwrap(),
        (_, Some(entries)) => {
            let mut entries: Vec<_> =
                entries.iter().map(|(name, text)| (name, text.as_str().unwrap())).collect();
            entries.sort_by_key(|(name, _)| line.find(*name));
            zipped(&entries)
        }
        _ => upload["text"].as_str().unwrap().into(),
    })
}

struct Replay {
    server: Server,
    connections: BTreeMap<String, (Calls, Option<Stream>)>,
    polls: BTreeMap<String, JoinHandle<Answer>>,
    saved: BTreeMap<String, String>,
}

impl Replay {
    async fn http(&mut self, step: &Value, line: &str) {
        let (http, request) = (self.server.http(), step["request"].clone());
        if step["held"] == true {
            let poll = tokio::spawn(async move { http.send(&request, None).await });
            self.polls.insert(step["conn"].as_str().unwrap().to_owned(), poll);
            return;
        }
        let (began, answer) = (Instant::now(), http.send(&request, upload(&request, line).as_deref()).await);
        assert!(began.elapsed().as_secs() >= step["takes_s"].as_u64().unwrap_or(0));
        if step.get("differs").is_none() {
            assert_http(&answer, &step["reply"], step);
        }
        for (name, path) in step["save"].as_object().into_iter().flatten() {
            let value =
                at(&json!({"json": answer.json()}), path.as_str().unwrap()).as_str().unwrap().to_owned();
            self.saved.insert(format!("${{{name}}}"), value);
        }
    }

    async fn grpc(&mut self, step: &Value) {
        let (name, request) = (step["conn"].as_str().unwrap(), &step["request"]);
        if !self.connections.contains_key(name) {
            self.connections.insert(name.to_owned(), (Calls::connect(self.server.grpc()).await, None));
        }
        let (calls, stream) = self.connections.get_mut(name).unwrap();
        match request.get("stream") {
            Some(kind) if kind == "end" => stream.as_mut().unwrap().outbound = None,
            Some(kind) => {
                if stream.is_none() {
                    *stream = Some(calls.open_stream().await);
                }
                stream.as_ref().unwrap().send(recorded_payload(kind, request));
            }
            None => {
                let reply = calls.try_call(recorded_payload(&request["type"], request)).await.unwrap();
                if step.get("differs").is_none() {
                    assert_grpc(reply, &step["reply"], step);
                }
            }
        }
    }

    async fn pushes(&mut self, step: &Value) {
        let compared = step.get("differs").is_none();
        for push in step["pushes"].as_array().into_iter().flatten().filter(|_| compared) {
            let name = push["conn"].as_str().unwrap();
            if let Some(poll) = self.polls.remove(name) {
                assert_http(&tokio::time::timeout(PATIENCE, poll).await.unwrap().unwrap(), push, step);
            } else {
                let stream = self.connections.get_mut(name).unwrap().1.as_mut().unwrap();
                let got = stream.next().await.unwrap();
                stream.acknowledge(&got.1);
                assert_grpc(got, push, step);
            }
        }
        tokio::time::sleep(if compared { QUIET } else { 5 * QUIET }).await;
        assert!(!self.polls.values().any(JoinHandle::is_finished), "{}: a poll was woken", step["note"]);
        for stream in self.connections.values_mut().filter_map(|(_, stream)| stream.as_mut()) {
            while let Ok(Ok(Some(extra))) =
                tokio::time::timeout(Duration::ZERO, stream.inbound.message()).await
            {
                assert!(!compared, "{}: also got {:?}", step["note"], opened(&extra));
                stream.acknowledge(&opened(&extra).1);
            }
        }
    }
}

async fn replay(name: &str) {
    let recording = std::fs::read_to_string(format!("{FOLDER}/{}.jsonl", name.replace('_', "-"))).unwrap();
    let mut replay = Replay {
        server: Server::start(if name == "auth" { &["auth.enabled=true"] } else { &[] }),
        connections: BTreeMap::new(),
        polls: BTreeMap::new(),
        saved: BTreeMap::new(),
    };
    for line in recording.lines() {
        let line = replay.saved.iter().fold(line.to_owned(), |line, (name, value)| line.replace(name, value));
        let step: Value = serde_json::from_str(&line).unwrap();
        match step["request"].get("method") {
            Some(_) => replay.http(&step, &line).await,
            None => replay.grpc(&step).await,
        }
        replay.pushes(&step).await;
    }
}

macro_rules! replays {
    ($($name:ident),*) => {$(
        #[tokio::test]
        async fn $name() {
            replay(stringify!($name)).await;
        }
    )*};
}

replays!(auth, beta, cas, handshake, listen, publish, query, remove, tag, validation);
replays!(health, history, http_v1, http_v2, import_export, long_poll, namespaces, search);
