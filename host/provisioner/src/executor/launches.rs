//! The launch protocol: commit, call, bind, and settle whatever is left in doubt.

use std::time::Duration;

use hostler_model::agent;
use hostler_model::launch::{Launch, LaunchRequest};
use hostler_model::ledger::{Groups, Sighting};
use hostler_model::manifest::{Feature, Interface};
use hostler_model::provider::{CloudError, CloudResult, ErrorKind, Filter, Instance, Started};
use hostler_model::spec::Spot;
use hostler_store::{PAGE, Result};
use jiff::Timestamp;
use tokio::time::Instant;
use uuid::Uuid;

use super::contact::confirm_account;
use super::records::reason;
use super::{Executor, Report};
use crate::plan::Placement;
use crate::situation::{Flight, Wait, backoff};

/// After this many starts with no clear answer, the launch is only looked up.
const MAX_REPLAYS: u32 = 8;
/// Clouds promise no lifetime for an idempotency token.
const REPLAY_WITHIN: Duration = Duration::from_secs(3600);

impl Executor {
    pub(super) async fn launch(&mut self, placement: Placement) -> Result<()> {
        let Placement { spec: spec_id, count, spot, zone, instance_type, image, groups } =
            placement;
        let want = self.situation.wants.iter().find(|want| want.demand.spec == spec_id);
        let Some(spec) = want.map(|want| want.spec.clone()) else { return Ok(()) };
        let configured = self.situation.configured.clone();
        let root_disk_mib = spec.constraints.root_disk.map(|size| size.0);
        let nonce = format!("{}-{}", self.badge, Uuid::new_v4());
        let secret = format!("{nonce}.{}", Uuid::new_v4().simple());
        // It fitted when it was asked for, but the check-in may have been turned on since.
        let user_data = match configured.user_data(&spec, &secret) {
            Ok(user_data) => user_data,
            Err(cause) => return self.refuse(&spec_id, &cause.0).await,
        };
        let request = LaunchRequest {
            nonce: nonce.clone(),
            count,
            name: spec.label.clone(),
            instance_type: instance_type.name,
            cores: instance_type.hardware.cores,
            memory_mib: instance_type.hardware.memory_mib,
            zone,
            image,
            root_disk_mib,
            spot,
            public_address: spec.constraints.allocate_public_ip,
            user_data,
            groups,
            tags: spec.tags.clone().into_iter().collect(),
            options: spec.options.clone(),
            settings: configured.config.settings.clone(),
        };
        let assign_address = request.public_address == Some(true)
            && configured.manifest.exports(Interface::PublicAddresses);
        let mut hardware = instance_type.hardware;
        hardware.root_disk_mib = hardware.root_disk_mib.or(root_disk_mib);

        let mut transaction = self.store.begin(&self.name).await?;
        transaction.load_pending(&spec_id, count as usize).await?;
        let ledger = &mut transaction.ledger;
        let launch = Launch {
            check_in: configured.check_in.is_some().then(|| agent::hash(&secret)),
            may_fall_back: spot && spec.spot == Spot::Prefer,
            ..Launch::new(request, spec_id, hardware, ledger.now)
        };
        if ledger.environment.paused || !ledger.open_launch(launch, assign_address) {
            return Ok(());
        }
        let committed = self.commit(transaction).await?;
        self.follow_launch(&committed.launches[&nonce], false);
        self.start(nonce);
        Ok(())
    }

    /// Takes up an open launch, unless it is being followed already.
    pub(super) fn follow_launch(&mut self, launch: &Launch, in_doubt: bool) {
        let idempotent = self.situation.configured.manifest.has(Feature::IdempotentStart);
        let age = Timestamp::now().duration_since(launch.opened_at).unsigned_abs();
        let replay_for = REPLAY_WITHIN.checked_sub(age).filter(|_| idempotent);
        let flight = || Flight::new(launch, in_doubt, replay_for, Instant::now());
        self.situation.flights.entry(launch.request.nonce.clone()).or_insert_with(flight);
    }

