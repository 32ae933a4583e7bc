//! Volumes: reading them, and the orders that change them.

use std::collections::BTreeSet;

use hostler_model::ids::MachineId;
use hostler_model::invalid;
use hostler_model::volume::{Role, Stage, Volume};

use crate::snapshot::among;
use crate::sql::sql;
use crate::{PAGE, Result, Snapshot, Transaction};

impl Snapshot {
    pub(crate) async fn volumes_named(&mut self, names: &[&str]) -> Result<Vec<Volume>> {
        self.keyed("volumes", None, "name", names).await
    }

    pub async fn volume(&mut self, name: &str) -> Result<Option<Volume>> {
        Ok(self.volumes_named(&[name]).await?.pop())
    }

    pub(crate) async fn volumes_waiting_on(&mut self, nonces: &[&str]) -> Result<Vec<Volume>> {
        self.keyed("volumes", None, "launch", nonces).await
    }

    /// In order of name.
    pub async fn volumes(
        &mut self,
        environment: Option<&str>,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Volume>> {
        self.volumes_among(environment.map(|name| [name.into()].into()).as_ref(), after, limit)
            .await
    }

    pub async fn volumes_among(
        &mut self,
        environments: Option<&BTreeSet<String>>,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Volume>> {
        let mut select = sql("SELECT record FROM volumes WHERE name > ");
        among(select.push_bind(after), environments);
        select.push(" ORDER BY name LIMIT ").push_bind(limit as i64);
        self.all(select).await
    }

    /// A page of the volumes that have a chore, in order of `(ordered, name)`.
    pub async fn volumes_to_attend(
        &mut self,
        environment: &str,
        after: (i64, &str),
    ) -> Result<Vec<Volume>> {
        let select = "SELECT record FROM volumes WHERE environment = $1 AND attention IS NOT NULL \
                      AND (attention, name) > ($2, $3) ORDER BY attention, name LIMIT $4";
        self.all(sql(select).bind(environment).bind(after.0).bind(after.1).bind(PAGE as i64)).await
    }

    /// Why volumes are not settled, each reason with one volume and a count.
    pub async fn volume_messages(
        &mut self,
        environment: &str,
    ) -> Result<Vec<(String, String, i64)>> {
        let select = "SELECT message, min(name), count(*) FROM volumes \
                      WHERE environment = $1 AND message IS NOT NULL GROUP BY message LIMIT 20";
        sql(select).bind(environment).rows(&mut self.db).await
    }
}

impl Transaction {
    /// A machine that has yet to run is held to the volume's zone.
    pub async fn attach(&mut self, name: &str, id: MachineId, read_only: bool) -> Result<()> {
        self.load_volumes(&[name]).await?;
        self.load_machines(&[id]).await?;
        let zone = self.ledger.attach(name, id, read_only)?;
        let Some(zone) = zone.filter(|_| !self.ledger.machines[&id].has_run()) else {
            return Ok(());
        };
        self.change_spec(id, |spec| {
            let refusal = |_| {
                invalid!(
                    "volume {name} is in {zone}, which the constraints of machine {id} rule out"
                )
            };
            spec.constraints = spec.constraints.clone().in_zone(Some(&zone)).map_err(refusal)?;
            Ok(())
        })
        .await
        .map(drop)
    }

    /// Orders every volume deleted but the orphans.
    pub(crate) async fn condemn_volumes(&mut self, force: bool) -> Result<()> {
        let (environment, mut after) = (self.name(), String::new());
        loop {
            let mut page = self.read().volumes(Some(&environment), &after, PAGE).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after.clone_from(&last.name);
            page.retain(|volume| volume.role != Role::Orphan);
            let names: Vec<_> = page.iter().map(|volume| volume.name.clone()).collect();
            self.hold_volumes(page);
            names.iter().for_each(|name| self.ledger.condemn_volume(name, force));
            self.flush().await?;
        }
    }

    /// Creating a name twice makes one volume. One that the cloud refused is tried anew.
    pub async fn create_volume(
        &mut self,
        new: Volume,
        attach: Option<(MachineId, bool)>,
    ) -> Result<()> {
        let name = new.name.clone();
        let taken = |how: String| Err(invalid!("there is a volume `{name}`, and it {how}").into());
        let same = self.read().volume(&name).await?;
        self.hold_volumes(Vec::from_iter(same.clone()));
        match same {
            Some(same) if same.environment != new.environment => {
                return taken(format!("is in environment {}", same.environment));
            }
            Some(same) if same.removing => {
                return taken("is being removed; `hostler wait` for that".into());
            }
            // One that waits for no machine and was never made is simply asked for anew.
            Some(same)
                if same.stage == Stage::Pending
                    && same.chore().is_none()
                    && same.wish.is_none() =>
            {
                self.ledger.add_volume(new)?
            }
            Some(same) if same.stage != Stage::Refused => {
                let elsewhere = new.zone.is_some() && same.zone.is_some() && new.zone != same.zone;
                if same.spec != new.spec || elsewhere {
                    return taken(format!("differs in size ({}), zone or options", same.spec.size));
                }
            }
            _ => self.ledger.add_volume(new)?,
        }
        if let Some((machine, read_only)) = attach {
            self.attach(&name, machine, read_only).await?;
        }
        self.flush().await
    }
}
