//! The config server: sockets, threads and storage around `confstorm-core`.

mod accept;
mod archive;
mod auth;
mod cluster;
mod dump;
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
use std::sync::atomic::Ordering;

use confstorm_wire::{Acceptor, TlsError};
use tokio::task::{JoinError, JoinSet};

pub use listeners::Listeners;
pub use settings::Settings;
pub use store::StoreError;

use cluster::Members;
use dump::Dump;
use state::State;
use store::Store;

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
    #[error("{0}")]
    Cluster(String),
    #[error("a part of the server stopped: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

/// A server whose configs are loaded, and that does not yet answer.
pub struct Server {
    state: Arc<State>,
    dump: Option<Dump>,
}

impl Server {
    /// Opens the data directory, or makes it, and reads every config: from the dump, if a shared
    /// database is down. `admin_password` creates the first
    /// admin, and is ignored once there is one.
    pub fn open(settings: &Settings, admin_password: Option<&str>) -> Result<Self, ServerError> {
        let tls = settings.tls.files().map(|(chain, key)| Acceptor::load(chain, key)).transpose()?;
        let shared = settings.shared_database().map_err(|problem| ServerError::Cluster(problem.message))?;
        let members = Members::new(settings).map_err(|error| ServerError::Cluster(error.to_string()))?;
        let mut store = Store::open(&settings.data_dir, shared.as_ref(), settings.history)?;
        store.first_admin = admin_password
            .map(|password| auth::hash_password(password).ok_or(ServerError::LongPassword))
            .transpose()?;
        let state = Arc::new(State::new(settings, tls, store, members));
        let dump = shared.map(|database| Dump::new(&settings.data_dir, &database));
        match (writer::load(&state), &dump) {
            (Err(error @ StoreError::Failed(_)), Some(dump)) => start_from_dump(&state, dump, &error),
            (outcome, _) => outcome?,
        }
        Ok(Self { state, dump })
    }

    /// Whether auth is on and nobody can log in yet.
    pub fn needs_admin(&self) -> bool {
        self.state.auth.enabled && !self.state.table.is_stale() && !self.state.auth.accounts().has_admin()
    }

    /// Serves until `shutdown`, then hands its clients to its peers, answers the calls that it has accepted, and
    /// closes the database.
    pub async fn serve(
        self,
        listeners: Listeners,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), ServerError> {
        let Self { state, dump } = self;
        state
            .members
            .own_port
            .store(listeners.address().map_or(0, |address| address.port()), Ordering::Relaxed);
        let mut doors = JoinSet::new();
        doors.spawn(accept::run(listeners.grpc, state.clone(), grpc::serve));
        doors.spawn(accept::run(listeners.http, state.clone(), http::server(state.clone())));
        let mut chores = JoinSet::new();
        chores.spawn(fanout::run(state.clone()));
        chores.spawn(cluster::rebalance(state.clone()));
        (0..state.members.count())
            .for_each(|peer| drop(chores.spawn(cluster::keep_in_touch(state.clone(), peer))));
        let ((stop_dumping, dumping_stopped), mut threads) = (std::sync::mpsc::channel(), JoinSet::new());
        let [for_writer, for_dump] = [(); 2].map(|()| state.clone());
        threads.spawn_blocking(move || {
            // The dump's last write comes after the last commit.
            let _stop_dumping = stop_dumping;
            writer::run(&for_writer)
        });
        if let Some(dump) = dump {
            threads.spawn_blocking(move || dump.keep_up(&for_dump, &dumping_stopped));
        }

        // A server that has lost a part must not go on looking healthy.
        let stop = async {
            shutdown.await;
            cluster::hand_over(&state).await;
        };
        let crash = tokio::select! {
            () = stop => None,
            Some(error) = first_crash(&mut doors) => Some(error),
            Some(error) = first_crash(&mut chores) => Some(error),
            Some(error) = first_crash(&mut threads) => Some(error),
        };
        state.stop();
        while doors.join_next().await.is_some() {}
        state.writes.close();
        crash.or(first_crash(&mut threads).await).map_or(Ok(()), |error| Err(error.into()))
    }
}

/// `None` once all have ended well.
async fn first_crash(tasks: &mut JoinSet<()>) -> Option<JoinError> {
    loop {
        if let Err(error) = tasks.join_next().await? {
            return Some(error);
        }
    }
}

fn start_from_dump(state: &State, dump: &Dump, cause: &StoreError) {
    state.health.database_down.set(true);
    match dump.read() {
        Ok((accounts, configs)) => {
            tracing::error!(%cause, "serving from the dump until the database is back");
            state.auth.install(accounts);
            state.writes.node().restore(&state.table, configs);
            state.health.has_configs.set(true);
        }
        Err(error) => {
            tracing::error!(%cause, %error, "the dump cannot be used either, so this node is not ready")
        }
    }
}
