//! Runs provider components: a fresh instance for each call, within limits, with no files, sockets
//! or variables, and with HTTP only through the environment's [`hostler_egress::Egress`].

mod bindings;
mod budget;
mod call;
mod component;
mod convert;
mod exports;
mod http;
mod limits;
mod provider;
mod state;
mod trace;

use std::path::Path;
use std::thread;

use hostler_model::{Invalid, invalid};
use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Cache, CacheConfig, Config, Engine};

pub use component::Component;
pub use http::Interference;
pub use limits::MAX_COMPONENT_BYTES;
pub use provider::Binding;
pub use trace::HTTP_LOG;

use call::Call;

pub struct Sandbox {
    linker: Linker<Call>,
}

impl Sandbox {
    /// Compiled components are kept in `cache`, which only the host may write.
    pub fn new(cache: Option<&Path>) -> Result<Self, Invalid> {
        Self::build(cache).map_err(|error| invalid!("the sandbox cannot start: {error:#}"))
    }

    fn build(cache: Option<&Path>) -> wasmtime::Result<Self> {
        let mut config = Config::new();
        config.epoch_interruption(true);
        if let Some(folder) = cache {
            let mut cache = CacheConfig::new();
            cache.with_directory(std::path::absolute(folder)?);
            config.cache(Some(Cache::new(cache)?));
        }
        let engine = Engine::new(&config)?;

        let ticking = engine.weak();
        thread::Builder::new().name("sandbox-clock".into()).spawn(move || {
            while let Some(()) = ticking.upgrade().map(|engine| engine.increment_epoch()) {
                thread::sleep(limits::TICK);
            }
        })?;

        // All of WASI is linked, since language runtimes import it whether or not they use it.
        // A call's context grants none of it but clocks, random numbers and the log.
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        bindings::types::add_to_linker::<_, HasSelf<_>>(&mut linker, |call| call)?;
        bindings::state::add_to_linker::<_, HasSelf<_>>(&mut linker, |call| call)?;
        Ok(Self { linker })
    }

    /// Compiles a component, checks it against the contract, and asks for its manifest.
    pub async fn load(&self, bytes: Vec<u8>) -> Result<Component, Invalid> {
        Component::load(&self.linker, bytes).await
    }
}
