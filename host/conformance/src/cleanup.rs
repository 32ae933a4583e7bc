//! Removes what the suite made, and names what stays.

use hostler_model::manifest::Interface;
use hostler_model::provider::{CloudError, Failure, Filter, Instance};
use hostler_model::storage::CloudVolume;
use hostler_model::text::{count, some_of};

use crate::made::{Ids, Made, ids};
use crate::parts::GROUP;
use crate::report::{Trial, describe, require};
use crate::{Leftover, Rule, Suite, Verdict};

impl Suite {
    /// Each step goes on whatever became of the one before, and leaves its failures in `holdings`.
    pub(crate) async fn clean_up(&self) {
        let no_leaks = async {
            self.remove_all::<Instance>().await;
            if self.subject.manifest.exports(Interface::Storage) {
                self.detach_all().await;
                self.remove_all::<CloudVolume>().await;
            }
            self.remove_groups().await;
            // A provider that mixes up marks might sweep away what is someone else's.
            if self.verdict(Rule::OwnMarkOnly) != Some(Verdict::Failed) {
                self.sweep().await;
            }
            self.confirm_released().await;
            let left = self.holdings.borrow().leftovers();
            require!(left.is_empty(), "{} left", count(left.len(), "thing"));
            Ok("nothing is left with the mark".into())
        };
        self.check(Rule::NoLeaks, no_leaks).await;
    }

    /// Waits for whatever may still come of a creation. With time, silence means that nothing did.
    pub(crate) async fn settle<T: Made>(&self) -> Trial<()> {
        let in_doubt = || {
            let all = self.holdings.borrow().in_doubt.clone();
            Vec::from_iter(all.into_iter().filter(|(kind, _)| *kind == T::KIND))
        };
        let mut wait = self.wait();
        loop {
            for (_, nonce) in in_doubt() {
                self.list::<T>(Filter::Nonce(nonce)).await?;
            }
            if in_doubt().is_empty() || !wait.goes_on().await {
                self.holdings.borrow_mut().in_doubt.retain(|(kind, _)| *kind != T::KIND);
                return Ok(());
            }
        }
    }

    async fn remove_all<T: Made>(&self) {
        let ours = || self.holdings.borrow().of_kind(T::KIND);
        // What is known goes first: it costs money while the rest is waited for.
        _ = self.remove::<T>(&ours()).await;
        let stuck = ours();
        _ = self.settle::<T>().await;
        let shown = self.list::<T>(Filter::All).await;
        let ours = ours();
        _ = self.remove::<T>(&(&ours - &stuck)).await;

        let stray = |id: &str, why| Leftover { kind: T::KIND, id: id.into(), why };
        let strays = match shown {
            Err(error) => vec![stray("list", format!("it failed with {}", describe(&error)))],
            Ok(shown) => {
                let why = "it is listed with the mark and none of this check's nonces, so it was \
                           left alone";
                let unknown = shown.iter().filter(|one| !ours.contains(one.id()));
                unknown.map(|one| stray(one.id(), why.into())).collect()
            }
        };
        self.holdings.borrow_mut().strays.extend(strays);
    }

