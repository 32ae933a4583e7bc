//! Pools: reading them, and the orders that change them.

use std::collections::BTreeMap;

use hostler_model::event::EventKind;
use hostler_model::ids::{MachineId, MachineIds};
use hostler_model::machine::{Machine, Membership};
use hostler_model::pool::{Declared, Pool, PoolState};
use hostler_model::ports::Ports;
use hostler_model::{Invalid, invalid};

use crate::rows::{decode, encode};
use crate::sql::sql;
use crate::{PAGE, Result, Snapshot, Store, Transaction, write};

impl Snapshot {
    pub async fn pool(&mut self, name: &str) -> Result<Option<Pool>> {
        Ok(self.all(sql("SELECT record FROM pools WHERE name = $1").bind(name)).await?.pop())
    }

    pub async fn known_pool(&mut self, name: &str) -> Result<Pool> {
        Ok(self.pool(name).await?.ok_or_else(|| invalid!("no pool `{name}`"))?)
    }

    /// By the pool's name.
    pub async fn pool_environments(&mut self) -> Result<BTreeMap<String, String>> {
        let select = sql("SELECT name, environment FROM pool_flags");
        Ok(select.rows(&mut self.db).await?.into_iter().collect())
    }

    pub async fn pools(&mut self, environment: Option<&str>) -> Result<Vec<Pool>> {
        let select = "SELECT record FROM pools WHERE $1 IS NULL OR environment = $1 ORDER BY name";
        self.all(sql(select).bind(environment)).await
    }

    /// By the pool's name.
    pub async fn pool_ports(&mut self, environment: &str) -> Result<BTreeMap<String, Ports>> {
        let select =
            sql("SELECT name, ports FROM pool_flags WHERE environment = $1").bind(environment);
        let rows: Vec<(String, String)> = select.rows(&mut self.db).await?;
        rows.into_iter().map(|(name, ports)| Ok((name, decode(&ports)?))).collect()
    }

    /// The pools that have changed since they were looked at, and if asked those that are not steady.
    pub async fn pools_to_tend(
        &mut self,
        environment: &str,
        unsteady_too: bool,
    ) -> Result<Vec<String>> {
        let select = "SELECT name FROM pool_flags WHERE environment = $1 AND (changed OR unsteady) AND (changed OR $2)";
        sql(select).bind(environment).bind(unsteady_too).column(&mut self.db).await
    }

    /// Each pool that is not steady, or has changed since it was looked at, and whether it has.
    pub async fn restless_pools(&mut self, environment: &str) -> Result<Vec<(Pool, bool)>> {
        let select = "SELECT p.record, f.changed FROM pool_flags f JOIN pools p ON p.name = f.name \
                      WHERE f.environment = $1 AND (changed OR unsteady)";
        let rows: Vec<(String, bool)> = sql(select).bind(environment).rows(&mut self.db).await?;
        rows.into_iter().map(|(record, changed)| Ok((decode(&record)?, changed))).collect()
    }
}

impl Transaction {
    /// `changed` has the provisioner look at it.
    pub async fn save_pool(&mut self, pool: &Pool, changed: bool) -> Result<()> {
        let upsert = "INSERT INTO pools VALUES ($1, $2, $3) ON CONFLICT (name) \
                      DO UPDATE SET record = excluded.record WHERE pools.record <> excluded.record";
        sql(upsert)
            .bind(&pool.name)
            .bind(&pool.environment)
            .bind(encode(pool)?)
            .execute(&mut self.snapshot.db)
            .await?;
        let upsert = "INSERT INTO pool_flags VALUES ($1, $2, $3, $4, $5) ON CONFLICT (name) DO UPDATE \
                      SET ports = excluded.ports, changed = excluded.changed, unsteady = excluded.unsteady";
        let upsert =
            sql(upsert).bind(&pool.name).bind(&pool.environment).bind(encode(&pool.ports)?);
        upsert
            .bind(changed)
            .bind(pool.state != PoolState::Steady)
            .execute(&mut self.snapshot.db)
            .await?;
        self.wrote = true;
        Ok(())
    }

