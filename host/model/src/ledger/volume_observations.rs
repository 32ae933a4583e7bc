//! What the cloud's answers do to volumes.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::{Absence, Ledger};
use crate::launch::Content;
use crate::manifest::Object;
use crate::provider::{CloudError, ErrorKind};
use crate::size::Mib;
use crate::storage::{AttachmentState, CloudVolume, VolumeRequest, VolumeState};
use crate::text::digest;
use crate::volume::{Foreign, Role, Stage, Volume, VolumeCall, VolumeChore, VolumeSpec};

/// For this long after a detach, the same attachment is taken for a late effect of our own call.
const LATE_ATTACH: SignedDuration = SignedDuration::from_secs(300);

/// Gives the news, if there is any.
fn observe_attachments(
    volume: &mut Volume,
    seen: &CloudVolume,
    now: Timestamp,
) -> Option<&'static str> {
    let own = volume.attachment.as_ref().map(|own| &own.instance);
    let (ours, others): (Vec<_>, Vec<_>) =
        seen.attachments.iter().partition(|one| Some(&one.instance) == own);
    let before = volume.foreign.take();
    volume.foreign = others.first().map(|other| {
        let ordered =
            before.as_ref().is_some_and(|one| one.evict && one.instance == other.instance);
        let late = |(former, at): &(String, _)| {
            *former == other.instance && now.duration_since(*at) < LATE_ATTACH
        };
        Foreign {
            instance: other.instance.clone(),
            evict: ordered || volume.former.as_ref().is_some_and(late),
        }
    });
    if before.is_some() && volume.foreign.is_none() {
        (volume.force, volume.stalled, volume.message) = (false, false, None);
    }

    let own = volume.attachment.as_mut()?;
    let news = match (own.state, ours.first()) {
        (AttachmentState::Detaching, None) if own.detach_answered => {
            volume.former = volume.attachment.take().map(|own| (own.instance, now));
            "detached"
        }
        (AttachmentState::Detaching, _) => return None,
        (was, Some(seen)) if seen.state == AttachmentState::Attached => {
            (own.device_name, own.device_link) =
                (seen.device_name.clone(), seen.device_link.clone());
            own.state = AttachmentState::Attached;
            (was != own.state).then_some("attached")?
        }
        (AttachmentState::Attached, _) => {
            (own.state, own.device_name, own.device_link) =
                (AttachmentState::Attaching, None, None);
            "the cloud does not show it attached: attaching it again"
        }
        (AttachmentState::Attaching, _) => return None,
    };
    (volume.force, volume.stalled, volume.message) = (false, false, None);
    Some(news)
}

impl Ledger {
    /// Opens the launch of a volume that is due to be created. `zone` is for one that has none.
    pub fn open_volume_launch(&mut self, name: &str, nonce: &str, zone: &str, settings: Object) {
        let due = |volume: &&mut Volume| volume.chore() == Some(VolumeChore::Create);
        let Some(volume) = self.volumes.get_mut(name).filter(due) else { return };
        let beside_machine = volume.place().map(|place| place.zone.clone());
        let zone = volume.zone.take().or(beside_machine).unwrap_or_else(|| zone.into());
        (volume.stage, volume.launch, volume.zone) =
            (Stage::Launching, Some(nonce.into()), Some(zone.clone()));
        let request = VolumeRequest {
            nonce: nonce.into(),
            name: volume.label().into(),
            size_mib: volume.spec.size.0,
            zone,
            options: volume.spec.options.clone(),
            settings,
        };
        self.open(Content::Volume(Box::new(request)));
    }

    fn launching(&mut self, nonce: &str) -> Option<&mut Volume> {
        self.volumes.values_mut().find(|volume| volume.launch.as_deref() == Some(nonce))
    }

