use std::sync::Arc;

use bytes::Bytes;
use confstorm_proto::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn payload(name: &'static str, body: Value) -> Payload {
    Payload::new(name, body.to_string())
}

fn body(payload: &Payload) -> Value {
    serde_json::from_slice(payload.json()).unwrap()
}

fn key(spelling: Spelling) -> WireKey {
    WireKey { key: ConfigKey::new("a.txt", "G", "").unwrap(), spelling }
}

fn off_the_wire(frame: &Bytes) -> Payload {
    Payload::from_message(whole_message(frame).unwrap()).unwrap()
}

#[test]
fn blank_and_null_fields_are_absent() {
    let go = json!({"dataId": "a.txt", "group": "G", "tenant": "", "content": "x", "casMd5": "", "requestId": "",
        "additionMap": {"tag": "", "betaIps": "", "type": "", "appName": null}});
    let Ok(Request::Publish(publication)) = Request::decode(&payload("ConfigPublishRequest", go)) else {
        panic!()
    };
    assert_eq!((publication.cas, &publication.details), (None, &Details::default()));

    let rust = json!({"dataId": null, "group": "", "configListenContexts": [{"dataId": "a.txt", "group": "G", "md5": ""}]});
    let expected = vec![ListenEntry { key: key(Spelling::Absent), held: HeldMd5::Nothing }];
    assert_eq!(Request::decode(&payload("ConfigBatchListenRequest", rust)), Ok(Request::Listen(expected)));
}

#[test]
fn an_ack_is_judged_by_its_result_code_whatever_its_type() {
    let go = json!({"resultCode": 200, "errorCode": 0, "success": false, "requestId": "7"});
    let ack = ClientMessage::decode(&payload("NotifySubscriberResponse", go));
    assert_eq!(ack, Ok(ClientMessage::Ack { kind: AckKind::Notify, id: RequestId::Number(7), ok: true }));
}

#[test]
fn a_foreign_request_id_is_echoed_as_it_came() {
    for id in ["007", "+7", "abc", "99999999999999999999999", "0", "12"] {
        let probe = ServerMessage::decode(&payload("ClientDetectionRequest", json!({"requestId": id})));
        let Ok(ServerMessage::Probe { id: parsed }) = probe else { panic!() };
        assert_eq!(
            body(&ClientMessage::Ack { kind: AckKind::Probe, id: parsed, ok: true }.encode())["requestId"],
            id
        );
    }
}

#[test]
fn a_push_has_the_fields_that_sdks_need_in_the_listeners_spelling() {
    let push =
        |spelling| body(&ServerMessage::Notify { id: RequestId::Number(3), key: key(spelling) }.encode());
    let plain = json!({"headers": {}, "requestId": "3", "dataId": "a.txt", "group": "G", "module": "config"});
    assert_eq!(push(Spelling::Plain), plain);
    assert_eq!(push(Spelling::Public)["tenant"], "public");
}

#[test]
fn a_refusal_inside_any_response_type_is_a_refusal() {
    let refused = json!({"resultCode": 500, "errorCode": 403, "message": "no", "success": true});
    let expected = Response::refused(Some(RequestKind::Publish), ErrorCode(403), "no");
    assert_eq!(Response::decode(&payload("ConfigPublishResponse", refused)), Ok(expected));
    assert!(matches!(
        Response::decode(&payload("ErrorResponse", json!({"resultCode": 200}))),
        Ok(Response::Refused(_))
    ));
}

#[test]
fn an_md5_keeps_its_leading_zero_and_compares_as_a_string() {
    let digest = Md5::of("a");
    assert_eq!(digest.to_string(), "0cc175b9c0f1b6a831c399e269772661");
    let matches = |md5: &str| {
        let listen = json!({"configListenContexts": [{"dataId": "a", "group": "G", "md5": md5}]});
        let Ok(Request::Listen(entries)) = Request::decode(&payload("ConfigBatchListenRequest", listen))
        else {
            panic!()
        };
        entries[0].held.matches(Some(digest))
    };
    assert!(matches("0cc175b9c0f1b6a831c399e269772661"));
    assert!(!matches("0CC175B9C0F1B6A831C399E269772661") && !matches("cc175b9c0f1b6a831c399e269772661"));
}

