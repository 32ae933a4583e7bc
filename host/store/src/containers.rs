//! Machines that host containers, and the environments that are derived from them.

use hostler_model::environment::Environment;
use hostler_model::ids::{CONTAINER_TYPE, MachineId};
use hostler_model::ledger::Occupancy;
use hostler_model::machine::Machine;
use hostler_model::volume::Role;

use crate::rows::decode;
use crate::sql::sql;
use crate::{Result, Snapshot, Store, Transaction, write};

/// Every table with rows of one environment, but for the events, which outlive it.
const TABLES: [&str; 9] = [
    "catalogs",
    "specs",
    "machines",
    "launches",
    "strays",
    "volumes",
    "machine_counts",
    "stray_counts",
    "volume_counts",
];

impl Snapshot {
    pub(crate) async fn occupancy(&mut self, host: MachineId) -> Result<Occupancy> {
        let census = self.census(&host.container_environment()).await?;
        let named_volumes = census.volumes(|role, _| role == Role::Named);
        Ok(Occupancy { containers: census.total(), named_volumes })
    }

    /// Each environment of containers, with its host unless that has been removed.
    pub async fn derived_environments(&mut self) -> Result<Vec<(Environment, Option<Machine>)>> {
        let select = "SELECT e.record, m.record FROM environments e LEFT JOIN machines m ON m.id = e.host \
                      WHERE e.host IS NOT NULL";
        let rows: Vec<(String, Option<String>)> = sql(select).rows(&mut self.db).await?;
        let pair = |(environment, host): (String, Option<String>)| {
            Ok((decode(&environment)?, host.as_deref().map(decode).transpose()?))
        };
        rows.into_iter().map(pair).collect()
    }
}

impl Store {
    /// Begins an order in the environment of the host's containers.
    pub async fn order_on(&self, host: &Machine) -> Result<Transaction> {
        let mut order = self.begin(&host.environment).await?;
        order.load_alive(host.id).await?;
        let name = host.id.container_environment();
        write::environment_if_new(&mut order.snapshot.db, &name, CONTAINER_TYPE, Some(host.id))
            .await?;
        order.move_order_to(&name).await?;
        Ok(order)
    }

    /// Forgets all that an environment held, since its host is gone and took everything along.
    pub async fn empty_environment(&self, name: &str) -> Result<()> {
        let mut transaction = self.begin(name).await?;
        for table in TABLES {
            let delete = format!("DELETE FROM {table} WHERE environment = $1");
            sql(delete).bind(name).execute(&mut transaction.snapshot.db).await?;
        }
        transaction.ledger.environment.busy = false;
        transaction.wrote = true;
        transaction.commit().await.map(drop)
    }

    /// The environment must be empty, and have no loop.
    pub async fn delete_environment(&self, name: &str) -> Result<()> {
        let mut writer = self.write().await?;
        for delete in [
            "DELETE FROM provider_state WHERE environment = $1",
            "DELETE FROM environments WHERE name = $1",
        ] {
            sql(delete).bind(name).execute(&mut writer.db).await?;
        }
        self.commit(writer).await
    }
}