    pub(super) fn start(&mut self, nonce: String) {
        let Some(flight) = self.situation.flights.get_mut(&nonce) else { return };
        flight.job.begin();
        let request = flight.request.clone();
        self.situation.starts_in_flight += 1;
        self.spawn(async move |cloud| Report::Started {
            nonce,
            outcome: cloud.start(&request).await,
        });
    }

    pub(super) async fn started(
        &mut self,
        nonce: &str,
        outcome: CloudResult<Started>,
    ) -> Result<()> {
        self.situation.starts_in_flight -= 1;
        match outcome {
            Ok(started) if started.complete && started.instances.is_empty() => {
                let none = CloudError::new(ErrorKind::NoCapacity, "the cloud started none");
                self.start_failed(nonce, none).await
            }
            Ok(started) => self.start_answered(nonce, started).await,
            Err(error) => self.start_failed(nonce, error).await,
        }
    }

    async fn start_answered(&mut self, nonce: &str, started: Started) -> Result<()> {
        let now = Instant::now();
        if let Some(flight) = self.situation.flights.get_mut(nonce) {
            // If instances are left over after binding, a replay would only say the same again.
            (flight.in_doubt, flight.replay_until, flight.cause) = (true, None, None);
            (flight.declared_complete, flight.quiet_since) = (started.complete, now);
            flight.job.succeed();
            flight.job.request(now);
            self.situation.hindrances.started(&flight.spec, flight.request.count, now);
        }
        let mut transaction = self.store.begin(&self.name).await?;
        transaction.load_sighting(&started.instances).await?;
        let groups = Groups::NotListedYet;
        transaction.ledger.observe(&Sighting {
            instances: &started.instances,
            listed: false,
            groups,
        });
        self.commit(transaction).await.map(drop)
    }

    async fn start_failed(&mut self, nonce: &str, error: CloudError) -> Result<()> {
        let now = Instant::now();
        self.heed(&error);
        let Some(flight) = self.situation.flights.get_mut(nonce) else { return Ok(()) };
        let nothing_came = flight.outstanding == u64::from(flight.request.count);
        let proves_nothing_started = match error.kind {
            ErrorKind::Uncertain => false,
            // An idempotent cloud would have answered with the instances, had there been any.
            ErrorKind::NoCapacity => true,
            _ => !flight.in_doubt,
        };
        if proves_nothing_started && nothing_came {
            return self.start_refused(nonce, error).await;
        }
        flight.in_doubt = true;
        flight.job.fail(now, error.message.clone());
        flight.cause = Some(error.message.clone());
        match error.kind {
            ErrorKind::Throttled | ErrorKind::NotReady => {}
            ErrorKind::Uncertain | ErrorKind::Unauthorized => {
                (flight.quiet_since, flight.searches) = (now, 0);
                flight.replay_until.take_if(|_| flight.job.failures() >= MAX_REPLAYS);
            }
            ErrorKind::NoCapacity | ErrorKind::Quota | ErrorKind::Invalid => {
                flight.replay_until = None
            }
        }
        if error.kind == ErrorKind::Uncertain && flight.replay_until.is_none() {
            // Each such launch ties its machines up for a while, so do not pile them up.
            self.situation.hindrances.failed(&flight.spec, &flight.request, &error, true, now);
        }
        self.explain_flight(nonce).await
    }

    /// Nothing started, so the launch closes and its machines are free.
    async fn start_refused(&mut self, nonce: &str, error: CloudError) -> Result<()> {
        let now = Instant::now();
        let situation = &mut self.situation;
        let Some(flight) = situation.flights.get(nonce) else { return Ok(()) };
        if error.kind == ErrorKind::Invalid {
            // The image, or what the provider learnt with its catalog, may be out of date.
            situation.load_catalog.request(now);
            let stale = |found: &Option<(String, _)>| {
                found.as_ref().is_some_and(|(id, _)| *id == flight.request.image)
            };
            situation.images.retain(|_, image| image.job.is_running() || !stale(&image.found));
        } else {
            let partial = situation.configured.manifest.has(Feature::PartialStart);
            // Spot has a quota of its own. Marked as dry, it gives way to on-demand.
            let falls_back = flight.may_fall_back && error.kind == ErrorKind::Quota;
            let lesson = CloudError {
                kind: if falls_back { ErrorKind::NoCapacity } else { error.kind },
                ..error.clone()
            };
            situation.hindrances.failed(&flight.spec, &flight.request, &lesson, partial, now);
        }
        if error.kind == ErrorKind::NotReady {
            // Its group may have been deleted behind our back.
            situation.firewall.list.request(now);
        }
        let mut transaction = self.store.begin(&self.name).await?;
        transaction.load_launches(&[nonce]).await?;
        let freed = transaction.ledger.close_launch(nonce, &error.message);
        if error.kind == ErrorKind::Invalid {
            transaction.ledger.refuse(freed, &error.message);
        }
        self.commit(transaction).await.map(drop)
    }

