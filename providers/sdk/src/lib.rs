//! Write a Hostler provider in Rust: implement [`Provider`], call [`export!`], and build a
//! `cdylib` for `wasm32-wasip2`.
//!
//! A provider translates one call into one cloud's API and sorts the cloud's errors into
//! [`ErrorKind`]s. The host chooses types and zones, batches, retries, polls and signs requests.

#[doc(hidden)]
pub mod bindings;
mod error;
mod export;
pub mod http;
mod instance;
mod provider;
pub mod state;

pub use bindings::core::exports::hostler::provider::compute::{
    Address, CatalogPage, Instance, InstanceState, InstanceType, Launch, Offering, Page, Scope,
    Started,
};
pub use bindings::core::hostler::provider::types::{Error, ErrorKind, Failure, Filter};
pub use bindings::firewall::exports::hostler::provider::firewall::{
    Group, Opening, Protocol, Rule,
};
pub use bindings::storage::exports::hostler::provider::storage::{
    Attachment, AttachmentState, Volume, VolumePage, VolumeRequest, VolumeState,
};
pub use error::{Result, each_id};
#[doc(hidden)]
pub use export::Exported;
pub use provider::{About, Environment, Firewall, LiveOptions, Provider, PublicAddresses, Storage};
