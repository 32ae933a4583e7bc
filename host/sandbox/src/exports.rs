//! Finds the interfaces that a component exports, and checks each against the contract.

use hostler_model::manifest::Interface;
use wasmtime::component::InstancePre;

use crate::bindings::{compute, firewall, live_options, plugin, public_addresses, storage};
use crate::call::Call;
use crate::http::Gate;

pub struct Exports {
    pub compute: compute::GuestIndices,
    pub firewall: Option<firewall::GuestIndices>,
    pub public_addresses: Option<public_addresses::GuestIndices>,
    pub live_options: Option<live_options::GuestIndices>,
    pub storage: Option<storage::GuestIndices>,
}

/// What a component says of itself, not yet checked.
pub struct Description {
    pub manifest: plugin::Manifest,
    pub volume_options_schema: Option<String>,
    pub interfaces: Vec<Interface>,
}

impl Exports {
    /// Loading an interface checks its types, so a mismatch is found now and not in use.
    pub async fn bind(pre: &InstancePre<Call>) -> wasmtime::Result<(Self, Description)> {
        let mut store =
            Call::store(pre.engine(), Gate::new("", None, None), None, Default::default());
        let instance = pre.instantiate_async(&mut store).await?;
        let mut interfaces = Vec::new();
        macro_rules! optional {
            ($module:ident, $interface:expr) => {{
                let name = format!("hostler:provider/{}@0.1.0", $interface);
                let exported = pre.component().get_export_index(None, &name);
                let indices = exported.map(|_| $module::GuestIndices::new(pre)).transpose()?;
                if let Some(indices) = &indices {
                    indices.load(&mut store, &instance)?;
                    interfaces.push($interface);
                }
                indices
            }};
        }
        let exports = Self {
            compute: compute::GuestIndices::new(pre)?,
            firewall: optional!(firewall, Interface::Firewall),
            public_addresses: optional!(public_addresses, Interface::PublicAddresses),
            live_options: optional!(live_options, Interface::LiveOptions),
            storage: optional!(storage, Interface::Storage),
        };
        exports.compute.load(&mut store, &instance)?;

        let plugin = plugin::GuestIndices::new(pre)?.load(&mut store, &instance)?;
        let manifest = plugin.call_describe(&mut store).await?;
        let mut volume_options_schema = None;
        if let Some(indices) = &exports.storage {
            let storage = indices.load(&mut store, &instance)?;
            volume_options_schema = Some(storage.call_volume_options_schema(&mut store).await?);
        }
        Ok((exports, Description { manifest, volume_options_schema, interfaces }))
    }
}
