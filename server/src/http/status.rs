//! What the server says about itself.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::uri::Authority;
use http::{StatusCode, Uri};
use serde_json::{Value, json};

use super::reply::{Api, ApiError};
use super::{Call, Reply};

pub async fn healthy() -> Response {
    Api::V2.plain("ok".into())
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
        "startup_mode": "standalone",
        "function_mode": "config",
        "auth_enabled": call.state.auth.enabled.to_string(),
        "auth_system_type": "nacos",
        "login_page_enabled": "false",
    })))
}

pub async fn members(call: Call) -> Reply {
    Ok(call.api.wrapped(json!([member(&call)])))
}

pub async fn own_member(call: Call) -> Reply {
    Ok(call.api.wrapped(member(&call)))
}

/// This node, at the address by which the caller reached it.
fn member(call: &Call) -> Value {
    let host: Option<Authority> = call.header("host").and_then(|host| host.parse().ok());
    let (ip, port) = host.as_ref().map_or(("", 80), |host| (host.host(), host.port_u16().unwrap_or(80)));
    json!({ "ip": ip, "port": port, "address": format!("{ip}:{port}"), "state": "UP", "extendInfo": {}, "failAccessCnt": 0 })
}

pub async fn unknown_path(uri: Uri) -> Response {
    match uri.path().contains("/ns/") {
        true => (StatusCode::NOT_IMPLEMENTED, "this server has configs and no service discovery\n")
            .into_response(),
        false => ApiError::NoSuchPath.render(uri.path()),
    }
}
