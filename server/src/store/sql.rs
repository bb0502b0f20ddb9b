//! What the store needs of a database. Its statements are written once, in SQL that both understand.

use super::StoreError;

#[derive(Debug, Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Int(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

impl From<i64> for Cell<'_> {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a [u8]> for Cell<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes)
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

macro_rules! cells {
    ($($value:expr),* $(,)?) => { &[$($crate::store::sql::Cell::from($value)),*] };
}
pub(super) use cells;

/// A driver gives text as bytes, or as text.
pub struct Row<'a>(pub &'a [Cell<'a>]);

impl<'a> Row<'a> {
    pub fn is_null(&self, column: usize) -> bool {
        matches!(self.0[column], Cell::Null)
    }

    pub fn int(&self, column: usize) -> Result<i64, StoreError> {
        match self.0[column] {
            Cell::Int(number) => Ok(number),
            _ => Err(StoreError::damaged(format_args!("column {column} is no number"))),
        }
    }

    pub fn bytes(&self, column: usize) -> Result<&'a [u8], StoreError> {
        match self.0[column] {
            Cell::Bytes(bytes) => Ok(bytes),
            Cell::Text(text) => Ok(text.as_bytes()),
            _ => Err(StoreError::damaged(format_args!("column {column} is no text"))),
        }
    }

    pub fn text(&self, column: usize) -> Result<&'a str, StoreError> {
        str::from_utf8(self.bytes(column)?).map_err(StoreError::damaged)
    }

    pub fn optional<T: From<&'a str>>(&self, column: usize) -> Result<Option<T>, StoreError> {
        (!self.is_null(column)).then(|| self.text(column).map(T::from)).transpose()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// One snapshot.
    Read,
    /// With the lock that all writers share, held until the end. So revisions are in commit order.
    Write,
}

pub type Visitor<'a> = &'a mut dyn FnMut(Row) -> Result<(), StoreError>;

pub trait Database: Send {
    fn begin(&mut self, intent: Intent) -> Result<(), StoreError>;
    fn commit(&mut self) -> Result<(), StoreError>;
    fn roll_back(&mut self);
    /// Returns the number of rows that it matched.
    fn execute(&mut self, sql: &str, params: &[Cell]) -> Result<u64, StoreError>;
    /// Returns the new row's id.
    fn insert(&mut self, sql: &str, params: &[Cell]) -> Result<i64, StoreError>;
    fn visit(&mut self, sql: &str, params: &[Cell], visitor: Visitor) -> Result<(), StoreError>;
}

impl dyn Database + '_ {
    pub fn rows<T>(
        &mut self,
        sql: &str,
        params: &[Cell],
        mut read: impl FnMut(Row) -> Result<T, StoreError>,
    ) -> Result<Vec<T>, StoreError> {
        let mut rows = Vec::new();
        self.visit(sql, params, &mut |row| read(row).map(|value| rows.push(value)))?;
        Ok(rows)
    }

    pub fn exists(&mut self, sql: &str, params: &[Cell]) -> Result<bool, StoreError> {
        Ok(!self.rows(sql, params, |_| Ok(()))?.is_empty())
    }
}