    pub async fn delete_pool(&mut self, name: &str) -> Result<()> {
        for delete in
            ["DELETE FROM pools WHERE name = $1", "DELETE FROM pool_flags WHERE name = $1"]
        {
            sql(delete).bind(name).execute(&mut self.snapshot.db).await?;
        }
        self.ledger.notes.add(EventKind::Pool, format!("{name}: removed"), []);
        self.ledger.environment.busy = true;
        Ok(())
    }

    pub async fn add_members(&mut self, pool: &Pool, count: u64) -> Result<MachineIds> {
        let member = Some(Membership { pool: pool.name.clone(), template: pool.template.clone() });
        self.add_machines(
            &pool.spec,
            count,
            &format!("for pool {}", pool.name),
            |machine: &mut Machine| machine.member = member,
        )
        .await
    }

    /// Removes machines that no person named, each for its reason.
    pub async fn dismiss(&mut self, machines: &[(MachineId, &str)]) -> Result<()> {
        for machines in machines.chunks(PAGE) {
            self.load_machines(&machines.iter().map(|(id, _)| *id).collect::<Vec<_>>()).await?;
            machines.iter().try_for_each(|(id, why)| self.ledger.dismiss(*id, why))?;
            self.flush().await?;
        }
        Ok(())
    }

    /// Changes a pool of this environment, and notes the words that `change` gives.
    pub async fn change_pool(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Pool) -> std::result::Result<String, Invalid>,
    ) -> Result<Pool> {
        let mut pool = self.read().known_pool(name).await?;
        let words = change(&mut pool)?;
        self.ledger.notes.add(EventKind::Pool, format!("{name}: {words}"), []);
        self.save_pool(&pool, true).await.map(|()| pool)
    }

    /// Has every member replaced or, where a roll is paused, has that go on.
    pub async fn roll_pool(&mut self, name: &str) -> Result<Pool> {
        let next = MachineId(write::allot(&mut self.snapshot.db, "machines", 0).await?);
        // This ends the backoff, too.
        self.ledger.environment.retried = self.ledger.environment.revision;
        let pool = self.change_pool(name, |pool| {
            if pool.state == PoolState::Paused && pool.outdated {
                pool.paused = None;
                return Ok("its roll goes on".into());
            }
            pool.rolled_before = next;
            Ok("rolling, as asked".into())
        });
        let pool = pool.await?;
        let refused = crate::MachineFilter {
            pool: Some(name),
            phases: &[hostler_model::machine::Phase::Refused],
            ..Default::default()
        };
        loop {
            let ids = self.load_page(refused.clone()).await?;
            if ids.is_empty() {
                return Ok(pool);
            }
            ids.into_iter().try_for_each(|id| self.ledger.retry(id))?;
            self.flush().await?;
        }
    }
}

pub fn mark_for_removal(pool: &mut Pool) -> std::result::Result<String, Invalid> {
    (pool.removing, pool.count) = (true, 0);
    Ok("removing".into())
}

impl Store {
    /// Declares some pools and removes others, in whatever environments, all or nothing.
    pub async fn apply(&self, declared: &[&Declared], removed: &[&Pool]) -> Result<()> {
        let mut environments = declared
            .iter()
            .map(|one| &one.environment)
            .chain(removed.iter().map(|one| &one.environment));
        let Some(first) = environments.next() else { return Ok(()) };
        let mut order = self.order(first).await?;
        for declared in declared {
            order.move_order_to(&declared.environment).await?;
            order.ledger.check_not_destroying()?;
            let present = order.read().pool(&declared.name).await?;
            let pool = Pool::declare(declared, present.as_ref())?;
            let words = present.map_or("created".into(), |present| {
                format!("changed {}", pool.changes_from(&present).join(", "))
            });
            order.ledger.notes.add(EventKind::Pool, format!("{}: {words}", pool.name), []);
            order.save_pool(&pool, true).await?;
        }
        for pool in removed {
            order.move_order_to(&pool.environment).await?;
            order.change_pool(&pool.name, mark_for_removal).await?;
        }
        order.commit().await.map(drop)
    }
}
