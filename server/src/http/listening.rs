//! Who listens to what, over gRPC or in a held poll, and the md5 that each last reported.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Call, Reply};
use crate::auth::Access;

pub async fn of_key(call: Call) -> Reply {
    call.reply_off_runtime(|call| {
        let (key, mut by_ip) = (call.key(Access::Read)?, BTreeMap::new());
        call.state.sessions.visit(Some(&call.state.table.listeners(&key)), |session| {
            by_ip.extend(
                session
                    .client_ip()
                    .map(str::to_owned)
                    .zip(session.listens().held(&key).map(|md5| md5.text())),
            );
        });
        collected(call, by_ip)
    })
    .await
}

pub async fn of_client(call: Call) -> Reply {
    call.reply_off_runtime(|call| {
        call.identity()?.require_admin()?;
        let (ip, namespace, mut by_key) = (call.required("ip")?, call.namespace()?, BTreeMap::new());
        let everywhere = call.is("all", "true") && call.optional("tenant").is_none();
        call.state.sessions.visit(None, |session| {
            if session.client_ip() == Some(ip) {
                let listens =
                    session.listens().all().filter(|(key, _)| everywhere || key.names().2 == namespace);
                by_key.extend(listens.map(|(key, md5)| (key.to_string(), md5.text())));
            }
        });
        collected(call, by_key)
    })
    .await
}

fn collected(call: &Call, md5s: BTreeMap<String, String>) -> Reply {
    // The spelling is Nacos's.
    Ok(call.api.plain(json!({ "collectStatus": 200, "lisentersGroupkeyStatus": md5s })))
}
