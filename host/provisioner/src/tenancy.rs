//! Runs one environment's loop whenever this server holds its lease.

use std::sync::Arc;
use std::time::Duration;

use hostler_store::{Error, Result, Store};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::executor::{Executor, Exit};
use crate::membership::{Running, Share, Term};
use crate::{Assignment, Cloud, Seat};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What a loop has of its lease.
pub struct Tenancy {
    pub name: String,
    /// Fenced.
    pub store: Store,
    mark: String,
    /// When every call of earlier holders must have ended.
    pub calm: Instant,
    term: Option<Arc<Term>>,
    share: watch::Receiver<Share>,
}

impl Tenancy {
    pub fn cloud(&self, assignment: &Assignment) -> Cloud {
        let term = self.term.clone();
        let provider = (assignment.connect)(Seat {
            mark: self.mark.clone(),
            state: self.store.provider_state(&self.name),
            lease_holds: Arc::new(move || term.as_ref().is_none_or(|term| term.holds())),
        });
        Cloud::of(&assignment.configured, provider)
    }

    /// Returns once the environment is to go to another server.
    pub async fn revoked(&self) {
        let over = |share: &Share| !share.has(&self.name) || !share.is_of_term(self.term.as_ref());
        if self.share.clone().wait_for(over).await.is_err() {
            std::future::pending().await
        }
    }
}

/// Runs until the assignment's sender is dropped.
pub async fn run(
    store: Store,
    running: Running,
    mut share: watch::Receiver<Share>,
    mut assignment: watch::Receiver<Assignment>,
) {
    let name = assignment.borrow().configured.name.clone();
    while assignment.has_changed().is_ok() {
        if !share.borrow_and_update().has(&name) {
            tokio::select! {
                _ = share.changed() => {}
                _ = assignment.changed() => {}
            }
            continue;
        }
        running.names().insert(name.clone());
        let outcome = hold(&store, &share, &mut assignment).await;
        running.names().remove(&name);
        match outcome {
            Ok(()) => {}
            Err(Error::Fenced) => tracing::warn!("{}", Error::Fenced),
            Err(error) => {
                tracing::error!(%error, "starting again from the database");
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

async fn hold(
    store: &Store,
    share: &watch::Receiver<Share>,
    assignment: &mut watch::Receiver<Assignment>,
) -> Result<()> {
    let (configured, term) =
        (assignment.borrow().configured.clone(), share.borrow().term().cloned());
    let Some(lease) = store.lease(&configured.name, configured.config.call_timeout).await? else {
        sleep(RETRY_PAUSE).await;
        return Ok(());
    };
    let tenancy = Arc::new(Tenancy {
        name: configured.name.clone(),
        store: lease.store,
        mark: lease.mark,
        calm: Instant::now() + lease.calm_in,
        term,
        share: share.clone(),
    });
    let mut calm = true;
    loop {
        match Executor::run(tenancy.clone(), assignment).await {
            Ok(Exit { unanswered }) if store.is_shared() => {
                return store.give_back(&tenancy.name, calm && unanswered == 0).await;
            }
            Ok(_) => return Ok(()),
            Err(error) if matches!(error, Error::Fenced) || assignment.has_changed().is_err() => {
                return Err(error);
            }
            // The store has all that matters, so starting afresh is as safe as after a crash.
            Err(error) => tracing::error!(%error, "starting again from the database"),
        }
        calm = false;
        sleep(RETRY_PAUSE).await;
    }
}
