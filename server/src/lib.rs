//! The config server: sockets, threads and storage around `confstorm-core`.

mod accept;
mod archive;
mod auth;
mod fanout;
mod grpc;
mod http;
mod listeners;
mod metrics;
mod sessions;
mod settings;
mod state;
mod store;
mod writer;

use std::sync::Arc;

use confstorm_wire::{Acceptor, TlsError};
use tokio::task::JoinSet;

pub use listeners::Listeners;
pub use settings::Settings;
pub use store::StoreError;

use auth::Auth;
use state::State;
use store::SqliteStore;

/// A pattern in which only `*` is special: U+FFFF, which stands for any one character, is not text.
type Wildcard = wildmatch::WildMatchPattern<'*', '\u{ffff}'>;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("the admin's password may have at most {} bytes", auth::MAX_PASSWORD_BYTES)]
    LongPassword,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("a part of the server stopped: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

/// A server whose configs are loaded, and that does not yet answer.
pub struct Server {
    state: Arc<State>,
}

impl Server {
    /// Opens the data directory, or makes it, and reads every config. `admin_password` creates the first
    /// admin, and is ignored once there is one.
    pub fn open(settings: &Settings, admin_password: Option<&str>) -> Result<Self, ServerError> {
        let tls = settings.tls.files().map(|(chain, key)| Acceptor::load(chain, key)).transpose()?;
        let mut store = SqliteStore::open(&settings.data_dir, settings.history)?;
        if let Some(password) = admin_password {
            store.create_admin(&auth::hash_password(password).ok_or(ServerError::LongPassword)?)?;
        }
        let auth = Auth::load(&store, settings.auth_enabled(), settings.auth.token_ttl.0)?;
        let (head, stored) = store.load()?;
        Ok(Self { state: Arc::new(State::new(settings, auth, tls, store, head, stored)) })
    }

    /// Whether auth is on and nobody can log in yet.
    pub fn needs_admin(&self) -> bool {
        self.state.auth.enabled && !self.state.auth.accounts().has_admin()
    }

    /// Serves until `shutdown`, then answers the calls that it has accepted and closes the database.
    pub async fn serve(
        self,
        listeners: Listeners,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), ServerError> {
        let state = self.state;
        let mut doors = JoinSet::new();
        doors.spawn(accept::run(listeners.grpc, state.clone(), grpc::serve));
        doors.spawn(accept::run(listeners.http, state.clone(), http::server(state.clone())));
        let mut fanout = tokio::spawn(fanout::run(state.clone()));
        let writer_state = state.clone();
        let mut writer = tokio::task::spawn_blocking(move || writer::run(&writer_state));

        // A server that has lost a part must not go on looking healthy.
        let crash = tokio::select! {
            () = shutdown => None,
            Some(Err(error)) = doors.join_next() => Some(error),
            Err(error) = &mut fanout => Some(error),
            Err(error) = &mut writer => Some(error),
        };
        state.stop();
        while doors.join_next().await.is_some() {}
        state.writes.close();
        fanout.abort();
        match crash {
            Some(error) => Err(error.into()),
            None => Ok(writer.await?),
        }
    }
}
