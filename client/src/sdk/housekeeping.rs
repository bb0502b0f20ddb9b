//! A client's work beside its connection: the token, snapshots, and failover files that come and go.

use std::sync::Arc;
use std::time::Duration;

use super::files::Files;
use super::watches::Watches;
use crate::live::Authenticator;

const FAILOVER_PERIOD: Duration = Duration::from_secs(2);

/// It never ends.
pub async fn run(
    watches: Arc<Watches>,
    files: Option<Arc<Files>>,
    authenticator: Option<Arc<Authenticator>>,
) {
    let renew = async {
        if let Some(authenticator) = &authenticator {
            authenticator.keep_fresh().await;
        }
    };
    let chores = async {
        loop {
            watches.chores.notified().await;
            let chores = watches.take_chores();
            if let Some(files) = files.clone() {
                off_runtime(move || files.save_all(&chores.unsaved)).await;
            }
            // The server may have been replaced by one that does not know the token.
            if let Some(authenticator) = authenticator.as_ref().filter(|_| chores.was_denied) {
                let _ = authenticator.refresh().await;
            }
        }
    };
    let failover = async {
        while let Some(files) = files.clone() {
            tokio::time::sleep(FAILOVER_PERIOD).await;
            let watches = watches.clone();
            off_runtime(move || look_for_failovers(&watches, &files)).await;
        }
    };
    tokio::join!(renew, chores, failover);
}

fn look_for_failovers(watches: &Watches, files: &Files) {
    for key in watches.keys() {
        match files.failover(&key) {
            Ok(failover) => watches.set_failover(&key, failover),
            Err(error) => tracing::warn!(%error, "a watch keeps its value"),
        }
    }
}

pub async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops this task next.
        Err(Err(_)) => std::future::pending().await,
    }
}
