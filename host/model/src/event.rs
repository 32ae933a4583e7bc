//! The history that `hostler events` shows.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::MachineIds;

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
pub enum EventKind {
    Added,
    Launching,
    Launch,
    Running,
    Stopped,
    Missing,
    Gone,
    Error,
    Retried,
    Removing,
    Removed,
    Kept,
    Stray,
    Orphan,
    Ports,
    Options,
    Volume,
    Pool,
    Agent,
    Held,
    Environment,
    Token,
}

/// One thing that happened, to any number of machines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Rises by one with each event.
    pub sequence: i64,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// Empty for a token's creation or revocation.
    pub environment: String,
    pub kind: EventKind,
    pub machines: MachineIds,
    pub message: String,
    /// The name of the token that asked for it. None for what Hostler did or saw by itself.
    pub token: Option<String>,
}
