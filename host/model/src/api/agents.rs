use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::agent::{AgentReport, AgentState};
use crate::ids::MachineId;
use crate::provider::Scope;
use crate::span::Span;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckIn {
    /// What cloud-init calls the instance.
    pub instance_id: String,
    #[serde(default)]
    pub report: AgentReport,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CheckedIn {
    pub machine: MachineId,
    /// Given once, and stored only as a hash.
    pub token: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AgentView {
    pub state: AgentState,
    pub status: Option<String>,
    pub version: Option<String>,
    /// None until it has said which it supports.
    pub container_types: Option<Vec<String>>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub heartbeat: Option<Timestamp>,
}

/// A held machine is spared by shrinking, rolling and expiry.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hold {
    /// Left out: until it is released.
    pub duration: Option<Span>,
    pub release: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TargetQuery {
    pub environment: Option<String>,
    pub pool: Option<String>,
    /// 9100 unless given.
    pub port: Option<u16>,
    /// Which address to give. Left out: the private one, or else the first.
    pub address: Option<Scope>,
}

/// One entry of Prometheus's `http_sd`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Target {
    pub targets: Vec<String>,
    pub labels: BTreeMap<String, String>,
}
