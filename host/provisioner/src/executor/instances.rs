//! Calls about instances that exist: looking, auditing, stopping and tending.

use std::collections::{BTreeMap, HashMap, HashSet};

use hostler_model::ledger::{Absence, Groups, Sighting};
use hostler_model::machine::Phase;
use hostler_model::manifest::Feature;
use hostler_model::provider::{CloudResult, ErrorKind, Failure, Filter, Instance};
use hostler_store::{MachineFilter, Result};
use tokio::time::Instant;

use super::contact::confirm_account;
use super::{Executor, Report};
use crate::cloud::Cloud;
use crate::situation::{Goal, LastLook, Step};

/// After this many tries, what a sweep cannot delete is reported, and nothing waits for it.
const SWEEP_TRIES: u32 = 5;

/// The ids that a complete list showed.
pub(super) type Audit = HashSet<Box<str>>;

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
                self.situation.hindrances.failed(
                    &launch.spec,
                    &launch.request,
                    fault,
                    partial,
                    now,
                );
            }
        }
        Ok(())
    }

    pub(super) fn look(&mut self, ids: Vec<String>, verify: bool) {
        let (ticket, began) = (self.situation.agenda.begin(Step::Look, &ids), Instant::now());
        let pinned = self.situation.environment.identity.clone();
        self.spawn(async move |cloud| {
            let look = async {
                let found = cloud.list(Filter::Ids(ids.clone())).await?;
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
            Err(error) => self.heed(error),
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

        let refused = outcome
            .as_ref()
            .err()
            .filter(|error| matches!(error.kind, ErrorKind::Invalid | ErrorKind::Unauthorized));
        let (shrink_to, now) = (refused.map(|_| ids.len().div_ceil(2)), Instant::now());
        ids.iter().for_each(|id| self.situation.agenda.acted(id, ticket, shrink_to, now));
        failures.values().for_each(|error| self.heed(error));
        Ok(())
    }

    pub(super) fn audit(&mut self) {
        let situation = &mut self.situation;
        situation.audit.begin();
        if situation.environment.destroying && situation.is_drained() {
            situation.last_look = LastLook::Begun;
        } else if situation.audited {
            situation.firewall.list.request(Instant::now());
        }
        let reports = self.reports.clone();
        self.spawn(async move |cloud| {
            let (mut listing, mut seen) = (cloud.listing(Filter::All), Audit::new());
            loop {
                match listing.next().await {
                    Ok(Some(page)) => {
                        seen.extend(page.iter().map(|instance| instance.id.as_str().into()));
                        _ = reports.send(Report::AuditPage(page)).await;
                    }
                    Ok(None) => return Report::Audited(Ok(seen)),
                    Err(error) => return Report::Audited(Err(error)),
                }
            }
        });
    }

    pub(super) async fn audited(&mut self, outcome: CloudResult<Audit>) -> Result<()> {
        let now = Instant::now();
        let begun = self.situation.last_look == LastLook::Begun;
        let seen = match outcome {
            Ok(seen) => seen,
            Err(error) => {
                self.heed(&error);
                self.situation.audit.fail(now, format!("cannot list the instances: {error}"));
                self.situation.last_look = LastLook::NotBegun;
                return Ok(());
            }
        };
        self.check_unseen(&seen).await?;
        let situation = &mut self.situation;
        situation.audit.succeed();
        situation.audit.request(now + situation.configured.config.audit_interval);
        situation.audited = true;
        situation.sweep.request(now);
        if begun {
            situation.last_look = LastLook::Done;
        }
        situation.hindrances.forget_old(now);
        Ok(())
    }

    /// Absence from a list proves nothing. It only earns a look-up by id.
    async fn check_unseen(&mut self, seen: &Audit) -> Result<()> {
        let now = Instant::now();
        let mut snapshot = self.store.read().await?;
        let agenda = &mut self.situation.agenda;
        let mut check = |id: &str| {
            if !seen.contains(id) && agenda.goal(id).is_none() {
                agenda.pursue(id, Goal::Check, true, true, now);
            }
        };
        let phases = &[Phase::Running, Phase::Stopped, Phase::Failed];
        let mut filter =
            MachineFilter { environment: Some(&self.name), phases, ..Default::default() };
        loop {
            let page = snapshot.instance_ids(&filter).await?;
            let Some((last, _)) = page.last() else { break };
            filter.after = Some(*last);
            page.iter().for_each(|(_, id)| check(id));
        }
        snapshot.orphans(&self.name, None).await?.iter().for_each(|orphan| check(&orphan.id));
        Ok(())
    }

    pub(super) fn sweep(&mut self) {
        self.situation.sweep.begin();
        self.spawn(async |cloud| Report::Swept(cloud.sweep().await));
    }

    pub(super) fn swept(&mut self, outcome: CloudResult<Vec<Failure>>) {
        let failures =
            outcome.unwrap_or_else(|error| vec![Failure { id: "by-products".into(), error }]);
        let passing =
            |one: &Failure| !matches!(one.error.kind, ErrorKind::Invalid | ErrorKind::Unauthorized);
        let describe = |one: &Failure| format!("cannot delete {}: {}", one.id, one.error);
        let sweep = &mut self.situation.sweep;
        match failures.iter().find(|one| passing(one)) {
            Some(failure) if sweep.failures() < SWEEP_TRIES => {
                sweep.fail(Instant::now(), describe(failure))
            }
            _ => {
                sweep.succeed();
                self.unswept = failures.iter().take(100).map(describe).collect();
            }
        }
    }
}