    /// Its launch has closed, and nothing came of it.
    pub(super) fn free_volume(&mut self, nonce: &str, why: &str) {
        let Some(volume) = self.launching(nonce) else { return };
        (volume.stage, volume.launch) = (Stage::Pending, None);
        volume.message = Some(format!("not created: {why}"));
        volume.zone.take_if(|_| !volume.standalone);
    }

    /// The cloud will never create the volume of this launch.
    pub fn refuse_volume(&mut self, nonce: &str, why: &str) {
        let name = self.launching(nonce).map(|volume| volume.name.clone()).unwrap_or_default();
        self.close_launch(nonce, why);
        self.volumes.entry(name.clone()).and_modify(|volume| volume.stage = Stage::Refused);
        self.note_volume(&name, &format!("refused: {why}"));
    }

    fn volume_names(&self) -> HashMap<String, String> {
        self.volumes.values().filter_map(|one| Some((one.id.clone()?, one.name.clone()))).collect()
    }

    /// The ledger must hold the volumes with these ids, and the launches of the others with what
    /// waits on them. `listed` is false for the reply to a create.
    pub fn observe_volumes(&mut self, seen: &[CloudVolume], listed: bool) {
        let names = self.volume_names();
        for seen in seen {
            let name = names.get(&seen.id).cloned().or_else(|| self.claim_volume(seen));
            if let Some(name) = name.filter(|_| listed) {
                self.observe_volume(&name, seen);
            }
        }
    }

    /// Decides whose a volume is, the first time that it is seen.
    fn claim_volume(&mut self, seen: &CloudVolume) -> Option<String> {
        let launch = self.launches.get_mut(&seen.nonce).filter(|one| one.content.batch().is_none());
        // What was bound and has no record any longer was ordered deleted. Beside one that was
        // bound, another id may be someone's copy, or the same data moved.
        let ours = launch.as_ref().is_some_and(|one| {
            one.claimed.contains(&seen.id)
                || (one.claimed.is_empty() && seen.attachments.is_empty())
        });
        if let Some(launch) = launch.filter(|launch| launch.open) {
            launch.claimed.insert(seen.id.clone());
            let bound = self.launching(&seen.nonce).map(|volume| {
                (volume.stage, volume.launch, volume.message) = (Stage::Creating, None, None);
                volume.id = Some(seen.id.clone());
                volume.name.clone()
            });
            self.close_launch(&seen.nonce, "");
            if bound.is_some() {
                return bound;
            }
        }
        if matches!(seen.state, VolumeState::Deleting | VolumeState::Deleted) {
            return None;
        }
        let (role, why) = match ours {
            true => (Role::Stray, "is ours and serves nothing: deleting it"),
            false => (Role::Orphan, "has our mark and no record"),
        };
        let unique = digest(format!("{} {}", self.environment.mark, seen.id));
        let name = format!("{}.{}", <&str>::from(role), &unique[..12]);
        let spec = VolumeSpec { size: Mib(seen.size_mib), options: Object::new() };
        let volume = Volume::new(name.clone(), &self.environment.name, role, spec, self.now);
        let (id, stage) = (Some(seen.id.clone()), Stage::Creating);
        self.volumes.insert(name.clone(), Volume { id, stage, removing: ours, ..volume });
        self.note_volume(&name, &format!("{} {why}", seen.id));
        Some(name)
    }

