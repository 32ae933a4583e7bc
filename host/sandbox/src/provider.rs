//! The provider traits, each call on a fresh instance.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use hostler_egress::{Access, Egress, Error as Refusal};
use hostler_model::catalog::CatalogPage;
use hostler_model::launch::LaunchRequest;
use hostler_model::manifest::Object;
use hostler_model::ports::Rule;
use hostler_model::provider::{
    CloudError, CloudResult, ErrorKind, Failure, Filter, Firewall, Group, Instance, LiveOptions,
    Page, Provider, PublicAddresses, Started,
};
use hostler_model::state::State;
use hostler_model::storage::{CloudVolume, Storage, VolumeRequest};
use hostler_model::text::plain;
use wasmtime::Store;

use crate::bindings::types;
use crate::budget::{Gathered, LogQuota};
use crate::call::Call;
use crate::component::Loaded;
use crate::convert;
use crate::http::{Gate, Interference};

/// What ties a component to one environment.
pub struct Binding {
    pub mark: String,
    pub name: String,
    pub settings: Object,
    pub egress: Arc<Egress>,
    pub state: Arc<dyn State>,
}

pub struct Sandboxed {
    component: Arc<Loaded>,
    binding: Binding,
    interference: Option<Arc<dyn Interference>>,
    gathered: Gathered,
    log: Arc<LogQuota>,
}

/// Calls one function of an interface on a fresh instance, with the environment before its other
/// arguments.
macro_rules! call {
    ($self:ident, $indices:expr, $function:ident($($argument:expr),*)) => {
        call!($self, &$self.binding.settings => $indices, $function($($argument),*))
    };
    ($self:ident, $settings:expr => $indices:expr, $function:ident($($argument:expr),*)) => {{
        let (mut store, environment) = $self.prepare($settings).await?;
        let outcome = async {
            let instance = $self.component.pre.instantiate_async(&mut store).await?;
            let guest = $indices.load(&mut store, &instance)?;
            guest.$function(&mut store, &environment, $($argument),*).await
        };
        let outcome = outcome.await;
        let cause = store.data().gate.last_failure();
        $self.conclude(outcome, cause).await
    }};
}

fn exported<T>(indices: &Option<T>) -> CloudResult<&T> {
    indices
        .as_ref()
        .ok_or_else(|| CloudError::new(ErrorKind::Invalid, "the provider lacks this interface"))
}

impl Sandboxed {
    pub fn new(
        component: Arc<Loaded>,
        binding: Binding,
        interference: Option<Arc<dyn Interference>>,
    ) -> Self {
        Self {
            log: component.logs.of(&binding.name),
            component,
            binding,
            interference,
            gathered: Gathered::default(),
        }
    }

    /// The host takes a list of everything page by page, and gathers any other.
    fn gather<T: Debug>(
        &self,
        filter: &Filter,
        token: Option<&str>,
        page: Page<T>,
    ) -> CloudResult<Page<T>> {
        if *filter == Filter::All { Ok(page) } else { self.gathered.add(token, page) }
    }

    /// `cause` is why the call's last request failed, if it did.
    async fn conclude<T>(
        &self,
        outcome: wasmtime::Result<Result<T, types::Error>>,
        cause: Option<String>,
    ) -> CloudResult<T> {
        let mut error = match outcome {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => convert::error(error),
            // A trap may have come after the cloud acted.
            Err(trap) => {
                let cause = plain(&trap.root_cause().to_string(), 300);
                CloudError::uncertain(format!("the provider crashed: {cause}"))
            }
        };
        if let Some(cause) = cause {
            error.message = format!("{}: {}", error.message, plain(&cause, 500));
        }
        if error.kind == ErrorKind::Unauthorized {
            self.binding.egress.forget_credential().await;
        }
        Err(error)
    }

    async fn prepare(&self, settings: &Object) -> CloudResult<(Store<Call>, types::Environment)> {
        let Binding { mark, name, egress, state, .. } = &self.binding;
        let Access { endpoints, account } = egress.access().await.map_err(|refusal| {
            let kind = match refusal {
                Refusal::NoCredential(_) | Refusal::Denied(_) => ErrorKind::Unauthorized,
                Refusal::Unreachable(_) | Refusal::Lost(_) => ErrorKind::NotReady,
            };
            CloudError::new(kind, plain(&refusal.to_string(), 1000))
        })?;
        let endpoint = |(name, url): (String, _)| types::Endpoint { name, url: String::from(url) };
        let environment = types::Environment {
            id: mark.clone(),
            name: name.clone(),
            settings: serde_json::json!(settings).to_string(),
            endpoints: endpoints.into_iter().map(endpoint).collect(),
            account: account.into_iter().collect(),
        };
        let engine = self.component.pre.engine();
        let gate = Gate::new(name, Some(egress.clone()), self.interference.clone());
        Ok((Call::store(engine, gate, Some(state.clone()), self.log.clone()), environment))
    }
}

#[async_trait]
impl Provider for Sandboxed {
    async fn identify(&self) -> CloudResult<String> {
        convert::name("an account", call!(self, self.component.exports.compute, call_identify())?)
    }

    async fn catalog(&self, page: Option<&str>) -> CloudResult<Page<CatalogPage>> {
        let listed = call!(self, self.component.exports.compute, call_catalog(page))?;
        self.gathered.add(page, convert::catalog(listed)?)
    }

