//! What people ask for. Each order is one transaction, so it takes effect whole or not at all.

pub(crate) mod receipts;

use std::collections::BTreeMap;

use hostler_model::event::EventKind;
use hostler_model::ids::{MachineId, MachineIds};
use hostler_model::ledger::{Ledger, Removal};
use hostler_model::machine::{Life, Machine, Phase};
use hostler_model::manifest::Object;
use hostler_model::pool::Pool;
use hostler_model::ports::Ports;
use hostler_model::span::Span;
use hostler_model::spec::Spec;
use hostler_model::volume::{Role, Stage, Volume};
use hostler_model::{Invalid, invalid};

use crate::{MachineFilter, PAGE, Result, Store, Transaction, write};

#[derive(Clone, Copy)]
pub enum PortScope<'a> {
    Environment,
    Pool(&'a str),
    Machine(MachineId),
}

pub struct Addition<'a> {
    pub spec: &'a Spec,
    pub count: u64,
    pub name: Option<&'a str>,
    pub ttl: Option<Span>,
}

impl Transaction {
    /// Gives the machines' ids, and whether they are new: adding a name twice adds one machine.
    pub async fn add(
        &mut self,
        &Addition { spec, count, name, ttl }: &Addition<'_>,
    ) -> Result<(MachineIds, bool)> {
        if let Some(name) = name
            && let Some(same) = self.read().machine_named(name).await?
        {
            let taken =
                |how: &str| invalid!("machine {} has the name `{name}`, and {how}", same.id);
            return match same.phase.life() {
                _ if same.environment != self.ledger.environment.name => {
                    Err(taken(&format!("is in environment {}", same.environment)).into())
                }
                Life::Alive => Ok((MachineIds::from_iter([same.id]), false)),
                _ => Err(taken("is being removed; `hostler wait` for that").into()),
            };
        }
        let expires_at = ttl.map(|ttl| ttl.after(self.ledger.now));
        let asked = format!("{} {}", spec.image, spec.constraints);
        let shape = |machine: &mut Machine| {
            (machine.name, machine.expires_at) = (name.map(String::from), expires_at)
        };
        let ids = self.add_machines(spec, count, asked.trim_end(), shape).await?;
        Ok((ids, true))
    }

    /// Removes a machine and adds one like it, with its name, zone, ports and volumes. Gives the new id.
    pub async fn replace_machine(&mut self, id: MachineId) -> Result<MachineIds> {
        let old = self.load_alive(id).await?;
        let mut spec = self.read().spec(&old.environment, &old.spec).await?;
        spec.options = old.changed_options().cloned().unwrap_or(spec.options);
        self.load_volumes(&Vec::from_iter(old.volumes.iter().map(String::as_str))).await?;
        let carried = |volume: &Volume| {
            let wish = volume.wish.as_ref().filter(|wish| wish.machine == id)?;
            let usable =
                volume.role == Role::Named && !matches!(volume.stage, Stage::Lost | Stage::Failed);
            usable.then(|| (volume.name.clone(), wish.read_only))
        };
        let carried: Vec<_> = self.ledger.volumes.values().filter_map(carried).collect();
        if let Some(zone) = old.zone {
            spec.constraints.zones = vec![zone];
        }
        self.ledger.machines.values_mut().for_each(|machine| machine.name = None);
        self.ledger.dismiss(id, "it was replaced")?;
        self.flush().await?;
        let shape = |new: &mut Machine| {
            (new.name, new.member, new.expires_at) = (old.name, old.member, old.expires_at);
            new.awaits_volumes |= !carried.is_empty();
            (new.held_until, new.held_by_operator) = (old.held_by_operator, old.held_by_operator);
        };
        let ids = self.add_machines(&spec, 1, &format!("in place of machine {id}"), shape).await?;
        let new = MachineId(*ids.ranges()[0].start());
        for (name, read_only) in carried {
            self.attach(&name, new, read_only).await?;
        }
        Ok(ids)
    }

