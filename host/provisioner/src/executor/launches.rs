//! The launch protocol: commit, call, bind, and settle whatever is left in doubt. It is the same
//! for instances and for volumes.

use std::time::Duration;

use hostler_model::launch::{Content, Launch};
use hostler_model::ledger::{Groups, Sighting};
use hostler_model::manifest::Feature;
use hostler_model::provider::{CloudError, CloudResult, ErrorKind, Filter, Instance, Started};
use hostler_model::storage::CloudVolume;
use hostler_store::{Result, Transaction};
use jiff::Timestamp;
use tokio::time::Instant;
use uuid::Uuid;

use super::contact::confirm_account;
use super::records::reason;
use super::{Executor, Report};
use crate::situation::{Flight, Wait, backoff};

/// After this many starts with no clear answer, the launch is only looked up.
const MAX_REPLAYS: u32 = 8;
/// Clouds promise no lifetime for an idempotency token.
const REPLAY_WITHIN: Duration = Duration::from_secs(3600);

/// The reply to the call that creates.
pub(super) enum Answer {
    Instances(Started),
    Volume(CloudVolume),
}

/// What a look-up by nonce showed.
pub(super) enum Found {
    Instances(Vec<Instance>),
    Volumes(Vec<CloudVolume>),
}

impl Executor {
    /// The badge lets a launch be traced to the log of the server that made it.
    pub(super) fn new_nonce(&self) -> String {
        format!("{}-{}", self.store.badge(), Uuid::new_v4())
    }

    /// Commits the launches that the transaction has opened, and only then makes their calls.
    pub(super) async fn take_off(&mut self, transaction: Transaction) -> Result<()> {
        for (nonce, launch) in self.commit(transaction).await?.launches {
            self.follow_launch(&launch, false);
            self.start(nonce);
        }
        Ok(())
    }

    /// Takes up an open launch, unless it is being followed already.
    pub(super) fn follow_launch(&mut self, launch: &Launch, in_doubt: bool) {
        let idempotent = self.situation.configured.manifest.has(match launch.content {
            Content::Instances(_) => Feature::IdempotentStart,
            Content::Volume(_) => Feature::IdempotentVolumes,
        });
        let age = Timestamp::now().duration_since(launch.opened_at).unsigned_abs();
        let replay_for = REPLAY_WITHIN.checked_sub(age).filter(|_| idempotent);
        // A launch that another server opened is left alone until its call must have ended.
        let inherited = in_doubt && !launch.nonce().starts_with(self.store.badge());
        let from = if inherited { self.tenancy.calm.max(Instant::now()) } else { Instant::now() };
        let flight = || Flight::new(launch, in_doubt, replay_for, from);
        self.situation.flights.entry(launch.nonce().into()).or_insert_with(flight);
    }

    pub(super) fn start(&mut self, nonce: String) {
        let Some(flight) = self.situation.flights.get_mut(&nonce) else { return };
        flight.job.begin();
        let content = flight.content.clone();
        self.situation.starts_in_flight += 1;
        self.spawn(async move |cloud| {
            let outcome = match &*content {
                Content::Instances(batch) => {
                    cloud.start(&batch.request).await.map(Answer::Instances)
                }
                Content::Volume(request) => cloud.create_volume(request).await.map(Answer::Volume),
            };
            Report::Started { nonce, outcome }
        });
    }

    pub(super) async fn started(
        &mut self,
        nonce: &str,
        outcome: CloudResult<Answer>,
    ) -> Result<()> {
        self.situation.starts_in_flight -= 1;
        match outcome {
            Ok(Answer::Instances(started)) if started.complete && started.instances.is_empty() => {
                let none = CloudError::new(ErrorKind::NoCapacity, "the cloud started none");
                self.start_failed(nonce, none).await
            }
            Ok(answer) => self.start_answered(nonce, answer).await,
            Err(error) => self.start_failed(nonce, error).await,
        }
    }

