//! Durable storage in SQLite. A commit returns only once it is synced to disk.

mod accounts;
mod history;
mod namespaces;
mod open;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use confstorm_core::{Batch, Change, Commit, Revision, Table, Version, Write, WriteError};
use confstorm_proto::{ConfigKey, Content, Details, InvalidParam, Md5, Tag, Variant};
use rusqlite::{Connection, Row, TransactionBehavior, params};

pub use history::HistoryEntry;
pub use namespaces::Namespace;

use crate::settings::HistorySettings;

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
    history: HistorySettings,
    /// Versions up to this revision have had their predecessors pruned by age.
    pruned_to: i64,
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
        let commit = write_batch(&transaction, table, batch, epoch_ms, self.history).map_err(not_stored)?;
        transaction.commit().map_err(|error| WriteError::Unknown(error.to_string().into()))?;
        Ok(commit)
    }
}

fn write_batch(
    db: &Connection,
    table: &Table,
    batch: &Batch,
    epoch_ms: i64,
    history: HistorySettings,
) -> rusqlite::Result<Commit> {
    let head = head(db)?;
    // The store is ahead after a commit whose outcome was unknown and that did land.
    let missed = if head > batch.applied { changes_above(db, batch.applied)? } else { Vec::new() };
    let commit = Commit::plan(table, head, missed, &batch.writes, epoch_ms);
    for (write, outcome) in batch.writes.iter().zip(&commit.outcomes) {
        if let Ok(Some(change)) = outcome {
            let (config_id, serial) = insert(db, change, write, epoch_ms)?;
            // As in Nacos, only the formal version has a history.
            let entries = if change.variant == Variant::Formal { history.max_entries } else { 0 };
            history::delete_before(db, config_id, serial - i64::from(entries))?;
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

/// Returns the config's id and the version's serial number.
fn insert(db: &Connection, change: &Change, write: &Write, epoch_ms: i64) -> rusqlite::Result<(i64, i64)> {
    let revision = change.revision.0.cast_signed();
    let (data_id, group, namespace) = change.key.names();
    let variant = match &change.variant {
        Variant::Formal => "formal",
        Variant::Beta => "beta",
        Variant::Tag(tag) => &format!("tag={}", tag.as_str()),
    };
    let (config_id, serial): (i64, i64) = db
        .prepare_cached(
            "INSERT INTO config (namespace, group_name, data_id, variant, revision, writes) VALUES (?1, ?2, ?3, ?4, ?5, 1)
             ON CONFLICT DO UPDATE SET revision = ?5, writes = writes + 1 RETURNING id, writes",
        )?
        .query_row(params![namespace, group, data_id, variant, revision], |row| row.try_into())?;
    let (version, none) = (change.version.as_deref(), Details::default());
    let details = version.map_or(&none, |version| &version.details);
    let content = version.map(|version| &version.document.content);
    db.prepare_cached("INSERT INTO version VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![
        revision,
        config_id,
        serial,
        epoch_ms,
        write.source_ip,
        version.map(|version| version.created.0.cast_signed()),
        content.map(|content| content.md5().0),
        details.content_type,
        details.data_key,
        details.app_name,
        details.user.as_ref().or(write.user.as_ref()),
        details.labels,
        details.description,
        details.usage,
        details.effect,
        details.schema,
        details.beta_ips,
        content.map(Content::text),
    ])?;
    Ok((config_id, serial))
}

fn changes_above(db: &Connection, applied: Revision) -> rusqlite::Result<Vec<Change>> {
    // From `config`, so the cost follows the number of keys and not the length of the history.
    let mut query = db.prepare(
        "SELECT revision, data_id, group_name, namespace, variant, md5, content, created, source_ip, modified_ms,
                content_type, data_key, app_name, user, labels, description, usage, effect, schema, beta_ips
         FROM config CROSS JOIN version USING (revision) WHERE config.revision > ?1",
    )?;
    let mut changes: Vec<Change> =
        query.query_map([applied.0.cast_signed()], read_change)?.collect::<Result<_, _>>()?;
    changes.sort_unstable_by_key(|change| change.revision);
    Ok(changes)
}

fn read_change(row: &Row) -> rusqlite::Result<Change> {
    let text = |column| -> rusqlite::Result<&str> { Ok(row.get_ref(column)?.as_str()?) };
    let illegal = |error: InvalidParam| {
        rusqlite::Error::FromSqlConversionFailure(1, rusqlite::types::Type::Text, error.into())
    };
    let key = ConfigKey::new(text(1)?, text(2)?, text(3)?).map_err(illegal)?;
    let variant = match text(4)? {
        "beta" => Variant::Beta,
        other => Tag::parse(other.strip_prefix("tag=")).map_err(illegal)?.into(),
    };
    let version = match row.get::<_, Option<[u8; 16]>>(5)? {
        Some(md5) => {
            let details = Details {
                content_type: row.get(10)?,
                data_key: row.get(11)?,
                app_name: row.get(12)?,
                user: row.get(13)?,
                labels: row.get(14)?,
                description: row.get(15)?,
                usage: row.get(16)?,
                effect: row.get(17)?,
                schema: row.get(18)?,
                beta_ips: row.get(19)?,
            };
            let content = Content::stored(text(6)?, Md5(md5));
            Some(Arc::new(Version::new(
                revision(row, 7)?,
                variant.clone(),
                content,
                details,
                text(8)?,
                row.get(9)?,
            )))
        }
        None => None,
    };
    Ok(Change { revision: revision(row, 0)?, key, variant, version })
}

#[cfg(test)]
mod tests;
