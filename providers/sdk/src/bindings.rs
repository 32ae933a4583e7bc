//! Generated from `wit/`. Each optional interface is bound by itself, so that a component
//! exports only those that it implements.
#![allow(unsafe_code, clippy::too_many_arguments)]

pub mod core {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package hostler:sdk-core; world core {
            import hostler:provider/state@0.1.0;
            export hostler:provider/plugin@0.1.0;
            export hostler:provider/compute@0.1.0;
        }",
        generate_all,
        additional_derives: [PartialEq],
        pub_export_macro: true,
        export_macro_name: "export_core",
        default_bindings_module: "hostler_sdk::bindings::core",
    });
}

pub mod firewall {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package hostler:sdk-firewall; world ports {
            export hostler:provider/firewall@0.1.0;
        }",
        with: {
            "hostler:provider/types@0.1.0": crate::bindings::core::hostler::provider::types,
            "hostler:provider/firewall@0.1.0": generate,
        },
        additional_derives: [PartialEq],
        pub_export_macro: true,
        export_macro_name: "export_firewall",
        default_bindings_module: "hostler_sdk::bindings::firewall",
    });
}

pub mod addresses {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package hostler:sdk-addresses; world addresses {
            export hostler:provider/public-addresses@0.1.0;
        }",
        with: {
            "hostler:provider/types@0.1.0": crate::bindings::core::hostler::provider::types,
            "hostler:provider/public-addresses@0.1.0": generate,
        },
        pub_export_macro: true,
        export_macro_name: "export_addresses",
        default_bindings_module: "hostler_sdk::bindings::addresses",
    });
}

pub mod options {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package hostler:sdk-live-options; world live-options-only {
            export hostler:provider/live-options@0.1.0;
        }",
        with: {
            "hostler:provider/types@0.1.0": crate::bindings::core::hostler::provider::types,
            "hostler:provider/live-options@0.1.0": generate,
        },
        pub_export_macro: true,
        export_macro_name: "export_options",
        default_bindings_module: "hostler_sdk::bindings::options",
    });
}

pub mod storage {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package hostler:sdk-storage; world storage-only {
            export hostler:provider/storage@0.1.0;
        }",
        with: {
            "hostler:provider/types@0.1.0": crate::bindings::core::hostler::provider::types,
            "hostler:provider/storage@0.1.0": generate,
        },
        additional_derives: [PartialEq],
        pub_export_macro: true,
        export_macro_name: "export_storage",
        default_bindings_module: "hostler_sdk::bindings::storage",
    });
}
