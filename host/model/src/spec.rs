//! What was asked of a machine. Machines with equal specs start in one call.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::constraints::Constraints;
use crate::manifest::Object;
use crate::ports::Ports;
use crate::text::digest;
use crate::user_data::UserData;
use crate::volume::VolumeSpec;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Spot {
    #[default]
    No,
    /// On demand where there is no spot capacity.
    Prefer,
    Only,
}

impl std::str::FromStr for Spot {
    type Err = crate::Invalid;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_lowercase().as_str() {
            "no" | "false" => Ok(Self::No),
            "prefer" => Ok(Self::Prefer),
            "only" => Ok(Self::Only),
            _ => Err(crate::invalid!(
                r#"`{text}` is no choice of spot; write "only", "prefer" or "no""#
            )),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    /// What the cloud calls the instance.
    pub label: String,
    pub image: String,
    pub constraints: Constraints,
    pub spot: Spot,
    /// Machines are spread over zones within their pool.
    pub pool: Option<String>,
    pub user_data: UserData,
    pub ssh_keys: Vec<String>,
    pub tags: BTreeMap<String, String>,
    pub options: Object,
    pub ports: Ports,
    pub scratch_volumes: BTreeMap<String, VolumeSpec>,
    pub hosts_containers: bool,
}

impl Spec {
    /// The same for equal specs.
    pub fn id(&self) -> String {
        digest(serde_json::json!(self).to_string())
    }
}

/// Machines of one spec that have no launch yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demand {
    pub spec: String,
    pub count: u64,
    pub waiting: Option<crate::environment::Reason>,
}
