//! Keeps machines and what is on them in step, whatever has changed either.

use std::collections::{BTreeMap, BTreeSet};

use super::Ledger;
use crate::event::EventKind;
use crate::ids::MachineId;
use crate::machine::{Life, Machine, Phase};
use crate::storage::AttachmentState;
use crate::stray::{Fate, Stray};
use crate::volume::{Attachment, Place, Role, Stage, Volume};

fn place(machine: &Machine) -> Option<Place> {
    let instance = machine
        .instance
        .as_ref()
        .filter(|_| machine.has_run() && machine.phase.holds_instance())?;
    Some(Place { instance: instance.id.clone(), zone: machine.zone.clone()? })
}

fn is_kept(
    machines: &BTreeMap<MachineId, Machine>,
    strays: &BTreeMap<String, Stray>,
    id: MachineId,
) -> bool {
    let released =
        || strays.values().any(|stray| stray.machine == Some(id) && stray.fate == Fate::Release);
    machines.get(&id).map_or_else(released, |machine| machine.keep_instance)
}

/// Takes the attachment one step towards the wish.
fn advance(volume: &mut Volume) {
    let wanted = volume.wish.as_ref().and_then(|wish| Some((wish, wish.place.as_ref()?)));
    // It is there already, as when it returns after it was lost.
    volume.foreign.take_if(|foreign| {
        !foreign.evict
            && wanted.is_some_and(|(_, place)| place.instance == foreign.instance)
            && volume.attachment.is_none()
    });
    match (&mut volume.attachment, wanted) {
        (Some(own), Some((wish, place)))
            if own.instance == place.instance && own.read_only == wish.read_only => {}
        (Some(own), _) if own.state != AttachmentState::Detaching => {
            own.state = AttachmentState::Detaching;
            (volume.stalled, volume.message) = (false, None);
        }
        (None, Some((wish, place))) if volume.stage == Stage::Ready && volume.foreign.is_none() => {
            volume.attachment = Some(Attachment {
                machine: Some(wish.machine),
                instance: place.instance.clone(),
                read_only: wish.read_only,
                state: AttachmentState::Attaching,
                device_name: None,
                device_link: None,
                detach_answered: false,
            });
        }
        _ => {}
    }
}

impl Ledger {
    /// The names of the volumes, and the ids of the machines, that [`Self::settle_ties`] needs.
    pub fn ties(&self) -> (BTreeSet<&str>, BTreeSet<MachineId>) {
        let volumes = self.machines.values().flat_map(|machine| &machine.volumes);
        (
            volumes.map(String::as_str).collect(),
            self.volumes.values().flat_map(Volume::machines).collect(),
        )
    }

    /// Runs before every write. The ledger must hold all that is tied to its records, or was when
    /// they were loaded: what it lacks is taken to be gone.
    pub fn settle_ties(&mut self) {
        self.follow_machines();
        let never_made =
            |volume: &Volume| matches!(volume.stage, Stage::Pending | Stage::Refused | Stage::Lost);
        let done = self.volumes.values().filter(|volume| volume.removing && never_made(volume));
        for name in done.map(|volume| volume.name.clone()).collect::<Vec<_>>() {
            self.forget_volume(&name, "removed");
        }
        self.follow_volumes();
    }

    fn follow_machines(&mut self) {
        for volume in self.volumes.values_mut() {
            if let Some(wish) = &mut volume.wish {
                match self.machines.get(&wish.machine).filter(|one| one.phase.life() == Life::Alive)
                {
                    Some(machine) => wish.place = place(machine),
                    None => {
                        // What a kept instance has written is not thrown away unasked.
                        if volume.id.is_some()
                            && is_kept(&self.machines, &self.strays, wish.machine)
                        {
                            volume.role = Role::Named;
                        }
                        volume.wish = None;
                    }
                }
            }
            volume.removing |= volume.role == Role::Scratch && volume.wish.is_none();
            if let Some(attachment) = &mut volume.attachment
                && attachment.machine.take_if(|id| !self.machines.contains_key(id)).is_some()
            {
                volume.stalled = false;
            }
            advance(volume);
            for id in volume.machines() {
                self.machines
                    .entry(id)
                    .and_modify(|one| _ = one.volumes.insert(volume.name.clone()));
            }
        }
    }

    fn follow_volumes(&mut self) {
        let mut emptied = Vec::new();
        for Machine { id, phase, volumes, awaits_volumes, awaits_containers, .. } in
            self.machines.values_mut()
        {
            let find = |name: &String| self.volumes.get(name);
            volumes.retain(|name| {
                find(name).is_some_and(|volume| volume.machines().any(|one| one == *id))
            });
            *awaits_volumes &=
                volumes.iter().filter_map(find).any(|volume| !volume.is_attached_to(*id));
            if *phase == Phase::Emptying && volumes.is_empty() && !*awaits_containers {
                emptied.push(*id);
            }
        }
        emptied.into_iter().for_each(|id| self.part_from_instance(id));
    }

    /// Stopping the instance frees whatever would not come off it.
    pub fn stop_waiting_to_empty(&mut self, id: MachineId) {
        let Some(machine) = self.machines.get(&id).filter(|one| one.phase == Phase::Emptying)
        else {
            return;
        };
        let instance = machine.instance.as_ref().map(|one| one.id.clone()).unwrap_or_default();
        self.part_from_instance(id);
        // No audit has looked for it in the meantime.
        self.strays.entry(instance).and_modify(|stray| stray.missing = true);
        let why = "what is on it has not come off within `detach-timeout`, so it goes as it is";
        self.notes.add(EventKind::Removing, why, [id]);
    }

    /// What becomes of a container whose host's instance is gone.
    pub fn lose_with_host(&mut self, id: MachineId, why: &str) {
        let Some(container) = self.machines.get_mut(&id) else { return };
        match container.phase {
            Phase::Terminated | Phase::Refused => return,
            phase if phase.life() != Life::Alive => return self.forget(id, why),
            _ if container.instance.is_some() => container.phase = Phase::Terminated,
            _ => container.unplace(Phase::Refused),
        }
        container.message = Some(why.into());
        self.notes.add(EventKind::Gone, why, [id]);
    }

    pub(super) fn note_volume(&mut self, name: &str, words: &str) {
        let machines = self.volumes.get(name).map(Volume::machines);
        self.note_about(name, words, machines.into_iter().flatten());
    }

    pub(super) fn note_about(
        &mut self,
        name: &str,
        words: &str,
        machines: impl Iterator<Item = MachineId>,
    ) {
        let Some(volume) = self.volumes.get(name) else { return };
        // A pool's scratch volumes then share one event.
        let name = if volume.role == Role::Scratch { volume.label() } else { name };
        self.notes.add(EventKind::Volume, format!("{name}: {words}"), machines);
    }

    pub(super) fn forget_volume(&mut self, name: &str, why: &str) {
        self.note_volume(name, why);
        self.volumes.remove(name);
        self.environment.busy = true;
    }
}
