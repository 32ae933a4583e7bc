//! What people ask for. Each order is one transaction, so it takes effect whole or not at all.

use std::collections::BTreeMap;

use hostler_model::event::EventKind;
use hostler_model::ids::{MachineId, MachineIds};
use hostler_model::ledger::{Ledger, Removal};
use hostler_model::machine::{Life, Machine};
use hostler_model::pool::Pool;
use hostler_model::ports::Ports;
use hostler_model::span::Span;
use hostler_model::spec::Spec;
use hostler_model::{Invalid, invalid};

use crate::{MachineFilter, PAGE, Result, Store, Transaction, write};

#[derive(Clone, Copy)]
pub enum PortScope<'a> {
    Environment,
    Pool(&'a str),
    Machine(MachineId),
}

impl Transaction {
    async fn load_alive(&mut self, id: MachineId) -> Result<Machine> {
        self.load_machines(&[id]).await?;
        let alive =
            self.ledger.machines.get(&id).filter(|machine| machine.phase.life() == Life::Alive);
        Ok(alive.cloned().ok_or_else(|| invalid!("machine {id} is being removed"))?)
    }

    /// `shape` gives the machines what is not in their spec.
    pub(crate) async fn add_machines(
        &mut self,
        spec: &Spec,
        count: u64,
        why: &str,
        shape: impl FnOnce(&mut Machine),
    ) -> Result<MachineIds> {
        let spec_id = self.save_spec(spec).await?;
        let first = write::allot(&mut self.snapshot.db, "machines", count as i64).await?;
        let ids = MachineIds::from_iter([first..=first + count as i64 - 1]);
        let mut machine = Machine::new(
            MachineId(first),
            &self.ledger.environment.name,
            &spec_id,
            self.ledger.now,
        );
        machine.port_group = spec.ports.group();
        shape(&mut machine);
        for id in ids.iter() {
            self.ledger.add(Machine { id, ..machine.clone() })?;
            if self.ledger.machines.len() >= PAGE {
                self.flush().await?;
            }
        }
        self.ledger.notes.add(EventKind::Added, why, ids.iter());
        Ok(ids)
    }
}

impl Store {
    /// Begins a transaction that wakes the environment's provisioner when it commits.
    pub async fn order(&self, environment: &str) -> Result<Transaction> {
        let mut order = self.begin(environment).await?;
        order.ledger.take_order();
        Ok(order)
    }

    /// Gives the machines' ids, and whether they are new: adding a name twice adds one machine.
    pub async fn add_machines(
        &self,
        environment: &str,
        spec: &Spec,
        count: u64,
        name: Option<&str>,
        ttl: Option<Span>,
    ) -> Result<(MachineIds, bool)> {
        let mut order = self.order(environment).await?;
        if let Some(name) = name
            && let Some(same) = order.read().machine_named(name).await?
        {
            let taken =
                |how: &str| invalid!("machine {} has the name `{name}`, and {how}", same.id);
            return match same.phase.life() {
                _ if same.environment != environment => {
                    Err(taken(&format!("is in environment {}", same.environment)).into())
                }
                Life::Alive => Ok((MachineIds::from_iter([same.id]), false)),
                _ => Err(taken("is being removed; `hostler wait` for that").into()),
            };
        }
        let expires_at = ttl.map(|ttl| ttl.after(order.ledger.now));
        let asked = format!("{} {}", spec.image, spec.constraints);
        let shape = |machine: &mut Machine| {
            (machine.name, machine.expires_at) = (name.map(String::from), expires_at)
        };
        let ids = order.add_machines(spec, count, asked.trim_end(), shape).await?;
        order.commit().await?;
        Ok((ids, true))
    }

    /// Removes a machine and adds one like it, with its name, zone and ports. Gives the new id.
    pub async fn replace_machine(&self, environment: &str, id: MachineId) -> Result<MachineIds> {
        let mut order = self.order(environment).await?;
        let old = order.load_alive(id).await?;
        let mut spec = order.read().spec(environment, &old.spec).await?;
        if let Some(zone) = old.zone {
            spec.constraints.zones = vec![zone];
        }
        order.ledger.machines.values_mut().for_each(|machine| machine.name = None);
        order.ledger.dismiss(id, "it was replaced")?;
        order.flush().await?;
        let shape = |new: &mut Machine| {
            (new.name, new.member, new.expires_at) = (old.name, old.member, old.expires_at);
            (new.held_until, new.held_by_operator) = (old.held_by_operator, old.held_by_operator);
        };
        let ids = order.add_machines(&spec, 1, &format!("in place of machine {id}"), shape).await?;
        order.commit().await.map(|_| ids)
    }

