//! The traits that an author implements. `wit/provider.wit` states the rules of each call.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{
    CatalogPage, Error, Failure, Filter, Group, Launch, Page, Result, Rule, Started, Volume,
    VolumePage, VolumeRequest,
};

/// What the host needs to know of a provider before it calls it.
pub struct About {
    pub name: &'static str,
    pub version: &'static str,
    pub description: &'static str,
    /// Names of the endpoints that it calls.
    pub endpoints: &'static [&'static str],
    /// The most instances that one start takes.
    pub start_batch: u32,
    /// The most ids that any other call takes.
    pub id_batch: u32,
    pub max_user_data_bytes: u32,
    /// `idempotent-start`, `partial-start`, `spot`, `idempotent-volumes`, `read-only-volumes`.
    pub features: &'static [&'static str],
}

/// The environment that a call acts on.
pub struct Environment<Settings> {
    /// The mark: put it on everything that you create, and list nothing without it.
    pub id: String,
    pub name: String,
    pub settings: Settings,
    /// What the host learnt by logging in, such as an OpenStack `project-id`.
    pub account: BTreeMap<String, String>,
    pub(crate) endpoints: Vec<(String, String)>,
}

impl<Settings> Environment<Settings> {
    /// The URL that the operator granted under this name, with no trailing slash.
    pub fn endpoint(&self, name: &str) -> Result<&str> {
        let found = self.endpoints.iter().find(|(granted, _)| granted == name);
        found
            .map(|(_, url)| url.trim_end_matches('/'))
            .ok_or_else(|| Error::invalid(format!("the environment has no `{name}` endpoint")))
    }
}

/// One cloud. A value lives for one call; keep what must last in [`crate::state`].
pub trait Provider: Sized {
    const ABOUT: About;

    /// An environment's `settings`. The host checks the operator's file against its schema.
    type Settings: DeserializeOwned + JsonSchema;
    /// A machine's `options`, checked in the same way.
    type Options: DeserializeOwned + JsonSchema;

    fn new(environment: Environment<Self::Settings>) -> Result<Self>;

    /// A stable name for the account and region that the credential reaches.
    fn identify(&self) -> Result<String>;

    fn catalog(&self, page: Option<&str>) -> Result<CatalogPage>;

    /// Turns `ubuntu@24.04`, or the cloud's own name or id, into an image id.
    fn find_image(&self, image: &str, arch: &str) -> Result<String>;

    /// Send the request that creates with [`crate::http::Request::create`]. Any error that
    /// follows its acceptance then reaches the host as `uncertain`.
    fn start_instances(&self, launch: &Launch, options: Self::Options) -> Result<Started>;

    /// Terminates. An id that is gone is a success.
    fn stop_instances(&self, ids: &[String]) -> Result<Vec<Failure>>;

    fn list_instances(&self, filter: &Filter, page: Option<&str>) -> Result<Page>;

    /// Takes the mark off instances, so that they run on, unmanaged.
    fn release_instances(&self, ids: &[String]) -> Result<Vec<Failure>>;

    /// Deletes marked by-products whose instance is gone, and returns what remains.
    /// The default suits a provider that makes none.
    fn sweep(&self) -> Result<Vec<Failure>> {
        Ok(Vec::new())
    }
}

/// Ports, as groups of ingress rules. Export it with `export!(Cloud, firewall)`.
pub trait Firewall: Provider {
    fn ensure_group(&self, name: &str) -> Result<Group>;
    fn list_groups(&self) -> Result<Vec<Group>>;
    fn delete_group(&self, group: &str) -> Result<()>;
    fn change_groups(&self, instance: &str, join: &[String], leave: &[String]) -> Result<()>;
    fn open_ports(&self, group: &str, rules: &[Rule]) -> Result<()>;
    fn close_ports(&self, group: &str, handles: &[String]) -> Result<()>;
}

/// For clouds that give a public address only after the start. Export it with
/// `export!(Cloud, public_addresses)`.
pub trait PublicAddresses: Provider {
    /// Safe to repeat: an instance gets one address.
    fn assign(&self, instance: &str) -> Result<()>;
}

/// For options that can change while an instance runs. Export it with
/// `export!(Cloud, live_options)`.
pub trait LiveOptions: Provider {
    fn set_options(&self, instance: &str, options: Self::Options) -> Result<()>;
}

/// Volumes that outlive instances. Export it with `export!(Cloud, storage)`.
pub trait Storage: Provider {
    /// A volume's `options`.
    type VolumeOptions: DeserializeOwned + JsonSchema;

    /// Send the request that creates with [`crate::http::Request::create`], as for a launch.
    fn create_volume(
        &self,
        request: &VolumeRequest,
        options: Self::VolumeOptions,
    ) -> Result<Volume>;
    fn list_volumes(&self, filter: &Filter, page: Option<&str>) -> Result<VolumePage>;
    fn attach_volume(&self, volume: &str, instance: &str, read_only: bool) -> Result<()>;
    fn detach_volume(&self, volume: &str, instance: &str, force: bool) -> Result<()>;
    fn delete_volume(&self, volume: &str) -> Result<()>;
}