    async fn start_answered(&mut self, nonce: &str, answer: Answer) -> Result<()> {
        let now = Instant::now();
        let complete = !matches!(answer, Answer::Instances(Started { complete: false, .. }));
        if let Some(flight) = self.situation.flights.get_mut(nonce) {
            // If instances are left over after binding, a replay would only say the same again.
            (flight.in_doubt, flight.replay_until, flight.cause) = (true, None, None);
            (flight.declared_complete, flight.quiet_since) = (complete, now);
            flight.job.succeed();
            flight.job.request(now);
            match flight.content.batch() {
                Some(batch) => {
                    self.situation.hindrances.started(&batch.spec, batch.request.count, now)
                }
                None => self.situation.volumes.creating.succeed(),
            }
        }
        let mut transaction = self.store.begin(&self.name).await?;
        match &answer {
            Answer::Instances(Started { instances, .. }) => {
                transaction.load_sighting(instances).await?;
                let groups = Groups::NotListedYet;
                transaction.ledger.observe(&Sighting { instances, listed: false, groups });
            }
            Answer::Volume(volume) => {
                let volumes = std::slice::from_ref(volume);
                transaction.load_volume_sighting(volumes).await?;
                transaction.ledger.observe_volumes(volumes, false);
            }
        }
        self.commit(transaction).await.map(drop)
    }

    async fn start_failed(&mut self, nonce: &str, error: CloudError) -> Result<()> {
        let now = Instant::now();
        self.heed(&error);
        let Some(flight) = self.situation.flights.get_mut(nonce) else { return Ok(()) };
        let nothing_came = flight.outstanding == flight.content.count();
        let proves_nothing_started = match error.kind {
            ErrorKind::Uncertain => false,
            // An idempotent cloud would have answered with the instances, had there been any.
            ErrorKind::NoCapacity => true,
            _ => !flight.in_doubt,
        };
        if proves_nothing_started && nothing_came {
            return match &*flight.content.clone() {
                Content::Instances(batch) => self.batch_refused(batch, error).await,
                Content::Volume(_) => self.volume_refused(nonce, error).await,
            };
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
        // A launch that is not replayed ties its machines up for a while, so do not pile them up.
        let lingers = error.kind == ErrorKind::Uncertain && flight.replay_until.is_none();
        match flight.content.batch() {
            Some(batch) if lingers => {
                self.situation.hindrances.failed(&batch.spec, &batch.request, &error, true, now)
            }
            Some(_) => {}
            None => self.situation.volumes.creating.fail(now, error.message),
        }
        self.explain_flight(nonce).await
    }

    pub(super) fn search(&mut self, nonce: String, last: bool) {
        let Some(flight) = self.situation.flights.get_mut(&nonce) else { return };
        flight.job.begin();
        flight.replay_until = None;
        let (verify, content) = (last && !flight.declared_complete, flight.content.clone());
        let pinned = self.situation.environment.identity.clone();
        self.spawn(async move |cloud| {
            let search = async {
                let filter = Filter::Nonce(nonce.clone());
                let found = match *content {
                    Content::Instances(_) => Found::Instances(cloud.list(filter).await?),
                    Content::Volume(_) => Found::Volumes(cloud.list(filter).await?),
                };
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
        outcome: CloudResult<Found>,
    ) -> Result<()> {
        match &outcome {
            Ok(Found::Instances(found)) => self.observe(found, &[]).await?,
            Ok(Found::Volumes(found)) => self.observe_volumes(found, &[]).await?,
            Err(error) => self.heed(error),
        }
        let now = Instant::now();
        let Some(flight) = self.situation.flights.get_mut(nonce) else { return Ok(()) };
        match outcome {
            Err(error) => flight.job.fail(now, format!("cannot look for what it made: {error}")),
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

    /// Stores why an open launch waits.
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
                let sought = match *flight.content {
                    Content::Instances(_) => "an instance that may have started",
                    Content::Volume(_) => "a volume that may have been created",
                };
                Wait {
                    message: format!("looking for {sought}{cause}"),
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
}
