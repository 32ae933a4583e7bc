//! Which server may run each environment.
//!
//! A lease holds for as long as its server's row exists. A heartbeat that finds the row has
//! therefore lost nothing, and one that does not has lost everything. The fence is the
//! environment's epoch, which each write of its loop checks.

use std::sync::Arc;
use std::time::Duration;

use hostler_model::servers::{Roster, Server};

use crate::rows::encode;
use crate::sql::{Db, sql};
use crate::{Result, Snapshot, Store};

/// By the database's clock, which is the only one that servers share.
const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::BIGINT";

/// The right to run one environment.
pub struct Lease {
    /// Writes through this fail once the lease has passed on.
    pub store: Store,
    pub mark: String,
    /// How long calls that an earlier holder made may still go on.
    pub calm_in: Duration,
}

impl Snapshot {
    pub async fn roster(&mut self) -> Result<Arc<Roster>> {
        if let Some(roster) = &self.roster {
            return Ok(roster.clone());
        }
        let roster = Arc::new(roster(&mut self.db).await?);
        Ok(self.roster.insert(roster).clone())
    }

    /// The environments whose loops have work in hand.
    pub async fn busy_environments(&mut self) -> Result<Vec<String>> {
        let mut busy: Vec<String> = sql("SELECT DISTINCT environment FROM launches WHERE open")
            .column(&mut self.db)
            .await?;
        busy.extend(
            self.environments().await?.into_iter().filter(|one| one.busy).map(|one| one.name),
        );
        Ok(busy)
    }
}

async fn roster(db: &mut Db) -> Result<Roster> {
    if matches!(db, Db::Sqlite(_)) {
        return Ok(Roster::default());
    }
    let servers = sql("SELECT record FROM servers ORDER BY badge").records(db).await?;
    let select =
        "SELECT environment, server FROM leases WHERE server IN (SELECT badge FROM servers)";
    Ok(Roster { servers, leases: sql(select).rows(db).await?.into_iter().collect() })
}

impl Store {
    /// Keeps this server's leases for `lasts`. False if it had been given up for dead, or is new:
    /// it must then end its loops, and [`Self::join`].
    pub async fn beat(&self, server: &Server, lasts: Duration) -> Result<bool> {
        let mut db = self.shared.database.begin_aside().await?;
        let update =
            sql(format!("UPDATE servers SET expires = {NOW} + $1, record = $2 WHERE badge = $3"));
        let found = update
            .bind(lasts.as_millis() as i64)
            .bind(encode(server)?)
            .bind(self.badge())
            .execute(&mut db)
            .await?;
        db.commit().await.map(|()| found > 0)
    }

    /// Enters this server, with no lease.
    pub async fn join(&self, server: &Server, lasts: Duration) -> Result<()> {
        let mut db = self.shared.database.begin_aside().await?;
        let disown =
            format!("UPDATE leases SET server = NULL, calm = {NOW} + call_limit WHERE server = $1");
        sql(disown).bind(self.badge()).execute(&mut db).await?;
        let insert =
            sql(format!("INSERT INTO servers VALUES ($1, {NOW} + $2, $3) ON CONFLICT DO NOTHING"));
        insert
            .bind(self.badge())
            .bind(lasts.as_millis() as i64)
            .bind(encode(server)?)
            .execute(&mut db)
            .await?;
        db.commit().await
    }

    /// A read that waits behind no other.
    pub async fn read_aside(&self) -> Result<Snapshot> {
        Ok(Snapshot { db: self.shared.database.begin_aside().await?, roster: None })
    }

    pub async fn leave(&self) -> Result<()> {
        let mut db = self.shared.database.begin_aside().await?;
        sql("DELETE FROM servers WHERE badge = $1").bind(self.badge()).execute(&mut db).await?;
        db.commit().await
    }

    /// Strikes out the servers whose time is up, and gives them. One that froze in the middle of a
    /// write would hold up everyone's, so its connections are ended first.
    pub async fn bury_the_dead(&self) -> Result<Vec<Server>> {
        let mut db = self.shared.database.begin_aside().await?;
        let end = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user \
             AND application_name IN (SELECT 'hostler ' || badge FROM servers WHERE expires < {NOW})"
        );
        sql(end).execute(&mut db).await?;
        let dead = sql(format!("DELETE FROM servers WHERE expires < {NOW} RETURNING record"))
            .records(&mut db)
            .await?;
        db.commit().await.map(|()| dead)
    }

    /// None while another server holds it. `call_limit` is how long this one's calls may take.
    pub async fn lease(&self, environment: &str, call_limit: Duration) -> Result<Option<Lease>> {
        let mut transaction = self.begin(environment).await?;
        let mut calm_in = 0_i64;
        if self.is_shared() {
            let take = format!(
                "INSERT INTO leases AS old VALUES ($1, $2, $3, 0) ON CONFLICT (environment) DO UPDATE \
                 SET server = $2, call_limit = $3, \
                     calm = CASE WHEN old.server IS NULL THEN old.calm ELSE {NOW} + old.call_limit END \
                 WHERE old.server IS NULL OR old.server = $2 OR old.server NOT IN (SELECT badge FROM servers) \
                 RETURNING calm - {NOW}"
            );
            let take =
                sql(take).bind(environment).bind(self.badge()).bind(call_limit.as_millis() as i64);
            let Some(left) = take.column(&mut transaction.snapshot.db).await?.pop() else {
                return Ok(None);
            };
            calm_in = left;
        }
        transaction.ledger.environment.epoch += 1;
        let taken = transaction.commit().await?;
        Ok(Some(Lease {
            store: Self { epoch: Some(taken.epoch), ..self.clone() },
            mark: taken.mark,
            calm_in: Duration::from_millis(calm_in.max(0) as u64),
        }))
    }

    /// Its loop must have ended. `calm` says that it left no call that creates unanswered.
    pub async fn give_back(&self, environment: &str, calm: bool) -> Result<()> {
        let mut db = self.shared.database.begin_aside().await?;
        let update = format!(
            "UPDATE leases SET server = NULL, calm = CASE WHEN $1 THEN calm ELSE {NOW} + call_limit END \
             WHERE environment = $2 AND server = $3"
        );
        sql(update).bind(calm).bind(environment).bind(self.badge()).execute(&mut db).await?;
        db.commit().await
    }
}
