//! What the server says about itself.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use axum::{Json, extract};
use http::header::CONTENT_TYPE;
use http::uri::Authority;
use http::{StatusCode, Uri};
use serde_json::{Value, json};

use super::reply::{Api, ApiError, envelope};
use super::{Call, Reply};
use crate::state::State;

pub async fn healthy() -> Response {
    Api::V2.plain("ok".into())
}

/// With Nacos's statuses: 500 in v1, and a code inside a 200 in v2.
pub async fn readiness(extract::State(state): extract::State<Arc<State>>, uri: Uri) -> Response {
    match (Api::of(uri.path()), state.health.unready()) {
        (Api::V1, None) => "OK".into_response(),
        (Api::V1, Some(why)) => (StatusCode::INTERNAL_SERVER_ERROR, why).into_response(),
        (Api::V2, None) => healthy().await,
        (Api::V2, Some(why)) => envelope(30000, Some(why), Value::Null),
    }
}

pub async fn health(extract::State(state): extract::State<Arc<State>>) -> String {
    match state.health.unready() {
        Some(why) => format!("DOWN:{why}"),
        None if state.table.is_stale() => {
            "WARN:the database is down, and what this node serves may be stale".into()
        }
        None if state.health.database_down.get() => "WARN:the database is down, so writes are refused".into(),
        None => "UP".into(),
    }
}

pub async fn heartbeat(call: Call) -> Reply {
    Ok(Json(call.state.report()).into_response())
}

/// It answers without waiting for the load.
pub async fn sync(call: Call) -> Reply {
    crate::writer::peer_wrote(&call.state);
    heartbeat(call).await
}

pub async fn stats(call: Call) -> Reply {
    Ok(Json(call.state.stats()).into_response())
}

pub async fn prometheus(call: Call) -> Reply {
    call.reply_off_runtime(|call| {
        let text = crate::metrics::export(&call.state, call.identity()?);
        Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
            .into_response())
    })
    .await
}

pub async fn server_state(call: Call) -> Reply {
    Ok(call.api.plain(json!({
        // Tools choose their calls by this, so it is the version of the API.
        "version": "2.4.3",
        "confstorm_version": env!("CARGO_PKG_VERSION"),
        "startup_mode": if call.state.members.count() > 0 { "cluster" } else { "standalone" },
        "function_mode": "config",
        "auth_enabled": call.state.auth.enabled.to_string(),
        "auth_system_type": "nacos",
        "login_page_enabled": "false",
    })))
}

pub async fn members(call: Call) -> Reply {
    let known = call.state.members.all();
    let others = known.iter().zip(&call.state.members.addresses).filter(|(member, _)| !member.is_self);
    let others = others
        .map(|(member, address)| describe(address.host(), address.port, member.condition(), member.misses));
    Ok(call.api.wrapped([own(&call)].into_iter().chain(others).collect()))
}

pub async fn own_member(call: Call) -> Reply {
    Ok(call.api.wrapped(own(&call)))
}

/// This node: as the list of peers has it, or else at the address by which the caller reached it.
fn own(call: &Call) -> Value {
    let members = &call.state.members;
    let listed = members.all().iter().position(|member| member.is_self).map(|own| &members.addresses[own]);
    let asked: Option<Authority> = call.header("host").and_then(|host| host.parse().ok());
    let asked = asked.as_ref().map_or(("", 80), |host| (host.host(), host.port_u16().unwrap_or(80)));
    let (host, port) = listed.map_or(asked, |address| (address.host(), address.port));
    describe(host, port, if call.state.health.leaving.get() { "DOWN" } else { "UP" }, 0)
}

fn describe(ip: &str, port: u16, condition: &str, misses: u32) -> Value {
    json!({ "ip": ip, "port": port, "address": format!("{ip}:{port}"), "state": condition, "extendInfo": {}, "failAccessCnt": misses })
}

pub async fn unknown_path(uri: Uri) -> Response {
    match uri.path().contains("/ns/") {
        true => (StatusCode::NOT_IMPLEMENTED, "this server has configs and no service discovery\n")
            .into_response(),
        false => ApiError::NoSuchPath.render(uri.path()),
    }
}
