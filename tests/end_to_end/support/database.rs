//! Fresh databases for tests. The server crate's tests use this file too.

use std::io::Write;

use mysql::prelude::Queryable;
use tempfile::TempDir;

/// A MySQL or MariaDB server on which tests may create databases, as `mysql://USER@HOST:PORT`.
const VARIABLE: &str = "CONFSTORM_TEST_MYSQL";

/// It is removed when it is dropped.
pub struct Database {
    pub url: String,
    _directory: Option<TempDir>,
}

impl Database {
    pub fn sqlite() -> Self {
        let directory = TempDir::new().unwrap();
        Self {
            url: format!("sqlite://{}/shared.db", directory.path().display()),
            _directory: Some(directory),
        }
    }

    pub fn mysql() -> Option<Self> {
        let Ok(server) = std::env::var(VARIABLE) else {
            // Not `eprintln`, which the test runner hides.
            let test = std::thread::current().name().unwrap_or("").to_owned();
            let _ = writeln!(std::io::stderr(), "LEFT OUT on MySQL, because {VARIABLE} is not set: {test}");
            return None;
        };
        let name = format!("confstorm_test_{:016x}", rand::random::<u64>());
        mysql::Conn::new(server.as_str()).unwrap().query_drop(format!("CREATE DATABASE {name}")).unwrap();
        Some(Self { url: format!("{server}/{name}"), _directory: None })
    }

    pub fn both() -> impl Iterator<Item = Self> {
        [Self::sqlite()].into_iter().chain(Self::mysql())
    }

    /// Runs statements behind the server's back.
    pub fn execute(&self, sql: &str) {
        match self.url.strip_prefix("sqlite://") {
            Some(path) => rusqlite::Connection::open(path).unwrap().execute_batch(sql).unwrap(),
            None => mysql::Conn::new(self.url.as_str()).unwrap().query_drop(sql).unwrap(),
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some((_, name)) = self.url.rsplit_once('/').filter(|_| self.url.starts_with("mysql")) {
            let _ = mysql::Conn::new(self.url.as_str())
                .and_then(|mut db| db.query_drop(format!("DROP DATABASE {name}")));
        }
    }
}
