//! Carries one HTTP/2 stream to a handler and back.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use confstorm_proto::{Payload, Response, UNARY_PATH, whole_message};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use http_body::{Body, Frame};
use tonic::{Code, Status};

use super::services;
use super::unary::{self, Answer};
use crate::sessions::Link;

/// Starts a call. Returns the rest of the work, unless it is already answered.
///
/// A unary call that arrived in one piece, as nearly all do, goes straight to the handler and gets the
/// reply's shared encoding. Everything else goes through tonic to the same handler.
pub fn begin(
    link: &Arc<Link>,
    request: http::Request<RecvStream>,
    respond: SendResponse<Bytes>,
) -> Option<BoxFuture<'static, ()>> {
    let mut request = request.map(|stream| RequestBody { peeked: None, stream });
    if request.uri().path() == UNARY_PATH
        && let Some(payload) = request.body_mut().whole_payload()
    {
        return match unary::handle(link, payload) {
            Answer::Now(response) => {
                let _ = reply(respond, &response);
                None
            }
            Answer::Later(response) => {
                Some(Box::pin(response.map(|response| drop(reply(respond, &response)))))
            }
        };
    }
    Some(Box::pin(forward(services::call(link.clone(), request), respond).map(drop)))
}

/// An error means that the client has cancelled the call, which leaves nothing to do.
fn reply(mut respond: SendResponse<Bytes>, response: &Response) -> Result<(), h2::Error> {
    let mut head = http::Response::new(());
    head.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/grpc") });
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(Status::GRPC_STATUS, const { HeaderValue::from_static("0") });
    let mut stream = respond.send_response(head, false)?;
    stream.send_data(response.to_frame(), false)?;
    stream.send_trailers(trailers)
}

/// Sends tonic's response, taking from its body only while the client's window is open.
async fn forward(
    response: BoxFuture<'static, http::Response<tonic::body::Body>>,
    mut respond: SendResponse<Bytes>,
) -> Result<(), h2::Error> {
    let (mut stream, mut body) = {
        let (mut head, body) = response.await.into_parts();
        report_oversize_as_grpc_java_does(&mut head.headers);
        (respond.send_response(http::Response::from_parts(head, ()), body.is_end_stream())?, body)
    };
    while !body.is_end_stream() {
        let next = poll_fn(|cx| {
            ready!(poll_writable(&mut stream, cx))?;
            Pin::new(&mut body).poll_frame(cx).map(Ok::<_, h2::Error>)
        });
        match next.await?.and_then(Result::ok).map(Frame::into_data) {
            Some(Ok(data)) => stream.send_data(data, false)?,
            Some(Err(trailers)) => return stream.send_trailers(trailers.into_trailers().unwrap_or_default()),
            None => break,
        }
    }
    Ok(())
}

fn poll_writable(stream: &mut SendStream<Bytes>, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
    if stream.capacity() == 0 {
        // The one byte is on top of what is buffered, so it is granted once all of that can be sent.
        stream.reserve_capacity(1);
        if stream.capacity() == 0 {
            ready!(stream.poll_capacity(cx)).ok_or(h2::Reason::CANCEL)??;
        }
    }
    Poll::Ready(Ok(()))
}

/// tonic says OUT_OF_RANGE for a message over the limit; Nacos and the gRPC standard say RESOURCE_EXHAUSTED.
fn report_oversize_as_grpc_java_does(headers: &mut HeaderMap) {
    if Status::from_header_map(headers).is_some_and(|status| status.code() == Code::OutOfRange) {
        headers.insert(Status::GRPC_STATUS, (Code::ResourceExhausted as i32).into());
    }
}

pub struct RequestBody {
    peeked: Option<Bytes>,
    stream: RecvStream,
}

impl RequestBody {
    /// The call's message, if it is already here in one chunk. Otherwise nothing is consumed.
    fn whole_payload(&mut self) -> Option<Payload> {
        let Poll::Ready(Some(Ok(chunk))) = self.poll_chunk(&mut Context::from_waker(Waker::noop())) else {
            return None;
        };
        let message = whole_message(&chunk).filter(|_| self.stream.is_end_stream());
        self.peeked = Some(chunk);
        Payload::from_message(message?).ok()
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, h2::Error>>> {
        let chunk = ready!(self.stream.poll_data(cx)?);
        if let Some(chunk) = &chunk {
            self.stream.flow_control().release_capacity(chunk.len())?;
        }
        Poll::Ready(chunk.map(Ok))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        match self.peeked.take() {
            Some(chunk) => Poll::Ready(Some(Ok(Frame::data(chunk)))),
            None => self.poll_chunk(cx).map_ok(Frame::data),
        }
    }
}
