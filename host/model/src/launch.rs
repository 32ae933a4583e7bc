//! A launch: the record of a start call, committed before the call is made.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::catalog::Hardware;
use crate::environment::Reason;
use crate::manifest::Object;
use crate::user_data::UserData;

/// Everything that the provider is given, so that a replay is identical.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LaunchRequest {
    pub nonce: String,
    pub count: u32,
    pub name: String,
    pub instance_type: String,
    pub cores: u32,
    pub memory_mib: u64,
    pub zone: String,
    pub image: String,
    pub root_disk_mib: Option<u64>,
    pub spot: bool,
    pub public_address: Option<bool>,
    pub user_data: UserData,
    pub groups: Vec<String>,
    pub tags: Vec<(String, String)>,
    pub options: Object,
    /// The environment's settings when the launch was opened.
    pub settings: Object,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub request: LaunchRequest,
    pub spec: String,
    pub hardware: Hardware,
    pub opened_at: Timestamp,
    /// Instances may still come of an open launch. A closed one is remembered, so that a late
    /// instance is known to be ours.
    pub open: bool,
    /// While open: every instance that has come of it, so that none is bound twice.
    pub claimed: BTreeSet<String>,
    pub waiting: Option<Reason>,
    /// The hash of the secret that its instances check in with.
    pub check_in: Option<String>,
    /// It is for spot capacity, and its machines would take on-demand instead.
    pub may_fall_back: bool,
}

impl Launch {
    pub fn new(
        request: LaunchRequest,
        spec: String,
        hardware: Hardware,
        opened_at: Timestamp,
    ) -> Self {
        Self {
            request,
            spec,
            hardware,
            opened_at,
            open: true,
            claimed: BTreeSet::new(),
            waiting: None,
            check_in: None,
            may_fall_back: false,
        }
    }

    /// How many instances may still come of it.
    pub fn outstanding(&self) -> u64 {
        let left = u64::from(self.request.count).saturating_sub(self.claimed.len() as u64);
        if self.open { left } else { 0 }
    }
}
