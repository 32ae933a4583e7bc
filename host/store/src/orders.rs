//! What people ask for. Each order is one transaction, so it takes effect whole or not at all.

use hostler_model::event::EventKind;
use hostler_model::ids::{MachineId, MachineIds};
use hostler_model::ledger::{Ledger, Removal};
use hostler_model::machine::{Life, Machine};
use hostler_model::ports::Ports;
use hostler_model::spec::Spec;
use hostler_model::{Invalid, invalid};

use crate::{MachineFilter, PAGE, Result, Store, Transaction, write};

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
        let spec_id = order.save_spec(spec).await?;
        let first = write::allot(&mut order.snapshot.db, "machines", count as i64).await?;
        let ids = MachineIds::from_iter([first..=first + count as i64 - 1]);
        let mut machine = Machine::new(MachineId(first), environment, &spec_id, order.ledger.now);
        (machine.name, machine.port_group) = (name.map(String::from), spec.ports.group());
        for id in ids.iter() {
            order.ledger.add(Machine { id, ..machine.clone() })?;
            if order.ledger.machines.len() == PAGE {
                order.flush().await?;
            }
        }
        let asked = format!("{} {}", spec.image, spec.constraints);
        order.ledger.notes.add(EventKind::Added, asked.trim_end(), ids.iter());
        order.commit().await?;
        Ok((ids, true))
    }

    /// Gives the order to commit. Dropped, it has served to show that the change is allowed.
    pub async fn change_machines(
        &self,
        environment: &str,
        ids: &[MachineId],
        change: impl Fn(&mut Ledger, MachineId) -> std::result::Result<(), Invalid>,
    ) -> Result<Transaction> {
        let mut order = self.order(environment).await?;
        for ids in ids.chunks(PAGE) {
            order.load_machines(ids).await?;
            ids.iter().try_for_each(|id| change(&mut order.ledger, *id))?;
            order.flush().await?;
        }
        Ok(order)
    }

    /// Removes every machine, and gives their ids. With `force` the machines and open launches
    /// are forgotten at once; whatever comes of them is still stopped when it is seen.
    pub async fn destroy(&self, environment: &str, force: bool) -> Result<MachineIds> {
        let mut order = self.order(environment).await?;
        order.ledger.environment.destroying = true;
        order.ledger.environment.abandoned |= force;
        order.ledger.note_environment("destroying");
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

    /// Changes a machine's own ports or, with no machine, the environment's. Gives the result.
    pub async fn change_ports(
        &self,
        environment: &str,
        machine: Option<MachineId>,
        change: impl FnOnce(&mut Ports) -> std::result::Result<(), Invalid>,
    ) -> Result<Ports> {
        let mut order = self.order(environment).await?;
        let (before, after) = match machine {
            None => {
                let before = order.ledger.environment.ports.clone();
                change(&mut order.ledger.environment.ports)?;
                (before, order.ledger.environment.ports.clone())
            }
            Some(id) => {
                order.load_machines(&[id]).await?;
                let alive =
                    order.ledger.machines.get(&id).filter(|one| one.phase.life() == Life::Alive);
                let spec =
                    alive.ok_or_else(|| invalid!("machine {id} is being removed"))?.spec.clone();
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
                let message = format!("{verb} {}", rules.join(", "));
                order.ledger.notes.add(EventKind::Ports, message, machine);
            }
        }
        order.commit().await?;
        Ok(after)
    }
}
