//! A volume: the lasting wish for one disk, and for where it is attached.

use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Invalid;
use crate::ids::MachineId;
use crate::machine::is_default;
use crate::manifest::Object;
use crate::size::Mib;
use crate::storage::AttachmentState;

/// What is asked of a volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VolumeSpec {
    /// Such as `10G`.
    pub size: Mib,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schema(value_type = Object)]
    pub options: Object,
}

/// From just a size.
impl FromStr for VolumeSpec {
    type Err = Invalid;

    fn from_str(size: &str) -> Result<Self, Invalid> {
        Ok(Self { size: size.parse()?, options: Object::new() })
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    PartialOrd,
    Ord,
    ToSchema,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    /// Deleted only on an order.
    Named,
    /// Dies with its machine.
    Scratch,
    /// Came of one of our launches, and was never used or has been ordered deleted.
    Stray,
    /// Has the mark, and no record accounts for it. Deleted only on an order.
    Orphan,
}

/// How far the cloud's volume has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Pending,
    /// Belongs to an open launch.
    Launching,
    Creating,
    Ready,
    /// Absent from the cloud's answers.
    Missing,
    /// Deleted outside Hostler, or absent for so long that it counts as gone.
    Lost,
    Failed,
    /// The cloud would not create it.
    Refused,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum VolumeStatus {
    Pending,
    Creating,
    Available,
    Attaching,
    Attached,
    Detaching,
    Missing,
    Removing,
    Error,
    Orphan,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Headway {
    Settled,
    /// Hostler has something left to do about it.
    Moving,
    /// It does not get to where it should be unless a person acts.
    Stuck,
}

/// Where a volume is to be attached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wish {
    pub machine: MachineId,
    pub read_only: bool,
    /// None until the machine has run, and again once its instance is gone.
    pub place: Option<Place>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub instance: String,
    pub zone: String,
}

/// Committed before the call that attaches, and dropped only once the volume is seen to be free.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    /// None once the machine has been forgotten.
    pub machine: Option<MachineId>,
    pub instance: String,
    pub read_only: bool,
    pub state: AttachmentState,
    pub device_name: Option<String>,
    pub device_link: Option<String>,
    /// A call to detach has been answered. Before that, a list without it may just be behind.
    pub detach_answered: bool,
}

/// An attachment that the record does not have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Foreign {
    pub instance: String,
    /// A person has ordered it undone, or it is a late effect of our own call.
    pub evict: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub name: String,
    pub environment: String,
    pub role: Role,
    pub spec: VolumeSpec,
    pub created_at: Timestamp,
    pub stage: Stage,
    /// It is created whether or not it has a machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub standalone: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub zone: Option<String>,
    /// The open launch that it waits on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launch: Option<String>,
    /// The cloud's id. It never changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub id: Option<String>,
    /// The size that the cloud gave it, once a list has shown it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub listed: Option<Mib>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wish: Option<Wish>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attachment: Option<Attachment>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub foreign: Option<Foreign>,
    /// The instance that it was last detached from, and when.
    #[serde(default, skip_serializing_if = "is_default")]
    pub former: Option<(String, Timestamp)>,
    /// The detach that is under way does not wait for the guest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
    /// Attaching was refused, or detaching is past its deadline. Either is still tried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stalled: bool,
    /// The decision to delete it. No such call is made without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removing: bool,
    /// It was seen free after that decision, so a call to delete it may have been made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: bool,
    /// What the cloud said, or what became of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// The environment's revision when it last changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ordered: i64,
}

/// A call that changes a volume which exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeCall {
    Attach {
        instance: String,
        read_only: bool,
    },
    /// With `deserted`, the machine is gone, so a detach that hung may work now.
    Detach {
        instance: String,
        force: bool,
        deserted: bool,
    },
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeChore {
    Create,
    Watch,
    Call(VolumeCall),
}

impl Volume {
    pub fn new(
        name: String,
        environment: &str,
        role: Role,
        spec: VolumeSpec,
        now: Timestamp,
    ) -> Self {
        let (standalone, force, stalled, removing, deleted) = Default::default();
        let (zone, launch, id, listed, wish, attachment, foreign, former, message) =
            Default::default();
        Self {
            name,
            environment: environment.into(),
            role,
            spec,
            created_at: now,
            stage: Stage::Pending,
            standalone,
            zone,
            launch,
            id,
            listed,
            wish,
            attachment,
            foreign,
            former,
            force,
            stalled,
            removing,
            deleted,
            message,
            ordered: 0,
        }
    }

