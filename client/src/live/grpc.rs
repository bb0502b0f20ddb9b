//! gRPC on one HTTP/2 connection.
//!
//! h2 is used directly: a tonic channel adds two tasks to each client, and dials again silently, which
//! would send calls over a socket that never registered.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use confstorm_proto::{FrameError, FrameReader, Malformed, Payload, Response, ServerMessage};
use confstorm_wire::{Cork, CorkedIo, Protocol, SMALL_FRAME_BUDGET, WINDOW_BYTES};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use h2::client::{ResponseFuture, SendRequest};
use h2::{Ping, PingPong, RecvStream, SendStream};
use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};

use super::documents;
use super::servers::Endpoint;
use crate::{CallError, CallId, Input, Pings};

#[derive(Debug, thiserror::Error)]
pub enum GrpcError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Http2(#[from] h2::Error),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("the server answered with HTTP status {0}")]
    Http(StatusCode),
    #[error("gRPC status {code} {message}")]
    Status { code: String, message: String },
    #[error("the server closed the {0}")]
    Closed(&'static str),
}

pub struct Grpc {
    /// The address of this end of the socket.
    pub own_ip: IpAddr,
    endpoint: Arc<Endpoint>,
    pinger: Option<(PingPong, Pings)>,
    cork: Cork,
    h2: h2::client::Connection<CorkedIo, Bytes>,
    sender: SendRequest<Bytes>,
    /// Bounded by the application, which limits its unanswered calls.
    queued: VecDeque<Outgoing>,
    /// Two at most, so all are polled in every turn.
    own_calls: Vec<Call>,
    application_calls: FuturesUnordered<Call>,
    stream: Option<(SendStream<Bytes>, Inbound)>,
}

enum Outgoing {
    Call(CallId, Bytes),
    Stream(Bytes),
}

struct Call {
    id: CallId,
    inbound: Inbound,
    message: Option<Bytes>,
    shares_replies: bool,
}

impl Grpc {
    pub async fn dial(endpoint: Arc<Endpoint>, pings: Pings) -> Result<Box<Self>, GrpcError> {
        let (socket, own_ip) = endpoint.dial(Protocol::Http2).await?;
        let (cork, io) = Cork::new(socket).await;
        let (sender, mut h2) = h2::client::Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .data_frame_budget(SMALL_FRAME_BUDGET)
            .enable_push(false)
            .handshake(io)
            .await?;
        Ok(Box::new(Self {
            own_ip,
            endpoint,
            pinger: (pings != Pings::Never).then(|| h2.ping_pong()).flatten().map(|pinger| (pinger, pings)),
            cork,
            h2,
            sender,
            queued: VecDeque::new(),
            own_calls: Vec::new(),
            application_calls: FuturesUnordered::new(),
            stream: None,
        }))
    }

    pub fn request(&mut self, call: CallId, frame: Bytes) {
        // The client's own calls have time-outs, so they do not wait behind the application's.
        let place = match call {
            CallId::Application(_) => self.queued.len(),
            _ => usize::from(matches!(self.queued.front(), Some(Outgoing::Stream(_)))),
        };
        self.queued.insert(place, Outgoing::Call(call, frame));
    }

    pub fn stream(&mut self, frame: Bytes) {
        match &mut self.stream {
            // If the stream has ended, reading it says so.
            Some((stream, _)) => drop(stream.send_data(frame, false)),
            None => self.queued.push_front(Outgoing::Stream(frame)),
        }
    }

    pub fn cancel(&mut self, call: CallId) {
        self.own_calls.retain(|open| open.id != call);
        self.queued.retain(|queued| !matches!(queued, Outgoing::Call(id, _) if *id == call));
    }

    /// Sends what is queued and collects what has arrived. Output is flushed only by a turn that
    /// collects nothing, so that the reaction to an input leaves in one write.
    pub fn exchange(&mut self, inbox: &mut Vec<Input>) -> Result<(), GrpcError> {
        loop {
            self.open_queued(inbox)?;
            let closed = Pin::new(&mut self.h2).poll(&mut self.cork.h2_context());
            self.cork.take_woken();
            // Replies that came just ahead of a close still count.
            self.collect(inbox)?;
            if let Poll::Ready(outcome) = closed {
                return Err(outcome.map_or_else(Into::into, |()| GrpcError::Closed("connection")));
            }
            if !inbox.is_empty() {
                self.ping();
                return Ok(());
            }
            if !self.cork.take_woken() && !self.can_open() {
                let _ = self.cork.flush()?;
                return Ok(());
            }
        }
    }

    fn ping(&mut self) {
        if let Some((pinger, pings @ (Pings::Once | Pings::AfterReplies))) = &mut self.pinger {
            // While a ping is out, h2 sends no other.
            let _ = pinger.poll_pong(&mut self.cork.h2_context());
            let _ = pinger.send_ping(Ping::opaque());
            if *pings == Pings::Once {
                *pings = Pings::Never;
            }
        }
    }

    /// Only the server's own limit on streams holds a call back.
    fn can_open(&mut self) -> bool {
        !self.queued.is_empty() && self.sender.poll_ready(&mut self.cork.h2_context()).is_ready()
    }

    fn open_queued(&mut self, inbox: &mut Vec<Input>) -> Result<(), h2::Error> {
        while self.can_open()
            && let Some(outgoing) = self.queued.pop_front()
        {
            match outgoing {
                Outgoing::Call(id, frame) => {
                    // A server that is going away takes no new calls, and still answers the open ones.
                    let Ok((head, mut stream)) =
                        self.sender.send_request(grpc_head(&self.endpoint.unary), false)
                    else {
                        inbox.push(Input::Reply { call: id, result: Err(CallError::not_connected()) });
                        continue;
                    };
                    stream.send_data(frame, true)?;
                    let call = Call {
                        id,
                        inbound: Inbound::new(head),
                        message: None,
                        shares_replies: self.endpoint.shares_replies,
                    };
                    match id {
                        CallId::Application(_) => self.application_calls.push(call),
                        _ => self.own_calls.push(call),
                    }
                }
                Outgoing::Stream(frame) => {
                    let (head, mut stream) =
                        self.sender.send_request(grpc_head(&self.endpoint.stream), false)?;
                    stream.send_data(frame, false)?;
                    self.stream = Some((stream, Inbound::new(head)));
                }
            }
        }
        Ok(())
    }

    fn collect(&mut self, inbox: &mut Vec<Input>) -> Result<(), GrpcError> {
        let cx = &mut self.cork.h2_context();
        self.own_calls.retain_mut(|call| call.poll_unpin(cx).map(|reply| inbox.push(reply)).is_pending());
        while !self.application_calls.is_empty()
            && let Poll::Ready(reply) = self.application_calls.poll_next_unpin(cx)
        {
            inbox.extend(reply);
        }
        let Some((_, inbound)) = &mut self.stream else { return Ok(()) };
        while let Poll::Ready(message) = inbound.poll_message(cx)? {
            let payload = Payload::from_message(message.ok_or(GrpcError::Closed("push stream"))?)?;
            // SDKs pass over stream messages that they do not know.
            inbox.extend(ServerMessage::decode(&payload).map(Input::Message));
        }
        Ok(())
    }
}

/// The headers that grpc-java sends, less its offer to take gzip.
fn grpc_head(uri: &Uri) -> http::Request<()> {
    let mut request = http::Request::new(());
    *request.method_mut() = Method::POST;
    *request.uri_mut() = uri.clone();
    let headers = request.headers_mut();
    headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/grpc") });
    headers.insert(TE, const { HeaderValue::from_static("trailers") });
    headers.insert(USER_AGENT, const { HeaderValue::from_static("confstorm") });
    request
}

impl Future for Call {
    type Output = Input;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Input> {
        let result = ready!(self.poll_response(cx)).map_err(CallError::lost);
        Poll::Ready(Input::Reply { call: self.id, result })
    }
}

impl Call {
    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response, GrpcError>> {
        while let Some(message) = ready!(self.inbound.poll_message(cx))? {
            self.message = Some(message);
        }
        let message = self.message.take().ok_or(GrpcError::Closed("call without a reply"))?;
        let decode = if self.shares_replies { documents::decode } else { Response::decode };
        Poll::Ready(Ok(decode(&Payload::from_message(message)?)?))
    }
}

/// The receiving half of a call or of the push stream.
struct Inbound {
    half: Half,
    frames: FrameReader,
}

enum Half {
    Head(ResponseFuture),
    Body(RecvStream),
}

impl Inbound {
    fn new(head: ResponseFuture) -> Self {
        Self { half: Half::Head(head), frames: FrameReader::default() }
    }

    /// The next message, or `None` once the server has ended the stream with status OK.
    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, GrpcError>> {
        loop {
            if let Some(message) = self.frames.next_message()? {
                return Poll::Ready(Ok(Some(message)));
            }
            match &mut self.half {
                Half::Head(head) => {
                    let (head, body) = ready!(Pin::new(head).poll(cx))?.into_parts();
                    if head.status != StatusCode::OK {
                        return Poll::Ready(Err(GrpcError::Http(head.status)));
                    }
                    check_status(&head.headers)?;
                    self.half = Half::Body(body);
                }
                Half::Body(body) => {
                    let Some(chunk) = ready!(body.poll_data(cx)?) else {
                        let trailers = ready!(body.poll_trailers(cx))?;
                        return Poll::Ready(trailers.as_ref().map_or(Ok(()), check_status).map(|()| None));
                    };
                    body.flow_control().release_capacity(chunk.len())?;
                    self.frames.push(&chunk);
                }
            }
        }
    }
}

fn check_status(headers: &HeaderMap) -> Result<(), GrpcError> {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    match headers.get(const { HeaderName::from_static("grpc-status") }) {
        Some(code) if code != "0" => Err(GrpcError::Status {
            code: text(code),
            message: headers.get("grpc-message").map_or_else(String::new, text),
        }),
        _ => Ok(()),
    }
}
