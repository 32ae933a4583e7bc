//! The loop that makes each environment's cloud match its records.
//!
//! For one environment, a `Situation` holds what is unsettled, `plan` is the pure function that
//! turns it and the time into actions and reasons for waiting, and the `Executor` carries the
//! actions out and records what comes back.

mod check;
mod cloud;
mod executor;
mod hosts;
pub mod metrics;
mod plan;
mod situation;

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_model::deployment::Configured;
use hostler_model::provider::{CloudResult, Provider};
use hostler_store::Store;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tracing::Instrument;

pub use check::check;
pub use cloud::{Cloud, Listed, Listing};
pub use hosts::Hosts;

/// An environment's configuration, and its provider under that configuration.
#[derive(Clone)]
pub struct Assignment {
    pub configured: Arc<Configured>,
    pub provider: Arc<dyn Provider>,
}

impl Assignment {
    /// Looks an image up outside the environment's loop.
    pub async fn find_image(&self, image: &str, arch: &str) -> CloudResult<String> {
        self.cloud().find_image(image, arch).await
    }

    fn cloud(&self) -> Cloud {
        Cloud::of(&self.configured, self.provider.clone())
    }
}

/// Runs one loop for each environment, so that a sick one holds up no other.
pub struct Provisioner {
    store: Store,
    /// Starts every nonce, so that a launch can be traced to the log of the host that made it.
    badge: String,
    loops: BTreeMap<String, (watch::Sender<Assignment>, JoinHandle<()>)>,
}

impl Provisioner {
    pub fn new(store: Store) -> Self {
        let badge = format!("{:08x}", fastrand::u32(..));
        tracing::info!(badge, "provisioner started");
        Self { store, badge, loops: BTreeMap::new() }
    }

    /// Starts an environment's loop, or hands it a new assignment. Calls in flight finish on the
    /// old provider. The environment must have been admitted to the store.
    pub fn assign(&mut self, assignment: Assignment) {
        let name = assignment.configured.name.clone();
        if let Some((sender, _)) = self.loops.get(&name) {
            sender.send_replace(assignment);
            return;
        }
        let (sender, receiver) = watch::channel(assignment);
        let span = tracing::info_span!("provisioner", environment = name);
        let run = executor::run(self.store.clone(), self.badge.clone(), receiver);
        self.loops.insert(name, (sender, tokio::spawn(run.instrument(span))));
    }

    /// Ends the loops of the environments that `keep` rejects. Starts that are in flight get a
    /// moment to be recorded; any that take longer stay open, and are settled by the next run.
    pub async fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        let ending = self.loops.extract_if(.., |name, _| !keep(name));
        // Dropping a loop's sender is what ends it.
        let tasks: Vec<_> = ending.map(|(_, (_, task))| task).collect();
        for task in tasks {
            if let Err(error) = task.await {
                tracing::error!(%error, "an environment's loop failed");
            }
        }
    }
}