    /// Moves a machine that is held to a changed spec, and gives that.
    pub(crate) async fn change_spec(
        &mut self,
        id: MachineId,
        change: impl FnOnce(&mut Spec) -> std::result::Result<(), Invalid>,
    ) -> Result<Spec> {
        let mut spec = self.snapshot.spec(&self.name(), &self.ledger.machines[&id].spec).await?;
        change(&mut spec)?;
        let spec_id = self.save_spec(&spec).await?;
        self.ledger.set_spec(id, &spec_id, spec.ports.group());
        Ok(spec)
    }

    /// Takes `count` ids, and gives the first and the last.
    async fn allot(&mut self, count: i64) -> Result<(MachineId, MachineId)> {
        let environment = &mut self.ledger.environment;
        let Some(host) = environment.host else {
            let first = write::allot(&mut self.snapshot.db, "machines", count).await?;
            return Ok((MachineId(first), MachineId(first + count - 1)));
        };
        let first = environment.containers_added;
        environment.containers_added += count;
        Ok((host.container(first)?, host.container(first + count - 1)?))
    }

    pub(crate) async fn load_alive(&mut self, id: MachineId) -> Result<Machine> {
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
        let (first, last) = self.allot(count as i64).await?;
        let ids = MachineIds::from_iter([first.0..=last.0]);
        let mut machine =
            Machine::new(first, &self.ledger.environment.name, &spec_id, self.ledger.now);
        machine.port_group = spec.ports.group();
        machine.hosts_containers = spec.hosts_containers;
        machine.awaits_volumes = !spec.scratch_volumes.is_empty();
        shape(&mut machine);
        for id in ids.iter() {
            self.ledger.add(Machine { id, ..machine.clone() })?;
            for (label, volume) in &spec.scratch_volumes {
                self.ledger.add_scratch(id, label, volume)?;
            }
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

    /// [`Transaction::add`], as an order of its own.
    pub async fn add_machines(
        &self,
        environment: &str,
        addition: &Addition<'_>,
    ) -> Result<(MachineIds, bool)> {
        let mut order = self.order(environment).await?;
        let added = order.add(addition).await?;
        order.commit().await.map(|_| added)
    }

    /// `change` gives a machine's options their new values. One that has no launch yet is launched
    /// with them.
    pub async fn set_options(
        &self,
        environment: &str,
        id: MachineId,
        change: impl FnOnce(&mut Object, bool) -> std::result::Result<(), Invalid>,
    ) -> Result<()> {
        let mut order = self.order(environment).await?;
        let machine = order.load_alive(id).await?;
        let launched = !matches!(machine.phase, Phase::Pending | Phase::Refused);
        let spec = order.read().spec(environment, &machine.spec).await?;
        let mut options = machine.changed_options().cloned().unwrap_or(spec.options);
        change(&mut options, launched)?;
        order.ledger.notes.add(EventKind::Options, "a change was asked for", [id]);
        if launched {
            order.ledger.set_options(id, options);
        } else {
            order.ledger.machines.entry(id).and_modify(|machine| machine.options = None);
            let set = |spec: &mut Spec| {
                spec.options = options;
                Ok(())
            };
            order.change_spec(id, set).await?;
        }
        order.commit().await.map(drop)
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

    /// Removes every machine and volume, and gives the machines' ids. With `force` they and the open
    /// launches are forgotten at once; whatever comes of them is still deleted when it is seen.
    pub async fn destroy(&self, environment: &str, removal: Removal) -> Result<MachineIds> {
        let (force, removal) = (removal.force, Removal { wholesale: true, ..removal });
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
            ids.iter().try_for_each(|id| order.ledger.remove(*id, removal))?;
            order.flush().await?;
            removed.extend(ids);
        }
        order.condemn_volumes(force).await?;
        if force {
            for launch in order.read().open_launches(environment).await? {
                let nonce = launch.nonce();
                order.load_launches(&[nonce]).await?;
                // A machine is still there only if its instance is to be kept, which needs the launch.
                if order.ledger.machines.values().all(|one| one.launch.as_deref() != Some(nonce)) {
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
                order.load_alive(id).await?;
                let mut before = Ports::default();
                let change = |spec: &mut Spec| {
                    before = spec.ports.clone();
                    change(&mut spec.ports)
                };
                let spec = order.change_spec(id, change).await?;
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