    /// Names that people choose have no dot, so the host's own, such as `cache.17`, never clash.
    pub fn scratch_name(label: &str, machine: MachineId) -> String {
        format!("{label}.{machine}")
    }

    /// What the cloud calls it.
    pub fn label(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    /// The machines that it is on, or is to be.
    pub fn machines(&self) -> impl Iterator<Item = MachineId> + use<> {
        let on = self.attachment.as_ref().and_then(|attachment| attachment.machine);
        self.wish.as_ref().map(|wish| wish.machine).into_iter().chain(on)
    }

    pub fn place(&self) -> Option<&Place> {
        self.wish.as_ref()?.place.as_ref()
    }

    pub fn is_attached_to(&self, machine: MachineId) -> bool {
        self.attachment.as_ref().is_some_and(|one| {
            one.machine == Some(machine) && one.state == AttachmentState::Attached
        })
    }

    pub fn chore(&self) -> Option<VolumeChore> {
        let detach = |instance: &String, deserted| VolumeCall::Detach {
            instance: instance.clone(),
            force: self.force,
            deserted,
        };
        let call = match (self.stage, &self.attachment, &self.foreign) {
            (Stage::Pending, ..) => {
                return (self.standalone || self.place().is_some()).then_some(VolumeChore::Create);
            }
            (Stage::Launching | Stage::Refused | Stage::Lost, ..) => return None,
            (Stage::Creating | Stage::Missing, ..) => return Some(VolumeChore::Watch),
            (_, Some(own), _) if own.state == AttachmentState::Detaching => {
                detach(&own.instance, own.machine.is_none())
            }
            (_, _, Some(foreign)) if foreign.evict => detach(&foreign.instance, false),
            (_, None, None) if self.removing => VolumeCall::Delete,
            (Stage::Ready, Some(own), None) if own.state == AttachmentState::Attaching => {
                VolumeCall::Attach { instance: own.instance.clone(), read_only: own.read_only }
            }
            _ => return None,
        };
        Some(VolumeChore::Call(call))
    }

    fn is_stuck(&self) -> bool {
        let broken = matches!(self.stage, Stage::Refused | Stage::Failed | Stage::Lost);
        let taken = self.foreign.as_ref().is_some_and(|foreign| !foreign.evict);
        self.stalled
            || (broken && !self.removing && self.role != Role::Orphan)
            || (taken && (self.removing || self.wish.is_some()))
    }

    pub fn headway(&self) -> Headway {
        match self.stage == Stage::Launching || self.chore().is_some() {
            _ if self.is_stuck() => Headway::Stuck,
            true => Headway::Moving,
            false => Headway::Settled,
        }
    }

    pub fn status(&self) -> VolumeStatus {
        match (self.stage, self.attachment.as_ref().map(|one| one.state)) {
            (Stage::Lost, _) => VolumeStatus::Missing,
            _ if self.is_stuck() => VolumeStatus::Error,
            _ if self.removing => VolumeStatus::Removing,
            _ if self.role == Role::Orphan => VolumeStatus::Orphan,
            (Stage::Pending, _) => VolumeStatus::Pending,
            (Stage::Launching | Stage::Creating, _) => VolumeStatus::Creating,
            (Stage::Missing, _) => VolumeStatus::Missing,
            (_, Some(AttachmentState::Attaching)) => VolumeStatus::Attaching,
            (_, Some(AttachmentState::Detaching)) => VolumeStatus::Detaching,
            (_, None) if self.foreign.is_none() => VolumeStatus::Available,
            _ => VolumeStatus::Attached,
        }
    }

    /// Why it waits, or what is wrong.
    pub fn explanation(&self) -> Option<String> {
        let name = &self.name;
        let said = self.message.as_ref().map(|said| format!(" ({said})")).unwrap_or_default();
        Some(match (self.chore(), &self.foreign, &self.wish) {
            (Some(VolumeChore::Call(VolumeCall::Detach { .. })), ..) if self.stalled => format!(
                "it has not detached within `detach-timeout`{said}; unmount it, or use \
                 `hostler volume detach {name} --force`"
            ),
            (_, Some(Foreign { instance, evict: false }), _) => format!(
                "it is attached to {instance}, which is not on record; `hostler volume detach {name}` undoes that"
            ),
            _ if self.message.is_some() => return self.message.clone(),
            (None, _, Some(Wish { machine, place: None, .. })) => {
                format!("it waits for machine {machine} to run")
            }
            (None, _, None) if self.stage == Stage::Pending => {
                "it waits to be attached to a machine".into()
            }
            _ => return None,
        })
    }
}
