//! What was asked of a machine. Machines with equal specs start in one call.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::constraints::Constraints;
use crate::manifest::Object;
use crate::ports::Ports;
use crate::text::digest;
use crate::user_data::UserData;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    /// What the cloud calls the instance.
    pub label: String,
    pub image: String,
    pub constraints: Constraints,
    pub spot: bool,
    pub user_data: UserData,
    pub ssh_keys: Vec<String>,
    pub tags: BTreeMap<String, String>,
    pub options: Object,
    pub ports: Ports,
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
