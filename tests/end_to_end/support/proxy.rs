//! Stands in front of a real server and plants one fault with a known answer.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use confstorm_proto::{FrameReader, Payload, STREAM_PATH};
use h2::RecvStream;
use h2::client::SendRequest;
use h2::server::SendResponse;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use super::grpc::{opened, payload};

#[derive(Clone, Copy)]
pub enum Fault {
    /// This many of the listening connections never get a notification.
    NeverNotify(usize),
    /// Acknowledges this publish of each key, and does not pass it on.
    LoseWrite(u32),
    /// Refuses this publish of each key, inside a gRPC OK.
    RefuseWrite(u32),
    /// Passes on this publish of each key with one byte more.
    DamageWrite(u32),
    /// Passes on a beta as a formal publish.
    LeakBeta,
}

pub struct Proxy {
    /// The main port, for `--target`.
    pub target: String,
    _runtime: Runtime,
}

struct Shared {
    fault: Fault,
    deaf: Mutex<BTreeSet<SocketAddr>>,
}

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

impl Proxy {
    pub fn start(upstream: SocketAddr, fault: Fault) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        // The main port is ours too, and closes every connection, so the harness asks no stranger for stats.
        let (main, listener) = runtime.block_on(async {
            loop {
                let grpc = TcpListener::bind("127.0.0.1:0").await.unwrap();
                if let Ok(main) =
                    TcpListener::bind(("127.0.0.1", grpc.local_addr().unwrap().port() - 1000)).await
                {
                    break (main, grpc);
                }
            }
        });
        let (target, shared) =
            (main.local_addr().unwrap().to_string(), Arc::new(Shared { fault, deaf: Mutex::default() }));
        runtime.spawn(async move { while main.accept().await.is_ok() {} });
        runtime.spawn(async move {
            while let Ok((socket, peer)) = listener.accept().await {
                tokio::spawn(connection(socket, peer, upstream, shared.clone()));
            }
        });
        Self { target, _runtime: runtime }
    }
}

async fn connection(
    socket: TcpStream,
    peer: SocketAddr,
    upstream: SocketAddr,
    shared: Arc<Shared>,
) -> Outcome {
    let onward = TcpStream::connect(upstream).await?;
    socket.set_nodelay(true).and(onward.set_nodelay(true))?;
    let (sender, driver) = h2::client::handshake(onward).await?;
    tokio::spawn(driver);
    let mut connection = h2::server::handshake(socket).await?;
    while let Some((request, respond)) = connection.accept().await.transpose()? {
        tokio::spawn(exchange(request, respond, sender.clone(), peer, shared.clone()));
    }
    Ok(())
}

struct Messages(RecvStream, FrameReader);

impl Messages {
    async fn next(&mut self) -> Option<Payload> {
        loop {
            if let Some(message) = self.1.next_message().unwrap() {
                return Some(Payload::from_message(message).unwrap());
            }
            let chunk = self.0.data().await?.ok()?;
            self.0.flow_control().release_capacity(chunk.len()).ok()?;
            self.1.push(&chunk);
        }
    }
}

async fn exchange(
    request: http::Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    sender: SendRequest<Bytes>,
    peer: SocketAddr,
    shared: Arc<Shared>,
) -> Outcome {
    let (head, body) = request.into_parts();
    let (is_stream, mut inbound) = (head.uri.path() == STREAM_PATH, Messages(body, FrameReader::default()));
    let mut first = inbound.next().await.ok_or("no message")?;
    let mut reply = respond.send_response(
        http::Response::builder().header("content-type", "application/grpc").body(())?,
        false,
    )?;
    if let Some(answer) = shared.tamper(&mut first) {
        reply.send_data(payload("ConfigPublishResponse", &answer).to_frame(), false)?;
    } else {
        let (response, mut onward) =
            sender.ready().await?.send_request(http::Request::from_parts(head, ()), false)?;
        onward.send_data(first.to_frame(), !is_stream)?;
        tokio::spawn(async move {
            while inbound.next().await.is_some_and(|next| onward.send_data(next.to_frame(), false).is_ok()) {}
        });
        let mut outbound = Messages(response.await?.into_body(), FrameReader::default());
        while let Some(message) = outbound.next().await {
            if message.type_name() != "ConfigChangeNotifyRequest" || !shared.is_deaf(peer) {
                reply.send_data(message.to_frame(), false)?;
            }
        }
    }
    Ok(reply.send_trailers(http::HeaderMap::from_iter([("grpc-status".parse()?, 0.into())]))?)
}

impl Shared {
    fn is_deaf(&self, peer: SocketAddr) -> bool {
        let mut deaf = self.deaf.lock().unwrap();
        if matches!(self.fault, Fault::NeverNotify(count) if deaf.len() < count) {
            deaf.insert(peer);
        }
        deaf.contains(&peer)
    }

    /// Changes a publish, or returns the answer to give in the server's place.
    fn tamper(&self, request: &mut Payload) -> Option<Value> {
        let (name, mut body) = opened(request);
        let content = body["content"].as_str()?.to_owned();
        let sequence = u32::from_str_radix(&content[19..27], 16).ok()?;
        match self.fault {
            Fault::LoseWrite(which) if which == sequence => Some(json!({"resultCode": 200})),
            Fault::RefuseWrite(which) if which == sequence => {
                Some(json!({"resultCode": 500, "errorCode": 403, "message": "denied"}))
            }
            Fault::DamageWrite(which) if which == sequence => {
                body["content"] = json!(content + " ");
                *request = payload(&name, &body);
                None
            }
            Fault::LeakBeta => {
                body["additionMap"].as_object_mut()?.remove("betaIps");
                *request = payload(&name, &body);
                None
            }
            _ => None,
        }
    }
}
