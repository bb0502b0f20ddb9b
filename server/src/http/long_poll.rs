//! Long polling. A poll is a session that lives for one request, so it listens, is chosen for a
//! change and is woken exactly as a gRPC client is.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use axum::response::IntoResponse;
use confstorm_core::SessionPolicy;
use confstorm_proto::{HeldMd5, ListenEntry, Response, Setup, TAG_HEADER, WireKey};
use percent_encoding::percent_decode_str;

use super::configs::forbid_caching;
use super::reply::ApiError;
use super::{Call, Reply};
use crate::auth::Access;
use crate::sessions::{Link, OverLimit, Registration, Transport};

/// Nacos's limit.
const MAX_KEYS: usize = 10_000;

pub async fn poll(call: Call) -> Reply {
    let entries = parse(call.optional("Listening-Configs").ok_or(ApiError::Missing("Listening-Configs"))?)?;
    entries.iter().try_for_each(|entry| call.identity()?.require(Access::Read, &entry.key.key))?;
    let timeout =
        call.header("long-pulling-timeout").map(|millis| millis.trim().parse().map(Duration::from_millis));
    let timeout = timeout
        .transpose()
        .map_err(|_| ApiError::Invalid("Long-Pulling-Timeout takes milliseconds".to_owned()))?;

    let (state, task) = (&call.state, poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
    let Ok(registration) = Registration::open(state, Transport::LongPoll, call.peer, task) else {
        tokio::time::sleep(SessionPolicy::PAUSE_WHEN_FULL).await;
        return Err(OverLimit.into());
    };
    let reply = {
        let (now, mut session) = (state.clock.now(), registration.link.session.lock());
        session.register(now, Setup { client_ip: call.client_ip().into(), ..Setup::default() });
        session.listen(&state.table, entries, call.header(TAG_HEADER))
    };
    let mut changed = match reply {
        Response::Changed(keys) => keys,
        Response::Refused(refusal) => return Err(ApiError::Invalid(refusal.message)),
        other => return Err(ApiError::Internal(format!("a listen was answered with {other:?}"))),
    };
    let may_hold = changed.is_empty()
        && !call
            .header("long-pulling-timeout-no-hangup")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if let Some(timeout) = timeout.filter(|_| may_hold) {
        let hold = SessionPolicy::poll_hold(timeout);
        changed = tokio::time::timeout(hold, poll_fn(|_| take_changes(&registration.link)))
            .await
            .unwrap_or_default();
    }

    let mut response = match timeout {
        _ if changed.is_empty() => "".into_response(),
        Some(_) => (encode(&changed) + "\n").into_response(),
        // Clients from before long polling read the changes from headers.
        None => {
            let old_form = changed
                .iter()
                .map(|key| format!("{}:{};", key.fields().0, key.fields().1))
                .collect::<String>();
            [("probe-modify-response", old_form), ("probe-modify-response-new", encode(&changed))]
                .into_response()
        }
    };
    forbid_caching(response.headers_mut());
    Ok(response)
}

/// Whoever gives the session work wakes this task.
fn take_changes(link: &Link) -> Poll<Vec<WireKey>> {
    let (now, mut session, mut changed) = (link.state.clock.now(), link.session.lock(), Vec::new());
    while let Some((key, latency)) = session.take_change(now) {
        link.state.meters.pushed(latency);
        changed.push(key);
    }
    if changed.is_empty() && !link.is_stopping() { Poll::Pending } else { Poll::Ready(changed) }
}

/// Records of `dataId ^2 group ^2 md5 [^2 tenant] ^1`, which Nacos percent-decodes a second time.
fn parse(text: &str) -> Result<Vec<ListenEntry>, ApiError> {
    let text = percent_decode_str(text).decode_utf8_lossy();
    let records = text.split_inclusive('\u{1}').filter_map(|record| record.strip_suffix('\u{1}'));
    let entry = |(index, record): (usize, &str)| match record.splitn(5, '\u{2}').collect::<Vec<_>>()[..] {
        _ if index >= MAX_KEYS => Err(ApiError::Invalid(format!("a poll may have at most {MAX_KEYS} keys"))),
        [data_id, group, md5, ref tenant @ ..] if tenant.len() <= 1 => Ok(ListenEntry {
            key: WireKey::parse(Some(data_id), Some(group), tenant.first().copied())?,
            held: HeldMd5::parse(Some(md5)),
        }),
        _ => Err(ApiError::Invalid(
            "a record of Listening-Configs needs a dataId, a group and an md5, and may have a tenant"
                .to_owned(),
        )),
    };
    records.enumerate().map(entry).collect()
}

/// Form-encoded. Of the characters in names, only the colon needs it.
fn encode(keys: &[WireKey]) -> String {
    let record = |key: &WireKey| match key.fields() {
        (data_id, group, None | Some("")) => format!("{data_id}%02{group}%01"),
        (data_id, group, Some(tenant)) => format!("{data_id}%02{group}%02{tenant}%01"),
    };
    keys.iter().map(record).collect::<String>().replace(':', "%3A")
}
