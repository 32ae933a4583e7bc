//! The providers that ship inside the `hostler` binary.

/// Each provider's name and component.
pub const COMPONENTS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/components.rs"));
