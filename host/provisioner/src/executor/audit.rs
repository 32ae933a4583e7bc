//! The periodic pass over all that has the mark, and the sweep of by-products that follows it.

use std::collections::HashSet;
use std::time::Duration;

use hostler_model::machine::Phase;
use hostler_model::provider::{CloudResult, Failure, Filter};
use hostler_store::{MachineFilter, Result};
use tokio::time::Instant;

use super::{Executor, Report};
use crate::cloud::Listed;
use crate::situation::{Goal, LastLook};

const PRUNE_EVERY: Duration = Duration::from_secs(3600);

/// The ids that a complete list showed.
pub(super) type Audit = HashSet<Box<str>>;

impl Executor {
    pub(super) fn audit(&mut self) {
        let situation = &mut self.situation;
        situation.audit.begin();
        if situation.environment.destroying && situation.is_empty() {
            situation.last_look = LastLook::Begun;
        } else if situation.audited {
            situation.firewall.list.request(Instant::now());
        }
        if situation.environment.uses_volumes {
            situation.volumes.audit.request(Instant::now());
        }
        self.list_all(Report::AuditPage, Report::Audited);
    }

    /// Reports each page as it comes, and then the ids of them all.
    pub(super) fn list_all<T: Listed>(
        &mut self,
        page_report: fn(Vec<T>) -> Report,
        last_report: fn(CloudResult<Audit>) -> Report,
    ) {
        let reports = self.reports.clone();
        self.spawn(async move |cloud| {
            let (mut listing, mut seen) = (cloud.listing::<T>(Filter::All), Audit::new());
            loop {
                match listing.next().await {
                    Ok(Some(page)) => {
                        seen.extend(page.iter().map(|one| one.id().into()));
                        _ = reports.send(page_report(page)).await;
                    }
                    Ok(None) => return last_report(Ok(seen)),
                    Err(error) => return last_report(Err(error)),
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
        // Only after a whole list, which has shown any late instance of a launch that is forgotten.
        if self.pruned.is_none_or(|pruned| now >= pruned + PRUNE_EVERY) {
            self.store.prune(&self.name).await?;
            self.pruned = Some(now);
        }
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
        let whole = |error| vec![Failure { id: "by-products".into(), error }];
        let failures = outcome.inspect_err(|error| self.heed(error)).unwrap_or_else(whole);
        let describe = |one: &Failure| format!("cannot delete {}: {}", one.id, one.error);
        // What has been given up on is only reported, and nothing waits for it again.
        let hopeful =
            |one: &&Failure| one.error.kind.may_pass() && !self.unswept.contains(&describe(one));
        let (now, patience) = (Instant::now(), self.situation.configured.config.missing_after);
        let sweep = &mut self.situation.sweep;
        match failures.iter().find(hopeful) {
            Some(failure) if sweep.failing_since().is_none_or(|since| now < since + patience) => {
                sweep.fail(now, describe(failure));
            }
            _ => {
                sweep.succeed();
                self.unswept = failures.iter().take(100).map(describe).collect();
            }
        }
    }
}
