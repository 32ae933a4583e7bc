//! A provider component that is compiled, checked, and ready to be instantiated.

use std::sync::Arc;

use hostler_model::manifest::Manifest;
use hostler_model::provider::Provider;
use hostler_model::text::plain;
use hostler_model::{Invalid, invalid};
use wasmtime::component::{InstancePre, Linker};

use crate::budget::LogQuotas;
use crate::call::Call;
use crate::exports::Exports;
use crate::http::Interference;
use crate::provider::{Binding, Sandboxed};
use crate::{convert, limits};

#[derive(Clone)]
pub struct Component(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    manifest: Manifest,
    pub pre: InstancePre<Call>,
    pub exports: Exports,
    pub logs: LogQuotas,
}

fn because(what: &str, error: &wasmtime::Error) -> Invalid {
    invalid!("{what}: {}", plain(&format!("{error:#}"), 400))
}

/// Compiling takes more memory than all else that a small host does, and glibc would keep it.
fn return_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: it takes no pointer, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

impl Component {
    pub(crate) async fn load(linker: &Linker<Call>, bytes: Vec<u8>) -> Result<Self, Invalid> {
        match bytes.get(..8) {
            Some([0, b'a', b's', b'm', _, _, 1, 0]) => {}
            Some([0, b'a', b's', b'm', ..]) => {
                return Err(invalid!(
                    "it is a WebAssembly module, not a component; build it for wasm32-wasip2"
                ));
            }
            _ => return Err(invalid!("it is not a WebAssembly component")),
        }
        let engine = linker.engine().clone();
        let compile = move || {
            let compiled = wasmtime::component::Component::from_binary(&engine, &bytes);
            return_free_memory();
            compiled
        };
        let compiled = tokio::task::spawn_blocking(compile).await;
        let compiled = compiled.map_err(|panic| invalid!("it cannot be compiled: {panic}"))?;
        let compiled =
            compiled.map_err(|error| because("the component is damaged or cut short", &error))?;

        let pre = linker.instantiate_pre(&compiled);
        let pre = pre.map_err(|error| because("it imports what Hostler does not offer", &error))?;
        let bound = tokio::time::timeout(limits::DESCRIBE_TIME, Exports::bind(&pre)).await;
        let bound = bound.map_err(|_| invalid!("it did not describe itself in time"))?;
        let (exports, description) =
            bound.map_err(|error| because("it does not keep to hostler:provider@0.1.0", &error))?;
        Ok(Self(Arc::new(Loaded {
            manifest: convert::manifest(description)?,
            pre,
            exports,
            logs: LogQuotas::default(),
        })))
    }

    pub fn manifest(&self) -> &Manifest {
        &self.0.manifest
    }

    /// The component as the provider of one environment.
    pub fn bind(&self, binding: Binding) -> Arc<dyn Provider> {
        Arc::new(Sandboxed::new(self.0.clone(), binding, None))
    }

    /// The same, with faults in its HTTP.
    pub fn bind_with(&self, binding: Binding, faults: Arc<dyn Interference>) -> Arc<dyn Provider> {
        Arc::new(Sandboxed::new(self.0.clone(), binding, Some(faults)))
    }
}
