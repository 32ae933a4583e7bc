//! Opening and closing launches.

use std::mem::take;

use super::Ledger;
use crate::event::EventKind;
use crate::ids::MachineId;
use crate::launch::{Batch, Content, Launch, LaunchRequest};
use crate::machine::{Machine, Phase};

impl Ledger {
    /// Gives the launch to the pending machines in the ledger. False if there are none.
    pub fn open_launch(&mut self, mut batch: Batch, assign_address: bool) -> bool {
        let request = &mut batch.request;
        let mut ids = Vec::new();
        for machine in self.machines.values_mut().filter(|one| one.phase == Phase::Pending) {
            machine.phase = Phase::Launching;
            machine.launch = Some(request.nonce.clone());
            machine.zone = Some(request.zone.clone());
            (machine.message, machine.assign_address) = (None, assign_address);
            ids.push(machine.id);
        }
        if ids.is_empty() {
            return false;
        }
        request.count = ids.len() as u32;
        let message =
            format!("{} in {}, as {}", request.instance_type, request.zone, request.nonce);
        self.notes.add(EventKind::Launching, message, ids);
        self.open(Content::Instances(Box::new(batch)));
        true
    }

    pub(super) fn open(&mut self, content: Content) {
        self.launches.insert(content.nonce().into(), Launch::new(content, self.now));
    }

    pub(super) fn waiting_on(&self, nonce: &str) -> Vec<MachineId> {
        let waits = |machine: &&Machine| machine.launch.as_deref() == Some(nonce);
        self.machines.values().filter(waits).map(|machine| machine.id).collect()
    }

    /// Closes a launch of which nothing more will come, and frees the machines that it left
    /// without an instance. They are returned.
    pub fn close_launch(&mut self, nonce: &str, why: &str) -> Vec<MachineId> {
        let Some(launch) = self.launches.get_mut(nonce).filter(|one| one.open) else {
            return Vec::new();
        };
        (launch.open, launch.waiting) = (false, None);
        let Content::Instances(batch) = &mut launch.content else {
            self.free_volume(nonce, why);
            return Vec::new();
        };
        launch.claimed.clear();
        // It is never sent again, and user data may hold secrets.
        let LaunchRequest { nonce: own, count, instance_type, zone, spot, .. } =
            take(&mut batch.request);
        batch.request =
            LaunchRequest { nonce: own, count, instance_type, zone, spot, ..Default::default() };
        let mut freed = Vec::new();
        for id in self.waiting_on(nonce) {
            match self.machines.get_mut(&id).filter(|one| one.phase == Phase::Launching) {
                Some(machine) => {
                    machine.unplace(Phase::Pending);
                    freed.push(id);
                }
                None => self.forget(id, "its launch gave it no instance"),
            }
        }
        if !freed.is_empty() {
            self.notes.add(EventKind::Launch, format!("not started: {why}"), freed.clone());
        }
        freed
    }

    /// Puts pending machines in error, until `machine retry`.
    pub fn refuse(&mut self, ids: impl IntoIterator<Item = MachineId>, why: &str) {
        for id in ids {
            if let Some(machine) = self.machines.get_mut(&id).filter(|m| m.phase == Phase::Pending)
            {
                (machine.phase, machine.message) = (Phase::Refused, Some(why.into()));
                self.notes.add(EventKind::Error, why, [id]);
            }
        }
    }
}