    fn observe_volume(&mut self, name: &str, seen: &CloudVolume) {
        let Some(volume) = self.volumes.get_mut(name) else { return };
        let (was, because) = (volume.stage, seen.fault.as_ref().map(|fault| format!(" ({fault})")));
        volume.stage = match seen.state {
            VolumeState::Deleting if volume.removing => {
                (volume.deleted, volume.listed) = (true, Some(Mib(seen.size_mib)));
                return;
            }
            VolumeState::Deleting | VolumeState::Deleted => {
                return self.lose_volume(name, "it was deleted outside Hostler");
            }
            // Lists can be stale.
            VolumeState::Creating if was == Stage::Ready => return,
            VolumeState::Creating => Stage::Creating,
            VolumeState::Ready => Stage::Ready,
            VolumeState::Failed => Stage::Failed,
        };
        volume.listed = Some(Mib(seen.size_mib));
        let broken = format!("the cloud calls it broken{}", because.unwrap_or_default());
        let mut news = None;
        if volume.stage != was {
            volume.message = (volume.stage == Stage::Failed).then_some(broken);
            let created = was == Stage::Creating && !volume.removing && volume.role != Role::Orphan;
            news = volume.message.clone().or(created.then(|| "created".into()));
        }
        volume.deleted |= volume.removing && seen.attachments.is_empty();
        let machines = volume.machines();
        if let Some(news) = observe_attachments(volume, seen, self.now).map(String::from).or(news) {
            self.note_about(name, &news, machines);
        }
    }

    fn lose_volume(&mut self, name: &str, why: &str) {
        let Some(volume) = self.volumes.get_mut(name).filter(|one| one.stage != Stage::Lost) else {
            return;
        };
        if volume.removing || volume.role == Role::Orphan {
            return self.forget_volume(name, "it is gone");
        }
        (volume.stage, volume.message) = (Stage::Lost, Some(why.into()));
        (volume.attachment, volume.foreign, volume.stalled) = (None, None, false);
        self.note_volume(name, why);
    }

    /// The ledger must hold the volumes with these ids.
    pub fn observe_volume_absences(&mut self, absences: &[Absence<'_>]) {
        let names = self.volume_names();
        for &Absence { id, lasting } in absences {
            let Some((name, volume)) =
                names.get(id).and_then(|name| Some((name, self.volumes.get_mut(name)?)))
            else {
                continue;
            };
            // A new volume takes a while to show.
            let listed = volume.listed.is_some();
            if lasting
                || (listed && volume.deleted)
                || (volume.role == Role::Orphan && !volume.removing)
            {
                self.lose_volume(name, "it has vanished from the cloud");
            } else if listed && !matches!(volume.stage, Stage::Missing | Stage::Lost) {
                let why = "the cloud does not list it";
                (volume.stage, volume.message) = (Stage::Missing, Some(why.into()));
                self.note_volume(name, why);
            }
        }
    }

    /// The volume with this id, unless it has moved on from this call.
    fn volume_awaiting(&mut self, id: &str, call: &VolumeCall) -> Option<&mut Volume> {
        let volume = self.volumes.values_mut().find(|volume| volume.id.as_deref() == Some(id))?;
        (volume.chore() == Some(VolumeChore::Call(call.clone()))).then_some(volume)
    }

    /// Records the cloud's answer to a call about the volume with this id.
    pub fn volume_answered(&mut self, id: &str, call: &VolumeCall, failure: Option<&CloudError>) {
        let Some(volume) = self.volume_awaiting(id, call) else { return };
        let verb = match call {
            VolumeCall::Attach { .. } => {
                volume.stalled = failure.is_some_and(|error| error.kind == ErrorKind::Invalid);
                "attach"
            }
            VolumeCall::Detach { instance, .. } => {
                if let Some(own) =
                    volume.attachment.as_mut().filter(|own| own.instance == *instance)
                {
                    own.detach_answered |= failure.is_none_or(|error| !error.kind.may_pass());
                }
                "detach"
            }
            VolumeCall::Delete => "delete",
        };
        volume.message = failure.map(|error| format!("cannot {verb} it: {error}"));
    }

    /// This detach has gone on for longer than `detach-timeout`.
    pub fn detach_is_overdue(&mut self, id: &str, call: &VolumeCall) {
        let Some(volume) = self.volume_awaiting(id, call).filter(|one| !one.stalled) else {
            return;
        };
        volume.stalled = true;
        let name = volume.name.clone();
        self.note_volume(&name, "it has not detached within `detach-timeout`");
    }
}
