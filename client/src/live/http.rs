//! One HTTP/1.1 connection to a server's main port, with one request at a time and no task of its own.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use confstorm_proto::Envelope;
use confstorm_wire::{Protocol, Socket};
use futures_util::FutureExt;
use http::header::{AUTHORIZATION, HOST};
use http::request::Builder;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, Connection, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::RwLock;

use super::ServerList;
use super::servers::Endpoint;
use crate::CallError;

const DIAL_TIMEOUT: Duration = Duration::from_secs(3);

type Open = (SendRequest<Full<Bytes>>, Connection<TokioIo<Socket>, Full<Bytes>>);

/// It dials when it has to.
pub struct HttpConnection {
    endpoint: Arc<Endpoint>,
    envelope: Option<Arc<RwLock<Envelope>>>,
    open: Option<Box<Open>>,
}

impl HttpConnection {
    pub fn new(servers: &ServerList, server: usize) -> Self {
        Self {
            endpoint: servers.endpoints[server].clone(),
            envelope: Some(servers.envelope.clone()),
            open: None,
        }
    }

    pub(super) fn without_token(self) -> Self {
        Self { envelope: None, ..self }
    }

    /// Dials, unless the connection is still open.
    pub async fn open(&mut self) -> Result<(), CallError> {
        self.open = Some(self.take_open().await?);
        Ok(())
    }

    /// Sends the request once, with the list's token. `head` has a path, and no host.
    pub async fn send(
        &mut self,
        head: Builder,
        body: Bytes,
        reply_limit: usize,
    ) -> Result<http::Response<Bytes>, CallError> {
        let token =
            self.envelope.as_ref().and_then(|envelope| Some(format!("Bearer {}", envelope.read().token()?)));
        let head = token.into_iter().fold(head, |head, token| head.header(AUTHORIZATION, token));
        let request =
            head.header(HOST, &self.endpoint.host_header).body(Full::new(body)).map_err(CallError::unsent)?;
        // Taken out, so that a request that is cancelled takes its connection with it.
        let (mut sender, connection) = *self.take_open().await?;
        let mut connection = Some(connection);
        let response = {
            let mut exchange = pin!(async {
                sender.ready().await.map_err(CallError::unsent)?;
                let (head, body) = sender.send_request(request).await.map_err(CallError::lost)?.into_parts();
                let body = Limited::new(body, reply_limit).collect().await.map_err(CallError::lost)?;
                Ok(http::Response::from_parts(head, body.to_bytes()))
            });
            poll_fn(|cx| {
                if let Poll::Ready(response) = exchange.as_mut().poll(cx) {
                    return Poll::Ready(response);
                }
                connection.take_if(|connection| connection.poll_unpin(cx).is_ready());
                exchange.as_mut().poll(cx)
            })
            .await?
        };
        self.open = connection.map(|connection| Box::new((sender, connection)));
        Ok(response)
    }

    async fn take_open(&mut self) -> Result<Box<Open>, CallError> {
        // The server may have closed it while it was idle.
        if let Some(mut open) = self.open.take()
            && (&mut open.1).now_or_never().is_none()
        {
            return Ok(open);
        }
        let dial = tokio::time::timeout(DIAL_TIMEOUT, Box::pin(self.endpoint.dial(Protocol::Http1))).await;
        let timed_out =
            |_| CallError::unsent(format_args!("{} did not answer the dial", self.endpoint.address));
        let (socket, _) = dial.map_err(timed_out)?.map_err(CallError::unsent)?;
        http1::handshake(TokioIo::new(socket)).await.map(Box::new).map_err(CallError::unsent)
    }
}
