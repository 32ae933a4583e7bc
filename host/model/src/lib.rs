//! Hostler's vocabulary and rules. Nothing here does I/O.

pub mod agent;
pub mod api;
pub mod catalog;
pub mod census;
pub mod config;
pub mod constraints;
pub mod containers;
pub mod deployment;
pub mod environment;
pub mod event;
pub mod ids;
pub mod launch;
pub mod ledger;
pub mod machine;
pub mod manifest;
pub mod pool;
pub mod ports;
pub mod provider;
pub mod servers;
pub mod size;
pub mod span;
pub mod spec;
pub mod state;
pub mod storage;
pub mod stray;
pub mod text;
pub mod user_data;
pub mod volume;

/// Input that is refused, with words that name the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Builds an [`Invalid`] as `format!` builds a string.
#[macro_export]
macro_rules! invalid {
    ($($words:tt)*) => { $crate::Invalid(format!($($words)*)) };
}

/// Serializes a type as the text that its `Display` and `FromStr` agree on.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl utoipa::PartialSchema for $type {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                <String as utoipa::PartialSchema>::schema()
            }
        }

        impl utoipa::ToSchema for $type {}
    };
}
pub(crate) use serde_as_text;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
