//! Calls about instances that exist: looking, stopping and tending.

use std::collections::{BTreeMap, HashMap};

use hostler_model::ledger::{Absence, Groups, Sighting};
use hostler_model::manifest::{Feature, Object};
use hostler_model::provider::{CloudResult, Failure, Instance, InstanceState};
use hostler_store::Result;
use tokio::time::Instant;

use super::looks::Look;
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
            if let Some(launch) = committed.launches.get(nonce).and_then(|one| one.content.batch())
            {
                let now = Instant::now();
                self.situation.hindrances.died(&launch.spec, &launch.request, fault, partial, now);
            }
        }
        Ok(())
    }

    pub(super) async fn looked(&mut self, look: Look<Instance>) -> Result<()> {
        let patience = self.situation.configured.config.missing_after;
        let absences = look.begin_recording(&mut self.situation.agenda, patience);
        self.situation.look_failure =
            look.outcome.as_ref().err().map(|error| format!("cannot look up instances: {error}"));
        match &look.outcome {
            Ok(found) => self.observe(found, &absences).await?,
            Err(error) => self.heed(error),
        }
        let act_again = |_: &Goal, seen: &Instance| seen.state != InstanceState::Terminating;
        look.end_recording(&mut self.situation.agenda, patience, act_again);
        Ok(())
    }

    pub(super) fn set_options(&mut self, id: String, options: Object) {
        let ticket = self.situation.agenda.begin(Step::Tend, std::slice::from_ref(&id));
        self.spawn(async move |cloud| {
            let outcome = cloud.set_options(&id, &options).await;
            Report::OptionsSet { ticket, id, options, outcome }
        });
    }

    pub(super) async fn options_set(
        &mut self,
        ticket: u64,
        id: &str,
        options: &Object,
        outcome: CloudResult<()>,
    ) -> Result<()> {
        self.situation.agenda.end(Step::Tend);
        let failure = outcome.err().inspect(|error| self.heed(error));
        let mut transaction = self.store.begin(&self.name).await?;
        transaction.load_instances(&[id]).await?;
        transaction.ledger.options_set(id, options, failure.as_ref());
        self.commit(transaction).await?;
        self.situation.agenda.acted(id, ticket, None, Instant::now());
        Ok(())
    }

    pub(super) async fn stop_waiting_to_empty(&mut self, count: usize) -> Result<()> {
        let ids = self.situation.emptying.take(count);
        let mut transaction = self.store.begin(&self.name).await?;
        transaction.load_machines(&ids).await?;
        ids.into_iter().for_each(|id| transaction.ledger.stop_waiting_to_empty(id));
        self.commit(transaction).await.map(drop)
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
