//! The loop that makes each environment's cloud match its records.
//!
//! For one environment, a `Situation` holds what is unsettled, `plan` is the pure function that
//! turns it and the time into actions and reasons for waiting, and the `Executor` carries the
//! actions out and records what comes back.

mod check;
mod cloud;
mod executor;
mod hosts;
mod membership;
pub mod metrics;
mod plan;
mod situation;
mod tenancy;

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_model::deployment::Configured;
use hostler_model::provider::{CloudError, CloudResult, Provider};
use hostler_model::state::State;
use hostler_model::text::digest;
use hostler_store::Store;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tracing::Instrument;

pub use check::check;
pub use cloud::{Cloud, Listed, Listing};
pub use hosts::Hosts;

use membership::{Digests, Running, Share};

/// What a provider is bound to, beside its environment's configuration.
pub struct Seat {
    pub mark: String,
    pub state: Arc<dyn State>,
    /// No request may leave unless this says yes.
    pub lease_holds: Arc<dyn Fn() -> bool + Send + Sync>,
}

/// An environment's configuration, and the way to its provider under that configuration.
#[derive(Clone)]
pub struct Assignment {
    pub configured: Arc<Configured>,
    pub connect: Arc<dyn Fn(Seat) -> Arc<dyn Provider> + Send + Sync>,
}

impl Assignment {
    /// Looks an image up outside the environment's loop.
    pub async fn find_image(&self, store: &Store, image: &str, arch: &str) -> CloudResult<String> {
        let cloud =
            self.cloud(store).await.map_err(|error| CloudError::uncertain(error.to_string()))?;
        cloud.find_image(image, arch).await
    }

    /// For calls that only read, which any server may make.
    async fn cloud(&self, store: &Store) -> hostler_store::Result<Cloud> {
        let name = &self.configured.name;
        let mark = store.read().await?.environment(name).await?.mark;
        let seat = Seat { mark, state: store.provider_state(name), lease_holds: Arc::new(|| true) };
        Ok(Cloud::of(&self.configured, (self.connect)(seat)))
    }

    /// The same on servers that would run the environment alike.
    fn digest(&self) -> String {
        let Configured { config, component, check_in, hosting, host, .. } = &*self.configured;
        let certificate = hosting.as_ref().map(|hosting| &hosting.certificate);
        // A derived environment follows from its host's, and has this server's own paths.
        digest(format!(
            "{:?}",
            host.is_none().then_some((config, component, check_in, certificate))
        ))
    }
}

/// Runs one loop for each environment, so that a sick one holds up no other.
pub struct Provisioner {
    store: Store,
    loops: BTreeMap<String, (watch::Sender<Assignment>, JoinHandle<()>)>,
    share: watch::Receiver<Share>,
    running: Running,
    /// None where the database is this server's alone.
    membership: Option<(watch::Sender<Digests>, JoinHandle<()>)>,
}

impl Provisioner {
    pub fn new(store: Store) -> Self {
        tracing::info!(badge = store.badge(), "provisioner started");
        let (sharing, share) =
            watch::channel(if store.is_shared() { Share::None } else { Share::All });
        let running = Running::default();
        let membership = store.is_shared().then(|| {
            let (sender, receiver) = watch::channel(BTreeMap::new());
            (
                sender,
                tokio::spawn(membership::run(store.clone(), receiver, sharing, running.clone())),
            )
        });
        Self { store, loops: BTreeMap::new(), share, running, membership }
    }

    /// Starts an environment's loop, or hands it a new assignment. Calls in flight finish on the
    /// old provider. The environment must have been admitted to the store.
    pub fn assign(&mut self, assignment: Assignment) {
        let name = assignment.configured.name.clone();
        if let Some((configured, _)) = &self.membership {
            configured.send_modify(|all| _ = all.insert(name.clone(), assignment.digest()));
        }
        if let Some((sender, _)) = self.loops.get(&name) {
            sender.send_replace(assignment);
            return;
        }
        let (sender, receiver) = watch::channel(assignment);
        let span = tracing::info_span!("provisioner", environment = name);
        let run =
            tenancy::run(self.store.clone(), self.running.clone(), self.share.clone(), receiver);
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
        if let Some((configured, _)) = &self.membership {
            configured
                .send_if_modified(|all| all.extract_if(.., |name, _| !keep(name)).count() > 0);
        }
    }

    /// Ends every loop, and leaves the environments to the other servers at once.
    pub async fn stop(&mut self) {
        self.retain(|_| false).await;
        if let Some(task) = self.membership.take().map(|(_, task)| task) {
            _ = task.await;
        }
    }
}
