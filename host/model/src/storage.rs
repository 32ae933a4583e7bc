//! Volumes as a cloud reports them. `wit/provider.wit` states the rules of each call.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::manifest::Object;
use crate::provider::{CloudError, CloudResult, Filter, Page};

/// Everything that the provider is given, so that a replay is identical.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VolumeRequest {
    pub nonce: String,
    pub name: String,
    pub size_mib: u64,
    pub zone: String,
    pub options: Object,
    /// The environment's settings when the launch was opened.
    pub settings: Object,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeState {
    Creating,
    Ready,
    Failed,
    Deleting,
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AttachmentState {
    Attaching,
    Attached,
    Detaching,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudAttachment {
    pub instance: String,
    pub state: AttachmentState,
    pub read_only: bool,
    pub device_name: Option<String>,
    pub device_link: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudVolume {
    pub id: String,
    pub nonce: String,
    pub size_mib: u64,
    pub state: VolumeState,
    pub fault: Option<CloudError>,
    pub attachments: Vec<CloudAttachment>,
}

#[async_trait]
pub trait Storage: Send + Sync {
    async fn create_volume(&self, request: &VolumeRequest) -> CloudResult<CloudVolume>;
    async fn list_volumes(
        &self,
        filter: &Filter,
        page: Option<&str>,
    ) -> CloudResult<Page<Vec<CloudVolume>>>;
    async fn attach_volume(&self, volume: &str, instance: &str, read_only: bool)
    -> CloudResult<()>;
    async fn detach_volume(&self, volume: &str, instance: &str, force: bool) -> CloudResult<()>;
    async fn delete_volume(&self, volume: &str) -> CloudResult<()>;
}
