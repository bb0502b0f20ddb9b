//! The handler of every unary call: auth, then the session, then the write path.

use std::sync::Arc;

use confstorm_core::Reply;
use confstorm_proto::{BadRequest, ErrorCode, Payload, Request, Response, TAG_HEADER};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::auth::{Access, Credentials, Denial, Identity};
use crate::sessions::Link;
use crate::state::State;

pub enum Answer {
    Now(Response),
    Later(BoxFuture<'static, Response>),
}

impl Answer {
    pub async fn response(self) -> Response {
        match self {
            Self::Now(response) => response,
            Self::Later(response) => response.await,
        }
    }
}

pub fn handle(link: &Arc<Link>, payload: Payload) -> Answer {
    if !link.state.auth.enabled {
        return dispatch(link, &payload, &Ok(Identity::Anyone));
    }
    match link.state.auth.identify_quickly(credentials(&payload)) {
        Some(identity) => dispatch(link, &payload, &identity),
        None => {
            let link = link.clone();
            Answer::Later(Box::pin(async move {
                let identity = link.state.auth.identify(credentials(&payload)).await;
                dispatch(&link, &payload, &identity).response().await
            }))
        }
    }
}

fn credentials(payload: &Payload) -> Credentials<'_> {
    Credentials::find(|name| payload.exact_header(name))
}

fn dispatch(link: &Link, payload: &Payload, identity: &Result<Identity, Denial>) -> Answer {
    let (state, identity) = (&link.state, identity.as_ref().map_err(Denial::clone));
    let began = state.clock.now();
    let user = identity.as_ref().ok().and_then(|identity| identity.name());
    let request = authorise(Request::decode(payload), identity);
    let kind = match &request {
        Ok(request) => Some(request.kind()),
        Err(BadRequest::Invalid(kind, _) | BadRequest::Denied(kind, ..)) => Some(*kind),
        Err(_) => None,
    };
    let reply = link.session.lock().request(began, &state.table, request, payload.header(TAG_HEADER));
    let count = move |state: &State, response: Response| {
        state.meters.grpc_call(kind, &response, began..state.clock.now());
        response
    };
    match reply {
        Reply::Now(response) => Answer::Now(count(state, response)),
        Reply::AfterWrite(mut write) => {
            write.user = user.map(Box::from);
            let (respond, owner) = (write.responder(), state.clone());
            Answer::Later(Box::pin(
                crate::writer::submit(state, write).map(move |outcome| count(&owner, respond(outcome))),
            ))
        }
    }
}

/// As in Nacos, a stranger is refused before a bad parameter is.
fn authorise(
    request: Result<Request, BadRequest>,
    identity: Result<&Identity, Denial>,
) -> Result<Request, BadRequest> {
    let (kind, verdict) = match &request {
        Ok(Request::ServerCheck | Request::HealthCheck) => return request,
        Ok(request) => (request.kind(), identity.and_then(|identity| permit(request, identity))),
        Err(BadRequest::Invalid(kind, _)) => (*kind, identity.map(drop)),
        Err(_) => return request,
    };
    let denied = |denial: Denial| {
        let code = if denial == Denial::Busy { ErrorCode::OVERLOADED } else { ErrorCode::FORBIDDEN };
        BadRequest::Denied(kind, code, denial.to_string())
    };
    verdict.map_err(denied).and(request)
}

fn permit(request: &Request, identity: &Identity) -> Result<(), Denial> {
    match request {
        Request::Query { key, .. } => identity.require(Access::Read, &key.key),
        Request::Listen(entries) => {
            entries.iter().try_for_each(|entry| identity.require(Access::Read, &entry.key.key))
        }
        Request::Remove { key, .. } => identity.require(Access::Write, &key.key),
        Request::Publish(publication) => identity.require(Access::Write, &publication.key.key),
        Request::ServerCheck | Request::HealthCheck | Request::Unlisten(_) => Ok(()),
    }
}
