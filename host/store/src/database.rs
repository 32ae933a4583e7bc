//! The connections to SQLite or PostgreSQL, and all that differs between the two.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::migrate::{MigrateError, Migration, Migrator};
use sqlx::pool::PoolOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, PgConnection, PgPool, SqlSafeStr, SqlitePool,
};
use url::Url;

use crate::sql::{Db, in_time};
use crate::{Error, PAGE, Result};

/// Writers take turns on PostgreSQL as they do on SQLite. So no two deadlock, and events are
/// numbered in the order in which they commit. The number spells "hostler".
const BEGIN_WRITE: &str = "BEGIN; SELECT pg_advisory_xact_lock(29395938996741490)";
const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
const READERS: u32 = 4;

/// The migrations are in SQLite's words. Text is to sort by its bytes on both.
const IN_POSTGRES: [(&str, &str); 3] =
    [(" INTEGER", " BIGINT"), (" BLOB", " BYTEA"), (" TEXT", " TEXT COLLATE \"C\"")];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    File(PathBuf),
    Postgres(Url),
}

impl From<&PathBuf> for Location {
    fn from(path: &PathBuf) -> Self {
        Self::File(path.clone())
    }
}

/// With no password.
impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(out),
            Self::Postgres(url) => {
                let mut url = url.clone();
                _ = url.set_password(None);
                url.set_query(None);
                url.fmt(out)
            }
        }
    }
}

/// With one connection for writing, writers queue fairly and never spin.
pub enum Database {
    Sqlite {
        writer: SqlitePool,
        readers: SqlitePool,
    },
    /// `aside` is for heartbeats and notices, which must not wait behind anything.
    Postgres {
        writer: PgPool,
        readers: PgPool,
        aside: PgPool,
    },
}

fn pool<D: sqlx::Database>(connections: u32, patience: u64) -> PoolOptions<D> {
    PoolOptions::new()
        .max_connections(connections)
        .test_before_acquire(false)
        .acquire_timeout(Duration::from_secs(patience))
        .acquire_slow_threshold(Duration::from_secs(30))
}

fn migration_error(error: MigrateError) -> Error {
    match error {
        MigrateError::VersionMissing(_) => Error::TooNew,
        MigrateError::Execute(error) => error.into(),
        error => Error::Migration(error),
    }
}

/// The pool's own test of a returned connection has no deadline.
async fn answers(connection: &mut PgConnection) -> sqlx::Result<bool> {
    let answer = tokio::time::timeout(Duration::from_secs(5), connection.ping()).await;
    answer.unwrap_or(Err(sqlx::Error::PoolTimedOut)).map(|()| true)
}

/// After a restart of the server, each idle connection fails once and is dropped.
async fn begin(pool: &PgPool, statement: &'static str) -> Result<Db> {
    for _ in 0..pool.num_idle() {
        match in_time(pool.begin_with(statement)).await {
            Ok(db) => return Ok(Db::Postgres(db)),
            Err(sqlx::Error::PoolTimedOut) => return Err(sqlx::Error::PoolTimedOut.into()),
            Err(error) => tracing::debug!(%error, "trying another connection"),
        }
    }
    Ok(Db::Postgres(in_time(pool.begin_with(statement)).await?))
}

/// That of the last migration.
pub fn version() -> i64 {
    sqlx::migrate!().iter().map(|migration| migration.version).max().unwrap_or_default()
}

/// SQLite reads every page to do this, and with them what is still in the write-ahead log.
pub async fn copy_file(from: &Path, to: &Path) -> Result<()> {
    let mut source = SqliteConnectOptions::new().filename(from).read_only(true).connect().await?;
    sqlx::query("VACUUM INTO $1").bind(to.to_string_lossy()).execute(&mut source).await?;
    Ok(source.close().await?)
}

