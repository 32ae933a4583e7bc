//! Calls about firewall groups.

use hostler_model::ports::Rule;
use hostler_model::provider::{CloudResult, ErrorKind, Group};
use tokio::time::Instant;

use super::{Executor, Report};
use crate::plan::{is_in_sync, wanted_groups};
use crate::situation::{Deletion, Job};

impl Executor {
    pub(super) fn list_groups(&mut self) {
        self.situation.firewall.list.begin();
        self.spawn(async |cloud| Report::Groups(cloud.list_groups().await));
    }

    pub(super) fn groups_listed(&mut self, outcome: CloudResult<Vec<Group>>) {
        let firewall = &mut self.situation.firewall;
        match outcome {
            Ok(listed) => {
                firewall.list.succeed();
                firewall.change(|groups| *groups = listed);
                let mut attempts = std::mem::take(&mut firewall.attempts);
                let (situation, wanted) = (&self.situation, wanted_groups(&self.situation));
                attempts.retain(|name, _| {
                    let group = situation.firewall.group(name);
                    wanted
                        .get(name.as_str())
                        .is_some_and(|ports| group.is_none_or(|one| !is_in_sync(one, ports)))
                });
                self.situation.firewall.attempts = attempts;
            }
            Err(error) => {
                firewall
                    .list
                    .fail(Instant::now(), format!("cannot list the firewall groups: {error}"));
                self.heed(&error);
            }
        }
    }

    pub(super) fn ensure_group(&mut self, name: String) {
        self.situation.firewall.writing = true;
        self.spawn(async move |cloud| {
            let outcome = cloud.ensure_group(&name).await;
            Report::GroupEnsured { name, outcome }
        });
    }

    pub(super) fn group_ensured(&mut self, name: String, outcome: CloudResult<Group>) {
        let firewall = &mut self.situation.firewall;
        firewall.writing = false;
        match outcome {
            Ok(group) => {
                firewall.attempts.remove(&name);
                firewall.change(|groups| groups.push(group));
            }
            Err(error) => {
                let failure = format!("cannot make a firewall group: {error}");
                firewall.attempts.entry(name).or_default().fail(Instant::now(), failure);
                self.heed(&error);
            }
        }
    }

    pub(super) fn write_rules(
        &mut self,
        name: String,
        id: String,
        open: Vec<Rule>,
        close: Vec<String>,
    ) {
        self.situation.firewall.writing = true;
        self.spawn(async move |cloud| Report::RulesWritten {
            name,
            outcome: cloud.write_rules(&id, &open, &close).await,
        });
    }

    /// Only a list ends the attempt, so that rules which never take are not written in a loop.
    pub(super) fn rules_written(&mut self, name: String, outcome: CloudResult<()>) {
        let now = Instant::now();
        let failure = match outcome {
            Ok(()) => "the cloud does not show the changed ports yet".into(),
            Err(error) => {
                self.heed(&error);
                format!("cannot change ports: {error}")
            }
        };
        let firewall = &mut self.situation.firewall;
        firewall.writing = false;
        firewall.attempts.entry(name).or_default().fail(now, failure);
        firewall.list.request(now);
    }

    pub(super) fn delete_group(&mut self, id: String) {
        self.situation.firewall.writing = true;
        self.spawn(async move |cloud| {
            let outcome = cloud.delete_group(&id).await;
            Report::GroupDeleted { id, outcome }
        });
    }

    pub(super) fn group_deleted(&mut self, id: String, outcome: CloudResult<()>) {
        let now = Instant::now();
        let firewall = &mut self.situation.firewall;
        firewall.writing = false;
        let Err(error) = outcome else {
            return firewall.change(|groups| groups.retain(|group| group.id != id));
        };
        let failure = format!("cannot delete the firewall group {id}: {error}");
        let first = Deletion { job: Job::default(), kind: error.kind };
        let deletion = firewall.deletions.entry(id).or_insert(first);
        deletion.kind = error.kind;
        deletion.job.fail(now, failure);
        if error.kind == ErrorKind::Uncertain {
            // It may be gone, and must not be launched into.
            firewall.list.request(now);
        }
        self.heed(&error);
    }
}
