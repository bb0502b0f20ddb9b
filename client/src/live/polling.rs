//! The transport of a client that long-polls: one HTTP request at a time.

use std::sync::Arc;
use std::task::{Context, Poll};

use confstorm_proto::{Origin, Request, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{HttpConnection, ServerList};
use crate::{CallError, CallId, Input};

type Exchange = BoxFuture<'static, (HttpConnection, Result<Response, CallError>)>;

pub struct Polling {
    servers: Arc<ServerList>,
    server: usize,
    keep_alive: bool,
    idle: Option<HttpConnection>,
    call: Option<(CallId, Exchange)>,
}

impl Polling {
    pub async fn dial(
        servers: Arc<ServerList>,
        server: usize,
        keep_alive: bool,
    ) -> Result<Box<Self>, CallError> {
        let mut connection = HttpConnection::new(&servers, server);
        connection.open().await?;
        Ok(Box::new(Self { servers, server, keep_alive, idle: Some(connection), call: None }))
    }

    /// It replaces the call that is out. The listen loop never has two.
    pub fn request(&mut self, call: CallId, request: Request, origin: Origin) {
        let mut connection =
            self.idle.take().unwrap_or_else(|| HttpConnection::new(&self.servers, self.server));
        let exchange = async move {
            let result = connection.call(&request, Some(&origin)).await;
            (connection, result)
        };
        self.call = Some((call, Box::pin(exchange)));
    }

    pub fn cancel(&mut self, call: CallId) {
        self.call.take_if(|(id, _)| *id == call);
    }

    pub fn exchange(&mut self, cx: &mut Context<'_>, inbox: &mut Vec<Input>) -> Result<(), CallError> {
        if let Some((call, exchange)) = &mut self.call
            && let Poll::Ready((connection, result)) = exchange.poll_unpin(cx)
        {
            inbox.push(Input::Reply { call: *call, result: Ok(result?) });
            (self.call, self.idle) = (None, self.keep_alive.then_some(connection));
        }
        Ok(())
    }
}
