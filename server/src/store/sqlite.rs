//! SQLite: private to its user, synced at each commit, and shared by the nodes of one host if they wish.

use std::path::Path;
use std::time::Duration;

use rusqlite::types::{Assign, Null, ValueRef};
use rusqlite::{Connection, ErrorCode, ToSql, TransactionBehavior, params_from_iter};

use super::sql::{Cell, Database, Intent, Row, Visitor};
use super::{StoreError, create_private_file};

/// A database's format is the number of these that it has had. A released one never changes.
const MIGRATIONS: [&str; 2] = [include_str!("sqlite-1.sql"), include_str!("sqlite-2.sql")];
/// "cfst", in the header field that SQLite keeps for telling whose file it is.
const APPLICATION_ID: i32 = 0x6366_7374;
/// A busy database is tried every millisecond, this often. SQLite's own handler sleeps up to 100 ms.
const BUSY_TRIES: i32 = 5000;

pub struct Sqlite(pub Connection);

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

fn wait_while_busy(tries: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    tries < BUSY_TRIES
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        // Configs hold secrets. SQLite gives its other files the mode of this one.
        create_private_file(path)?;
        let mut connection = Connection::open(path)?;
        connection.busy_handler(Some(wait_while_busy))?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.pragma_update(None, "synchronous", "FULL")?;
        // On macOS a plain fsync leaves the data in the drive's cache.
        connection.pragma_update(None, "fullfsync", true)?;
        connection.pragma_update(None, "foreign_keys", true)?;
        migrate(&mut connection, path)?;
        // When nodes first start together, SQLite refuses this without asking the handler.
        for tries in 0.. {
            match connection.pragma_update(None, "journal_mode", "WAL") {
                Err(error)
                    if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                        && wait_while_busy(tries) => {}
                outcome => {
                    outcome?;
                    break;
                }
            }
        }
        Ok(Self(connection))
    }
}

fn migrate(connection: &mut Connection, path: &Path) -> Result<(), StoreError> {
    // Usually nothing is due, and then a start need not wait for another node's lock.
    let header = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    if (header("application_id")?, header("user_version")?) == (APPLICATION_ID, MIGRATIONS.len() as i32) {
        return Ok(());
    }
    let db = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    let is_new = pragma("schema_version")? == 0;
    if !is_new && pragma("application_id")? != APPLICATION_ID {
        return Err(StoreError::Foreign(path.display().to_string()));
    }
    let (found, known) = (pragma("user_version")? as usize, MIGRATIONS.len());
    for migration in MIGRATIONS.get(found..).ok_or(StoreError::TooNew { found, known })? {
        db.execute_batch(migration)?;
    }
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    db.pragma_update(None, "user_version", known as i32)?;
    Ok(db.commit()?)
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        match *self {
            Self::Null => Null.to_sql(assign),
            Self::Int(number) => number.to_sql(assign),
            Self::Text(text) => text.to_sql(assign),
            Self::Bytes(bytes) => bytes.to_sql(assign),
        }
    }
}

impl Database for Sqlite {
    fn begin(&mut self, intent: Intent) -> Result<(), StoreError> {
        self.execute(if intent == Intent::Write { "BEGIN IMMEDIATE" } else { "BEGIN" }, &[]).map(drop)
    }

    fn commit(&mut self) -> Result<(), StoreError> {
        self.execute("COMMIT", &[]).map(drop)
    }

    fn roll_back(&mut self) {
        // After some errors SQLite has done it already.
        let _ = self.execute("ROLLBACK", &[]);
    }

    fn execute(&mut self, sql: &str, params: &[Cell]) -> Result<u64, StoreError> {
        Ok(self.0.prepare_cached(sql)?.execute(params_from_iter(params))? as u64)
    }

    fn insert(&mut self, sql: &str, params: &[Cell]) -> Result<i64, StoreError> {
        self.execute(sql, params).map(|_| self.0.last_insert_rowid())
    }

    fn visit(&mut self, sql: &str, params: &[Cell], visitor: Visitor) -> Result<(), StoreError> {
        let mut statement = self.0.prepare_cached(sql)?;
        let (columns, mut rows) = (statement.column_count(), statement.query(params_from_iter(params))?);
        while let Some(row) = rows.next()? {
            let cell = |column| match row.get_ref_unwrap(column) {
                ValueRef::Integer(number) => Cell::Int(number),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Cell::Bytes(bytes),
                ValueRef::Null | ValueRef::Real(_) => Cell::Null,
            };
            visitor(Row(&(0..columns).map(cell).collect::<Vec<_>>()))?;
        }
        Ok(())
    }
}
