//! Hostler's database: what is wanted, and what was seen.
//!
//! Reads go through a [`Snapshot`]. Writes go through a [`Transaction`], which belongs to one
//! environment and is durable once it commits.

mod backup;
mod containers;
mod database;
pub mod history;
mod leases;
mod notices;
mod orders;
mod pools;
mod provider_state;
mod retention;
mod rows;
mod snapshot;
mod sql;
pub mod tokens;
mod transaction;
mod volumes;
mod write;

use std::cmp::Ordering;
use std::sync::Arc;

use hostler_model::Invalid;
use hostler_model::environment::{Environment, Health};
use hostler_model::state::State;
use sqlx::migrate::MigrateError;
use tokio::sync::{Notify, watch};

pub use backup::Backup;
pub use database::Location;
pub use leases::Lease;
pub use orders::{Addition, PortScope};
pub use pools::mark_for_removal;
pub use snapshot::{MachineFilter, Snapshot};
pub use transaction::Transaction;

use database::Database;
use notices::Notices;

/// How many records to hold in memory at once, where a job may have any number.
pub const PAGE: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An order that the rules do not allow. Nothing was changed.
    #[error(transparent)]
    Refused(#[from] Invalid),
    #[error("another host has taken the environment over, or it was restored")]
    Fenced,
    #[error("the database failed: {0}")]
    Database(String),
    #[error(
        "the database is from a newer release of Hostler; upgrade, or restore a backup into an empty one"
    )]
    TooNew,
    #[error("the database cannot be brought up to date: {0}")]
    Migration(MigrateError),
    #[error("the database holds a record that cannot be read: {0}")]
    Damaged(String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(match error {
            sqlx::Error::Database(error) => error.message().into(),
            sqlx::Error::PoolTimedOut => "it cannot be reached, or is too busy".into(),
            error => error.to_string(),
        })
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    /// The name of the token on whose behalf it writes.
    token: Option<Arc<str>>,
    /// Set for an environment's loop, which may write only while the environment has this epoch.
    epoch: Option<i64>,
}

struct Shared {
    /// Tells this process from every other that uses the database, now or ever.
    badge: String,
    database: Database,
    notices: Arc<Notices>,
}

impl Store {
    /// Creates the tables, or brings them up to date.
    pub async fn open(location: impl Into<Location>) -> Result<Self> {
        Self::connect(&location.into(), true).await
    }

    /// For a database that a server of this release may be running on.
    pub async fn open_as_it_is(location: &Location) -> Result<Self> {
        let store = Self::connect(location, false).await?;
        let select = sql::sql("SELECT max(version) FROM _sqlx_migrations");
        match select.value::<i64>(&mut store.read().await?.db).await?.cmp(&database::version()) {
            Ordering::Equal => Ok(store),
            Ordering::Greater => Err(Error::TooNew),
            Ordering::Less => Err(hostler_model::invalid!(
                "the database is from an earlier release; use that one"
            )
            .into()),
        }
    }

    async fn connect(location: &Location, migrate: bool) -> Result<Self> {
        let badge = uuid::Uuid::new_v4().simple().to_string()[..8].to_owned();
        let database = Database::open(location, &format!("hostler {badge}"), migrate).await?;
        let notices = Arc::new(Notices::new(&badge));
        if let Some(pool) = database.aside() {
            tokio::spawn(notices.clone().listen(pool.clone()));
        }
        Ok(Self { shared: Arc::new(Shared { badge, database, notices }), token: None, epoch: None })
    }

    pub async fn close(&self) {
        self.shared.database.close().await;
    }

    pub fn badge(&self) -> &str {
        &self.shared.badge
    }

    /// Other hosts may be using it too.
    pub fn is_shared(&self) -> bool {
        self.shared.database.aside().is_some()
    }

    /// The same store, whose events name this token.
    #[must_use]
    pub fn acting_for(&self, token: &str) -> Self {
        Self { token: Some(token.into()), ..self.clone() }
    }

    pub async fn read(&self) -> Result<Snapshot> {
        Ok(Snapshot { db: self.shared.database.read().await?, roster: None })
    }

    async fn write(&self) -> Result<Snapshot> {
        Ok(Snapshot { db: self.shared.database.write().await?, roster: None })
    }

    /// Fails if this is a loop's store, and the environment is no longer that loop's.
    pub fn check_fence(&self, environment: &Environment) -> Result<()> {
        self.epoch.is_none_or(|epoch| epoch == environment.epoch).then_some(()).ok_or(Error::Fenced)
    }

    /// Ends a write that belongs to no environment, and wakes whatever waits for a commit.
    async fn commit(&self, writer: Snapshot) -> Result<()> {
        self.shared.notices.commit(writer.db, &Default::default()).await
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
        if self.is_shared() {
            // Its loop may be on another server, which then has to get in touch again.
            transaction.ledger.take_order();
            transaction.ledger.environment.checked = transaction.ledger.environment.revision;
        }
        transaction.commit().await
    }

    /// Changes after every commit.
    pub fn commits(&self) -> watch::Receiver<()> {
        self.shared.notices.commits.subscribe()
    }

    /// Notified after every order for the environment.
    pub fn orders(&self, environment: &str) -> Arc<Notify> {
        self.shared.notices.orders(environment)
    }

    pub fn provider_state(&self, environment: &str) -> Arc<dyn State> {
        Arc::new(provider_state::ProviderState::new(self.clone(), environment))
    }
}
