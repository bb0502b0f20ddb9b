//! A plain tonic client that shares no logic with ours, and speaks raw JSON.

use std::net::SocketAddr;
use std::time::Duration;

use confstorm_proto::{Payload, STREAM_PATH, UNARY_PATH};
use futures_util::stream;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;

pub const PATIENCE: Duration = Duration::from_secs(20);

pub fn payload(name: &str, body: &Value) -> Payload {
    Payload::new(name.to_owned(), body.to_string())
}

pub fn opened(payload: &Payload) -> (String, Value) {
    (payload.type_name().to_owned(), serde_json::from_slice(payload.json()).unwrap())
}

/// Unary calls on one TCP connection.
#[derive(Clone)]
pub struct Calls(pub Grpc<Channel>);

pub struct Stream {
    /// `None` ends the client's side.
    pub outbound: Option<mpsc::UnboundedSender<Payload>>,
    pub inbound: Streaming<Payload>,
}

impl Calls {
    pub async fn connect(address: SocketAddr) -> Self {
        let channel = Endpoint::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap();
        Self(Grpc::new(channel).max_decoding_message_size(10 << 20))
    }

    pub async fn register(address: SocketAddr) -> (Self, Stream) {
        let calls = Self::connect(address).await;
        let mut stream = calls.open_stream().await;
        stream.send(payload("ConnectionSetupRequest", &json!({"abilityTable": {}})));
        assert_eq!(stream.next().await.unwrap().0, "SetupAckRequest");
        (calls, stream)
    }

    pub async fn open_stream(&self) -> Stream {
        let ((outbound, mut queue), mut grpc) = (mpsc::unbounded_channel(), self.0.clone());
        let request = tonic::Request::new(stream::poll_fn(move |cx| queue.poll_recv(cx)));
        grpc.ready().await.unwrap();
        let response = grpc.streaming(request, STREAM_PATH.parse().unwrap(), ProstCodec::default()).await;
        Stream { outbound: Some(outbound), inbound: response.unwrap().into_inner() }
    }

    pub async fn try_call(&self, payload: Payload) -> Result<(String, Value), Status> {
        let mut grpc = self.0.clone();
        grpc.ready().await.unwrap();
        let response =
            grpc.unary(tonic::Request::new(payload), UNARY_PATH.parse().unwrap(), ProstCodec::default());
        Ok(opened(tokio::time::timeout(PATIENCE, response).await.unwrap()?.get_ref()))
    }

    pub async fn call(&self, name: &str, body: Value) -> Value {
        self.try_call(payload(name, &body)).await.unwrap().1
    }

    pub async fn publish(&self, data_id: &str, content: &str) -> Value {
        self.call("ConfigPublishRequest", json!({"dataId": data_id, "group": "G", "content": content})).await
    }

    pub async fn query(&self, data_id: &str) -> Value {
        self.call("ConfigQueryRequest", json!({"dataId": data_id, "group": "G"})).await
    }

    pub async fn listen(&self, data_ids: &[impl AsRef<str>]) {
        let contexts: Vec<_> =
            data_ids.iter().map(|id| json!({"dataId": id.as_ref(), "group": "G", "md5": ""})).collect();
        assert_eq!(
            self.call("ConfigBatchListenRequest", json!({"configListenContexts": contexts})).await["resultCode"],
            200
        );
    }
}

impl Stream {
    pub fn send(&self, payload: Payload) {
        self.outbound.as_ref().unwrap().send(payload).unwrap();
    }

    pub fn acknowledge(&self, request: &Value) {
        self.send(payload(
            "ConfigChangeNotifyResponse",
            &json!({"resultCode": 200, "requestId": request["requestId"]}),
        ));
    }

    /// `None` once the stream or its connection has ended.
    pub async fn next(&mut self) -> Option<(String, Value)> {
        tokio::time::timeout(PATIENCE, self.inbound.message()).await.unwrap().ok()?.as_ref().map(opened)
    }
}
