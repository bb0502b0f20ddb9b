//! Who listens to what, on any node, over gRPC or in a held poll, and the md5 that each last reported.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::{Call, Reply};
use crate::auth::Access;

pub async fn of_key(call: Call) -> Reply {
    let found = call.off_runtime(|call| {
        let (key, mut by_ip) = (call.key(Access::Read)?, BTreeMap::new());
        call.state.sessions.visit(Some(&call.state.table.listeners(&key)), |session| {
            by_ip.extend(
                session
                    .client_ip()
                    .map(str::to_owned)
                    .zip(session.listens().held(&key).map(|md5| md5.text())),
            );
        });
        Ok(by_ip)
    });
    collected(found.await?, "listeners").await
}

pub async fn of_client(call: Call) -> Reply {
    let found = call.off_runtime(|call| {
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
        Ok(by_key)
    });
    collected(found.await?, "listens").await
}

#[derive(Deserialize)]
struct Collected {
    #[serde(rename = "lisentersGroupkeyStatus")]
    md5s: BTreeMap<String, String>,
}

async fn collected((call, mut md5s): (Call, BTreeMap<String, String>), peer_path: &str) -> Reply {
    md5s.extend(
        call.ask_peers::<Collected>(peer_path).await.into_iter().flat_map(|collected| collected.md5s),
    );
    // The spelling is Nacos's.
    Ok(call.api.plain(json!({ "collectStatus": 200, "lisentersGroupkeyStatus": md5s })))
}
