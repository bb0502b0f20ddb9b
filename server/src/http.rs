//! The HTTP port: readiness and statistics.

use std::sync::Arc;

use axum::routing::get;
use axum::{Json, Router, extract};
use confstorm_proto::STATS_PATH;
use tokio::net::TcpListener;

use crate::state::{STOP_GRACE, State};

pub async fn serve(listener: TcpListener, state: Arc<State>) {
    // The configs are loaded before this port answers, so to answer is to be ready.
    let routes = Router::new()
        .route("/nacos/v1/console/health/liveness", get("OK"))
        .route("/nacos/v1/console/health/readiness", get("OK"))
        .route(STATS_PATH, get(async |state: extract::State<Arc<State>>| Json(state.stats())))
        .with_state(state.clone());
    let stopping = state.clone();
    let server =
        axum::serve(listener, routes).with_graceful_shutdown(async move { stopping.stopped().await });
    tokio::select! {
        // axum retries failed accepts itself, and returns no error.
        _ = server => {}
        () = async { state.stopped().await; tokio::time::sleep(STOP_GRACE).await } => {}
    }
}
