//! The two Nacos services: payloads in, session calls, payloads out.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use confstorm_proto::{ClientMessage, MAX_MESSAGE_BYTES, Payload, STREAM_PATH};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt};
use tonic::codec::{BufferSettings, Codec, CompressionEncoding};
use tonic::codegen::Service;
use tonic::{Status, Streaming};
use tonic_prost::{ProstDecoder, ProstEncoder};

use super::exchange::RequestBody;
use super::unary;
use crate::sessions::Link;
use generated::bi_request_stream_server::{BiRequestStream, BiRequestStreamServer};
use generated::request_server::{Request as UnaryService, RequestServer};

#[expect(non_camel_case_types, reason = "Nacos names its methods in lower camel case")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/_.rs"));
}

/// Routes a call through tonic, which answers an unknown path with UNIMPLEMENTED.
pub fn call(
    link: Arc<Link>,
    request: http::Request<RequestBody>,
) -> BoxFuture<'static, http::Response<tonic::body::Body>> {
    macro_rules! serve {
        ($server:ident) => {
            $server::from_arc(Arc::new(Services(link)))
                .accept_compressed(CompressionEncoding::Gzip)
                .max_decoding_message_size(MAX_MESSAGE_BYTES)
                .call(request)
        };
    }
    let response = if request.uri().path() == STREAM_PATH {
        serve!(BiRequestStreamServer)
    } else {
        serve!(RequestServer)
    };
    Box::pin(response.map(|Ok(response)| response))
}

struct Services(Arc<Link>);

#[tonic::async_trait]
impl UnaryService for Services {
    async fn request(&self, request: tonic::Request<Payload>) -> Result<tonic::Response<Payload>, Status> {
        let response = unary::handle(&self.0, request.into_inner()).response().await;
        Ok(response.to_payload().into())
    }
}

#[tonic::async_trait]
impl BiRequestStream for Services {
    type requestBiStreamStream = PushStream;

    async fn request_bi_stream(
        &self,
        request: tonic::Request<Streaming<Payload>>,
    ) -> Result<tonic::Response<PushStream>, Status> {
        Ok(PushStream { link: self.0.clone(), inbound: request.into_inner(), registered: false }.into())
    }
}

/// Both directions of a client's stream. It needs no waker for the session: whoever gives a session
/// work wakes its connection's task.
struct PushStream {
    link: Arc<Link>,
    inbound: Streaming<Payload>,
    /// Whether this stream's set-up is the one in force. Only then does it carry pushes.
    registered: bool,
}

impl Stream for PushStream {
    type Item = Result<Payload, Status>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { link, inbound, registered } = self.get_mut();
        let clock = link.state.clock;
        while let Poll::Ready(next) = inbound.poll_next_unpin(cx) {
            let payload = match next {
                Some(Ok(payload)) => payload,
                Some(Err(status)) if status.code() == tonic::Code::OutOfRange => {
                    return Poll::Ready(Some(Err(Status::resource_exhausted(status.message()))));
                }
                end => return Poll::Ready(end),
            };
            match ClientMessage::decode(&payload) {
                Ok(ClientMessage::Setup(setup)) => {
                    *registered |= link.session.lock().register(clock.now(), setup)
                }
                Ok(ClientMessage::Ack { id, ok, .. }) => {
                    let latency = link.session.lock().acknowledge(clock.now(), &id, ok);
                    latency.into_iter().for_each(|latency| link.state.meters.pushed(latency));
                }
                Ok(ClientMessage::Metrics { id, metrics }) => link.answer_inquiry(&id, metrics),
                // Nacos drops these silently too.
                Err(_) => {}
            }
        }
        if link.end_stream.load(Ordering::Relaxed) {
            return Poll::Ready(None);
        }
        let mut session = link.session.lock();
        let message =
            (*registered && session.has_message()).then(|| session.next_message(clock.now())).flatten();
        drop(session);
        message.map_or(Poll::Pending, |message| Poll::Ready(Some(Ok(message.encode()))))
    }
}

impl Drop for PushStream {
    fn drop(&mut self) {
        if self.registered {
            self.link.session.lock().unregister(&self.link.state.table);
        }
    }
}

/// prost, without the two 8 KiB buffers that tonic gives every stream.
#[derive(Default)]
struct LeanCodec {}

impl LeanCodec {
    /// A push or an ack fits; a buffer grows for anything larger.
    const BUFFER_BYTES: usize = 256;
    /// Pushes are gathered into DATA frames up to this size.
    const FRAME_BYTES: usize = 16 * 1024;

    fn buffers() -> BufferSettings {
        BufferSettings::new(Self::BUFFER_BYTES, Self::FRAME_BYTES)
    }
}

impl Codec for LeanCodec {
    type Encode = Payload;
    type Decode = Payload;
    type Encoder = ProstEncoder<Payload>;
    type Decoder = ProstDecoder<Payload>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(Self::buffers())
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(Self::buffers())
    }
}
