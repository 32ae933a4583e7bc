//! This server's place among those that share its database: its heartbeat, and its share of the
//! environments.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hostler_model::servers::Server;
use hostler_store::{Result, Store};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

const BEAT_EVERY: Duration = Duration::from_secs(1);
/// A server that is silent for this long is taken for dead.
const LEASES_LAST: Duration = Duration::from_secs(15);
/// It stops calling clouds this much sooner, for a request that is just leaving.
const MARGIN: Duration = Duration::from_secs(3);
/// After the database was away, the others need a moment to be heard from too.
const GRACE: Duration = Duration::from_secs(5);

/// A digest of each environment's configuration, by name.
pub type Digests = BTreeMap<String, String>;

/// One unbroken stretch in which the others have known this server to be alive.
pub struct Term(Mutex<Instant>);

impl Term {
    pub fn holds(&self) -> bool {
        Instant::now() < *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn extend(&self, beat: Instant) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = beat + LEASES_LAST - MARGIN;
    }
}

/// The environments that this server should run.
#[derive(Clone)]
pub enum Share {
    /// The database is its alone.
    All,
    Some(Arc<Term>, BTreeSet<String>),
    None,
}

impl Share {
    pub fn has(&self, environment: &str) -> bool {
        match self {
            Self::All => true,
            Self::Some(_, names) => names.contains(environment),
            Self::None => false,
        }
    }

    pub fn term(&self) -> Option<&Arc<Term>> {
        if let Self::Some(term, _) = self { Some(term) } else { None }
    }

    pub fn is_of_term(&self, term: Option<&Arc<Term>>) -> bool {
        self.term().map(Arc::as_ptr) == term.map(Arc::as_ptr)
    }
}

/// The environments whose loops hold their lease, or are taking it.
#[derive(Clone, Default)]
pub struct Running(Arc<Mutex<HashSet<String>>>);

impl Running {
    pub fn names(&self) -> MutexGuard<'_, HashSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Member {
    store: Store,
    running: Running,
    server: Server,
    share: watch::Sender<Share>,
    /// Since when every heartbeat has got through.
    steady_since: Option<Instant>,
}

/// Runs until the sender of `configured` is dropped.
pub async fn run(
    store: Store,
    mut configured: watch::Receiver<Digests>,
    share: watch::Sender<Share>,
    running: Running,
) {
    let name = hostler_model::text::plain(&whoami::hostname().unwrap_or_default(), 64);
    let server = Server { badge: store.badge().into(), name, environments: BTreeMap::new() };
    let mut member = Member { store, running, server, share, steady_since: None };
    loop {
        member.server.environments.clone_from(&configured.borrow_and_update());
        let failure = match timeout(LEASES_LAST, member.round()).await {
            Ok(outcome) => outcome.err().map(|error| error.to_string()),
            Err(_) => Some("the database does not answer".into()),
        };
        if let Some(failure) = failure
            && member.steady_since.take().is_some()
        {
            tracing::error!("cannot renew the leases: {failure}");
        }
        tokio::select! {
            () = sleep(BEAT_EVERY) => {}
            changed = configured.changed() => if changed.is_err() { break },
        }
    }
    if let Err(error) = member.store.leave().await {
        tracing::warn!(%error, "the leases will run out by themselves");
    }
}

impl Member {
    async fn round(&mut self) -> Result<()> {
        let (began, earlier) = (Instant::now(), self.share.borrow().term().cloned());
        let known = self.store.beat(&self.server, LEASES_LAST).await?;
        let term = match earlier {
            Some(term) if known => term,
            earlier => {
                if earlier.is_some() {
                    tracing::warn!("the other servers took this one for dead; it starts afresh");
                }
                self.share.send_replace(Share::None);
                self.steady_since = None;
                self.store.join(&self.server, LEASES_LAST).await?;
                Arc::new(Term(Mutex::new(began)))
            }
        };
        term.extend(began);
        if self.steady_since.get_or_insert(began).elapsed() >= GRACE {
            for dead in self.store.bury_the_dead().await? {
                tracing::warn!(server = dead.label(), "a server is silent, and loses its leases");
            }
        }

        let mut snapshot = self.store.read_aside().await?;
        let roster = snapshot.roster().await?;
        let mut share = roster.share(|_| false);
        if share
            .iter()
            .any(|(name, badge)| roster.leases.get(*name).is_some_and(|holder| holder != badge))
        {
            let busy: HashSet<_> = snapshot.busy_environments().await?.into_iter().collect();
            share = roster.share(|name| busy.contains(name));
        }
        let own = share.into_iter().filter(|(_, badge)| *badge == self.server.badge);
        let own: BTreeSet<_> = own.map(|(name, _)| name.to_owned()).collect();
        self.share.send_if_modified(|share| {
            let same = matches!(share, Share::Some(_, names) if *names == own);
            *share = Share::Some(term, own);
            !same
        });
        drop(snapshot);

        // A loop gives its lease back itself, but that may have failed.
        for (name, _) in roster.leases.iter().filter(|(_, badge)| **badge == self.server.badge) {
            if !self.share.borrow().has(name) && !self.running.names().contains(name) {
                self.store.give_back(name, false).await?;
            }
        }
        Ok(())
    }
}
