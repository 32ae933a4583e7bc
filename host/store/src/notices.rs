//! Wakes whatever waits for a commit, on this host and on those that share its database.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sqlx::PgPool;
use sqlx::postgres::PgListener;
use tokio::sync::{Notify, watch};

use crate::Result;
use crate::sql::{Db, in_time, sql};

const CHANNEL: &str = "hostler";

pub struct Notices {
    /// This host's, so that it does not hear itself twice.
    badge: String,
    pub commits: watch::Sender<()>,
    orders: Mutex<HashMap<String, Arc<Notify>>>,
}

impl Notices {
    pub fn new(badge: &str) -> Self {
        Self { badge: badge.into(), commits: watch::Sender::default(), orders: Mutex::default() }
    }

    fn all_orders(&self) -> MutexGuard<'_, HashMap<String, Arc<Notify>>> {
        self.orders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn orders(&self, environment: &str) -> Arc<Notify> {
        self.all_orders().entry(environment.into()).or_default().clone()
    }

    /// Commits a change, and makes it known. `ordered` are the environments that have new orders.
    pub async fn commit(&self, mut db: Db, ordered: &BTreeSet<String>) -> Result<()> {
        if matches!(db, Db::Postgres(_)) {
            for name in ordered.iter().map(String::as_str).chain(ordered.is_empty().then_some("")) {
                let notice = format!("{} {name}", self.badge);
                sql("SELECT pg_notify($1, $2)").bind(CHANNEL).bind(notice).execute(&mut db).await?;
            }
        }
        db.commit().await?;
        self.commits.send_replace(());
        ordered.iter().for_each(|name| self.orders(name).notify_one());
        Ok(())
    }

    /// Runs until the pool is closed.
    pub async fn listen(self: Arc<Self>, pool: PgPool) {
        while !pool.is_closed() {
            if let Err(error) = self.listen_once(&pool).await {
                tracing::debug!(%error, "not listening to other hosts");
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }

    async fn listen_once(&self, pool: &PgPool) -> sqlx::Result<()> {
        let mut listener = PgListener::connect_with(pool).await?;
        listener.eager_reconnect(false);
        listener.listen(CHANNEL).await?;
        // Anything may have been missed in the meantime. A long silence starts this anew, too.
        self.commits.send_replace(());
        self.all_orders().values().for_each(|orders| orders.notify_one());
        while let Some(notice) = in_time(listener.try_recv()).await? {
            if let Some((_, name)) =
                notice.payload().split_once(' ').filter(|(badge, _)| *badge != self.badge)
            {
                self.commits.send_replace(());
                self.all_orders().get(name).into_iter().for_each(|orders| orders.notify_one());
            }
        }
        Ok(())
    }
}