    /// Changes machines in any number of environments, and gives the order to commit. Dropped, it
    /// has served to show that the change is allowed. With `shrink`, each live member that is named
    /// lowers its pool's count.
    pub async fn change_machines(
        &self,
        selection: &BTreeMap<String, Vec<MachineId>>,
        shrink: bool,
        change: impl Fn(&mut Ledger, MachineId) -> std::result::Result<(), Invalid>,
    ) -> Result<Option<Transaction>> {
        let Some(first) = selection.keys().next() else { return Ok(None) };
        let mut order = self.order(first).await?;
        for (environment, ids) in selection {
            order.move_order_to(environment).await?;
            let mut fewer = BTreeMap::<String, u64>::new();
            for ids in ids.chunks(PAGE) {
                order.load_machines(ids).await?;
                for machine in order
                    .ledger
                    .machines
                    .values()
                    .filter(|one| shrink && one.phase.life() == Life::Alive)
                {
                    let pool = machine.pool().ok_or_else(|| {
                        invalid!("machine {} is in no pool to shrink", machine.id)
                    })?;
                    *fewer.entry(pool.into()).or_default() += 1;
                }
                ids.iter().try_for_each(|id| change(&mut order.ledger, *id))?;
                order.flush().await?;
            }
            for (name, fewer) in fewer {
                let lower = |pool: &mut Pool| {
                    pool.count = pool.count.saturating_sub(fewer);
                    Ok(format!("shrunk to {}", pool.count))
                };
                order.change_pool(&name, lower).await?;
            }
        }
        Ok(Some(order))
    }

    /// Removes every machine, and gives their ids. With `force` the machines and open launches
    /// are forgotten at once; whatever comes of them is still stopped when it is seen.
    pub async fn destroy(&self, environment: &str, force: bool) -> Result<MachineIds> {
        let mut order = self.order(environment).await?;
        order.ledger.environment.destroying = true;
        order.ledger.environment.abandoned |= force;
        order.ledger.note_environment("destroying");
        for pool in order.read().pool_ports(environment).await?.keys() {
            order.delete_pool(pool).await?;
        }
        let mut removed: Vec<MachineId> = Vec::new();
        loop {
            let rest = MachineFilter { after: removed.last().copied(), ..Default::default() };
            let ids = order.load_page(rest).await?;
            if ids.is_empty() {
                break;
            }
            let removal = Removal { keep_instance: false, force };
            ids.iter().try_for_each(|id| order.ledger.remove(*id, removal))?;
            order.flush().await?;
            removed.extend(ids);
        }
        if force {
            for launch in order.read().open_launches(environment).await? {
                let nonce = &launch.request.nonce;
                order.load_launches(&[nonce]).await?;
                // A machine is still there only if its instance is to be kept, which needs the launch.
                if order.ledger.machines.values().all(|one| one.launch.as_ref() != Some(nonce)) {
                    order.ledger.close_launch(nonce, "abandoned by force");
                }
            }
        }
        order.commit().await?;
        Ok(removed.into_iter().collect())
    }

    /// Gives the ports as they then are.
    pub async fn change_ports(
        &self,
        environment: &str,
        scope: PortScope<'_>,
        change: impl FnOnce(&mut Ports) -> std::result::Result<(), Invalid>,
    ) -> Result<Ports> {
        let mut order = self.order(environment).await?;
        let (mut whose, mut machine) = (String::new(), None);
        let (before, after) = match scope {
            PortScope::Pool(name) => {
                let mut pool = order.read().known_pool(name).await?;
                let before = pool.ports.clone();
                change(&mut pool.ports)?;
                order.save_pool(&pool, true).await?;
                whose = format!(" on pool {name}");
                (before, pool.ports)
            }
            PortScope::Environment => {
                let before = order.ledger.environment.ports.clone();
                change(&mut order.ledger.environment.ports)?;
                (before, order.ledger.environment.ports.clone())
            }
            PortScope::Machine(id) => {
                machine = Some(id);
                let spec = order.load_alive(id).await?.spec;
                let mut spec = order.read().spec(environment, &spec).await?;
                let before = spec.ports.clone();
                change(&mut spec.ports)?;
                let spec_id = order.save_spec(&spec).await?;
                order.ledger.set_ports(id, &spec_id, spec.ports.group());
                (before, spec.ports)
            }
        };
        for (verb, from, to) in [("opened", &before, &after), ("closed", &after, &before)] {
            let rules: Vec<_> =
                to.rules().difference(from.rules()).map(ToString::to_string).collect();
            if !rules.is_empty() {
                let message = format!("{verb} {}{whose}", rules.join(", "));
                order.ledger.notes.add(EventKind::Ports, message, machine);
            }
        }
        order.commit().await?;
        Ok(after)
    }
}
