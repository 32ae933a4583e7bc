//! A unit of work on one environment: load records into the ledger, change them, commit.

use std::collections::{BTreeSet, HashSet};
use std::mem::take;

use hostler_model::catalog::Fetched;
use hostler_model::environment::{Environment, Reason};
use hostler_model::event::Event;
use hostler_model::ids::MachineId;
use hostler_model::launch::Launch;
use hostler_model::ledger::Ledger;
use hostler_model::machine::Machine;
use hostler_model::provider::Instance;
use hostler_model::spec::Spec;
use hostler_model::storage::CloudVolume;
use hostler_model::volume::Volume;
use jiff::Timestamp;

use crate::rows::encode;
use crate::sql::sql;
use crate::{MachineFilter, PAGE, Result, Snapshot, Store, write};

/// Dropped without [`Transaction::commit`], it changes nothing.
pub struct Transaction {
    pub ledger: Ledger,
    /// The same records as they were loaded. Only differences are written.
    loaded: Ledger,
    pub(crate) snapshot: Snapshot,
    store: Store,
    pub(crate) wrote: bool,
    /// These two are made known once the commit has succeeded.
    events: Vec<Event>,
    ordered: BTreeSet<String>,
}

impl Transaction {
    pub(crate) async fn begin(store: Store, mut snapshot: Snapshot, name: &str) -> Result<Self> {
        let ledger = Ledger::new(snapshot.environment(name).await?, Timestamp::now());
        store.check_fence(&ledger.environment)?;
        Ok(Self {
            loaded: ledger.clone(),
            ledger,
            snapshot,
            store,
            wrote: false,
            events: Vec::new(),
            ordered: BTreeSet::new(),
        })
    }

    /// Reads see what has been flushed, and not the ledger.
    pub fn read(&mut self) -> &mut Snapshot {
        &mut self.snapshot
    }

    pub(crate) fn name(&self) -> String {
        self.ledger.environment.name.clone()
    }

    fn hold(&mut self, machines: Vec<Machine>) -> Vec<MachineId> {
        let ids = machines.iter().map(|machine| machine.id).collect();
        for machine in machines {
            let ours = machine.environment == self.ledger.environment.name;
            if ours && !self.loaded.machines.contains_key(&machine.id) {
                self.ledger.machines.insert(machine.id, machine.clone());
                self.loaded.machines.insert(machine.id, machine);
            }
        }
        ids
    }

    /// For machines that may be about to be removed.
    async fn hold_with_occupancy(&mut self, machines: Vec<Machine>) -> Result<Vec<MachineId>> {
        for host in machines.iter().filter(|machine| machine.hosts_containers) {
            self.ledger.occupancy.insert(host.id, self.snapshot.occupancy(host.id).await?);
        }
        Ok(self.hold(machines))
    }

    pub(crate) fn hold_volumes(&mut self, volumes: Vec<Volume>) {
        for volume in volumes {
            let ours = volume.environment == self.ledger.environment.name;
            if ours && !self.loaded.volumes.contains_key(&volume.name) {
                self.ledger.volumes.insert(volume.name.clone(), volume.clone());
                self.loaded.volumes.insert(volume.name.clone(), volume);
            }
        }
    }

    pub async fn load_machines(&mut self, ids: &[MachineId]) -> Result<()> {
        let machines = self.snapshot.machines_by_id(ids).await?;
        self.hold_with_occupancy(machines).await.map(drop)
    }

    pub async fn load_volumes(&mut self, names: &[&str]) -> Result<()> {
        let volumes = self.snapshot.volumes_named(names).await?;
        self.hold_volumes(volumes);
        Ok(())
    }

    /// Loads the volumes that have these ids in the cloud.
    pub async fn load_volume_ids(&mut self, ids: &[&str]) -> Result<()> {
        let volumes = self.snapshot.keyed("volumes", Some(&self.name()), "id", ids).await?;
        self.hold_volumes(volumes);
        Ok(())
    }

    /// Loads all that [`Ledger::observe_volumes`] needs for these.
    pub async fn load_volume_sighting(&mut self, seen: &[CloudVolume]) -> Result<()> {
        self.load_volume_ids(&seen.iter().map(|one| one.id.as_str()).collect::<Vec<_>>()).await?;
        let known: HashSet<_> =
            self.loaded.volumes.values().filter_map(|one| one.id.as_ref()).collect();
        let new = seen.iter().filter(|one| !known.contains(&one.id));
        let nonces: BTreeSet<_> = new.map(|one| one.nonce.as_str()).collect();
        self.load_launches(&Vec::from_iter(nonces)).await
    }