    pub(super) fn search(&mut self, nonce: String, last: bool) {
        let Some(flight) = self.situation.flights.get_mut(&nonce) else { return };
        flight.job.begin();
        flight.replay_until = None;
        let verify = last && !flight.declared_complete;
        let pinned = self.situation.environment.identity.clone();
        self.spawn(async move |cloud| {
            let search = async {
                let found = cloud.list(Filter::Nonce(nonce.clone())).await?;
                if verify {
                    confirm_account(&cloud, pinned.as_deref()).await?;
                }
                Ok(found)
            };
            let outcome = search.await;
            Report::Searched { nonce, last, outcome }
        });
    }

    pub(super) async fn searched(
        &mut self,
        nonce: &str,
        last: bool,
        outcome: CloudResult<Vec<Instance>>,
    ) -> Result<()> {
        match &outcome {
            Ok(found) => self.observe(found, &[]).await?,
            Err(error) => self.heed(error),
        }
        let now = Instant::now();
        let Some(flight) = self.situation.flights.get_mut(nonce) else { return Ok(()) };
        match outcome {
            Err(error) => flight.job.fail(now, format!("cannot look for its instance: {error}")),
            Ok(_) if last => {
                let short = "the cloud started fewer than asked";
                let why = flight.cause.clone().unwrap_or_else(|| short.into());
                let mut transaction = self.store.begin(&self.name).await?;
                transaction.load_launches(&[nonce]).await?;
                transaction.ledger.close_launch(nonce, &why);
                return self.commit(transaction).await.map(drop);
            }
            Ok(_) => {
                flight.searches += 1;
                flight.job.succeed();
                flight.job.request(now + backoff(flight.searches.min(6)));
                let settled = flight.quiet_since + self.situation.configured.config.missing_after;
                if settled > now {
                    flight.job.request(settled);
                }
            }
        }
        self.explain_flight(nonce).await
    }

    /// Stores why an open launch's machines wait.
    async fn explain_flight(&mut self, nonce: &str) -> Result<()> {
        let Some(flight) = self.situation.flights.get(nonce) else { return Ok(()) };
        let wait = match flight.job.wait() {
            Some(wait) if flight.replays(Instant::now()) => {
                Wait { message: format!("repeating the start: {}", wait.message), ..wait }
            }
            Some(wait) if flight.searches > 0 => wait,
            _ => {
                let cause =
                    flight.cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
                Wait {
                    message: format!("looking for an instance that may have started{cause}"),
                    until: Some(
                        flight.quiet_since + self.situation.configured.config.missing_after,
                    ),
                }
            }
        };
        let mut transaction = self.store.begin(&self.name).await?;
        transaction.load_launches(&[nonce]).await?;
        if let Some(launch) = transaction.ledger.launches.get_mut(nonce).filter(|one| one.open) {
            launch.waiting = Some(reason(&wait));
        }
        self.commit(transaction).await.map(drop)
    }

    pub(super) async fn refuse(&mut self, spec: &str, cause: &str) -> Result<()> {
        let mut transaction = self.store.begin(&self.name).await?;
        loop {
            let ids = transaction.load_pending(spec, PAGE).await?;
            if ids.is_empty() {
                return transaction.commit().await.map(drop);
            }
            transaction.ledger.refuse(ids, cause);
            transaction.flush().await?;
        }
    }
}
