//! The HTTP API. It reads the store and commits orders to it, and never calls a cloud itself.

mod access;
mod agents;
mod apply;
mod environments;
mod events;
mod idempotency;
mod machines;
mod observe;
mod orphans;
mod pools;
mod ports;
mod problem;
mod reasons;
mod routes;
mod status;
mod targets;
mod tokens;
mod views;
mod volumes;
mod wait;

use std::sync::Arc;

use async_trait::async_trait;
use hostler_model::agent::hash;
use hostler_model::api::{Finding, ProviderView};
use hostler_model::deployment::Deployment;
use hostler_model::provider::CloudResult;
use hostler_model::spec::Spec;
use hostler_store::Store;
use tokio_util::sync::CancellationToken;

pub use access::{Limits, Peer};
pub use observe::keep_history;
pub use routes::router;
pub use tokens::new_secret;

/// What the API needs from the process that it runs in.
#[async_trait]
pub trait Host: Send + Sync {
    /// What is in force, with any edit that was saved before the call.
    async fn deployment(&self) -> Arc<Deployment>;
    async fn find_image(&self, environment: &str, image: &str, arch: &str) -> CloudResult<String>;
    async fn providers(&self) -> Vec<ProviderView>;
    async fn check(&self, environment: &str, spec: &Spec) -> hostler_store::Result<Vec<Finding>>;
}

#[derive(Clone)]
pub struct Api {
    pub store: Store,
    pub host: Arc<dyn Host>,
    /// Ends the requests that are waiting for something.
    pub stopping: CancellationToken,
    pub limits: Arc<Limits>,
    /// Of the server's own token.
    own_hash: Arc<str>,
    caller: Arc<access::Caller>,
}

impl Api {
    /// `token` is the server's own, which may do everything.
    pub fn new(store: Store, host: Arc<dyn Host>, token: &str) -> Self {
        let (stopping, limits, caller) = Default::default();
        Self { store, host, stopping, limits, own_hash: hash(token).into(), caller }
    }
}
