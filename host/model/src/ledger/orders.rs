//! Changes that people ask for.

use std::time::Duration;

use jiff::Timestamp;

use super::Ledger;
use crate::agent::Agent;
use crate::api::Hold;
use crate::environment::{Brake, Health};
use crate::event::EventKind;
use crate::ids::MachineId;
use crate::machine::{Life, Machine, Phase};
use crate::manifest::Object;
use crate::span::Span;
use crate::stray::{Fate, Stray};
use crate::text::count;
use crate::{Invalid, invalid};

const LONGEST_OWN_HOLD: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, Default)]
pub struct Removal {
    /// Leave the instance running, unmanaged.
    pub keep_instance: bool,
    /// Forget the machine now. Its instance is still stopped.
    pub force: bool,
    /// The whole environment goes, and with it whatever is on its machines.
    pub wholesale: bool,
}

/// What is on a machine that hosts containers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Occupancy {
    pub containers: u64,
    pub named_volumes: u64,
}

impl Ledger {
    /// Marks this transaction as an order, which the provisioner has to read.
    pub fn take_order(&mut self) {
        self.environment.revision += 1;
        self.environment.busy = true;
    }

    pub fn check_not_destroying(&self) -> Result<(), Invalid> {
        if self.environment.destroying {
            let name = &self.environment.name;
            return Err(invalid!("environment {name} is being destroyed; `hostler wait` for that"));
        }
        Ok(())
    }

    pub fn add(&mut self, machine: Machine) -> Result<(), Invalid> {
        self.check_not_destroying()?;
        self.machines.insert(machine.id, machine);
        Ok(())
    }

    pub fn remove(&mut self, id: MachineId, removal: Removal) -> Result<(), Invalid> {
        self.remove_because(id, removal, "asked for")
    }

    /// Removes a machine that is being replaced, or whose time is up.
    pub fn dismiss(&mut self, id: MachineId, why: &str) -> Result<(), Invalid> {
        let lost = self.machines.get(&id).filter(|machine| machine.phase == Phase::Lost);
        if let Some(stray) = lost.and_then(|machine| Stray::of(machine, Fate::Replaced, self.now)) {
            self.strays.insert(stray.id.clone(), Stray { machine: None, ..stray });
        }
        self.remove_because(id, Removal::default(), why)
    }

    fn remove_because(
        &mut self,
        id: MachineId,
        removal: Removal,
        why: &str,
    ) -> Result<(), Invalid> {
        let Some(machine) = self.machines.get_mut(&id) else { return Ok(()) };
        let was = machine.phase;
        if was == Phase::Dead && removal.keep_instance && !machine.keep_instance {
            return Err(invalid!(
                "machine {id} cannot keep its instance: it is already being stopped"
            ));
        }
        let Occupancy { containers, named_volumes } = self
            .occupancy
            .get(&id)
            .copied()
            .filter(|_| was.life() == Life::Alive)
            .unwrap_or_default();
        if named_volumes > 0 && !removal.wholesale {
            return Err(invalid!(
                "machine {id} holds {} of its containers; `hostler volume remove` first",
                count(named_volumes, "volume")
            ));
        }
        if containers > 0 && !removal.force && !removal.wholesale {
            return Err(invalid!(
                "machine {id} has {}; remove those first, or all together with `hostler machine remove {id} --force`",
                count(containers, "container")
            ));
        }
        machine.awaits_containers |= containers > 0;
        // Force has a host's containers go first, and waits for nothing else.
        let empties = match removal.force {
            true => containers > 0 && !removal.wholesale,
            false => machine.awaits_containers || !machine.volumes.is_empty(),
        };
        machine.keep_instance |= removal.keep_instance;
        machine.message = None;
        match was {
            Phase::Pending | Phase::Refused | Phase::Terminated => {
                self.forget(id, why);
                return Ok(());
            }
            // If the instance returns, its launch's record has it stopped.
            Phase::Lost if !machine.keep_instance => {
                self.forget(id, why);
                return Ok(());
            }
            Phase::Launching | Phase::Dying => machine.phase = Phase::Dying,
            Phase::Discarding | Phase::Dead => machine.phase = Phase::Dead,
            Phase::Running | Phase::Stopped | Phase::Failed | Phase::Emptying if empties => {
                (machine.phase, machine.ordered) = (Phase::Emptying, self.environment.revision);
            }
            _ => self.part_from_instance(id),
        }
        // Only the machine's record knows that an instance yet to come is to be kept.
        let stays = |one: &Machine| {
            one.phase == Phase::Emptying || (one.phase == Phase::Dying && one.keep_instance)
        };
        if removal.force && self.machines.get(&id).is_some_and(|machine| !stays(machine)) {
            self.forget(id, "forgotten by force");
        } else if self.machines.get(&id).is_some_and(|machine| machine.phase != was) {
            self.notes.add(EventKind::Removing, why, [id]);
        }
        Ok(())
    }

