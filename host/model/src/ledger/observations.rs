//! What the cloud's answers do to the records.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Ledger;
use crate::agent::Agent;
use crate::environment::Brake;
use crate::event::EventKind;
use crate::ids::MachineId;
use crate::machine::{Bound, Chore, Life, Machine, Phase};
use crate::manifest::Object;
use crate::ports::ENVIRONMENT_GROUP;
use crate::provider::{CloudError, ErrorKind, Instance, InstanceState};
use crate::stray::{Fate, Stray};

/// A machine goes to `error` once this many of its instances have died for no passing reason.
const MAX_ATTEMPTS: u32 = 3;

/// The environment's firewall groups, as far as they are known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupIds {
    /// The group in use for each name.
    pub chosen: BTreeMap<String, String>,
    /// Every marked group.
    pub ours: BTreeSet<String>,
}

impl GroupIds {
    /// The groups to join and to leave, once the environment's and those `named` all exist.
    /// Groups that are not ours stay.
    pub fn difference(
        &self,
        named: &[String],
        present: &[String],
    ) -> Option<(Vec<String>, Vec<String>)> {
        let names = [ENVIRONMENT_GROUP].into_iter().chain(named.iter().map(String::as_str));
        let mut join: Vec<_> =
            names.map(|name| self.chosen.get(name).cloned()).collect::<Option<_>>()?;
        let leave = present.iter().filter(|id| self.ours.contains(*id) && !join.contains(id));
        let leave = leave.cloned().collect();
        join.retain(|id| !present.contains(id));
        Some((join, leave))
    }
}

/// Instances that a cloud reported.
pub struct Sighting<'a> {
    pub instances: &'a [Instance],
    /// They come from a list, and not from the reply to a start.
    pub listed: bool,
    pub groups: Groups<'a>,
}

/// What an instance's firewall groups are checked against.
#[derive(Clone, Copy)]
pub enum Groups<'a> {
    Unmanaged,
    NotListedYet,
    Known(&'a GroupIds),
}

/// An instance that a good look-up by id did not show.
pub struct Absence<'a> {
    pub id: &'a str,
    /// It has been absent from repeated look-ups for `missing-after`.
    pub lasting: bool,
}

/// An instance that died before it ran.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stillborn {
    pub nonce: String,
    pub fault: CloudError,
}

impl Ledger {
    /// The ledger must hold the instances' machines and strays, the launches of those that have
    /// neither, and the machines that wait on these launches.
    pub fn observe(&mut self, sighting: &Sighting<'_>) -> Vec<Stillborn> {
        let bound = self.bound();
        let mut waiting = HashMap::new();
        let mut stillborn = Vec::new();
        for instance in sighting.instances {
            if self.strays.contains_key(&instance.id) {
                self.observe_stray(instance, sighting.listed);
                continue;
            }
            let machine = bound.get(&instance.id).copied();
            let machine = machine.or_else(|| self.claim(instance, sighting.listed, &mut waiting));
            if let Some(id) = machine.filter(|_| sighting.listed) {
                stillborn.extend(self.observe_machine(id, instance, sighting.groups));
            }
        }
        for nonce in waiting.into_keys() {
            if self.launches.get(nonce).is_some_and(|launch| launch.outstanding() == 0) {
                self.close_launch(nonce, "its launch had no instance left for it");
            }
        }
        stillborn
    }

    fn bound(&self) -> HashMap<String, MachineId> {
        let pair = |machine: &Machine| Some((machine.instance.as_ref()?.id.clone(), machine.id));
        self.machines.values().filter_map(pair).collect()
    }

