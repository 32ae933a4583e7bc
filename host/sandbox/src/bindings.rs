//! Generated from `wit/`. Exports are looked up interface by interface, so that a component needs
//! only those that it has, and a new interface breaks none.

mod generated {
    wasmtime::component::bindgen!({
        path: "../../wit",
        inline: "package hostler:host; world host {
            import hostler:provider/state@0.1.0;
            export hostler:provider/plugin@0.1.0;
            export hostler:provider/compute@0.1.0;
            export hostler:provider/firewall@0.1.0;
            export hostler:provider/public-addresses@0.1.0;
            export hostler:provider/live-options@0.1.0;
            export hostler:provider/storage@0.1.0;
        }",
        imports: { default: async },
        exports: { default: async },
    });
}

pub use generated::exports::hostler::provider::{
    compute, firewall, live_options, plugin, public_addresses, storage,
};
pub use generated::hostler::provider::{state, types};