    async fn find_image(&self, image: &str, arch: &str) -> CloudResult<String> {
        convert::name(
            "an image",
            call!(self, self.component.exports.compute, call_find_image(image, arch))?,
        )
    }

    async fn start(&self, request: &LaunchRequest) -> CloudResult<Started> {
        let launch = convert::launch(request);
        let started = call!(self, &request.settings => self.component.exports.compute, call_start_instances(&launch));
        convert::started(started?, request)
    }

    async fn stop(&self, ids: &[String]) -> CloudResult<Vec<Failure>> {
        convert::failures(
            call!(self, self.component.exports.compute, call_stop_instances(ids))?,
            Some(ids),
        )
    }

    async fn list(&self, filter: &Filter, page: Option<&str>) -> CloudResult<Page<Vec<Instance>>> {
        let asked = convert::filter(filter);
        let listed =
            call!(self, self.component.exports.compute, call_list_instances(&asked, page))?;
        self.gather(filter, page, convert::page(listed, filter)?)
    }

    async fn release(&self, ids: &[String]) -> CloudResult<Vec<Failure>> {
        convert::failures(
            call!(self, self.component.exports.compute, call_release_instances(ids))?,
            Some(ids),
        )
    }

    async fn sweep(&self) -> CloudResult<Vec<Failure>> {
        convert::failures(call!(self, self.component.exports.compute, call_sweep())?, None)
    }

    fn firewall(&self) -> Option<&dyn Firewall> {
        self.component.exports.firewall.is_some().then_some(self)
    }

    fn public_addresses(&self) -> Option<&dyn PublicAddresses> {
        self.component.exports.public_addresses.is_some().then_some(self)
    }

    fn live_options(&self) -> Option<&dyn LiveOptions> {
        self.component.exports.live_options.is_some().then_some(self)
    }

    fn storage(&self) -> Option<&dyn Storage> {
        self.component.exports.storage.is_some().then_some(self)
    }
}

#[async_trait]
impl Firewall for Sandboxed {
    async fn ensure_group(&self, name: &str) -> CloudResult<Group> {
        let firewall = exported(&self.component.exports.firewall)?;
        let group = convert::group(call!(self, firewall, call_ensure_group(name))?)?;
        (group.name == name)
            .then_some(group)
            .ok_or_else(|| convert::broken("a group of another name"))
    }

    async fn list_groups(&self) -> CloudResult<Vec<Group>> {
        let firewall = exported(&self.component.exports.firewall)?;
        call!(self, firewall, call_list_groups())?.into_iter().map(convert::group).collect()
    }

    async fn delete_group(&self, group: &str) -> CloudResult<()> {
        let firewall = exported(&self.component.exports.firewall)?;
        call!(self, firewall, call_delete_group(group))
    }

    async fn change_groups(&self, id: &str, join: &[String], leave: &[String]) -> CloudResult<()> {
        let firewall = exported(&self.component.exports.firewall)?;
        call!(self, firewall, call_change_groups(id, join, leave))
    }

    async fn open_ports(&self, group: &str, rules: &[Rule]) -> CloudResult<()> {
        let firewall = exported(&self.component.exports.firewall)?;
        let rules: Vec<_> = rules.iter().map(convert::rule).collect();
        call!(self, firewall, call_open_ports(group, &rules))
    }

    async fn close_ports(&self, group: &str, handles: &[String]) -> CloudResult<()> {
        let firewall = exported(&self.component.exports.firewall)?;
        call!(self, firewall, call_close_ports(group, handles))
    }
}

#[async_trait]
impl PublicAddresses for Sandboxed {
    async fn assign(&self, instance: &str) -> CloudResult<()> {
        let addresses = exported(&self.component.exports.public_addresses)?;
        call!(self, addresses, call_assign(instance))
    }
}

#[async_trait]
impl LiveOptions for Sandboxed {
    async fn set_options(&self, instance: &str, options: &Object) -> CloudResult<()> {
        let live = exported(&self.component.exports.live_options)?;
        call!(self, live, call_set_options(instance, &serde_json::json!(options).to_string()))
    }
}

#[async_trait]
impl Storage for Sandboxed {
    async fn create_volume(&self, request: &VolumeRequest) -> CloudResult<CloudVolume> {
        let storage = exported(&self.component.exports.storage)?;
        let asked = convert::volumes::request(request);
        let created = call!(self, &request.settings => storage, call_create_volume(&asked));
        convert::volumes::created(created?, request)
    }

    async fn list_volumes(
        &self,
        filter: &Filter,
        page: Option<&str>,
    ) -> CloudResult<Page<Vec<CloudVolume>>> {
        let (storage, asked) =
            (exported(&self.component.exports.storage)?, convert::filter(filter));
        let listed = call!(self, storage, call_list_volumes(&asked, page))?;
        self.gather(filter, page, convert::volumes::page(listed, filter)?)
    }

    async fn attach_volume(
        &self,
        volume: &str,
        instance: &str,
        read_only: bool,
    ) -> CloudResult<()> {
        let storage = exported(&self.component.exports.storage)?;
        call!(self, storage, call_attach_volume(volume, instance, read_only))
    }

    async fn detach_volume(&self, volume: &str, instance: &str, force: bool) -> CloudResult<()> {
        let storage = exported(&self.component.exports.storage)?;
        call!(self, storage, call_detach_volume(volume, instance, force))
    }

    async fn delete_volume(&self, volume: &str) -> CloudResult<()> {
        let storage = exported(&self.component.exports.storage)?;
        call!(self, storage, call_delete_volume(volume))
    }
}
