//! All that the planner knows of one environment. Its size follows the unsettled work, and not
//! the fleet. None of it has to survive a restart: the store has what does.

mod agenda;
mod firewall;
mod job;
mod launches;
mod pools;
mod volumes;

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_model::Invalid;
use hostler_model::catalog::{Catalog, InstanceType};
use hostler_model::census::Census;
use hostler_model::deployment::Configured;
use hostler_model::environment::{Brake, Environment};
use hostler_model::ids::MachineId;
use hostler_model::launch::Batch;
use hostler_model::ports::Ports;
use hostler_model::spec::{Demand, Spec};
use hostler_model::stray::Fate;
use tokio::time::Instant;

pub use agenda::{Agenda, Goal, Step, Task};
pub use firewall::{Deletion, Firewall};
pub use job::{Job, Wait, backoff};
pub use launches::{Flight, Hindrances};
pub use pools::{EarlyDeaths, Permits, PoolWatch, Pools};
pub use volumes::{Line, Volumes};

/// How many good look-ups, at the least, make an absence count.
pub const LOOKS_TO_BELIEVE: u32 = 3;

pub struct Situation {
    pub configured: Arc<Configured>,

    // Read from the store before each plan.
    pub environment: Environment,
    pub census: Census,
    pub wants: Vec<Want>,
    /// Machines' own ports, by the name of their group.
    pub port_sets: BTreeMap<String, Ports>,
    /// When a machine's time is next up.
    pub expiry: Option<Instant>,

    /// The credential is known to reach the pinned account. Nothing else is called until it is.
    pub verified: bool,
    pub identify: Job,
    pub catalog: Option<Catalog>,
    pub load_catalog: Job,
    pub audit: Job,
    /// An audit has been completed since the host started, or since one was asked for.
    pub audited: bool,
    pub last_look: LastLook,
    pub sweep: Job,
    /// By name and architecture.
    pub images: BTreeMap<(String, String), Image>,
    /// Open launches, by nonce.
    pub flights: BTreeMap<String, Flight>,
    pub starts_in_flight: usize,
    pub hindrances: Hindrances,
    pub agenda: Agenda,
    /// Why the latest look-up by id failed, if it did.
    pub look_failure: Option<String>,
    pub firewall: Firewall,
    pub pools: Pools,
    pub volumes: Volumes,
    /// Removed machines that wait for what is on them. One may have gone since it joined.
    pub emptying: Line<MachineId>,
    /// Overdue machines go a few at a time, and the next not before this.
    pub expiry_rests: Option<Instant>,
}

/// Pending machines of one spec.
#[derive(Clone)]
pub struct Want {
    pub demand: Demand,
    pub spec: Arc<Spec>,
    /// Its pool's machines, by zone.
    pub pool_zones: Option<BTreeMap<String, u64>>,
    /// None until the catalog is loaded.
    pub candidates: Option<Result<Vec<InstanceType>, Invalid>>,
}

#[derive(Default)]
pub struct Image {
    pub job: Job,
    /// The id, and when it has to be looked up again.
    pub found: Option<(String, Instant)>,
}

/// The audit that ends a teardown. It has to begin after all else is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LastLook {
    #[default]
    NotBegun,
    Begun,
    Done,
}

impl Situation {
    pub fn new(configured: Arc<Configured>, environment: Environment, now: Instant) -> Self {
        Self {
            configured,
            environment,
            census: Census::default(),
            wants: Vec::new(),
            port_sets: BTreeMap::new(),
            expiry: None,
            expiry_rests: None,
            pools: Pools::default(),
            volumes: Volumes::default(),
            emptying: Line::default(),
            verified: false,
            identify: Job::due(now),
            catalog: None,
            load_catalog: Job::default(),
            audit: Job::due(now),
            audited: false,
            last_look: LastLook::default(),
            sweep: Job::default(),
            images: BTreeMap::new(),
            flights: BTreeMap::new(),
            starts_in_flight: 0,
            hindrances: Hindrances::default(),
            agenda: Agenda::default(),
            look_failure: None,
            firewall: Firewall::new(now),
        }
    }

    pub fn permits(&self) -> Permits {
        Permits {
            informed: self.verified && self.audited,
            paused: self.environment.paused,
            braked: self.environment.brake == Brake::Held,
            orphans: self.census.strays(Fate::Orphan) > 0,
        }
    }

    /// No machine, launch or unwanted instance is left.
    pub fn is_drained(&self) -> bool {
        self.census.total() + self.census.leaving() == 0 && self.batches().next().is_none()
    }

    /// Nor is a volume.
    pub fn is_empty(&self) -> bool {
        self.is_drained() && self.census.own_volumes() == 0 && self.flights.is_empty()
    }

    /// The open launches of instances.
    pub fn batches(&self) -> impl Iterator<Item = (&Flight, &Batch)> {
        self.flights.values().filter_map(|flight| Some((flight, flight.content.batch()?)))
    }

    /// Forgets every reason to wait, since a person has changed something.
    pub fn try_again(&mut self, now: Instant) {
        self.hindrances = Hindrances::default();
        self.images.retain(|_, image| image.job.is_running());
        self.firewall.try_again(now);
        self.agenda.hasten(now);
        self.pools.end_backoffs(now);
        self.volumes.try_again(now);
        for job in [&mut self.identify, &mut self.load_catalog, &mut self.audit, &mut self.sweep] {
            job.hasten(now);
        }
        self.flights.values_mut().for_each(|flight| flight.job.hasten(now));
    }

    /// The environment counts as busy until this audit is done.
    pub fn audit_now(&mut self, now: Instant) {
        self.audit.request(now);
        self.firewall.list.request(now);
        self.audited = false;
    }

    /// Checks the account again, and then takes the catalog from the store or the cloud.
    pub fn reconnect(&mut self, now: Instant) {
        self.doubt_credential(now);
        self.identify.hasten(now);
        self.catalog = None;
        self.wants.clear();
    }

    /// Stops all calls until the credential has been checked again.
    pub fn doubt_credential(&mut self, now: Instant) {
        self.verified = false;
        self.identify.request(now);
    }
}