    /// Decides whose an instance is, the first time that it is seen.
    fn claim<'a>(
        &mut self,
        instance: &'a Instance,
        listed: bool,
        waiting: &mut HashMap<&'a str, Vec<MachineId>>,
    ) -> Option<MachineId> {
        let ending =
            matches!(instance.state, InstanceState::Terminating | InstanceState::Terminated);
        let launch = self.launches.get_mut(&instance.nonce);
        let known = launch.is_some();
        if launch.is_some_and(|one| one.open && one.claimed.insert(instance.id.clone())) {
            let queue = waiting.entry(&instance.nonce).or_insert_with(|| {
                // Taken from the end: machines that are still wanted first, lowest id first.
                let mut ids = self.waiting_on(&instance.nonce);
                ids.sort_by_key(|id| std::cmp::Reverse((self.machines[id].phase, *id)));
                ids
            });
            if let Some(id) = queue.pop() {
                return self.bind(id, instance, listed);
            }
        }
        if !ending {
            let (fate, kind, why) = match known {
                true => {
                    (Fate::Stop, EventKind::Stray, "is ours and serves no machine: stopping it")
                }
                false => (Fate::Orphan, EventKind::Orphan, "has our mark and an unknown nonce"),
            };
            if fate == Fate::Orphan {
                self.environment.spared_groups.extend(instance.groups.iter().cloned());
            }
            self.notes.add(kind, format!("{} {why}", instance.id), []);
            self.strays.insert(instance.id.clone(), Stray::seen(instance, fate, listed, self.now));
        }
        None
    }

    fn bind(&mut self, id: MachineId, instance: &Instance, listed: bool) -> Option<MachineId> {
        let launch = self.launches.get(&instance.nonce)?.content.batch()?;
        let machine = self.machines.get_mut(&id)?;
        machine.launch = None;
        machine.agent = launch.check_in.is_some().then(Agent::default);
        machine.instance = Some(Bound {
            id: instance.id.clone(),
            nonce: instance.nonce.clone(),
            instance_type: launch.request.instance_type.clone(),
            hardware: launch.hardware.clone(),
            dns_name: None,
            addresses: Vec::new(),
            groups: launch.request.groups.clone(),
            listed,
            cloud_init_id: instance.cloud_init_id.clone(),
            running_since: None,
            spot: launch.request.spot,
        });
        if machine.phase == Phase::Dying {
            self.part_from_instance(id);
            return None;
        }
        machine.phase = Phase::Starting;
        Some(id)
    }

    fn observe_machine(
        &mut self,
        id: MachineId,
        seen: &Instance,
        groups: Groups<'_>,
    ) -> Option<Stillborn> {
        let machine = self.machines.get_mut(&id)?;
        let bound = machine.instance.as_mut()?;
        let was = machine.phase;
        // Lists can be stale, and nothing comes back from termination.
        if was == Phase::Terminated || was.life() != Life::Alive {
            return None;
        }
        bound.listed = true;
        bound.cloud_init_id = seen.cloud_init_id.clone().or(bound.cloud_init_id.take());
        let phase = match seen.state {
            InstanceState::Starting if matches!(was, Phase::Running | Phase::Stopped) => {
                return None;
            }
            InstanceState::Starting => Phase::Starting,
            InstanceState::Running => Phase::Running,
            InstanceState::Stopped => Phase::Stopped,
            _ if bound.running_since.is_none() => return self.discard(id, seen),
            InstanceState::Failed => Phase::Failed,
            InstanceState::Terminating | InstanceState::Terminated => Phase::Terminated,
        };
        bound.running_since =
            bound.running_since.or((phase != Phase::Starting).then_some(self.now));
        if phase == Phase::Terminated {
            (bound.dns_name, bound.addresses) = (None, Vec::new());
            self.environment.busy = true;
        } else {
            bound.addresses.clone_from(&seen.addresses);
            let address = || seen.addresses.first().map(|address| address.ip.to_string());
            bound.dns_name = seen.dns_name.clone().or_else(address);
            bound.groups.clone_from(&seen.groups);
            bound.groups.sort();
        }
        match groups {
            Groups::Known(ids) if matches!(phase, Phase::Running | Phase::Stopped) => {
                let difference = ids.difference(&machine.groups(), &seen.groups);
                machine.regroup =
                    difference.is_none_or(|(join, leave)| join.len() + leave.len() > 0);
            }
            Groups::Unmanaged => machine.regroup = false,
            _ => {}
        }
        machine.phase = phase;
        let because = seen.fault.as_ref().map(|fault| format!(" ({fault})")).unwrap_or_default();
        let (kind, news) = match phase {
            Phase::Stopped => (EventKind::Stopped, format!("stopped outside Hostler{because}")),
            Phase::Failed => (EventKind::Error, format!("the cloud calls it broken{because}")),
            Phase::Terminated => (EventKind::Gone, gone(&format!("was terminated{because}"))),
            _ => (EventKind::Running, String::new()),
        };
        if phase != was && phase != Phase::Starting {
            self.notes.add(kind, &*news, [id]);
        }
        // A chore's failure stays on show until the chore is done.
        if phase != was || machine.chore().is_none() {
            machine.message = Some(news).filter(|news| !news.is_empty());
        }
        None
    }

    /// The machine gets another instance, but only once this one is known to be gone.
    fn discard(&mut self, id: MachineId, seen: &Instance) -> Option<Stillborn> {
        let machine = self.machines.get_mut(&id)?;
        let unexplained = || CloudError::new(ErrorKind::NotReady, "the cloud gave no reason");
        let fault = seen.fault.clone().unwrap_or_else(unexplained);
        machine.attempts += match fault.kind {
            ErrorKind::NoCapacity | ErrorKind::Quota | ErrorKind::Throttled => 0,
            ErrorKind::Invalid => MAX_ATTEMPTS,
            _ => 1,
        };
        let mut stray = Stray::of(machine, Fate::Stop, self.now)?;
        stray.missing = false;
        let message = format!("its instance died before it ran: {fault}");
        machine.unplace(Phase::Discarding);
        machine.message = Some(message.clone());
        let stillborn = Stillborn { nonce: stray.nonce.clone(), fault };
        self.notes.add(EventKind::Launch, message, [id]);
        self.strays.insert(seen.id.clone(), stray);
        self.observe_stray(seen, true);
        Some(stillborn)
    }

    fn observe_stray(&mut self, seen: &Instance, listed: bool) {
        let Some(stray) = self.strays.get_mut(&seen.id).filter(|_| listed) else { return };
        stray.message.take_if(|_| stray.missing);
        (stray.listed, stray.missing) = (true, false);
        match (seen.state, stray.fate) {
            (InstanceState::Terminated, _) | (InstanceState::Terminating, Fate::Orphan) => {
                self.retire(&seen.id);
            }
            (InstanceState::Terminating, Fate::Replaced) => {}
            (_, Fate::Replaced) => {
                (stray.fate, stray.since) = (Fate::Orphan, self.now);
                self.environment.spared_groups.extend(seen.groups.iter().cloned());
                self.notes.add(
                    EventKind::Orphan,
                    format!("{} has returned after it was replaced", seen.id),
                    [],
                );
            }
            // The mark is still on.
            (_, Fate::Kept) => stray.fate = Fate::Release,
            _ => {}
        }
    }

    /// The ledger must hold the instances' machines and strays.
    pub fn observe_absences(&mut self, absences: &[Absence<'_>]) {
        let bound = self.bound();
        for &Absence { id, lasting } in absences {
            if let Some(stray) = self.strays.get_mut(id) {
                stray.missing |= stray.listed;
                // Some clouds never say `terminated`: what they deleted is just not there.
                let deleted = stray.stopped && stray.listed;
                match stray.fate {
                    Fate::Orphan => self.retire(id),
                    Fate::Stop if deleted || lasting => self.retire(id),
                    Fate::Stop if stray.listed => {
                        stray.message = Some(
                            "it is not listed, and counts as gone after `missing-after`".into(),
                        );
                    }
                    _ => {}
                }
            } else if let Some(&machine) = bound.get(id) {
                self.miss(machine, lasting && self.environment.brake != Brake::Held);
            }
        }
    }

    fn miss(&mut self, id: MachineId, for_good: bool) {
        let holds = |machine: &&mut Machine| {
            machine.phase.holds_instance() && machine.phase.life() == Life::Alive
        };
        let Some(machine) = self.machines.get_mut(&id).filter(holds) else { return };
        let listed = machine.instance.as_ref().is_some_and(|instance| instance.listed);
        let (phase, kind, message) = match machine.phase {
            _ if for_good => (Phase::Lost, EventKind::Gone, gone("has vanished")),
            // A new instance takes a while to show.
            phase if phase == Phase::Missing || !listed => return,
            _ => {
                (Phase::Missing, EventKind::Missing, "the cloud does not list its instance".into())
            }
        };
        (machine.phase, machine.message) = (phase, Some(message.clone()));
        self.environment.busy |= for_good;
        self.notes.add(kind, message, [id]);
    }

    /// Records the cloud's answer to a call that stops or releases this instance.
    pub fn disposed(&mut self, id: &str, failure: Option<&CloudError>) {
        let Some(stray) = self.strays.get_mut(id).filter(|one| one.needs_attention()) else {
            return;
        };
        let verb = if stray.fate == Fate::Stop { "stop" } else { "release" };
        let message = failure.map(|error| format!("cannot {verb} the instance: {error}"));
        match stray.machine.and_then(|machine| self.machines.get_mut(&machine)) {
            Some(machine) if machine.phase == Phase::Dead => {
                (machine.message, stray.message) = (message, None)
            }
            _ => stray.message = message,
        }
        match (failure, stray.fate) {
            (Some(_), _) => {}
            (None, Fate::Stop) => stray.stopped = true,
            (None, _) => {
                stray.fate = Fate::Kept;
                if let Some(machine) =
                    stray.machine.take().filter(|id| self.machines.contains_key(id))
                {
                    self.notes.add(EventKind::Kept, format!("{id} runs on, unmanaged"), [machine]);
                    self.forget(machine, "its instance was kept");
                }
            }
        }
    }

    /// Records the cloud's answer to a call that did this instance's chore.
    pub fn tended(&mut self, id: &str, failure: Option<&CloudError>) {
        let Some(machine) = self.machines.values_mut().find(|one| one.has_instance(id)) else {
            return;
        };
        let what = match machine.chore() {
            Some(Chore::Regroup) => "change its ports",
            Some(Chore::AssignAddress) => "give it a public address",
            Some(Chore::SetOptions) | None => return,
        };
        machine.message = failure.map(|error| format!("cannot {what}: {error}"));
    }

    /// Records the cloud's answer to a call that gave this instance these options.
    pub fn options_set(&mut self, id: &str, sent: &Object, failure: Option<&CloudError>) {
        let Some(machine) = self.machines.values_mut().find(|one| one.has_instance(id)) else {
            return;
        };
        let Some(change) = &mut machine.options else { return };
        machine.message = None;
        let Some(error) = failure else {
            // An earlier call may have overtaken a later one, which is then made again.
            let wanted = change.wanted.take().or(change.applied.take());
            (change.wanted, change.applied) =
                (wanted.filter(|one| one != sent), Some(sent.clone()));
            return self.notes.add(EventKind::Options, "changed", [machine.id]);
        };
        let message = format!("cannot change its options: {error}");
        if error.kind == ErrorKind::Invalid && change.wanted.as_ref() == Some(sent) {
            self.notes.add(EventKind::Options, &*message, [machine.id]);
            (change.wanted, change.refusal) = (None, Some(message));
        } else {
            machine.message = Some(message);
        }
    }

    /// The instance is gone, so whatever waited for that goes on.
    fn retire(&mut self, id: &str) {
        let Some(stray) = self.strays.remove(id) else { return };
        self.environment.busy = true;
        match stray.machine.and_then(|machine| self.machines.get_mut(&machine)) {
            Some(machine) if machine.phase != Phase::Discarding => {
                let id = machine.id;
                self.forget(id, "its instance is gone");
            }
            Some(machine) if machine.attempts >= MAX_ATTEMPTS => {
                machine.phase = Phase::Refused;
                let message = machine.message.clone().unwrap_or_default();
                self.notes.add(EventKind::Error, message, [machine.id]);
            }
            Some(machine) => (machine.phase, machine.message) = (Phase::Pending, None),
            None => self.notes.add(EventKind::Stray, format!("{id} is gone"), []),
        }
    }
}

fn gone(how: &str) -> String {
    format!("its instance {how}; use `hostler machine replace` or `remove`")
}