    /// Loads the volumes of the machines that are held, their other machines, and so on.
    async fn load_ties(&mut self) -> Result<()> {
        let (mut asked_names, mut asked_ids) = (HashSet::new(), HashSet::new());
        loop {
            let ((mut names, mut ids), (new_names, new_ids)) =
                (self.loaded.ties(), self.ledger.ties());
            names.extend(new_names);
            ids.extend(new_ids);
            names.retain(|name| {
                !self.loaded.volumes.contains_key(*name) && asked_names.insert(name.to_string())
            });
            ids.retain(|id| !self.loaded.machines.contains_key(id) && asked_ids.insert(*id));
            if names.is_empty() && ids.is_empty() {
                return Ok(());
            }
            let volumes = self.snapshot.volumes_named(&Vec::from_iter(names)).await?;
            let machines = self.snapshot.machines_by_id(&Vec::from_iter(ids)).await?;
            self.hold_volumes(volumes);
            self.hold(machines);
        }
    }

    /// Loads the next page of the environment's machines, and gives their ids.
    pub async fn load_page(&mut self, filter: MachineFilter<'_>) -> Result<Vec<MachineId>> {
        let name = self.name();
        let filter = MachineFilter { environment: Some(&name), ..filter };
        let machines = self.snapshot.machines(&filter, PAGE).await?;
        self.hold_with_occupancy(machines).await
    }

    /// Loads the first pending machines of a spec, and gives their ids.
    pub async fn load_pending(&mut self, spec: &str, limit: usize) -> Result<Vec<MachineId>> {
        let machines = self.snapshot.pending(&self.name(), spec, limit).await?;
        Ok(self.hold(machines))
    }

    /// Loads the machines and strays that have these instances, and the machines that wait on
    /// those strays.
    pub async fn load_instances(&mut self, ids: &[&str]) -> Result<()> {
        let name = self.name();
        let machines = self.snapshot.machines_with(&name, ids).await?;
        self.hold(machines);
        let mut waiting = Vec::new();
        for stray in self.snapshot.strays(&name, ids).await? {
            waiting.extend(stray.machine.filter(|id| !self.loaded.machines.contains_key(id)));
            if !self.loaded.strays.contains_key(&stray.id) {
                self.ledger.strays.insert(stray.id.clone(), stray.clone());
                self.loaded.strays.insert(stray.id.clone(), stray);
            }
        }
        self.load_machines(&waiting).await
    }

    /// Loads launches, and the machines and volumes that wait on them.
    pub async fn load_launches(&mut self, nonces: &[&str]) -> Result<()> {
        let new = nonces.iter().filter(|nonce| !self.loaded.launches.contains_key(**nonce));
        let new: Vec<_> = new.copied().collect();
        let launches: Vec<Launch> = self.snapshot.launches(&self.name(), &new).await?;
        let open = launches.iter().filter(|launch| launch.open);
        let (batches, others): (Vec<_>, Vec<_>) =
            open.partition(|one| one.content.batch().is_some());
        let [batches, others] =
            [batches, others].map(|all| Vec::from_iter(all.into_iter().map(Launch::nonce)));
        let machines = self.snapshot.machines_waiting_on(&batches).await?;
        let volumes = self.snapshot.volumes_waiting_on(&others).await?;
        self.hold(machines);
        self.hold_volumes(volumes);
        for launch in launches {
            self.ledger.launches.insert(launch.nonce().into(), launch.clone());
            self.loaded.launches.insert(launch.nonce().into(), launch);
        }
        Ok(())
    }

    /// Loads all that [`Ledger::observe`] needs for these instances.
    pub async fn load_sighting(&mut self, instances: &[Instance]) -> Result<()> {
        let ids: Vec<_> = instances.iter().map(|instance| instance.id.as_str()).collect();
        self.load_instances(&ids).await?;
        let bound = self.loaded.machines.values().filter_map(|machine| machine.instance.as_ref());
        let known: HashSet<_> =
            bound.map(|bound| &bound.id).chain(self.loaded.strays.keys()).collect();
        let new = instances.iter().filter(|instance| !known.contains(&instance.id));
        let nonces: BTreeSet<_> = new.map(|instance| instance.nonce.as_str()).collect();
        self.load_launches(&Vec::from_iter(nonces)).await
    }

