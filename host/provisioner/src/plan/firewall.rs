//! Compares the wanted groups and rules with the actual ones, and writes only the difference.

use std::collections::{BTreeMap, BTreeSet};

use hostler_model::ports::{ENVIRONMENT_GROUP, Ports, Rule};
use hostler_model::provider::{ErrorKind, Group};
use hostler_model::text::some_of;

use super::{Action, Plan};
use crate::situation::{Job, Situation, Wait};

/// The rules of each group that some machine needs, by name.
pub fn wanted_groups(situation: &Situation) -> BTreeMap<&str, &Ports> {
    let own = situation
        .port_sets
        .iter()
        .chain(&situation.pools.ports)
        .map(|(name, ports)| (name.as_str(), ports));
    let shared = (ENVIRONMENT_GROUP, &situation.environment.ports);
    own.chain((!situation.is_drained()).then_some(shared)).collect()
}

/// The rules to open, and the handles to close.
fn difference(group: &Group, wanted: &Ports) -> (Vec<Rule>, Vec<String>) {
    let present: BTreeSet<_> = group.openings.iter().filter_map(|opening| opening.rule).collect();
    let unwanted = group
        .openings
        .iter()
        .filter(|one| one.rule.is_none_or(|rule| !wanted.rules().contains(&rule)));
    let open = wanted.rules().difference(&present).copied().collect();
    (open, unwanted.map(|opening| opening.handle.clone()).collect())
}

pub fn is_in_sync(group: &Group, wanted: &Ports) -> bool {
    let (open, close) = difference(group, wanted);
    open.is_empty() && close.is_empty()
}

/// The groups for an instance, once each exists and has been given its rules. A rule that the
/// cloud refuses is reported, and does not hold machines back.
pub(super) fn ready_groups(situation: &Situation, named: &[String]) -> Result<Vec<String>, Wait> {
    if !situation.configured.manages_ports() {
        return Ok(Vec::new());
    }
    let firewall = &situation.firewall;
    let ready = |name: &str| {
        let ports = match name {
            ENVIRONMENT_GROUP => Some(&situation.environment.ports),
            _ => situation.port_sets.get(name).or_else(|| situation.pools.ports.get(name)),
        };
        let attempt = firewall.attempts.get(name);
        match firewall.group(name) {
            Some(group)
                if attempt.is_some() || ports.is_none_or(|ports| is_in_sync(group, ports)) =>
            {
                Ok(group.id.clone())
            }
            _ => Err(attempt.and_then(Job::wait).or_else(|| firewall.list.wait())),
        }
    };
    let names = [ENVIRONMENT_GROUP].into_iter().chain(named.iter().map(String::as_str));
    let groups: Result<_, _> = names.map(ready).collect();
    groups.map_err(|wait| wait.unwrap_or_else(|| Wait::open_ended("preparing its firewall groups")))
}

pub(super) fn plan(situation: &Situation, plan: &mut Plan) {
    if !situation.configured.manages_ports() {
        return;
    }
    let firewall = &situation.firewall;
    let calling = firewall.writing || firewall.list.is_running();
    if !calling {
        plan.run_if_due(&firewall.list, Action::ListGroups);
    }
    plan.obstacles.extend(firewall.list.wait());
    plan.busy |= calling || !firewall.list.is_idle();
    let Some(groups) = firewall.groups() else { return };

    let wanted = wanted_groups(situation);
    let mut writes = Vec::new();
    for (&name, ports) in &wanted {
        let action = match firewall.group(name) {
            None => Action::EnsureGroup { name: name.into() },
            Some(group) if is_in_sync(group, ports) => continue,
            Some(group) => {
                let (open, close) = difference(group, ports);
                Action::WriteRules { name: name.into(), id: group.id.clone(), open, close }
            }
        };
        let attempt = firewall.attempts.get(name);
        plan.busy = true;
        // A first attempt counts as failed until a list shows its result, which is no news.
        plan.obstacles.extend(attempt.filter(|_| firewall.list.is_idle()).and_then(Job::wait));
        writes.push((attempt.map(Job::next), action));
    }
    for group in groups.iter().filter(|group| is_unused(situation, &wanted, group)) {
        let refused = firewall.deletions.get(&group.id);
        let patience = situation.configured.config.missing_after;
        let spared = situation.environment.spared_groups.contains(&group.id);
        let hopeless = refused.filter(|refusal| {
            let deadline = refusal.job.failing_since().map(|since| since + patience);
            spared || !refusal.kind.may_pass() || plan.is_due(deadline)
        });
        let (wait, mut due) =
            (refused.and_then(|one| one.job.wait()), refused.map(|one| one.job.next()));
        if hopeless.is_some() {
            let in_use = spared && refused.is_some_and(|one| one.kind == ErrorKind::NotReady);
            plan.leftovers.extend(if in_use {
                Some(spared_words(group))
            } else {
                wait.map(|wait| wait.message)
            });
            due = due.map(|next| Some(next? + situation.configured.config.audit_interval));
        } else {
            plan.busy = true;
            plan.obstacles.extend(wait);
        }
        writes.push((due, Action::DeleteGroup { id: group.id.clone() }));
    }
    if !calling && firewall.list.is_idle() && !situation.environment.paused {
        let first = writes.into_iter().find(|(retry, _)| retry.is_none_or(|at| plan.is_due(at)));
        plan.actions.extend(first.map(|(_, action)| action));
    }
}

fn is_unused(situation: &Situation, wanted: &BTreeMap<&str, &Ports>, group: &Group) -> bool {
    let chosen = situation.firewall.ids.chosen.get(&group.name) == Some(&group.id);
    let launching = situation.batches().any(|(_, one)| one.request.groups.contains(&group.id));
    !(launching || (chosen && wanted.contains_key(group.name.as_str())))
}

fn spared_words(group: &Group) -> String {
    let rules = some_of(group.openings.iter().filter_map(|opening| opening.rule), 10);
    let open = if rules.is_empty() { "nothing" } else { &rules };
    format!(
        "the firewall group {} stays for a kept instance or an orphan, and admits {open}",
        group.id
    )
}
