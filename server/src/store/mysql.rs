//! MySQL and MariaDB, over one connection that is made anew after any error.

use std::time::Duration;

use mysql::consts::CapabilityFlags;
use mysql::prelude::Queryable;
use mysql::{Conn, DriverError, Opts, OptsBuilder, Value};

use super::StoreError;
use super::sql::{Cell, Database, Intent, Row, Visitor};

const SCHEMA: &str = include_str!("mysql-1.sql");
const FORMAT: usize = 1;
const TABLES: [&str; 7] = ["head", "config", "version", "namespace", "user", "role", "permission"];
/// The server ends a session that is silent for 2 s, which frees the lock of a node that froze while it held it.
/// A wait for that lock has to outlast this, and a read has to outlast that wait.
const SESSION: &str = "SET SESSION wait_timeout = 2, net_read_timeout = 2, net_write_timeout = 2, \
    innodb_lock_wait_timeout = 4, sql_mode = 'STRICT_ALL_TABLES'";
const IO_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Access denied to the database, or to the user, and no such database.
const MISCONFIGURED: [u16; 3] = [1044, 1045, 1049];

pub struct MySql {
    options: Opts,
    connection: Option<Conn>,
}

impl From<mysql::Error> for StoreError {
    fn from(error: mysql::Error) -> Self {
        match error {
            mysql::Error::MySqlError(error) if MISCONFIGURED.contains(&error.code) => {
                Self::Refused(error.message)
            }
            mysql::Error::MySqlError(error) => Self::Failed(error.message),
            // MySQL 8 answers an unknown user with a login method that it picks at random.
            mysql::Error::DriverError(DriverError::UnknownAuthPlugin(method)) => {
                Self::Refused(format!("the user is unknown, or logs in by {method}, which is not supported"))
            }
            mysql::Error::IoError(error) => Self::Failed(error.to_string()),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl MySql {
    /// It connects when it is first used.
    pub fn new(options: Opts) -> Self {
        let options = OptsBuilder::from_opts(options)
            // The driver would switch a loopback address to the server's Unix socket, round any proxy.
            .prefer_socket(false)
            .tcp_connect_timeout(Some(CONNECT_TIMEOUT))
            .read_timeout(Some(IO_TIMEOUT))
            .write_timeout(Some(IO_TIMEOUT))
            .stmt_cache_size(64)
            .additional_capabilities(CapabilityFlags::CLIENT_FOUND_ROWS)
            .init(vec![SESSION, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"]);
        Self { options: options.into(), connection: None }
    }

    fn connect(&self) -> Result<Conn, StoreError> {
        let mut connection = Conn::new(self.options.clone())?;
        let tables: Vec<String> = connection.query("SHOW TABLES")?;
        let has_head = tables.iter().any(|table| table == "head");
        let foreign = || StoreError::Foreign(self.options.get_db_name().unwrap_or("").to_owned());
        match has_head
            .then(|| connection.query_first::<usize, _>("SELECT format FROM head"))
            .transpose()?
            .flatten()
        {
            Some(FORMAT) => {}
            Some(found) => return Err(StoreError::TooNew { found, known: FORMAT }),
            // `head` is made first, so other tables without it are someone else's.
            None if !tables.iter().all(|table| has_head && TABLES.contains(&table.as_str())) => {
                return Err(foreign());
            }
            None => {
                SCHEMA.split_terminator(";\n").try_for_each(|statement| connection.query_drop(statement))?
            }
        }
        Ok(connection)
    }

    fn connection(&mut self) -> Result<&mut Conn, StoreError> {
        self.connection.as_mut().ok_or_else(|| StoreError::Failed("there is no connection".to_owned()))
    }
}

fn values(params: &[Cell]) -> Vec<Value> {
    let value = |cell: &Cell| match *cell {
        Cell::Null => Value::NULL,
        Cell::Int(number) => Value::Int(number),
        Cell::Text(text) => text.into(),
        Cell::Bytes(bytes) => bytes.into(),
    };
    params.iter().map(value).collect()
}

impl Database for MySql {
    fn begin(&mut self, intent: Intent) -> Result<(), StoreError> {
        const START: &str = "START TRANSACTION";
        // An idle connection has been closed by the server. Nothing is written yet, so a new one is safe.
        let alive = self.connection.take().and_then(|mut old| old.query_drop(START).is_ok().then_some(old));
        let connection = match alive {
            Some(connection) => self.connection.insert(connection),
            None => {
                let mut connection = self.connect()?;
                connection.query_drop(START)?;
                self.connection.insert(connection)
            }
        };
        // The snapshot is taken by the first plain read, and so after the lock.
        if intent == Intent::Write {
            // Not `query_drop`, which would swallow a time-out that comes in place of the row.
            connection.query::<i64, _>("SELECT revision FROM head FOR UPDATE")?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), StoreError> {
        Ok(self.connection()?.query_drop("COMMIT")?)
    }

    fn roll_back(&mut self) {
        self.connection = None;
    }

    fn execute(&mut self, sql: &str, params: &[Cell]) -> Result<u64, StoreError> {
        let connection = self.connection()?;
        connection.exec_drop(sql, values(params))?;
        Ok(connection.affected_rows())
    }

    fn insert(&mut self, sql: &str, params: &[Cell]) -> Result<i64, StoreError> {
        self.execute(sql, params)?;
        Ok(self.connection()?.last_insert_id().cast_signed())
    }

    fn visit(&mut self, sql: &str, params: &[Cell], visitor: Visitor) -> Result<(), StoreError> {
        for row in self.connection()?.exec_iter(sql, values(params))? {
            let row = row?.unwrap();
            let cells = row.iter().map(|value| match value {
                Value::Int(number) => Cell::Int(*number),
                Value::UInt(number) => Cell::Int(number.cast_signed()),
                Value::Bytes(bytes) => Cell::Bytes(bytes),
                _ => Cell::Null,
            });
            visitor(Row(&cells.collect::<Vec<_>>()))?;
        }
        Ok(())
    }
}