    /// Records what is to become of a removed machine's instance.
    pub(super) fn part_from_instance(&mut self, id: MachineId) {
        let Some(machine) = self.machines.get_mut(&id) else { return };
        let fate = if machine.keep_instance { Fate::Release } else { Fate::Stop };
        let Some(mut stray) = Stray::of(machine, fate, self.now) else { return };
        stray.ordered = self.environment.revision;
        machine.phase = Phase::Dead;
        if machine.keep_instance {
            let groups = machine.instance.iter().flat_map(|instance| instance.groups.clone());
            self.environment.spared_groups.extend(groups);
        }
        self.strays.insert(stray.id.clone(), stray);
    }

    pub fn retry(&mut self, id: MachineId) -> Result<(), Invalid> {
        let Some(machine) = self.machines.get_mut(&id) else { return Ok(()) };
        match machine.phase {
            Phase::Refused | Phase::Pending => {}
            phase if phase.is_stuck() => {
                return Err(invalid!(
                    "machine {id} has had its instance, and never gets another; use `hostler machine replace {id}`"
                ));
            }
            phase => return Err(invalid!("machine {id} is {}: nothing to retry", phase.status())),
        }
        (machine.phase, machine.attempts, machine.message) = (Phase::Pending, 0, None);
        self.environment.retried = self.environment.revision;
        self.notes.add(EventKind::Retried, "asked for", [id]);
        Ok(())
    }

    pub fn hold(&mut self, id: MachineId, hold: &Hold) -> Result<(), Invalid> {
        self.set_hold(id, hold)?;
        self.machines.entry(id).and_modify(|machine| machine.held_by_operator = machine.held_until);
        Ok(())
    }

    /// A machine's own hold has to be renewed, and cannot shorten an operator's.
    pub fn hold_self(&mut self, id: MachineId, hold: &Hold) -> Result<(), Invalid> {
        let asked = hold.duration.map_or(LONGEST_OWN_HOLD, |span| span.0.min(LONGEST_OWN_HOLD));
        self.set_hold(id, &Hold { duration: Some(Span(asked)), release: hold.release })?;
        self.machines
            .entry(id)
            .and_modify(|one| one.held_until = one.held_until.max(one.held_by_operator));
        Ok(())
    }

    fn set_hold(&mut self, id: MachineId, hold: &Hold) -> Result<(), Invalid> {
        let alive =
            self.machines.get_mut(&id).filter(|machine| machine.phase.life() == Life::Alive);
        let machine = alive.ok_or_else(|| invalid!("machine {id} is being removed"))?;
        let (until, words) = match hold.duration {
            // Now, and not none: an expiry that was put off is then on time, and not late.
            _ if hold.release => (self.now, "released".into()),
            Some(span) => (span.after(self.now), format!("for {span}")),
            None => (Timestamp::MAX, "until released".into()),
        };
        machine.held_until = Some(until);
        self.notes.add(EventKind::Held, words, [id]);
        Ok(())
    }

    pub fn agent(&mut self, id: MachineId) -> Option<&mut Agent> {
        self.machines.get_mut(&id)?.agent.as_mut()
    }

    /// Moves a machine to another spec, whose ports are in this group.
    pub fn set_spec(&mut self, id: MachineId, spec: &str, group: Option<String>) {
        let Some(machine) = self.machines.get_mut(&id).filter(|one| one.spec != spec) else {
            return;
        };
        machine.regroup |= machine.port_group != group && machine.phase != Phase::Pending;
        (machine.spec, machine.port_group) = (spec.into(), group);
        machine.ordered = self.environment.revision;
    }

    /// Has the instance take these options once it runs.
    pub fn set_options(&mut self, id: MachineId, options: Object) {
        let Some(machine) = self.machines.get_mut(&id) else { return };
        let change = machine.options.get_or_insert_default();
        (change.wanted, change.refusal) = (Some(options), None);
        machine.ordered = self.environment.revision;
    }

    pub fn stop_orphan(&mut self, id: &str) {
        if let Some(orphan) = self.strays.get_mut(id).filter(|one| one.fate == Fate::Orphan) {
            (orphan.fate, orphan.ordered) = (Fate::Stop, self.environment.revision);
            self.notes.add(EventKind::Orphan, format!("stopping {id}, as asked"), []);
        }
    }

    pub fn pause(&mut self) {
        self.environment.paused = true;
        self.note_environment("paused");
    }

    /// `holds_nothing` lets an environment move to the account that its credential now reaches.
    pub fn resume(&mut self, holds_nothing: bool) -> Result<(), Invalid> {
        let environment = &mut self.environment;
        if let Health::Elsewhere(found) = &environment.health {
            if !holds_nothing {
                return Err(invalid!(
                    "environment {0} cannot move to account {found} while it has machines; restore \
                     the credential, or forget them with `hostler env destroy {0} --force`",
                    environment.name
                ));
            }
            environment.identity = None;
            environment.health = Health::Connecting(None);
        }
        if environment.brake == Brake::Held {
            environment.brake = Brake::Released;
        }
        (environment.paused, environment.resumed) = (false, environment.revision);
        self.note_environment("resumed");
        Ok(())
    }
}
