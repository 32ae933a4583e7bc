//! Changes to volumes that people ask for.

use super::Ledger;
use crate::ids::MachineId;
use crate::machine::Life;
use crate::volume::{Role, Stage, Volume, VolumeSpec, Wish};
use crate::{Invalid, invalid};

impl Ledger {
    pub fn add_volume(&mut self, volume: Volume) -> Result<(), Invalid> {
        self.check_not_destroying()?;
        self.environment.uses_volumes = true;
        let (name, size) = (volume.name.clone(), volume.spec.size);
        self.volumes.insert(name.clone(), volume);
        self.note_volume(&name, &format!("added, {size}"));
        Ok(())
    }

    pub fn add_scratch(
        &mut self,
        machine: MachineId,
        label: &str,
        spec: &VolumeSpec,
    ) -> Result<(), Invalid> {
        let name = Volume::scratch_name(label, machine);
        self.add_volume(Volume {
            wish: Some(Wish { machine, read_only: false, place: None }),
            ..Volume::new(name, &self.environment.name, Role::Scratch, spec.clone(), self.now)
        })
    }

    /// A volume that people may attach, detach and remove.
    fn own_volume(&mut self, name: &str) -> Result<&mut Volume, Invalid> {
        let volume = self.volumes.get_mut(name).ok_or_else(|| invalid!("no volume `{name}`"))?;
        if volume.role == Role::Scratch && !volume.removing {
            return Err(invalid!(
                "{name} is a scratch volume, which stays with its machine and dies with it"
            ));
        }
        Ok(volume)
    }

    /// Gives the zone that the machine has to be in, where the volume has one.
    pub fn attach(
        &mut self,
        name: &str,
        id: MachineId,
        read_only: bool,
    ) -> Result<Option<String>, Invalid> {
        let here = self.environment.name.clone();
        let machine = self.machines.get(&id).map(|machine| (machine.phase, machine.zone.clone()));
        let volume = self.own_volume(name)?;
        let Some((phase, zone)) = machine else {
            return Err(invalid!(
                "volume {name} is in environment {here}, and machine {id} is not"
            ));
        };
        match (&volume.wish, &volume.zone, zone) {
            _ if volume.removing => return Err(invalid!("volume {name} is being removed")),
            _ if phase.life() != Life::Alive => {
                return Err(invalid!("machine {id} is being removed"));
            }
            _ if matches!(volume.stage, Stage::Lost | Stage::Failed) => {
                return Err(invalid!(
                    "volume {name} cannot be used: {}",
                    volume.explanation().unwrap_or_default()
                ));
            }
            (Some(wish), ..) if (wish.machine, wish.read_only) != (id, read_only) => {
                let how = if wish.read_only { "read-only" } else { "writable" };
                return Err(invalid!(
                    "volume {name} is {how} on machine {}; unmount it and `hostler volume detach {name}` first",
                    wish.machine
                ));
            }
            (_, Some(own), Some(other)) if *own != other => {
                return Err(invalid!(
                    "volume {name} is in {own} and machine {id} in {other}; a volume attaches only within its zone"
                ));
            }
            _ => {}
        }
        volume.wish = Some(Wish { machine: id, read_only, place: None });
        (volume.role, volume.stalled) = (Role::Named, false);
        volume.standalone &= volume.zone.is_some();
        let zone = volume.zone.clone();
        self.note_volume(name, "attaching");
        Ok(zone)
    }

    pub fn detach(&mut self, name: &str, force: bool) -> Result<(), Invalid> {
        let volume = self.own_volume(name)?;
        volume.foreign.iter_mut().for_each(|foreign| foreign.evict = true);
        if force && (volume.attachment.is_some() || volume.foreign.is_some()) {
            (volume.force, volume.stalled) = (true, false);
        }
        self.note_volume(name, if force { "detaching by force" } else { "detaching" });
        self.volumes.entry(name.into()).and_modify(|volume| volume.wish = None);
        Ok(())
    }

    /// With `force` it is forgotten at once, and still deleted when it is seen to be free.
    pub fn remove_volume(&mut self, name: &str, force: bool) -> Result<(), Invalid> {
        let volume = self.own_volume(name)?;
        if let (Some(wish), Some(_)) = (&volume.wish, &volume.attachment) {
            return Err(invalid!(
                "volume {name} is on machine {}; unmount it and `hostler volume detach {name}` first",
                wish.machine
            ));
        }
        self.condemn_volume(name, force);
        Ok(())
    }

    /// Wherever it is attached.
    pub fn condemn_volume(&mut self, name: &str, force: bool) {
        let Some(volume) = self.volumes.get_mut(name) else { return };
        (volume.removing, volume.wish) = (true, None);
        match force {
            true => self.forget_volume(name, "forgotten by force"),
            false => self.note_volume(name, "removing"),
        }
    }
}
