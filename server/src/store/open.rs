//! Opens a data directory: private to its user, locked against a second server, and migrated.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use rusqlite::{Connection, TransactionBehavior};

use super::{SqliteStore, StoreError};
use crate::settings::HistorySettings;

/// A database's format is the number of these that it has had. A released one never changes.
const MIGRATIONS: [&str; 1] = [include_str!("schema-1.sql")];
/// "cfst", in the header field that SQLite keeps for telling whose file it is.
const APPLICATION_ID: i32 = 0x6366_7374;

impl SqliteStore {
    pub fn open(directory: &Path, history: HistorySettings) -> Result<Self, StoreError> {
        let unusable = |cause| StoreError::Io { path: directory.to_owned(), cause };
        DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(unusable)?;
        let private_file = |path: &Path| File::options().append(true).create(true).mode(0o600).open(path);
        let lock = private_file(&directory.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(directory.to_owned()),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        // Configs hold secrets. SQLite gives its other files the mode of this one.
        let path = directory.join("confstorm.db");
        private_file(&path).map_err(unusable)?;

        let mut connection = Connection::open(&path)?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        // On macOS a plain fsync leaves the data in the drive's cache.
        connection.pragma_update(None, "fullfsync", true)?;
        connection.pragma_update(None, "foreign_keys", true)?;
        migrate(&mut connection, &path)?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        Ok(Self { connection, history, pruned_to: 0, _directory_lock: lock })
    }
}

fn migrate(connection: &mut Connection, path: &Path) -> Result<(), StoreError> {
    let db = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    let is_new = pragma("schema_version")? == 0;
    if !is_new && pragma("application_id")? != APPLICATION_ID {
        return Err(StoreError::Foreign(path.to_owned()));
    }
    let (found, known) = (pragma("user_version")? as usize, MIGRATIONS.len());
    for migration in MIGRATIONS.get(found..).ok_or(StoreError::TooNew { found, known })? {
        db.execute_batch(migration)?;
    }
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    db.pragma_update(None, "user_version", known as i32)?;
    Ok(db.commit()?)
}
