//! The two calls that need no token: logging in, and creating the first admin.

use axum::Json;
use axum::response::IntoResponse;
use http::StatusCode;
use http::header::AUTHORIZATION;
use serde_json::json;

use super::accounts::hashed;
use super::reply::{ApiError, envelope};
use super::{Call, Reply, guard};
use crate::auth::{ADMIN_USER, Credentials, Denial, Identity};

pub async fn login(call: Call) -> Reply {
    let (auth, user) = (&call.state.auth, call.required("username")?);
    let (token, is_admin) =
        match auth.identify(Credentials::Password { user, password: call.required("password")? }).await {
            // The Python SDK makes no call while its login fails, so without auth every login succeeds.
            Ok(Identity::Anyone) => (Some("AUTH_DISABLED".to_owned()), true),
            Ok(Identity::User(user)) => (auth.issue_token(&user), user.is_admin()),
            Err(denial @ Denial::BadPassword) => {
                return Ok((StatusCode::FORBIDDEN, denial.to_string()).into_response());
            }
            Err(denial) => return Err(denial.into()),
        };
    let token = token.ok_or_else(|| ApiError::Internal("a token could not be signed".to_owned()))?;
    let body = json!({ "accessToken": token, "tokenTtl": auth.token_ttl.as_secs(), "globalAdmin": is_admin, "username": user });
    Ok(([(AUTHORIZATION, format!("Bearer {token}"))], Json(body)).into_response())
}

pub async fn create_admin(call: Call) -> Reply {
    let taken = || Ok(envelope(409, None, "have admin user cannot use it".into()));
    if call.state.auth.accounts().has_admin() {
        return taken();
    }
    // A proxy on this machine connects from loopback too, on behalf of anyone.
    let proxied = ["forwarded", "x-forwarded-for", "x-real-ip", "via"]
        .into_iter()
        .any(|name| call.header(name).is_some());
    if proxied
        || !call.peer.ip().to_canonical().is_loopback()
        || !call.header("host").is_some_and(guard::is_loopback_host)
    {
        return Err(ApiError::Forbidden(
            "the first admin can be created only at localhost, on the server's own machine".to_owned(),
        ));
    }
    let password =
        call.optional("password").map_or_else(|| format!("{:032x}", rand::random::<u128>()), str::to_owned);
    let hash = hashed(&call, &password).await?;
    match call.change_accounts(move |store| store.create_admin(&hash)).await? {
        true => Ok(Json(json!({ "username": ADMIN_USER, "password": password })).into_response()),
        false => taken(),
    }
}