impl Database {
    /// `session` names this process's connections to PostgreSQL.
    pub async fn open(location: &Location, session: &str, migrate: bool) -> Result<Self> {
        match location {
            Location::File(path) => {
                let options = SqliteConnectOptions::new()
                    .filename(path)
                    .create_if_missing(migrate)
                    .journal_mode(SqliteJournalMode::Wal)
                    .synchronous(SqliteSynchronous::Full)
                    .busy_timeout(Duration::from_secs(30))
                    .pragma("journal_size_limit", (64 << 20).to_string())
                    .row_buffer_size(PAGE);
                let writer = pool(1, 300)
                    .connect_with(options.clone().pragma("cache_size", "-16384"))
                    .await?;
                if migrate {
                    sqlx::migrate!().run(&writer).await.map_err(migration_error)?;
                }
                let readers =
                    pool(READERS, 300).connect_lazy_with(options.pragma("query_only", "on"));
                Ok(Self::Sqlite { writer, readers })
            }
            Location::Postgres(url) => {
                // Every statement is written for an index, and a table can grow a thousandfold
                // before its statistics catch up.
                let options = PgConnectOptions::from_url(url)?.application_name(session).options([
                    ("enable_seqscan", "off"),
                    ("jit", "off"),
                    ("idle_in_transaction_session_timeout", "60s"),
                ]);
                let translate = |one: &Migration| {
                    let text =
                        IN_POSTGRES.iter().fold(one.sql.as_str().to_owned(), |text, (from, to)| {
                            text.replace(from, to)
                        });
                    Migration::new(
                        one.version,
                        one.description.clone(),
                        one.migration_type,
                        AssertSqlSafe(text).into_sql_str(),
                        false,
                    )
                };
                let migrator =
                    Migrator::with_migrations(sqlx::migrate!().iter().map(translate).collect());
                // Not from a pool, which would hide why it cannot connect.
                let mut connection = options.connect().await?;
                if migrate {
                    migrator.run(&mut connection).await.map_err(migration_error)?;
                }
                connection.close().await?;
                let lazy = |connections, patience| {
                    pool(connections, patience)
                        .after_release(|connection, _| Box::pin(answers(connection)))
                        .connect_lazy_with(options.clone())
                };
                Ok(Self::Postgres {
                    writer: lazy(1, 60),
                    readers: lazy(READERS, 10),
                    aside: lazy(3, 3),
                })
            }
        }
    }

    pub async fn read(&self) -> Result<Db> {
        match self {
            Self::Sqlite { readers, .. } => Ok(Db::Sqlite(readers.begin().await?)),
            Self::Postgres { readers, .. } => begin(readers, BEGIN_READ).await,
        }
    }

    pub async fn write(&self) -> Result<Db> {
        match self {
            Self::Sqlite { writer, .. } => {
                Ok(Db::Sqlite(writer.begin_with("BEGIN IMMEDIATE").await?))
            }
            Self::Postgres { writer, .. } => begin(writer, BEGIN_WRITE).await,
        }
    }

    /// None where the database is this host's alone.
    pub fn aside(&self) -> Option<&PgPool> {
        match self {
            Self::Sqlite { .. } => None,
            Self::Postgres { aside, .. } => Some(aside),
        }
    }

    pub async fn begin_aside(&self) -> Result<Db> {
        match self.aside() {
            Some(pool) => begin(pool, "BEGIN; SET LOCAL statement_timeout = '5s'").await,
            None => self.write().await,
        }
    }

    /// Closes it, and leaves an SQLite database as one file.
    pub async fn seal(&self) -> Result<()> {
        if let Self::Sqlite { writer, .. } = self {
            sqlx::query("PRAGMA journal_mode = DELETE").execute(writer).await?;
        }
        self.close().await;
        Ok(())
    }

    pub async fn close(&self) {
        match self {
            Self::Sqlite { writer, readers } => {
                readers.close().await;
                writer.close().await;
            }
            Self::Postgres { writer, readers, aside } => {
                _ = tokio::join!(writer.close(), readers.close(), aside.close())
            }
        }
    }
}
