//! A node's copy of a shared database, from which it serves if it starts while that is down.
//!
//! It is a SQLite file that is written off the latency path, and anew at every start. A copy that is torn, or of
//! another database, is never served.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use confstorm_core::{Change, DumpTask, Replication, Revision, Version};
use confstorm_proto::{ConfigKey, Content, Details, Md5};
use rusqlite::{Connection, OpenFlags, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::auth::StoredAccounts;
use crate::state::State;
use crate::store::{Location, create_private_file, parse_variant, variant_name};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// The name of the row with the accounts. No key has it.
const HEAD: &str = "";
const SCHEMA: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS entry_1 (name TEXT PRIMARY KEY, md5 BLOB NOT NULL, json TEXT NOT NULL) STRICT";

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Serialize, Deserialize)]
struct Head {
    database: String,
    accounts: StoredAccounts,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    variant: String,
    created: u64,
    modified_ms: i64,
    source_ip: Box<str>,
    details: Details,
    content: String,
}

pub struct Dump {
    path: PathBuf,
    database: String,
    connection: Option<Connection>,
}

impl Dump {
    pub fn new(directory: &Path, database: &Location) -> Self {
        Self { path: directory.join("dump.db"), database: database.to_string(), connection: None }
    }

    pub fn read(&self) -> Result<(StoredAccounts, Vec<Change>), Failure> {
        let db = Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        check(&db)?;
        let (mut head, mut changes, mut query) =
            (None, Vec::new(), db.prepare("SELECT name, md5, json FROM entry_1")?);
        for row in query.query_map([], |row| <(String, [u8; 16], String)>::try_from(row))? {
            let (name, md5, json) = row?;
            if name == HEAD {
                head = Some(parse::<Head>(&name, md5, &json)?);
                continue;
            }
            let mut names = name.split('+').chain([""; 2]);
            let [data_id, group, namespace] = [(); 3].map(|()| names.next().unwrap_or(""));
            let key = ConfigKey::new(data_id, group, namespace)?;
            for entry in parse::<Vec<Entry>>(&name, md5, &json)? {
                let (variant, revision) = (parse_variant(&entry.variant)?, Revision(entry.created));
                let version = Version::new(
                    revision,
                    variant.clone(),
                    Content::new(&entry.content),
                    entry.details,
                    &entry.source_ip,
                    entry.modified_ms,
                );
                changes.push(Change {
                    revision,
                    key: key.clone(),
                    variant,
                    version: Some(Arc::new(version)),
                });
            }
        }
        let head = head
            .filter(|head| head.database == self.database)
            .ok_or("it is incomplete, or of another database")?;
        Ok((head.accounts, changes))
    }

    /// Blocks until `stop`'s sender is dropped, and then writes what is left.
    pub fn keep_up(mut self, state: &State, stop: &Receiver<()>) {
        let (mut pause, mut stopping) = (Duration::ZERO, false);
        while !stopping {
            stopping = stop.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
            let (now, lost) = (state.clock.now(), self.connection.is_some() && !self.path.exists());
            if lost {
                self.discard();
                state.writes.replicate(|replication| replication.want_dump(now, DumpTask::Everything));
            }
            let tasks = state.writes.replicate(Replication::next_dumps).unwrap_or_default();
            let outcome =
                if tasks.is_empty() { Ok(()) } else { self.write(state, tasks.iter().map(|(_, task)| task)) };
            pause = if outcome.is_ok() { Replication::DUMP_PERIOD } else { PAUSE_AFTER_FAILURE };
            if let Err(error) = &outcome {
                tracing::error!(%error, "cannot write the dump; it will be made anew");
                self.discard();
            }
            let tickets = tasks.iter().map(|(ticket, _)| *ticket);
            state.writes.replicate(|replication| {
                replication.dumps_ended(state.clock.now(), tickets, outcome.is_ok())
            });
        }
    }

    fn discard(&mut self) {
        self.connection = None;
        for ending in ["db", "db-wal", "db-shm"] {
            let _ = std::fs::remove_file(self.path.with_extension(ending));
        }
    }

    fn open(&self) -> Result<Connection, Failure> {
        // It holds the configs, the password hashes and the secret.
        create_private_file(&self.path)?;
        let db = Connection::open(&self.path)?;
        db.execute_batch(SCHEMA)?;
        check(&db).map(|()| db)
    }

    /// One transaction, so the file never holds half of a replacement.
    fn write<'a>(
        &mut self,
        state: &State,
        tasks: impl Iterator<Item = &'a DumpTask> + Clone,
    ) -> Result<(), Failure> {
        let mut connection = match self.connection.take().map_or_else(|| self.open(), Ok) {
            Ok(connection) => connection,
            Err(_) => {
                self.discard();
                self.open()?
            }
        };
        let db = connection.transaction()?;
        let everything = tasks.clone().any(|task| *task == DumpTask::Everything);
        if everything {
            db.execute("DELETE FROM entry_1", [])?;
        }
        let mut keys: Vec<ConfigKey> = match everything {
            true => state.table.versions().into_iter().map(|(key, _)| key).collect(),
            false => tasks
                .clone()
                .filter_map(|task| if let DumpTask::Key(key) = task { Some(key.clone()) } else { None })
                .collect(),
        };
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            match state.table.read(&key, |config| config.versions().to_vec()) {
                Some(versions) => put(
                    &db,
                    &key.to_string(),
                    &versions.iter().map(|version| entry(version)).collect::<Vec<_>>(),
                )?,
                None => drop(
                    db.prepare_cached("DELETE FROM entry_1 WHERE name = ?")?.execute([key.to_string()])?,
                ),
            }
        }
        if everything || tasks.into_iter().any(|task| *task == DumpTask::Accounts) {
            put(&db, HEAD, &Head { database: self.database.clone(), accounts: state.auth.stored() })?;
        }
        db.commit()?;
        self.connection = Some(connection);
        Ok(())
    }
}

fn check(db: &Connection) -> Result<(), Failure> {
    match db.pragma_query_value(None, "quick_check", |row| row.get::<_, String>(0))? {
        verdict if verdict == "ok" => Ok(()),
        fault => Err(fault.into()),
    }
}

fn entry(Version { created, document, details, source_ip }: &Version) -> Entry {
    Entry {
        variant: variant_name(&document.variant),
        created: created.0,
        modified_ms: document.modified_ms,
        source_ip: source_ip.clone(),
        details: details.clone(),
        content: document.content.text().to_owned(),
    }
}

/// SQLite checks its own structure, and not what a row holds.
fn digest(name: &str, json: &str) -> [u8; 16] {
    Md5::of(&format!("{name} {}", Md5::of(json))).0
}

fn put(db: &Connection, name: &str, value: &impl Serialize) -> Result<(), Failure> {
    let json = serde_json::to_string(value)?;
    db.prepare_cached("REPLACE INTO entry_1 VALUES (?, ?, ?)")?.execute(params![
        name,
        digest(name, &json),
        json
    ])?;
    Ok(())
}

fn parse<T: DeserializeOwned>(name: &str, md5: [u8; 16], json: &str) -> Result<T, Failure> {
    if digest(name, json) == md5 { Ok(serde_json::from_str(json)?) } else { Err("a row is damaged".into()) }
}
