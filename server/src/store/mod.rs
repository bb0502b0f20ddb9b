//! Durable storage, in SQLite or MySQL. A commit returns only once the database has synced it.

mod accounts;
mod history;
mod location;
mod mysql;
mod namespaces;
mod sql;
mod sqlite;
mod versions;

use std::fmt::Display;
use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use confstorm_core::{Batch, Commit, Revision, Table, Update, WriteError};

pub use history::HistoryEntry;
pub use location::Location;
pub use namespaces::Namespace;
use sql::{Database, Intent, cells};
pub use versions::{parse_variant, variant_name};

use crate::auth::StoredAccounts;
use crate::settings::HistorySettings;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("another confstorm server is using {}", .0.display())]
    InUse(PathBuf),
    #[error("{0} is not a confstorm database")]
    Foreign(String),
    #[error("the database has format {found}, and this version reads up to {known}; upgrade confstorm")]
    TooNew { found: usize, known: usize },
    #[error("the database refused the login: {0}")]
    Refused(String),
    #[error("the database holds what confstorm never wrote: {0}")]
    Damaged(String),
    /// It may pass.
    #[error("the database failed: {0}")]
    Failed(String),
}

impl StoreError {
    fn damaged(cause: impl Display) -> Self {
        Self::Damaged(cause.to_string())
    }
}

pub struct Store {
    db: Box<dyn Database>,
    history: HistorySettings,
    /// Versions up to this revision have had their predecessors pruned by age.
    pruned_to: i64,
    /// The head as of the last load. `None` until one has worked.
    loaded: Option<Head>,
    /// The password hash of an admin to create at the first load, unless there is one.
    pub first_admin: Option<String>,
    /// Held for as long as the store is open.
    _directory_lock: File,
}

#[derive(Clone, Copy)]
struct Head {
    revision: Revision,
    /// It is also the database's identity.
    secret: Option<[u8; 32]>,
    accounts: i64,
}

/// What a node has to take over from the database.
pub struct Loaded {
    pub configs: Update,
    /// Only if they have changed.
    pub accounts: Option<StoredAccounts>,
}

pub fn create_private_file(path: &Path) -> Result<File, StoreError> {
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    file.map_err(|cause| StoreError::Io { path: path.to_owned(), cause })
}

impl Store {
    /// Makes and locks the data directory. Without a `shared` database, the directory holds one.
    pub fn open(
        directory: &Path,
        shared: Option<&Location>,
        history: HistorySettings,
    ) -> Result<Self, StoreError> {
        let unusable = |cause| StoreError::Io { path: directory.to_owned(), cause };
        DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(unusable)?;
        let lock = create_private_file(&directory.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(directory.to_owned()),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        let db: Box<dyn Database> = match shared {
            None => Box::new(sqlite::Sqlite::open(&directory.join("confstorm.db"))?),
            Some(Location::Sqlite(path)) => Box::new(sqlite::Sqlite::open(path)?),
            Some(Location::MySql(options)) => Box::new(mysql::MySql::new(options.clone())),
        };
        Ok(Self { db, history, pruned_to: 0, loaded: None, first_admin: None, _directory_lock: lock })
    }

    /// All that a node which has applied this revision lacks. The first load gives everything.
    pub fn load(&mut self, applied: Revision) -> Result<Loaded, StoreError> {
        if let Some(hash) = self.first_admin.clone() {
            self.create_admin(&hash)?;
            self.first_admin = None;
        }
        let last = self.loaded;
        let found = self.transaction(Intent::Read, |db| {
            let head = head(db)?;
            let Some(secret) = head.secret else { return Ok(None) };
            let last = last.filter(|last| last.descends_to(&head, applied));
            let configs = match last {
                Some(_) => Update::Since(versions::changes_above(db, applied, head.revision)?),
                None => Update::Everything(head.revision, versions::all(db)?),
            };
            let accounts =
                last.is_none_or(|last| last.accounts != head.accounts).then(|| accounts::read(db, secret));
            Ok(Some((head, Loaded { configs, accounts: accounts.transpose()? })))
        })?;
        let Some((head, loaded)) = found else {
            let secret: [u8; 32] = rand::random();
            self.transaction(Intent::Write, |db| {
                db.execute("UPDATE head SET secret = ? WHERE secret IS NULL", cells![&secret[..]])
            })?;
            return self.load(applied);
        };
        self.loaded = Some(head);
        Ok(loaded)
    }

    /// Decides and stores a batch in one transaction.
    pub fn commit(&mut self, table: &Table, batch: &Batch, epoch_ms: i64) -> Result<Commit, WriteError> {
        let (last, history) = (self.loaded, self.history);
        let written = self.prepare(Intent::Write, |db| {
            let head = head(db)?;
            if !last.is_some_and(|last| last.descends_to(&head, batch.applied)) {
                return Err(StoreError::Failed(
                    "it has been replaced, and this node is reading it anew".to_owned(),
                ));
            }
            // Other nodes' writes, and a commit of this one whose outcome was unknown and that did land.
            let missed = versions::changes_above(db, batch.applied, head.revision)?;
            let commit = Commit::plan(table, head.revision, missed, &batch.writes, epoch_ms);
            versions::write(db, &batch.writes, &commit, epoch_ms, history)?;
            if commit.head > head.revision {
                db.execute("UPDATE head SET revision = ?", cells![commit.head.0.cast_signed()])?;
            }
            Ok(commit)
        });
        let commit = written.map_err(|error| WriteError::NotStored(error.to_string().into()))?;
        self.finish().map_err(|error| WriteError::Unknown(error.to_string().into()))?;
        Ok(commit)
    }

    fn transaction<T>(
        &mut self,
        intent: Intent,
        work: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let outcome = self.prepare(intent, work)?;
        self.finish().map(|()| outcome)
    }

    /// If this fails, nothing was stored.
    fn prepare<T>(
        &mut self,
        intent: Intent,
        work: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.db.begin(intent).and_then(|()| work(&mut *self.db)).inspect_err(|_| self.db.roll_back())
    }

    fn finish(&mut self) -> Result<(), StoreError> {
        self.db.commit().inspect_err(|_| self.db.roll_back())
    }
}

impl Head {
    /// False if the database is another one now, or was restored from a backup.
    fn descends_to(&self, now: &Self, applied: Revision) -> bool {
        self.secret == now.secret && applied <= now.revision
    }
}

fn head(db: &mut dyn Database) -> Result<Head, StoreError> {
    let rows = db.rows("SELECT revision, secret, accounts FROM head", &[], |row| {
        let secret =
            (!row.is_null(1)).then(|| row.bytes(1)?.try_into().map_err(StoreError::damaged)).transpose()?;
        Ok(Head { revision: Revision(row.int(0)?.cast_unsigned()), secret, accounts: row.int(2)? })
    })?;
    rows.first().copied().ok_or_else(|| StoreError::damaged("the table head is empty"))
}

#[cfg(test)]
mod tests;
