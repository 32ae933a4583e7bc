//! Look-ups by id, of instances or of volumes.

use std::collections::HashMap;
use std::time::Duration;

use hostler_model::ledger::Absence;
use hostler_model::provider::{CloudResult, ErrorKind, Filter};
use tokio::time::Instant;

use super::contact::confirm_account;
use super::{Executor, Report};
use crate::cloud::Listed;
use crate::situation::{Agenda, Goal, Step};

pub(super) struct Look<T> {
    ticket: u64,
    pub ids: Vec<String>,
    began: Instant,
    pub outcome: CloudResult<Vec<T>>,
}

impl Executor {
    pub(super) fn look<T: Listed>(
        &mut self,
        ticket: u64,
        ids: Vec<String>,
        verify: bool,
        report: fn(Look<T>) -> Report,
    ) {
        let (began, pinned) = (Instant::now(), self.situation.environment.identity.clone());
        self.spawn(async move |cloud| {
            let look = async {
                let found = cloud.list::<T>(Filter::Ids(ids.clone())).await?;
                // One with no nonce is the cloud saying that it knows no such id.
                let unknown = found.iter().any(|one| one.nonce().is_empty());
                if unknown || (verify && found.len() < ids.len()) {
                    confirm_account(&cloud, pinned.as_deref()).await?;
                }
                Ok(found)
            };
            let outcome = look.await;
            report(Look { ticket, ids, began, outcome })
        });
    }
}

impl<T: Listed> Look<T> {
    fn found(&self) -> HashMap<&str, &T> {
        self.outcome.iter().flatten().map(|one| (one.id(), one)).collect()
    }

    /// Gives the absences to put on record.
    pub fn begin_recording(&self, agenda: &mut Agenda, patience: Duration) -> Vec<Absence<'_>> {
        agenda.end(Step::Look);
        if let Err(error) = &self.outcome {
            if matches!(error.kind, ErrorKind::Uncertain | ErrorKind::Invalid) {
                agenda.shrink_looks(&self.ids);
            }
            return Vec::new();
        }
        let found = self.found();
        let absent = self.ids.iter().filter(|id| !found.contains_key(id.as_str()));
        let lasting = |id| agenda.missed(id, self.ticket, self.began, patience);
        let counted = absent.clone().zip(absent.map(String::as_str).map(lasting));
        counted.filter_map(|(id, lasting)| Some(Absence { id, lasting: lasting? })).collect()
    }

    /// Gives each task that is left its next step.
    pub fn end_recording(
        &self,
        agenda: &mut Agenda,
        patience: Duration,
        act_again: impl Fn(&Goal, &T) -> bool,
    ) {
        let (found, now) = (self.found(), Instant::now());
        for id in &self.ids {
            // Its record may have gone in the meantime, and then nothing else would end the task.
            if self.outcome.is_ok() && agenda.goal(id) == Some(&Goal::Check) {
                agenda.forget(id);
            }
            let seen = agenda.goal(id).zip(found.get(id.as_str()));
            let act_again = seen.is_some_and(|(goal, seen)| act_again(goal, seen));
            agenda.looked(id, self.ticket, act_again, patience, now);
        }
    }
}
