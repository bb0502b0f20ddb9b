//! Durable storage in SQLite. A commit returns only once it is synced to disk.

mod open;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use confstorm_core::{Batch, Change, Commit, Config, Revision, Table, WriteError};
use confstorm_proto::{ConfigKey, Content, Details, Md5};
use rusqlite::{Connection, Row, TransactionBehavior, params};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("another confstorm server is using {}", .0.display())]
    InUse(PathBuf),
    #[error("{} is not a confstorm database", .0.display())]
    Foreign(PathBuf),
    #[error("the database has format {found}, and this version reads up to {known}; upgrade confstorm")]
    TooNew { found: usize, known: usize },
    #[error("the database failed: {0}")]
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

pub struct SqliteStore {
    connection: Connection,
    /// Held for as long as the store is open.
    _directory_lock: File,
}

impl SqliteStore {
    /// The head, and every key's newest state.
    pub fn load(&mut self) -> Result<(Revision, Vec<Change>), StoreError> {
        let snapshot = self.connection.transaction()?;
        Ok((head(&snapshot)?, changes_above(&snapshot, Revision(0))?))
    }

    /// Decides and stores a batch in one transaction.
    pub fn commit(&mut self, table: &Table, batch: &Batch, epoch_ms: i64) -> Result<Commit, WriteError> {
        let not_stored = |error: rusqlite::Error| WriteError::NotStored(error.to_string().into());
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(not_stored)?;
        let commit = write_batch(&transaction, table, batch, epoch_ms).map_err(not_stored)?;
        transaction.commit().map_err(|error| WriteError::Unknown(error.to_string().into()))?;
        Ok(commit)
    }
}

fn write_batch(db: &Connection, table: &Table, batch: &Batch, epoch_ms: i64) -> rusqlite::Result<Commit> {
    let head = head(db)?;
    // The store is ahead after a commit whose outcome was unknown and that did land.
    let missed = if head > batch.applied { changes_above(db, batch.applied)? } else { Vec::new() };
    let commit = Commit::plan(table, head, missed, &batch.writes, epoch_ms);
    for (write, outcome) in batch.writes.iter().zip(&commit.outcomes) {
        if let Ok(Some(change)) = outcome {
            insert(db, change, &write.source_ip, epoch_ms)?;
        }
    }
    if commit.head > head {
        db.prepare_cached("UPDATE head SET revision = ?1")?.execute([commit.head.0.cast_signed()])?;
    }
    Ok(commit)
}

fn head(db: &Connection) -> rusqlite::Result<Revision> {
    db.prepare_cached("SELECT revision FROM head")?.query_row([], |row| revision(row, 0))
}

fn revision(row: &Row, column: usize) -> rusqlite::Result<Revision> {
    row.get(column).map(|revision: i64| Revision(revision.cast_unsigned()))
}

fn insert(db: &Connection, change: &Change, source_ip: &str, epoch_ms: i64) -> rusqlite::Result<()> {
    let revision = change.revision.0.cast_signed();
    let (data_id, group, namespace) = change.key.names();
    let config_id: i64 = db
        .prepare_cached(
            "INSERT INTO config (namespace, group_name, data_id, revision) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT DO UPDATE SET revision = ?4 RETURNING id",
        )?
        .query_row(params![namespace, group, data_id, revision], |row| row.get(0))?;
    let none = Details::default();
    let details = change.config.as_ref().map_or(&none, |config| &config.details);
    let content = change.config.as_ref().map(|config| &config.document.content);
    db.prepare_cached("INSERT INTO version VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(
        params![
            revision,
            config_id,
            epoch_ms,
            source_ip,
            content.map(|content| content.md5().0),
            details.content_type,
            details.data_key,
            details.app_name,
            details.user,
            details.labels,
            details.description,
            details.usage,
            details.effect,
            details.schema,
            content.map(Content::text),
        ],
    )?;
    Ok(())
}

fn changes_above(db: &Connection, applied: Revision) -> rusqlite::Result<Vec<Change>> {
    // From `config`, so the cost follows the number of keys and not the length of the history.
    let mut query = db.prepare(
        "SELECT revision, data_id, group_name, namespace, content, md5, modified_ms,
                content_type, data_key, app_name, user, labels, description, usage, effect, schema
         FROM config CROSS JOIN version USING (revision) WHERE config.revision > ?1",
    )?;
    let mut changes: Vec<Change> =
        query.query_map([applied.0.cast_signed()], read_change)?.collect::<Result<_, _>>()?;
    changes.sort_unstable_by_key(|change| change.revision);
    Ok(changes)
}

fn read_change(row: &Row) -> rusqlite::Result<Change> {
    let text = |column| -> rusqlite::Result<&str> { Ok(row.get_ref(column)?.as_str()?) };
    let key = ConfigKey::new(text(1)?, text(2)?, text(3)?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(1, rusqlite::types::Type::Text, error.into())
    })?;
    let config = match row.get::<_, Option<[u8; 16]>>(5)? {
        Some(md5) => {
            let details = Details {
                content_type: row.get(7)?,
                data_key: row.get(8)?,
                app_name: row.get(9)?,
                user: row.get(10)?,
                labels: row.get(11)?,
                description: row.get(12)?,
                usage: row.get(13)?,
                effect: row.get(14)?,
                schema: row.get(15)?,
            };
            Some(Arc::new(Config::new(Content::stored(text(4)?, Md5(md5)), details, row.get(6)?)))
        }
        None => None,
    };
    Ok(Change { revision: revision(row, 0)?, key, config })
}

#[cfg(test)]
mod tests;
