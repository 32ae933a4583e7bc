//! Calls about volumes. They are created as instances are, by a launch.

use std::collections::HashSet;

use hostler_model::ledger::Absence;
use hostler_model::provider::{CloudError, CloudResult, ErrorKind};
use hostler_model::storage::{AttachmentState, CloudVolume, VolumeState};
use hostler_model::volume::{Stage, Volume, VolumeCall, VolumeChore};
use hostler_store::{PAGE, Result};
use tokio::time::Instant;

use super::audit::Audit;
use super::looks::Look;
use super::{Executor, Report};
use crate::situation::{Goal, Step};

/// False while the cloud shows that it is at work on the last call.
fn calls_again(goal: &Goal, seen: &CloudVolume) -> bool {
    let is = |instance: &String, state| {
        seen.attachments.iter().any(|one| one.instance == *instance && one.state == state)
    };
    match goal {
        Goal::Volume(VolumeCall::Attach { instance, .. }) => {
            !is(instance, AttachmentState::Attaching)
        }
        Goal::Volume(VolumeCall::Detach { instance, force: false, .. }) => {
            !is(instance, AttachmentState::Detaching)
        }
        _ => seen.state != VolumeState::Deleting,
    }
}

impl Executor {
    pub(super) fn follow_volume(&mut self, volume: &Volume, now: Instant) {
        let volumes = &mut self.situation.volumes;
        let (goal, id) = match (volume.chore(), &volume.id) {
            (Some(VolumeChore::Create), _) => {
                return volumes.pending.join(volume.name.clone(), now);
            }
            (Some(VolumeChore::Watch), Some(id)) => (Goal::Watch, id),
            (Some(VolumeChore::Call(call)), Some(id)) => (Goal::Volume(call), id),
            (None, Some(id)) => return volumes.agenda.forget(id),
            (_, None) => return,
        };
        // Only what has just been seen with the mark, and free, is deleted.
        let look_first = goal == Goal::Volume(VolumeCall::Delete);
        volumes.agenda.pursue(id, goal, volume.listed.is_some(), look_first, now);
    }

    pub(super) async fn create_volumes(&mut self, most: usize, zone: &str) -> Result<()> {
        let mut transaction = self.store.begin(&self.name).await?;
        if transaction.ledger.environment.paused {
            return Ok(());
        }
        let names = self.situation.volumes.pending.take(most);
        transaction.load_volumes(&Vec::from_iter(names.iter().map(String::as_str))).await?;
        for name in &names {
            let settings = self.situation.configured.config.settings.clone();
            transaction.ledger.open_volume_launch(name, &self.new_nonce(), zone, settings);
        }
        self.take_off(transaction).await
    }

    /// Nothing was created, so the launch closes.
    pub(super) async fn volume_refused(&mut self, nonce: &str, error: CloudError) -> Result<()> {
        let mut transaction = self.store.begin(&self.name).await?;
        transaction.load_launches(&[nonce]).await?;
        let creating = &mut self.situation.volumes.creating;
        if error.kind == ErrorKind::Invalid {
            transaction.ledger.refuse_volume(nonce, &error.message);
            creating.succeed();
        } else {
            transaction.ledger.close_launch(nonce, &error.message);
            creating.fail(Instant::now(), error.message);
        }
        self.commit(transaction).await.map(drop)
    }

    pub(super) fn call_volume(&mut self, id: String, call: VolumeCall) {
        let volumes = &mut self.situation.volumes;
        let ticket = volumes.agenda.begin(Step::Tend, std::slice::from_ref(&id));
        volumes.calling.insert(id.clone());
        self.spawn(async move |cloud| {
            let outcome = match &call {
                VolumeCall::Attach { instance, read_only } => {
                    cloud.attach_volume(&id, instance, *read_only).await
                }
                VolumeCall::Detach { instance, force, .. } => {
                    cloud.detach_volume(&id, instance, *force).await
                }
                VolumeCall::Delete => cloud.delete_volume(&id).await,
            };
            Report::VolumeCalled { ticket, id, call, outcome }
        });
    }

