//! Instances and volumes, which are created, found and removed alike, and the record of those
//! that are the suite's own.

use std::collections::{BTreeMap, BTreeSet};

use hostler_model::launch::LaunchRequest;
use hostler_model::manifest::Feature;
use hostler_model::provider::{CloudResult, ErrorKind, Failure, Filter, Instance, InstanceState};
use hostler_model::storage::{CloudVolume, VolumeRequest, VolumeState};
use hostler_model::text::some_of;
use hostler_provisioner::Listed;
use uuid::Uuid;

use crate::patience::seen;
use crate::report::{Trial, Unmet, describe, require};
use crate::{Leftover, Suite};

pub const VOLUME_MIB: u64 = 1024;
const NOT_REMOVED: &str = "its removal was not confirmed";

pub type Ids = BTreeSet<String>;

pub fn ids<T: Listed>(all: &[T]) -> Ids {
    all.iter().map(|one| one.id().into()).collect()
}

pub fn fresh_nonce() -> String {
    format!("checking-{}", Uuid::new_v4())
}

#[derive(Default)]
pub struct Holdings {
    /// Every nonce that was sent.
    nonces: Ids,
    /// By kind and id: what is ours and was not seen to go, and why it is still there.
    pub standing: BTreeMap<(&'static str, String), String>,
    /// Kinds and nonces of creations of which something may still come.
    pub in_doubt: BTreeSet<(&'static str, String)>,
    /// What the provider shows under our mark, and the suite did not make or cannot remove.
    pub strays: Vec<Leftover>,
    /// The instance whose mark was taken off, until the cloud calls it terminated.
    pub released: Option<Released>,
}

pub struct Released {
    pub id: String,
    /// None once the stop that began before its release has succeeded. A later stop shows nothing,
    /// since a provider may answer success for what lacks the mark.
    pub why_left: Option<String>,
}

impl Holdings {
    pub fn hold(&mut self, kind: &'static str, id: &str) {
        self.standing.entry((kind, id.into())).or_insert_with(|| NOT_REMOVED.into());
    }

    pub fn of_kind(&self, kind: &str) -> Ids {
        self.standing.keys().filter(|(own, _)| *own == kind).map(|(_, id)| id.clone()).collect()
    }

    fn claim<T: Made>(&mut self, found: &[T]) {
        for one in found {
            if self.nonces.contains(one.nonce()) {
                self.in_doubt.remove(&(T::KIND, one.nonce().into()));
                if !one.is_gone() {
                    self.hold(T::KIND, one.id());
                }
            }
        }
    }

    pub fn leftovers(&self) -> Vec<Leftover> {
        let standing = self.standing.iter().map(|((kind, id), why)| Leftover {
            kind,
            id: id.clone(),
            why: why.clone(),
        });
        let in_doubt = self.in_doubt.iter().map(|(kind, nonce)| Leftover {
            kind,
            id: format!("with the nonce {nonce}"),
            why: "it may have been created, and could not be looked for".into(),
        });
        let released = self.released.iter().filter_map(|Released { id, why_left }| {
            let is_named = self.standing.contains_key(&(Instance::KIND, id.clone()));
            let why = why_left.clone().filter(|_| !is_named)?;
            Some(Leftover { kind: Instance::KIND, id: id.clone(), why })
        });
        standing.chain(in_doubt).chain(released).chain(self.strays.iter().cloned()).collect()
    }
}

pub trait Made: Listed {
    const KIND: &str;
    const IDEMPOTENT: Feature;

    fn is_gone(&self) -> bool;
    fn is_going(&self) -> bool;
    /// What came of it, and whether that is all.
    async fn create(suite: &Suite, launch: &LaunchRequest) -> CloudResult<(Vec<Self>, bool)>;
    async fn remove(suite: &Suite, ids: &[String]) -> CloudResult<Vec<Failure>>;
}

impl Made for Instance {
    const KIND: &str = "instance";
    const IDEMPOTENT: Feature = Feature::IdempotentStart;

    fn is_gone(&self) -> bool {
        self.state == InstanceState::Terminated
    }

    fn is_going(&self) -> bool {
        self.state == InstanceState::Terminating
    }

    async fn create(suite: &Suite, launch: &LaunchRequest) -> CloudResult<(Vec<Self>, bool)> {
        suite.cloud.start(launch).await.map(|started| (started.instances, started.complete))
    }

    async fn remove(suite: &Suite, ids: &[String]) -> CloudResult<Vec<Failure>> {
        suite.cloud.stop(ids).await
    }
}

impl Made for CloudVolume {
    const KIND: &str = "volume";
    const IDEMPOTENT: Feature = Feature::IdempotentVolumes;

    fn is_gone(&self) -> bool {
        self.state == VolumeState::Deleted
    }

    fn is_going(&self) -> bool {
        self.state == VolumeState::Deleting
    }

    async fn create(suite: &Suite, launch: &LaunchRequest) -> CloudResult<(Vec<Self>, bool)> {
        let LaunchRequest { nonce, name, zone, settings, .. } = launch.clone();
        let options = suite.choices.volume_options.clone();
        let request = VolumeRequest { nonce, name, size_mib: VOLUME_MIB, zone, options, settings };
        Ok((vec![suite.cloud.create_volume(&request).await?], true))
    }

    async fn remove(suite: &Suite, ids: &[String]) -> CloudResult<Vec<Failure>> {
        let mut failures = Vec::new();
        for id in ids {
            let refusal = suite.cloud.delete_volume(id).await.err();
            failures.extend(refusal.map(|error| Failure { id: id.clone(), error }));
        }
        Ok(failures)
    }
}

impl Suite {
    pub(crate) fn is_idempotent<T: Made>(&self) -> bool {
        self.subject.manifest.has(T::IDEMPOTENT)
    }

    /// A request for this many, with a new nonce, in a group that lets nothing in.
    pub(crate) async fn request(&self, count: u32) -> Trial<LaunchRequest> {
        let template = self.template.get().cloned().unwrap_or_default();
        let groups = Vec::from_iter(self.closed_group().await?);
        Ok(LaunchRequest { nonce: fresh_nonce(), count, groups, ..template })
    }

    /// One call that creates. The nonce is noted first, so that whatever comes of it is removed.
    pub(crate) async fn create<T: Made>(
        &self,
        request: &LaunchRequest,
    ) -> CloudResult<(Vec<T>, bool)> {
        let _uninterrupted = self.uninterrupted.lock().await;
        let doubt = (T::KIND, request.nonce.clone());
        self.holdings.borrow_mut().nonces.insert(request.nonce.clone());
        let is_first_doubt = self.holdings.borrow_mut().in_doubt.insert(doubt.clone());
        let outcome = T::create(self, request).await;
        let mut holdings = self.holdings.borrow_mut();
        let is_settled = match &outcome {
            Ok((made, complete)) => {
                holdings.claim(made);
                *complete
            }
            Err(error) => error.kind != ErrorKind::Uncertain && is_first_doubt,
        };
        if is_settled {
            holdings.in_doubt.remove(&doubt);
        }
        outcome
    }

    /// Creates as the host would, and gives the ids.
    pub(crate) async fn make<T: Made>(&self, request: &LaunchRequest) -> Trial<Ids> {
        let (kind, asked) = (T::KIND, request.count as usize);
        let create = async || self.create::<T>(request).await;
        let outcome = match self.is_idempotent::<T>() {
            true => self.insist(create).await,
            false => self.retry(1, create).await,
        };
        let (mut made, complete) = outcome.map_err(|error| {
            Unmet::Broken(format!("creating the {kind} failed with {}", describe(&error)))
        })?;
        if !complete && made.len() < asked {
            let all_show = async || {
                let found = self.list::<T>(Filter::Nonce(request.nonce.clone())).await?;
                let short = format!("the nonce shows {} of the {asked} asked for", found.len());
                Ok(Some(found).filter(|found| found.len() >= asked).ok_or(short))
            };
            made = self.until(all_show).await?;
        }
        require!(made.len() <= asked, "{asked} were asked for, and {} came", made.len());
        require!(made.len() == asked, "the cloud had room for only {} of {asked}", made.len());
        Ok(ids(&made))
    }

    /// Every page, with what the cloud calls gone.
    pub(crate) async fn list_whole<T: Made>(&self, filter: Filter) -> CloudResult<Vec<T>> {
        let mut found = Vec::new();
        for filter in self.batches(filter) {
            found.extend(self.retry(1, async || self.cloud.list::<T>(filter.clone()).await).await?);
        }
        self.holdings.borrow_mut().claim(&found);
        Ok(found)
    }

    pub(crate) async fn list<T: Made>(&self, filter: Filter) -> CloudResult<Vec<T>> {
        let mut found = self.list_whole::<T>(filter).await?;
        found.retain(|one| !one.is_gone());
        Ok(found)
    }

    pub(crate) fn id_batch(&self) -> usize {
        self.subject.manifest.id_batch as usize
    }

    fn batches(&self, filter: Filter) -> Vec<Filter> {
        match filter {
            Filter::Ids(ids) => {
                ids.chunks(self.id_batch()).map(|batch| Filter::Ids(batch.into())).collect()
            }
            whole => vec![whole],
        }
    }

    /// Waits until the list has these, and requires that it has no others.
    pub(crate) async fn lists_exactly<T: Made>(&self, filter: &Filter, wanted: &Ids) -> Trial<()> {
        self.until(async || {
            let found = ids(&self.list::<T>(filter.clone()).await?);
            let extra = some_of(found.difference(wanted), 5);
            require!(extra.is_empty(), "the list also has {extra}");
            seen(found == *wanted, || {
                let lacking = some_of(wanted.difference(&found), 5);
                format!("the list has {} of {}, and lacks {lacking}", found.len(), wanted.len())
            })
        })
        .await
    }

    /// Requires that none of these lists shows anything to the other mark.
    pub(crate) async fn hides_from_neighbour<T: Made>(&self, ids: &Ids, nonce: &str) -> Trial<()> {
        let filters = [
            ("all", Filter::All),
            ("by nonce", Filter::Nonce(nonce.into())),
            ("by id", Filter::Ids(ids.iter().take(self.id_batch()).cloned().collect())),
        ];
        for (how, filter) in filters {
            let shown = self.neighbour.list::<T>(filter).await?;
            let shown = some_of(shown.iter().filter(|one| !one.is_gone()).map(T::id), 5);
            require!(shown.is_empty(), "another mark, listing {how}, is shown {shown}");
        }
        Ok(())
    }

    /// Waits until a look-up by id shows one of which `lacks` has nothing to say.
    pub(crate) async fn until_one<T: Made>(
        &self,
        id: &str,
        lacks: impl Fn(&T) -> Trial<Option<String>>,
    ) -> Trial<T> {
        self.until(async || {
            let Some(one) = self.list_whole::<T>(Filter::Ids(vec![id.into()])).await?.pop() else {
                return Ok(Err(format!("{id} is not listed")));
            };
            let lacking = lacks(&one)?;
            require!(!one.is_gone(), "{id} is gone");
            Ok(lacking.map_or(Ok(one), |what| Err(format!("{id} {what}"))))
        })
        .await
    }
}