#[test]
fn the_largest_content_still_fits_a_reply() {
    let escaped = |length| Some("\u{1}".repeat(length).into());
    let details = Details { content_type: escaped(32), data_key: escaped(1024), ..Details::default() };
    let publish = |text: &str| Publication::new(key(Spelling::Plain), text, None, details.clone());
    let largest = "\"".repeat(Publication::MAX_ENCODED_BYTES / 2 - 1);
    let stored = publish(&largest).unwrap();
    let document =
        Document::new(stored.content, stored.details.content_type, stored.details.data_key, i64::MAX);
    assert!(whole_message(&Response::Config(Arc::new(document)).to_frame()).is_some());
    assert!(publish(&(largest + "x")).unwrap_err().0.contains("the limit is"));
}

#[test]
fn an_oversized_frame_is_refused_from_its_prefix() {
    let mut reader = FrameReader::default();
    reader.push(&Bytes::from_static(&[0, 0x7f, 0, 0, 0]));
    assert_eq!(reader.next_message(), Err(FrameError::TooLarge(0x7f00_0000)));
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        ".{0,6}".prop_map(Value::from)
    ];
    let field = "dataId|group|tenant|content|md5|casMd5|additionMap|configListenContexts|changedConfigs|resultCode|requestId";
    leaf.prop_recursive(3, 24, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((field, inner), 0..6)
                .prop_map(|fields| Value::Object(fields.into_iter().collect())),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn content_survives_a_publish_and_a_query_byte_for_byte(text in "(?s)\u{feff}?x.{0,80}(\r\n| \t)?") {
        let details = Details { content_type: Some("yaml".into()), description: Some("连接池".into()), ..Details::default() };
        let publication = Publication::new(key(Spelling::Public), &text, Some(HeldMd5::Digest(Md5::of(&text))), details).unwrap();
        let document = Arc::new(Document::new(publication.content.clone(), Some("yaml".into()), None, 5));
        let request = Request::Publish(Box::new(publication));
        let frame = request.encode(&Envelope::java("app", 0), &Origin::default()).to_frame();
        prop_assert_eq!(Request::decode(&off_the_wire(&frame)), Ok(request));
        let reply = Response::Config(document);
        prop_assert_eq!(Response::decode(&off_the_wire(&reply.to_frame())), Ok(reply));
    }

    #[test]
    fn whatever_is_accepted_reads_back_the_same(
        name in prop::sample::select(vec!["ConfigQueryRequest", "ConfigRemoveRequest", "ConfigBatchListenRequest"]),
        json in any_json(),
    ) {
        let payload = payload(name, json);
        prop_assert!(Response::decode(&payload).is_err() && ServerMessage::decode(&payload).is_err());
        if let Ok(request) = Request::decode(&payload) {
            prop_assert_eq!(Request::decode(&request.encode(&Envelope::java("", 0), &Origin::default())), Ok(request));
        }
    }

    #[test]
    fn messages_come_out_whole_however_the_stream_is_cut(
        bodies in prop::collection::vec(".{0,40}", 1..6),
        cuts in prop::collection::vec(1..90usize, 1..8),
    ) {
        let sent: Vec<_> = bodies.into_iter().map(|body| Payload::new("T", body)).collect();
        let mut stream = Bytes::from(sent.iter().flat_map(|payload| payload.to_frame()).collect::<Vec<u8>>());
        let (mut reader, mut received, mut cuts) = (FrameReader::default(), Vec::new(), cuts.iter().cycle());
        while !stream.is_empty() {
            reader.push(&stream.split_to(stream.len().min(*cuts.next().unwrap())));
            while let Some(message) = reader.next_message().unwrap() {
                received.push(Payload::from_message(message).unwrap());
            }
        }
        prop_assert_eq!(received, sent);
    }
}

#[test]
fn a_database_error_leaves_a_write_in_doubt_and_a_lost_swap_does_not() {
    let definite = |of, code, message: &str| {
        Refusal { of: Some(of), code: ErrorCode(code), message: message.into() }.is_definite()
    };
    assert!(
        !definite(RequestKind::Publish, 500, "Communications link failure")
            && !definite(RequestKind::Remove, 0, "")
    );
    assert!(definite(RequestKind::Publish, 500, "Cas publish fail, server md5 may have changed."));
    assert!(definite(RequestKind::Publish, 503, "") && definite(RequestKind::Query, 500, ""));
}