    /// Stores a spec for machines to refer to, and gives its id.
    pub async fn save_spec(&mut self, spec: &Spec) -> Result<String> {
        let id = spec.id();
        let insert = "INSERT INTO specs (environment, id, record, ports, first_used) \
                      VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        sql(insert)
            .bind(self.name())
            .bind(&id)
            .bind(encode(spec)?)
            .bind((!spec.ports.is_empty()).then(|| encode(&spec.ports)).transpose()?)
            .bind(self.ledger.environment.revision)
            .execute(&mut self.snapshot.db)
            .await?;
        Ok(id)
    }

    /// Records why a spec's pending machines wait.
    pub async fn set_waiting(&mut self, spec: &str, reason: Option<&Reason>) -> Result<()> {
        sql("UPDATE specs SET waiting = $1 WHERE environment = $2 AND id = $3")
            .bind(reason.map(encode).transpose()?)
            .bind(self.name())
            .bind(spec)
            .execute(&mut self.snapshot.db)
            .await?;
        self.wrote = true;
        Ok(())
    }

    pub async fn save_catalog(&mut self, catalog: &Fetched) -> Result<()> {
        let upsert = "INSERT INTO catalogs VALUES ($1, $2) \
                      ON CONFLICT (environment) DO UPDATE SET record = excluded.record";
        sql(upsert).bind(self.name()).bind(encode(catalog)?).execute(&mut self.snapshot.db).await?;
        Ok(())
    }

    /// Writes the changed records and lets go of them all, so that a large
    /// job can work page by page.
    pub async fn flush(&mut self) -> Result<()> {
        self.write_records().await?;
        for ledger in [&mut self.ledger, &mut self.loaded] {
            ledger.machines.clear();
            ledger.strays.clear();
            ledger.launches.clear();
            ledger.volumes.clear();
        }
        Ok(())
    }

    async fn write_records(&mut self) -> Result<()> {
        self.load_ties().await?;
        self.ledger.settle_ties();
        for (name, volume) in &mut self.ledger.volumes {
            if self.loaded.volumes.get(name) != Some(volume) {
                volume.ordered = self.ledger.environment.revision;
            }
        }
        self.wrote |= write::records(&mut self.snapshot.db, &self.loaded, &self.ledger).await?;
        Ok(())
    }

    async fn write_environment(&mut self) -> Result<()> {
        self.write_records().await?;
        let (db, notes) = (&mut self.snapshot.db, take(&mut self.ledger.notes));
        let (before, after) = (&self.loaded.environment, &self.ledger.environment);
        if before != after {
            let update = sql("UPDATE environments SET record = $1 WHERE name = $2");
            update.bind(encode(after)?).bind(&after.name).execute(db).await?;
            self.wrote = true;
        }
        self.ordered.extend((before.revision != after.revision).then(|| after.name.clone()));
        self.events.extend(
            write::events(db, &after.name, self.store.token.as_deref(), self.ledger.now, notes)
                .await?,
        );
        Ok(())
    }

    /// Goes on as an order for another environment, so that one commit covers several.
    pub async fn move_order_to(&mut self, environment: &str) -> Result<()> {
        if self.ledger.environment.name != environment {
            self.write_environment().await?;
            self.ledger =
                Ledger::new(self.snapshot.environment(environment).await?, self.ledger.now);
            self.loaded = self.ledger.clone();
            self.ledger.take_order();
        }
        Ok(())
    }

    pub async fn commit(self) -> Result<Environment> {
        Ok(self.commit_ledgers().await?.1.environment)
    }

    /// Commits, and gives the records held since the last flush: as loaded, and as they are now.
    pub async fn commit_ledgers(mut self) -> Result<(Ledger, Ledger)> {
        self.write_environment().await?;
        if self.wrote || !self.events.is_empty() {
            self.store.shared.notices.commit(self.snapshot.db, &self.ordered).await?;
        } else {
            self.snapshot.db.commit().await?;
        }
        for Event { environment, kind, machines, message, token, .. } in &self.events {
            tracing::info!(target: "hostler::event", %environment, %kind, %machines, token, "{message}");
        }
        Ok((self.loaded, self.ledger))
    }
}
