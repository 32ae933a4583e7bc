//! A cloud as the host sees it. `wit/provider.wit` states the rules of each call.

use std::net::IpAddr;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::catalog::CatalogPage;
use crate::launch::LaunchRequest;
use crate::manifest::Object;
use crate::ports::Rule;
use crate::storage::Storage;

/// Every kind but `Uncertain` promises that the call left nothing new in the cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum ErrorKind {
    Uncertain,
    Throttled,
    NotReady,
    NoCapacity,
    Quota,
    Unauthorized,
    Invalid,
}

impl ErrorKind {
    /// The same call may work later, with no one's help.
    pub fn may_pass(self) -> bool {
        !matches!(self, Self::Invalid | Self::Unauthorized)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CloudError {
    pub kind: ErrorKind,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl CloudError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None }
    }

    pub fn uncertain(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Uncertain, message)
    }
}

pub type CloudResult<T> = Result<T, CloudError>;

/// One id of a batch that failed while the others went through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub id: String,
    pub error: CloudError,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    All,
    Ids(Vec<String>),
    Nonce(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceState {
    Starting,
    Running,
    Stopped,
    Failed,
    Terminating,
    Terminated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Scope {
    Public,
    Private,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Address {
    #[schema(value_type = String)]
    pub ip: IpAddr,
    pub scope: Scope,
}

/// An instance, as a cloud reported it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub nonce: String,
    pub zone: String,
    pub instance_type: String,
    pub state: InstanceState,
    pub fault: Option<CloudError>,
    pub dns_name: Option<String>,
    pub addresses: Vec<Address>,
    pub groups: Vec<String>,
    pub cloud_init_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Started {
    pub instances: Vec<Instance>,
    /// No other instance will come of this launch.
    pub complete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page<T> {
    pub content: T,
    pub next: Option<String>,
}

/// A firewall group with the environment's mark.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub id: String,
    pub name: String,
    pub openings: Vec<Opening>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opening {
    pub handle: String,
    /// None for a way in that Hostler would never make.
    pub rule: Option<Rule>,
}

/// One environment of one provider. Replies have been checked: they are bounded, hold only what
/// was asked for, and their text is plain.
#[async_trait]
pub trait Provider: Send + Sync {
    async fn identify(&self) -> CloudResult<String>;
    async fn catalog(&self, page: Option<&str>) -> CloudResult<Page<CatalogPage>>;
    async fn find_image(&self, image: &str, arch: &str) -> CloudResult<String>;
    async fn start(&self, launch: &LaunchRequest) -> CloudResult<Started>;
    async fn stop(&self, ids: &[String]) -> CloudResult<Vec<Failure>>;
    async fn list(&self, filter: &Filter, page: Option<&str>) -> CloudResult<Page<Vec<Instance>>>;
    async fn release(&self, ids: &[String]) -> CloudResult<Vec<Failure>>;
    async fn sweep(&self) -> CloudResult<Vec<Failure>>;

    fn firewall(&self) -> Option<&dyn Firewall>;
    fn public_addresses(&self) -> Option<&dyn PublicAddresses>;
    fn live_options(&self) -> Option<&dyn LiveOptions>;
    fn storage(&self) -> Option<&dyn Storage>;
}

#[async_trait]
pub trait Firewall: Send + Sync {
    async fn ensure_group(&self, name: &str) -> CloudResult<Group>;
    async fn list_groups(&self) -> CloudResult<Vec<Group>>;
    async fn delete_group(&self, group: &str) -> CloudResult<()>;
    async fn change_groups(&self, id: &str, join: &[String], leave: &[String]) -> CloudResult<()>;
    async fn open_ports(&self, group: &str, rules: &[Rule]) -> CloudResult<()>;
    async fn close_ports(&self, group: &str, handles: &[String]) -> CloudResult<()>;
}

#[async_trait]
pub trait PublicAddresses: Send + Sync {
    async fn assign(&self, instance: &str) -> CloudResult<()>;
}

#[async_trait]
pub trait LiveOptions: Send + Sync {
    async fn set_options(&self, instance: &str, options: &Object) -> CloudResult<()>;
}
