//! A launch: the record of a call that creates instances or a volume, committed before the call
//! is made.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::catalog::Hardware;
use crate::environment::Reason;
use crate::manifest::Object;
use crate::storage::VolumeRequest;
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

/// The instances of a launch, and what their machines need to know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub request: LaunchRequest,
    pub spec: String,
    pub hardware: Hardware,
    /// The hash of the secret that its instances check in with.
    pub check_in: Option<String>,
    /// It is for spot capacity, and its machines would take on-demand instead.
    pub may_fall_back: bool,
}

/// What a launch creates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    Instances(Box<Batch>),
    Volume(Box<VolumeRequest>),
}

impl Content {
    pub fn nonce(&self) -> &str {
        match self {
            Self::Instances(batch) => &batch.request.nonce,
            Self::Volume(request) => &request.nonce,
        }
    }

    pub fn count(&self) -> u64 {
        self.batch().map_or(1, |batch| batch.request.count.into())
    }

    pub fn batch(&self) -> Option<&Batch> {
        match self {
            Self::Instances(batch) => Some(batch),
            Self::Volume(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub content: Content,
    pub opened_at: Timestamp,
    /// Something may still come of an open launch. A closed one is remembered, so that a late
    /// instance or volume is known to be ours.
    pub open: bool,
    /// The id of all that has come of it, so that nothing is bound twice. Instances' ids are
    /// dropped when it closes.
    pub claimed: BTreeSet<String>,
    pub waiting: Option<Reason>,
}

impl Launch {
    pub fn new(content: Content, opened_at: Timestamp) -> Self {
        Self { content, opened_at, open: true, claimed: BTreeSet::new(), waiting: None }
    }

    pub fn nonce(&self) -> &str {
        self.content.nonce()
    }

    /// How many instances or volumes may still come of it.
    pub fn outstanding(&self) -> u64 {
        let left = self.content.count().saturating_sub(self.claimed.len() as u64);
        if self.open { left } else { 0 }
    }
}