    /// Removes them, and waits until they are seen to be gone.
    pub(crate) async fn remove<T: Made>(&self, all: &Ids) -> Trial<()> {
        let (mut standing, mut to_ask, mut wait) = (all.clone(), all.clone(), self.wait());
        while !standing.is_empty() {
            let refused = self.ask_to_remove::<T>(&to_ask).await;
            let listed = self.list_whole::<T>(Filter::Ids(Vec::from_iter(standing.clone()))).await;
            let refusal = |id: &str| refused.iter().find(|one| one.id == id).map(|one| &one.error);
            let mut hopeless = true;
            to_ask.clear();
            for id in std::mem::take(&mut standing) {
                let shown = listed.as_ref().map(|all| all.iter().find(|one| one.id() == id));
                let why = match (shown, refusal(&id)) {
                    (Ok(Some(one)), _) if one.is_gone() => None,
                    (Ok(None), None) => None,
                    (_, Some(error)) => {
                        Some(format!("removing it failed with {}", describe(error)))
                    }
                    (Err(error), _) => Some(format!("its look-up failed with {}", describe(error))),
                    (Ok(Some(_)), None) => Some("it is still listed after its removal".into()),
                };
                let (key, mut holdings) = ((T::KIND, id.clone()), self.holdings.borrow_mut());
                let Some(why) = why else {
                    holdings.standing.remove(&key);
                    continue;
                };
                holdings.standing.insert(key, why);
                hopeless &=
                    refusal(&id).or(shown.err()).is_some_and(|error| !error.kind.may_pass());
                if !shown.is_ok_and(|one| one.is_some_and(T::is_going)) {
                    to_ask.insert(id.clone());
                }
                standing.insert(id);
            }
            if hopeless || !wait.goes_on().await {
                break;
            }
        }
        let holdings = self.holdings.borrow();
        let why = |id: String| format!("{id}: {}", holdings.standing[&(T::KIND, id.clone())]);
        require!(standing.is_empty(), "{}", some_of(standing.into_iter().map(why), 3));
        Ok(())
    }

    async fn ask_to_remove<T: Made>(&self, all: &Ids) -> Vec<Failure> {
        let mut failures = Vec::new();
        for batch in Vec::from_iter(all.clone()).chunks(self.id_batch()) {
            let of_each = |error: CloudError| {
                batch.iter().map(|id| Failure { id: id.clone(), error: error.clone() }).collect()
            };
            failures.extend(T::remove(self, batch).await.unwrap_or_else(of_each));
        }
        failures
    }

    /// A cloud may keep the attachment to an instance that is gone.
    async fn detach_all(&self) {
        let ours = self.holdings.borrow().of_kind(CloudVolume::KIND);
        let volumes = self.list::<CloudVolume>(Filter::Ids(Vec::from_iter(ours))).await;
        for volume in volumes.unwrap_or_default() {
            for attachment in &volume.attachments {
                let detach =
                    async || self.cloud.detach_volume(&volume.id, &attachment.instance, true).await;
                // If it fails, the deletion that follows says so.
                _ = self.insist(detach).await;
            }
        }
    }

    async fn remove_groups(&self) {
        if self.manages_ports() {
            // It finds a group whose creation went unanswered.
            _ = self.groups().await;
        }
        let ours = self.holdings.borrow().of_kind(GROUP);
        for id in ours {
            if let Err(error) = self.delete_group(&id).await {
                let why = format!("deleting it failed with {}", describe(&error));
                self.holdings.borrow_mut().standing.insert((GROUP, id), why);
            }
        }
    }

    async fn sweep(&self) {
        let mut wait = self.wait();
        let remains = loop {
            let remains = self.cloud.sweep().await;
            let remains =
                remains.unwrap_or_else(|error| vec![Failure { id: "sweep".into(), error }]);
            if !remains.iter().any(|one| one.error.kind.may_pass()) || !wait.goes_on().await {
                break remains;
            }
        };
        let stray =
            |Failure { id, error }| Leftover { kind: "by-product", id, why: describe(&error) };
        self.holdings.borrow_mut().strays.extend(remains.into_iter().map(stray));
    }

    /// Without its mark it is absent from lists, whether it runs or not. Only `terminated` tells.
    async fn confirm_released(&self) {
        let released =
            Vec::from_iter(self.holdings.borrow().released.iter().map(|one| one.id.clone()));
        let mut shown =
            self.list_whole::<Instance>(Filter::Ids(released)).await.unwrap_or_default();
        shown.retain(Made::is_gone);
        let mut holdings = self.holdings.borrow_mut();
        // One that could not be stopped is named among what is left.
        let accounted_for = &holdings.of_kind(Instance::KIND) | &ids(&shown);
        holdings.released.take_if(|one| !self.calls_a_cloud() || accounted_for.contains(&one.id));
    }
}
