//! Calls about instances that exist: looking, stopping and tending.

use std::collections::{BTreeMap, HashMap};

use hostler_model::ledger::{Absence, Groups, Sighting};
use hostler_model::manifest::Feature;
use hostler_model::provider::{CloudResult, ErrorKind, Failure, Filter, Instance};
use hostler_store::Result;
use tokio::time::Instant;

use super::contact::confirm_account;
use super::{Executor, Report};
use crate::cloud::Cloud;
use crate::situation::{Goal, Step};

impl Executor {
    /// Records what a list showed, and what a look-up by id did not.
    pub(super) async fn observe(
        &mut self,
        instances: &[Instance],
        absences: &[Absence<'_>],
    ) -> Result<()> {
        if instances.is_empty() && absences.is_empty() {
            return Ok(());
        }
        instances.iter().for_each(|instance| self.situation.agenda.seen(&instance.id));
        let mut transaction = self.store.begin(&self.name).await?;
        transaction.load_sighting(instances).await?;
        transaction.load_instances(&absences.iter().map(|one| one.id).collect::<Vec<_>>()).await?;
        let groups = match self.situation.firewall.groups() {
            _ if !self.situation.configured.manages_ports() => Groups::Unmanaged,
            Some(_) => Groups::Known(&self.situation.firewall.ids),
            None => Groups::NotListedYet,
        };
        let stillborn = transaction.ledger.observe(&Sighting { instances, listed: true, groups });
        transaction.ledger.observe_absences(absences);
        let faults: BTreeMap<_, _> =
            stillborn.iter().map(|one| (one.nonce.as_str(), &one.fault)).collect();
        transaction.load_launches(&faults.keys().copied().collect::<Vec<_>>()).await?;
        let committed = self.commit(transaction).await?;

        let partial = self.situation.configured.manifest.has(Feature::PartialStart);
        for (nonce, fault) in faults {
            if let Some(launch) = committed.launches.get(nonce) {
                let now = Instant::now();
                self.situation.hindrances.died(&launch.spec, &launch.request, fault, partial, now);
            }
        }
        Ok(())
    }

    pub(super) fn look(&mut self, ids: Vec<String>, verify: bool) {
        let (ticket, began) = (self.situation.agenda.begin(Step::Look, &ids), Instant::now());
        let pinned = self.situation.environment.identity.clone();
        self.spawn(async move |cloud| {
            let look = async {
                let found = cloud.list::<Instance>(Filter::Ids(ids.clone())).await?;
                // An instance with no nonce is the cloud saying that it knows no such id.
                let unknown = found.iter().any(|instance| instance.nonce.is_empty());
                if unknown || (verify && found.len() < ids.len()) {
                    confirm_account(&cloud, pinned.as_deref()).await?;
                }
                Ok(found)
            };
            let outcome = look.await;
            Report::Looked { ticket, ids, began, outcome }
        });
    }

    pub(super) async fn looked(
        &mut self,
        ticket: u64,
        ids: &[String],
        began: Instant,
        outcome: CloudResult<Vec<Instance>>,
    ) -> Result<()> {
        self.situation.agenda.end(Step::Look);
        let patience = self.situation.configured.config.missing_after;
        let states: HashMap<_, _> =
            outcome.iter().flatten().map(|one| (one.id.as_str(), one.state)).collect();
        self.situation.look_failure =
            outcome.as_ref().err().map(|error| format!("cannot look up instances: {error}"));
        match &outcome {
            Ok(found) => {
                let absent = ids.iter().filter(|id| !states.contains_key(id.as_str()));
                let agenda = &mut self.situation.agenda;
                let absences: Vec<_> = absent
                    .filter_map(|id| {
                        Some(Absence { id, lasting: agenda.missed(id, ticket, began, patience)? })
                    })
                    .collect();
                self.observe(found, &absences).await?;
            }
            Err(error) => {
                self.heed(error);
                if matches!(error.kind, ErrorKind::Uncertain | ErrorKind::Invalid) {
                    self.situation.agenda.shrink_looks(ids);
                }
            }
        }
        let now = Instant::now();
        for id in ids {
            let agenda = &mut self.situation.agenda;
            // Its record may have gone in the meantime, and then nothing else would end the task.
            if outcome.is_ok() && agenda.goal(id) == Some(&Goal::Check) {
                agenda.forget(id);
            }
            agenda.looked(id, ticket, states.get(id.as_str()).copied(), patience, now);
        }
        Ok(())
    }

    pub(super) fn act<F>(
        &mut self,
        step: Step,
        ids: Vec<String>,
        call: impl FnOnce(Cloud, Vec<String>) -> F,
    ) where
        F: Future<Output = CloudResult<Vec<Failure>>> + Send + 'static,
    {
        let ticket = self.situation.agenda.begin(step, &ids);
        let call = call(self.cloud.clone(), ids.clone());
        self.spawn(async move |_| Report::Acted { step, ticket, ids, outcome: call.await });
    }

    pub(super) fn regroup(&mut self, id: String, join: Vec<String>, leave: Vec<String>) {
        self.act(Step::Tend, vec![id], async move |cloud, ids| {
            if !join.is_empty() || !leave.is_empty() {
                cloud.change_groups(&ids[0], &join, &leave).await?;
            }
            Ok(Vec::new())
        });
    }

    pub(super) fn assign_address(&mut self, id: String) {
        self.act(Step::Tend, vec![id], async |cloud, ids| {
            cloud.assign_address(&ids[0]).await.map(|()| Vec::new())
        });
    }

    pub(super) async fn acted(
        &mut self,
        step: Step,
        ticket: u64,
        ids: &[String],
        outcome: CloudResult<Vec<Failure>>,
    ) -> Result<()> {
        self.situation.agenda.end(step);
        let failures: HashMap<_, _> = match &outcome {
            Ok(failures) => failures.iter().map(|one| (&one.id, &one.error)).collect(),
            Err(error) => ids.iter().map(|id| (id, error)).collect(),
        };
        let mut transaction = self.store.begin(&self.name).await?;
        transaction.load_instances(&ids.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        for id in ids {
            let failure = failures.get(id).copied();
            match step {
                Step::Tend => transaction.ledger.tended(id, failure),
                _ => transaction.ledger.disposed(id, failure),
            }
        }
        self.commit(transaction).await?;

        let refused = outcome.as_ref().err().filter(|error| !error.kind.may_pass());
        let (shrink_to, now) = (refused.map(|_| ids.len().div_ceil(2)), Instant::now());
        ids.iter().for_each(|id| self.situation.agenda.acted(id, ticket, shrink_to, now));
        failures.values().for_each(|error| self.heed(error));
        Ok(())
    }
}