    pub(super) async fn volume_called(
        &mut self,
        ticket: u64,
        id: &str,
        call: &VolumeCall,
        outcome: CloudResult<()>,
    ) -> Result<()> {
        self.situation.volumes.agenda.end(Step::Tend);
        self.situation.volumes.calling.remove(id);
        let failure = outcome.err().inspect(|error| self.heed(error));
        let mut transaction = self.store.begin(&self.name).await?;
        transaction.load_volume_ids(&[id]).await?;
        transaction.ledger.volume_answered(id, call, failure.as_ref());
        self.commit(transaction).await?;
        self.situation.volumes.agenda.acted(id, ticket, None, Instant::now());
        Ok(())
    }

    /// Records what a list showed, and what a look-up by id did not.
    pub(super) async fn observe_volumes(
        &mut self,
        seen: &[CloudVolume],
        absences: &[Absence<'_>],
    ) -> Result<()> {
        if seen.is_empty() && absences.is_empty() {
            return Ok(());
        }
        let absent: Vec<_> = absences.iter().map(|one| one.id).collect();
        let mut transaction = self.store.begin(&self.name).await?;
        transaction.load_volume_sighting(seen).await?;
        transaction.load_volume_ids(&absent).await?;
        transaction.ledger.observe_volumes(seen, true);
        transaction.ledger.observe_volume_absences(absences);
        let (agenda, timeout) =
            (&mut self.situation.volumes.agenda, self.situation.configured.config.detach_timeout);
        for CloudVolume { id, .. } in seen {
            agenda.seen(id);
            if let Some(task) = agenda.task(id).filter(|task| task.since.elapsed() >= timeout)
                && let Goal::Volume(call @ VolumeCall::Detach { .. }) = &task.goal
            {
                transaction.ledger.detach_is_overdue(id, call);
            }
        }
        let committed = self.commit(transaction).await?;
        // An order may have forgotten a volume, and then nothing else would end its task.
        let recorded: HashSet<_> =
            committed.volumes.values().filter_map(|one| one.id.as_deref()).collect();
        for id in
            seen.iter().map(|one| one.id.as_str()).chain(absent).filter(|id| !recorded.contains(id))
        {
            self.situation.volumes.agenda.forget(id);
        }
        Ok(())
    }

    pub(super) async fn looked_at_volumes(&mut self, look: Look<CloudVolume>) -> Result<()> {
        let patience = self.situation.configured.config.missing_after;
        let absences = look.begin_recording(&mut self.situation.volumes.agenda, patience);
        self.situation.volumes.look_failure =
            look.outcome.as_ref().err().map(|error| format!("cannot look up volumes: {error}"));
        match &look.outcome {
            Ok(found) => self.observe_volumes(found, &absences).await?,
            Err(error) => self.heed(error),
        }
        look.end_recording(&mut self.situation.volumes.agenda, patience, calls_again);
        Ok(())
    }

    pub(super) fn audit_volumes(&mut self) {
        self.situation.volumes.audit.begin();
        self.list_all(Report::VolumePage, Report::VolumesAudited);
    }

    /// Absence from a list proves nothing. It only earns a look-up by id.
    pub(super) async fn volumes_audited(&mut self, outcome: CloudResult<Audit>) -> Result<()> {
        let now = Instant::now();
        let seen = match outcome {
            Ok(seen) => seen,
            Err(error) => {
                self.heed(&error);
                self.situation.volumes.audit.fail(now, format!("cannot list the volumes: {error}"));
                return Ok(());
            }
        };
        let (mut snapshot, mut after) = (self.store.read().await?, String::new());
        let volumes = &mut self.situation.volumes;
        volumes.audit.succeed();
        loop {
            let page = snapshot.volumes(Some(&self.name), &after, PAGE).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after.clone_from(&last.name);
            for id in page
                .iter()
                .filter(|one| one.stage != Stage::Lost)
                .filter_map(|one| one.id.as_deref())
            {
                if !seen.contains(id) && volumes.agenda.goal(id).is_none() {
                    volumes.agenda.pursue(id, Goal::Check, true, true, now);
                }
            }
        }
    }
}
