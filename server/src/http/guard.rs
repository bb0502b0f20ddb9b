//! Keeps foreign web pages out. Without a login, any page that the operator opens could otherwise
//! publish with a form, or read by pointing its own DNS name at this machine.

use std::net::IpAddr;

use http::HeaderMap;
use http::header::{HOST, ORIGIN};
use http::uri::Authority;

use super::reply::ApiError;
use crate::Settings;

/// Names that cannot be registered in the public DNS.
const PRIVATE_SUFFIXES: [&str; 4] = [".localhost", ".local", ".internal", ".svc"];

pub fn admit(headers: &HeaderMap, settings: &Settings) -> Result<(), ApiError> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = text(HOST.as_str());
    let foreign_origin = text(ORIGIN.as_str())
        .is_some_and(|origin| origin.split_once("://").map(|(_, rest)| rest) != Some(host.unwrap_or("")));
    if foreign_origin || matches!(text("sec-fetch-site"), Some("cross-site" | "same-site")) {
        return Err(ApiError::Forbidden("requests from another site's page are refused".to_owned()));
    }
    match host {
        // A page under a foreign name has no credentials.
        _ if settings.auth_enabled() => Ok(()),
        Some(host)
            if !host
                .parse()
                .is_ok_and(|host: Authority| is_trusted(host.host(), &settings.http.allowed_hosts)) =>
        {
            Err(ApiError::Forbidden(format!("the host {host:?} is not in the setting http.allowed_hosts")))
        }
        _ => Ok(()),
    }
}

/// Takes a `Host` header.
pub fn is_loopback_host(host: &str) -> bool {
    host.parse().is_ok_and(|host: Authority| {
        host.host() == "localhost" || ip(host.host()).is_some_and(|ip| ip.is_loopback())
    })
}

fn ip(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

fn is_trusted(host: &str, allowed: &[String]) -> bool {
    if ip(host).is_some() || !host.contains('.') {
        return true;
    }
    let host = host.trim_end_matches('.').to_lowercase();
    PRIVATE_SUFFIXES.iter().any(|suffix| host.ends_with(suffix))
        || allowed.iter().any(|name| name.eq_ignore_ascii_case(&host))
}
