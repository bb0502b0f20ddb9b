//! The HTTP port: Nacos's v1 and v2 config APIs, on the same write path and table as gRPC.

mod accounts;
mod call;
mod configs;
mod connections;
mod guard;
mod history;
mod listening;
mod login;
mod long_poll;
mod namespaces;
mod params;
mod reply;
mod search;
mod status;
mod transfer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{self, ConnectInfo, Request};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use confstorm_proto::STATS_PATH;
use confstorm_wire::Protocol;
use futures_util::future::BoxFuture;
use http::StatusCode;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;

use crate::accept;
use crate::cluster::PEER_PATH;
use crate::metrics::Fault;
use crate::state::State;
use call::{Call, Entry};
use reply::Reply;

/// The wait for a request's head, and so for the next request. Longer than Go's and Java's clients keep an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// What serves each connection.
pub fn server(state: Arc<State>) -> impl Fn(TcpStream, SocketAddr, Arc<State>) -> BoxFuture<'static, ()> {
    let router = routes().with_state(state);
    move |stream, peer, state| Box::pin(serve(stream, peer, state, router.clone()))
}

async fn serve(stream: TcpStream, peer: SocketAddr, state: Arc<State>, mut router: Router) {
    let Ok(socket) = accept::negotiate(stream, &state, Protocol::Http1).await else { return };
    if accept::is_forbidden_cleartext(&socket, &state) {
        router = Router::new().fallback((StatusCode::BAD_REQUEST, "this port needs TLS: use https://\n"));
    }
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: http::Request<_>| {
        request.extensions_mut().insert(ConnectInfo(peer));
        router.call(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
    // An error is the client's leaving, or its own bad request.
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = state.stopped() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

/// The Node SDK repeats a refused call without a pause.
const PAUSE_BEFORE_REFUSAL: Duration = Duration::from_millis(100);

/// Reads a request, runs its handler, and words its error.
async fn answer<F: Future<Output = Reply>>(
    state: Arc<State>,
    request: Request,
    entry: Entry,
    handler: impl FnOnce(Call) -> F,
) -> Response {
    let uri = request.uri().clone();
    match async { handler(Call::read(state.clone(), request, entry).await?).await }.await {
        Ok(response) => response,
        Err(error) => {
            let response = error.render(uri.path());
            match response.status() {
                StatusCode::BAD_REQUEST => state.meters.fault(Fault::BadParameter),
                StatusCode::INTERNAL_SERVER_ERROR => state.meters.fault(Fault::Other),
                _ => {}
            }
            // A missing config and a lost compare-and-swap are ordinary answers.
            if !matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::INTERNAL_SERVER_ERROR) {
                tokio::time::sleep(PAUSE_BEFORE_REFUSAL).await;
            }
            response
        }
    }
}

/// Only the health checks bypass [`answer`], and with it the guard and the login.
fn routes() -> Router<Arc<State>> {
    macro_rules! api {
        ($handler:path) => {
            api!($handler, Entry::LoggedIn)
        };
        ($handler:path, $entry:expr) => {
            |extract::State(state), request| answer(state, request, $entry, $handler)
        };
    }
    let namespace_changes = || -> MethodRouter<Arc<State>> {
        post(api!(namespaces::create)).put(api!(namespaces::rename)).delete(api!(namespaces::delete))
    };
    Router::new()
        .route("/nacos/v1/cs/configs", get(api!(v1_get)).post(api!(v1_post)).delete(api!(v1_delete)))
        .route(
            "/nacos/v2/cs/config",
            get(api!(configs::read)).post(api!(configs::publish)).delete(api!(configs::remove)),
        )
        .route("/nacos/v2/cs/config/searchDetail", get(api!(search::search)))
        .route("/nacos/v1/cs/configs/listener", get(api!(listening::of_key)).post(api!(long_poll::poll)))
        .route("/nacos/v1/cs/listener", get(api!(listening::of_client)))
        .route("/nacos/v1/cs/history", get(api!(v1_history)))
        .route("/nacos/v1/cs/history/previous", get(api!(history::newest)))
        .route("/nacos/v1/cs/history/configs", get(api!(search::of_namespace)))
        .route("/nacos/v2/cs/history", get(api!(history::one)))
        .route("/nacos/v2/cs/history/list", get(api!(history::list)))
        .route("/nacos/v2/cs/history/previous", get(api!(history::newest)))
        .route("/nacos/v2/cs/history/configs", get(api!(search::of_namespace)))
        .route("/nacos/v1/console/namespaces", namespace_changes().get(api!(v1_namespaces)))
        .route("/nacos/v2/console/namespace", namespace_changes().get(api!(namespaces::one)))
        .route("/nacos/v2/console/namespace/list", get(api!(namespaces::list)))
        .route("/nacos/v1/console/server/state", get(api!(status::server_state)))
        .route("/nacos/v1/core/cluster/nodes", get(api!(status::members)))
        .route("/nacos/v1/core/cluster/self", get(api!(status::own_member)))
        .route("/nacos/v2/core/cluster/node/list", get(api!(status::members)))
        .route("/nacos/v2/core/cluster/node/self", get(api!(status::own_member)))
        .route("/nacos/v1/auth/login", post(api!(login::login, Entry::Open)))
        .route("/nacos/v1/auth/users/login", post(api!(login::login, Entry::Open)))
        .route("/nacos/v1/auth/users/admin", post(api!(login::create_admin, Entry::Open)))
        .route(
            "/nacos/v1/auth/users",
            get(api!(accounts::users))
                .post(api!(accounts::create_user))
                .put(api!(accounts::set_password))
                .delete(api!(accounts::delete_user)),
        )
        .route(
            "/nacos/v1/auth/roles",
            get(api!(accounts::roles)).post(api!(accounts::add_role)).delete(api!(accounts::remove_role)),
        )
        .route(
            "/nacos/v1/auth/permissions",
            get(api!(accounts::permissions)).post(api!(accounts::grant)).delete(api!(accounts::revoke)),
        )
        .route("/nacos/v2/core/loader/current", get(api!(connections::list)))
        .route("/nacos/v2/core/loader/reloadClient", get(api!(connections::reset_one)))
        .route("/nacos/v2/core/loader/reloadCurrent", get(api!(connections::reset_surplus)))
        .route("/nacos/v1/cs/metrics/current", get(api!(connections::client_metrics)))
        .route("/nacos/v1/cs/metrics/cluster", get(api!(connections::cluster_client_metrics)))
        .route(&format!("{PEER_PATH}/heartbeat"), post(api!(status::heartbeat, Entry::Peer)))
        .route(&format!("{PEER_PATH}/sync"), post(api!(status::sync, Entry::Peer)))
        .route(&format!("{PEER_PATH}/listeners"), post(api!(listening::of_key, Entry::Peer)))
        .route(&format!("{PEER_PATH}/listens"), post(api!(listening::of_client, Entry::Peer)))
        .route(&format!("{PEER_PATH}/metrics"), post(api!(connections::client_metrics, Entry::Peer)))
        .route("/nacos/actuator/prometheus", get(api!(status::prometheus)))
        .route(STATS_PATH, get(api!(status::stats)))
        .route("/nacos/v1/console/health/liveness", get("OK"))
        .route("/nacos/v1/console/health/readiness", get(status::readiness))
        .route("/nacos/v2/console/health/liveness", get(status::healthy))
        .route("/nacos/v2/console/health/readiness", get(status::readiness))
        .route("/nacos/v1/cs/health", get(status::health))
        .fallback(status::unknown_path)
}

// v1 picks among several operations on one path by their parameters.

async fn v1_get(call: Call) -> Reply {
    match () {
        () if call.is("show", "all") => configs::details(&call),
        () if call.is("beta", "true") => configs::beta(&call),
        () if call.is("export", "true") || call.is("exportV2", "true") => transfer::export(call).await,
        () if call.optional("search").is_some() => search::search(call).await,
        () => configs::read(call).await,
    }
}

async fn v1_post(call: Call) -> Reply {
    match () {
        () if call.is("import", "true") => transfer::import(call).await,
        () if call.is("clone", "true") => transfer::clone(call).await,
        () => configs::publish(call).await,
    }
}

async fn v1_delete(call: Call) -> Reply {
    match () {
        () if call.is("delType", "ids") => configs::remove_by_ids(call).await,
        () if call.is("beta", "true") => configs::stop_beta(call).await,
        () => configs::remove(call).await,
    }
}

async fn v1_history(call: Call) -> Reply {
    if call.optional("search").is_some() { history::list(call).await } else { history::one(call).await }
}

async fn v1_namespaces(call: Call) -> Reply {
    match () {
        () if call.is("show", "all") => namespaces::one(call).await,
        () if call.is("checkNamespaceIdExist", "true") => namespaces::exists(call).await,
        () => namespaces::list(call).await,
    }
}
