//! Hostler's database: what is wanted, and what was seen.
//!
//! Reads go through a [`Snapshot`]. Writes go through a [`Transaction`], which belongs to one
//! environment and is durable once it commits.

mod containers;
mod orders;
mod pools;
mod provider_state;
mod rows;
mod snapshot;
mod transaction;
mod volumes;
mod write;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hostler_model::Invalid;
use hostler_model::environment::{Environment, Health};
use hostler_model::state::State;
use sqlx::migrate::MigrateError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Pool, Sqlite};
use tokio::sync::{Notify, watch};

pub use orders::{Addition, PortScope};
pub use pools::mark_for_removal;
pub use snapshot::{MachineFilter, Snapshot};
pub use transaction::Transaction;

type Db = Sqlite;

/// How many records to hold in memory at once, where a job may have any number.
pub const PAGE: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An order that the rules do not allow. Nothing was changed.
    #[error(transparent)]
    Refused(#[from] Invalid),
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("the database is from a newer release of Hostler; upgrade, or restore a backup")]
    TooNew,
    #[error("the database cannot be brought up to date: {0}")]
    Migration(MigrateError),
    #[error("the database holds a record that cannot be read: {0}")]
    Damaged(String),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    /// SQLite takes one writer at a time. With one connection they queue fairly, and never spin.
    writer: Pool<Db>,
    readers: Pool<Db>,
    commits: watch::Sender<()>,
    orders: Mutex<HashMap<String, Arc<Notify>>>,
}

impl Store {
    pub async fn open(path: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .pragma("journal_size_limit", (64 << 20).to_string())
            .row_buffer_size(PAGE);
        let pool = |connections| {
            SqlitePoolOptions::new()
                .max_connections(connections)
                .test_before_acquire(false)
                .acquire_timeout(Duration::from_secs(300))
                .acquire_slow_threshold(Duration::from_secs(30))
        };
        let writer = pool(1).connect_with(options.clone().pragma("cache_size", "-16384")).await?;
        sqlx::migrate!().run(&writer).await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => Error::TooNew,
            error => Error::Migration(error),
        })?;
        let readers = pool(4).connect_lazy_with(options.pragma("query_only", "on"));
        let (commits, orders) = Default::default();
        Ok(Self(Arc::new(Shared { writer, readers, commits, orders })))
    }

    pub async fn close(&self) {
        self.0.readers.close().await;
        self.0.writer.close().await;
    }

    pub async fn read(&self) -> Result<Snapshot> {
        Ok(Snapshot { db: self.0.readers.begin().await? })
    }

    async fn write(&self) -> Result<Snapshot> {
        Ok(Snapshot { db: self.0.writer.begin_with("BEGIN IMMEDIATE").await? })
    }

    pub async fn begin(&self, environment: &str) -> Result<Transaction> {
        Transaction::begin(self.clone(), self.write().await?, environment).await
    }

    /// Makes the environment's record at first sight, and marks it as not yet in contact.
    pub async fn admit(&self, name: &str, provider: &str) -> Result<Environment> {
        let mut writer = self.write().await?;
        write::environment_if_new(&mut writer.db, name, provider, None).await?;
        let mut transaction = Transaction::begin(self.clone(), writer, name).await?;
        let environment = &mut transaction.ledger.environment;
        if environment.provider != provider {
            (environment.provider, environment.identity) = (provider.into(), None);
        }
        (environment.health, environment.busy) = (Health::Connecting(None), true);
        transaction.commit().await
    }

    /// Changes after every commit.
    pub fn commits(&self) -> watch::Receiver<()> {
        self.0.commits.subscribe()
    }

    /// Notified after every order for the environment.
    pub fn orders(&self, environment: &str) -> Arc<Notify> {
        let mut orders = self.0.orders.lock().unwrap_or_else(PoisonError::into_inner);
        orders.entry(environment.into()).or_default().clone()
    }

    pub fn provider_state(&self, environment: &str) -> Arc<dyn State> {
        Arc::new(provider_state::ProviderState::new(self.clone(), environment))
    }
}
