//! Connects the author's traits to the generated exports.

use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::bindings::addresses::exports::hostler::provider::public_addresses;
use crate::bindings::core::exports::hostler::provider::{compute, plugin};
use crate::bindings::core::hostler::provider::types::Environment as Env;
use crate::bindings::firewall::exports::hostler::provider::firewall;
use crate::bindings::options::exports::hostler::provider::live_options;
use crate::bindings::storage::exports::hostler::provider::storage;
use crate::{
    CatalogPage, Environment, Error, Failure, Filter, Firewall, Group, Launch, LiveOptions, Page,
    Provider, PublicAddresses, Result, Rule, Started, Storage, Volume, VolumePage, VolumeRequest,
    http,
};

/// Makes a [`Provider`] the component's export. Name optional interfaces after it:
/// `export!(Cloud, firewall, public_addresses, live_options, storage)`.
#[macro_export]
macro_rules! export {
    (@firewall $name:ident) => { $crate::bindings::firewall::export_firewall!($name); };
    (@public_addresses $name:ident) => { $crate::bindings::addresses::export_addresses!($name); };
    (@live_options $name:ident) => { $crate::bindings::options::export_options!($name); };
    (@storage $name:ident) => { $crate::bindings::storage::export_storage!($name); };
    ($provider:ty $(, $optional:ident)* $(,)?) => {
        // A native linker rejects the exports' names, and unit tests are built natively.
        #[cfg(target_arch = "wasm32")]
        #[allow(unsafe_code)]
        const _: () = {
            type Component = $crate::Exported<$provider>;
            $crate::bindings::core::export_core!(Component);
            $($crate::export!(@$optional Component);)*
        };
    };
}

pub struct Exported<P>(PhantomData<P>);

fn parse<T: DeserializeOwned>(what: &str, json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Error::invalid(format!("{what}: {error}")))
}

fn schema<T: JsonSchema>() -> String {
    schemars::schema_for!(T).as_value().to_string()
}

fn doubt_once_accepted(error: Error) -> Error {
    if http::create_was_accepted() { Error::uncertain(error.message) } else { error }
}

fn open<P: Provider>(env: Env) -> Result<P> {
    P::new(Environment {
        settings: parse("settings", &env.settings)?,
        id: env.id,
        name: env.name,
        account: env.account.into_iter().collect(),
        endpoints: env.endpoints.into_iter().map(|one| (one.name, one.url)).collect(),
    })
}

impl<P: Provider> plugin::Guest for Exported<P> {
    fn describe() -> plugin::Manifest {
        let words = |list: &[&str]| list.iter().map(ToString::to_string).collect();
        plugin::Manifest {
            name: P::ABOUT.name.into(),
            version: P::ABOUT.version.into(),
            description: P::ABOUT.description.into(),
            settings_schema: schema::<P::Settings>(),
            options_schema: schema::<P::Options>(),
            endpoints: words(P::ABOUT.endpoints),
            start_batch: P::ABOUT.start_batch,
            id_batch: P::ABOUT.id_batch,
            max_user_data_bytes: P::ABOUT.max_user_data_bytes,
            features: words(P::ABOUT.features),
        }
    }
}

impl<P: Provider> compute::Guest for Exported<P> {
    fn identify(env: Env) -> Result<String> {
        open::<P>(env)?.identify()
    }

    fn catalog(env: Env, page: Option<String>) -> Result<CatalogPage> {
        open::<P>(env)?.catalog(page.as_deref())
    }

    fn find_image(env: Env, image: String, arch: String) -> Result<String> {
        open::<P>(env)?.find_image(&image, &arch)
    }

    fn start_instances(env: Env, launch: Launch) -> Result<Started> {
        let options = parse("options", &launch.options)?;
        open::<P>(env)?.start_instances(&launch, options).map_err(doubt_once_accepted)
    }

    fn stop_instances(env: Env, ids: Vec<String>) -> Result<Vec<Failure>> {
        open::<P>(env)?.stop_instances(&ids)
    }

    fn list_instances(env: Env, filter: Filter, page: Option<String>) -> Result<Page> {
        open::<P>(env)?.list_instances(&filter, page.as_deref())
    }

    fn release_instances(env: Env, ids: Vec<String>) -> Result<Vec<Failure>> {
        open::<P>(env)?.release_instances(&ids)
    }

    fn sweep(env: Env) -> Result<Vec<Failure>> {
        open::<P>(env)?.sweep()
    }
}

impl<P: Firewall> firewall::Guest for Exported<P> {
    fn ensure_group(env: Env, name: String) -> Result<Group> {
        open::<P>(env)?.ensure_group(&name)
    }

    fn list_groups(env: Env) -> Result<Vec<Group>> {
        open::<P>(env)?.list_groups()
    }

    fn delete_group(env: Env, group: String) -> Result<()> {
        open::<P>(env)?.delete_group(&group)
    }

    fn change_groups(env: Env, id: String, join: Vec<String>, leave: Vec<String>) -> Result<()> {
        open::<P>(env)?.change_groups(&id, &join, &leave)
    }

    fn open_ports(env: Env, group: String, rules: Vec<Rule>) -> Result<()> {
        open::<P>(env)?.open_ports(&group, &rules)
    }

    fn close_ports(env: Env, group: String, handles: Vec<String>) -> Result<()> {
        open::<P>(env)?.close_ports(&group, &handles)
    }
}

impl<P: PublicAddresses> public_addresses::Guest for Exported<P> {
    fn assign(env: Env, instance: String) -> Result<()> {
        open::<P>(env)?.assign(&instance)
    }
}

impl<P: LiveOptions> live_options::Guest for Exported<P> {
    fn set_options(env: Env, instance: String, options: String) -> Result<()> {
        open::<P>(env)?.set_options(&instance, parse("options", &options)?)
    }
}

impl<P: Storage> storage::Guest for Exported<P> {
    fn volume_options_schema() -> String {
        schema::<P::VolumeOptions>()
    }

    fn create_volume(env: Env, request: VolumeRequest) -> Result<Volume> {
        let options = parse("options", &request.options)?;
        open::<P>(env)?.create_volume(&request, options).map_err(doubt_once_accepted)
    }

    fn list_volumes(env: Env, filter: Filter, page: Option<String>) -> Result<VolumePage> {
        open::<P>(env)?.list_volumes(&filter, page.as_deref())
    }

    fn attach_volume(env: Env, volume: String, instance: String, read_only: bool) -> Result<()> {
        open::<P>(env)?.attach_volume(&volume, &instance, read_only)
    }

    fn detach_volume(env: Env, volume: String, instance: String, force: bool) -> Result<()> {
        open::<P>(env)?.detach_volume(&volume, &instance, force)
    }

    fn delete_volume(env: Env, volume: String) -> Result<()> {
        open::<P>(env)?.delete_volume(&volume)
    }
}
