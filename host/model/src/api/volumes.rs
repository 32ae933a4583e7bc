use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::ids::MachineId;
use crate::manifest::Object;
use crate::size::Mib;
use crate::volume::{Role, VolumeStatus};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateVolume {
    /// Creating a name twice makes one volume.
    pub name: String,
    /// Such as `10G`.
    pub size: Mib,
    /// The id or name of the machine to attach it to, in whose zone it is created.
    #[serde(default)]
    pub machine: Option<String>,
    #[serde(default)]
    pub read_only: bool,
    /// May be left out where there is a machine, or just one environment.
    #[serde(default)]
    pub environment: Option<String>,
    /// Left out: the machine's, or else the one with the most machines.
    #[serde(default)]
    pub zone: Option<String>,
    #[serde(default)]
    #[schema(value_type = Object)]
    pub options: Object,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AttachVolume {
    /// An id or a name.
    pub machine: String,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DetachVolume {
    /// Do not wait for the machine to let go. Unwritten data is lost.
    pub force: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RemoveVolume {
    /// Forget it now. It is still deleted once it is seen to be free.
    pub force: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct VolumeView {
    pub name: String,
    pub environment: String,
    pub role: Role,
    pub status: VolumeStatus,
    /// It has been ordered deleted, though its status may show what holds that up.
    pub removing: bool,
    /// Why it waits, or what is wrong.
    pub message: Option<String>,
    /// The cloud's id.
    pub volume_id: Option<String>,
    pub size_mib: u64,
    pub zone: Option<String>,
    /// The machine that it is to be on, or else is still on.
    pub machine: Option<MachineId>,
    pub read_only: bool,
    /// What the cloud calls the device.
    pub device_name: Option<String>,
    /// A path on the machine that always leads to it.
    pub device_link: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct VolumePage {
    pub volumes: Vec<VolumeView>,
    /// Pass this as `after` for more.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct VolumeQuery {
    pub environment: Option<String>,
    pub after: Option<String>,
    /// 1,000 unless given; at most 5,000.
    pub limit: Option<u32>,
}
