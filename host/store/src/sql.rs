//! One way to write a statement, for both SQLite and PostgreSQL.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::Duration;

use serde::de::DeserializeOwned;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, FromRow, Postgres, Sqlite};
use tokio::time::timeout;

use crate::Result;
use crate::rows::decode;

/// Rows in one statement, well within any database's limit on parameters.
pub const CHUNK: usize = 250;
/// For one exchange with PostgreSQL, the wait for the turn to write included.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// An open transaction. Dropped, it rolls back.
pub enum Db {
    Sqlite(sqlx::Transaction<'static, Sqlite>),
    Postgres(sqlx::Transaction<'static, Postgres>),
}

impl Db {
    pub async fn commit(self) -> Result<()> {
        Ok(match self {
            Self::Sqlite(db) => db.commit().await,
            Self::Postgres(db) => in_time(db.commit()).await,
        }?)
    }
}

/// A connection whose other end has vanished would otherwise hang for a quarter of an hour.
pub async fn in_time<T>(exchange: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    timeout(PATIENCE, exchange).await.unwrap_or(Err(sqlx::Error::PoolTimedOut))
}

/// A null keeps its type, since PostgreSQL needs it.
#[derive(Clone, Debug)]
pub enum Value {
    Number(Option<i64>),
    Truth(Option<bool>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

macro_rules! values {
    ($($variant:ident: $($type:ty),+;)*) => {$($(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }

        impl From<Option<$type>> for Value {
            fn from(value: Option<$type>) -> Self {
                Self::$variant(value.map(Into::into))
            }
        }
    )+)*};
}

values! {
    Number: i64;
    Truth: bool;
    Text: String, &String, &str;
    Bytes: Vec<u8>, &[u8];
}

/// A tuple that either database can give.
pub trait Row: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin {}

impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin> Row for T {}

/// Either a fixed text with `$1`, `$2`, … and [`Sql::bind`], or one that is built with
/// [`Sql::push_bind`]. Only names from the source are ever put in the text.
#[must_use]
pub struct Sql {
    text: Cow<'static, str>,
    values: Vec<Value>,
}

pub fn sql(text: impl Into<Cow<'static, str>>) -> Sql {
    Sql { text: text.into(), values: Vec::new() }
}

/// Runs a query of sqlx's on whichever database it is.
macro_rules! run {
    ($sql:ident, $db:ident, $make:path, |$query:ident, $connection:ident| $run:expr) => {
        match $db {
            Db::Sqlite(db) => run!(@ $make(AssertSqlSafe($sql.text)), $sql.values, db, $query, $connection, $run),
            Db::Postgres(db) => in_time(async { Ok(run!(@ $make(AssertSqlSafe(numbered($sql.text))), $sql.values, db, $query, $connection, $run)) }).await?,
        }
    };
    (@ $made:expr, $values:expr, $db:ident, $query:ident, $connection:ident, $run:expr) => {{
        let $query = $values.into_iter().fold($made, |query, value| match value {
            Value::Number(value) => query.bind(value),
            Value::Truth(value) => query.bind(value),
            // PostgreSQL's text cannot hold a NUL, and no name has one.
            Value::Text(Some(text)) if text.contains('\0') => query.bind(text.replace('\0', "\u{fffd}")),
            Value::Text(value) => query.bind(value),
            Value::Bytes(value) => query.bind(value),
        });
        let $connection = &mut **$db;
        $run
    }};
}

/// A built statement has `?`, since SQLite takes quadratic time over numbered parameters.
fn numbered(text: Cow<'static, str>) -> Cow<'static, str> {
    let Some((first, rest)) = text.split_once('?') else { return text };
    let mut numbered = String::from(first);
    for (number, part) in (1..).zip(rest.split('?')) {
        _ = write!(numbered, "${number}{part}");
    }
    numbered.into()
}

impl Sql {
    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    pub fn push(&mut self, text: impl AsRef<str>) -> &mut Self {
        self.text.to_mut().push_str(text.as_ref());
        self
    }

    pub fn push_bind(&mut self, value: impl Into<Value>) -> &mut Self {
        self.values.push(value.into());
        self.push("?")
    }

    /// Appends `(?, ?, …)`. There must be at least one.
    pub fn push_list(&mut self, values: impl IntoIterator<Item = impl Into<Value>>) -> &mut Self {
        for (place, value) in values.into_iter().enumerate() {
            self.push(if place == 0 { "(" } else { ", " }).push_bind(value);
        }
        self.push(")")
    }

    /// Appends `VALUES` and the rows.
    pub fn push_rows(
        &mut self,
        rows: impl IntoIterator<Item = impl IntoIterator<Item = Value>>,
    ) -> &mut Self {
        for (place, row) in rows.into_iter().enumerate() {
            self.push(if place == 0 { " VALUES " } else { ", " }).push_list(row);
        }
        self
    }

    /// Gives the number of rows that it changed.
    pub async fn execute(self, db: &mut Db) -> Result<u64> {
        Ok(run!(self, db, sqlx::query, |query, db| query.execute(db).await?.rows_affected()))
    }

    pub async fn rows<T: Row>(self, db: &mut Db) -> Result<Vec<T>> {
        Ok(run!(self, db, sqlx::query_as, |query, db| query.fetch_all(db).await?))
    }

    /// The first column of every row.
    pub async fn column<T>(self, db: &mut Db) -> Result<Vec<T>>
    where
        (T,): Row,
    {
        Ok(self.rows(db).await?.into_iter().map(|(value,)| value).collect())
    }

    /// The first column of the one row that there must be.
    pub async fn value<T>(self, db: &mut Db) -> Result<T>
    where
        (T,): Row,
    {
        Ok(self.column(db).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    /// The records in the first column.
    pub async fn records<T: DeserializeOwned>(self, db: &mut Db) -> Result<Vec<T>> {
        self.column::<String>(db).await?.iter().map(|record| decode(record)).collect()
    }

    /// Rows of any shape. `like` has a value of each column's type.
    pub async fn table(self, db: &mut Db, like: &[Value]) -> Result<Vec<Vec<Value>>> {
        use sqlx::Row;
        let rows = run!(self, db, sqlx::query, |query, db| {
            let rows = query.fetch_all(db).await?.into_iter().map(|row| {
                let cells = like.iter().enumerate().map(|(column, like)| match like {
                    Value::Number(_) => row.try_get(column).map(Value::Number),
                    Value::Truth(_) => row.try_get(column).map(Value::Truth),
                    Value::Text(_) => row.try_get(column).map(Value::Text),
                    Value::Bytes(_) => row.try_get(column).map(Value::Bytes),
                });
                cells.collect()
            });
            rows.collect::<sqlx::Result<_>>()
        });
        Ok(rows?)
    }
}
