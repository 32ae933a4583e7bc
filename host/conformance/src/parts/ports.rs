//! Firewall groups. Ports open only to addresses that are reserved for documentation.

use std::collections::BTreeSet;
use std::slice::from_ref;

use hostler_model::ports::{self, Ports};
use hostler_model::provider::{CloudResult, ErrorKind, Group, Instance};
use hostler_model::text::some_of;

use super::refused;
use crate::patience::seen;
use crate::report::{Outcome, Trial, Unmet, require};
use crate::{Rule, Suite};

pub const GROUP: &str = "group";
/// Every instance is launched in this one.
const CLOSED: &str = "check-closed";
const TRIED: &str = "check-ports";
const OPENINGS: [&str; 3] =
    ["22 from 192.0.2.0/24", "1-65535/udp from 2001:db8::/32", "icmp from 198.51.100.7/32"];

impl Suite {
    pub(crate) async fn ports(&self) -> Option<()> {
        let mut group = String::new();
        self.check(Rule::EnsureGroup, self.ensures_one_group(&mut group)).await?;
        self.check(Rule::OpenAndClose, self.opens_and_closes(&group)).await;
        self.check(Rule::ChangeGroups, self.changes_groups(&group)).await?;
        self.check(Rule::DeleteGroup, self.deletes_group(&group)).await
    }

    async fn ensure_group(&self, name: &str) -> CloudResult<Group> {
        let _uninterrupted = self.uninterrupted.lock().await;
        let group = self.cloud.ensure_group(name).await?;
        self.holdings.borrow_mut().hold(GROUP, &group.id);
        Ok(group)
    }

    /// None where the environment has no firewall.
    pub(crate) async fn closed_group(&self) -> CloudResult<Option<String>> {
        if self.manages_ports() && self.closed_group.get().is_none() {
            let group = self.insist(async || self.ensure_group(CLOSED).await).await?;
            self.closed_group.get_or_init(|| group.id);
        }
        Ok(self.closed_group.get().cloned())
    }

    /// Those of the marked groups that have the suite's names.
    pub(crate) async fn groups(&self) -> CloudResult<Vec<Group>> {
        let mut groups = self.cloud.list_groups().await?;
        groups.retain(|group| [CLOSED, TRIED].contains(&group.name.as_str()));
        groups.iter().for_each(|group| self.holdings.borrow_mut().hold(GROUP, &group.id));
        Ok(groups)
    }

    pub(crate) async fn delete_group(&self, id: &str) -> CloudResult<()> {
        self.insist(async || self.cloud.delete_group(id).await).await?;
        self.holdings.borrow_mut().standing.remove(&(GROUP, id.into()));
        Ok(())
    }

    async fn ensures_one_group(&self, id: &mut String) -> Outcome {
        let ensure = async || self.ensure_group(TRIED).await;
        // Whatever it makes of the lost reply, the calls that follow must find one group.
        _ = self.subject.faults.losing_in_write(0, ensure()).await;
        let (first, second) = (self.insist(ensure).await?, self.insist(ensure).await?);
        require!(first.id == second.id, "it gave {}, and then {}", first.id, second.id);
        require!(first.openings.is_empty(), "the new group {} is not closed", first.id);
        self.until_open(&first.id, &[]).await?;
        let named = self.groups().await?.iter().filter(|one| one.name == TRIED).count();
        require!(named == 1, "{named} groups have the name {TRIED}");
        let shown = some_of(self.neighbour.list_groups().await?.iter().map(|one| &one.id), 5);
        require!(shown.is_empty(), "another mark is shown {shown}");
        *id = first.id;
        Ok(id.clone())
    }

    /// Waits until the group has just these rules, and gives their handles.
    async fn until_open(&self, id: &str, rules: &[ports::Rule]) -> Trial<Vec<String>> {
        self.until(async || {
            let Some(group) = self.groups().await?.into_iter().find(|one| one.id == id) else {
                return Ok(Err(format!("{id} is not listed")));
            };
            let open: BTreeSet<_> = group.openings.iter().map(|one| one.rule).collect();
            if open == rules.iter().copied().map(Some).collect() {
                return Ok(Ok(group.openings.into_iter().map(|one| one.handle).collect()));
            }
            let words = |rule: &Option<_>| rule.as_ref().map_or("?".into(), ports::Rule::to_string);
            let open = some_of(open.iter().map(words), 5);
            Ok(Err(format!("{id} has [{open}], and should have [{}]", some_of(rules, 5))))
        })
        .await
    }

    async fn opens_and_closes(&self, id: &str) -> Outcome {
        let mut ports = Ports::default();
        for request in OPENINGS {
            let opened = request.parse().and_then(|request| ports.open(&request));
            opened.map_err(|cause| Unmet::Untried(cause.0))?;
        }
        let rules = Vec::from_iter(ports.rules().iter().copied());
        // Each second call has one that the first has dealt with.
        for open in [&rules[..1], &rules] {
            self.insist(async || self.cloud.write_rules(id, open, &[]).await).await?;
        }
        let handles = self.until_open(id, &rules).await?;
        for close in [&handles[..1], &handles] {
            self.insist(async || self.cloud.write_rules(id, &[], close).await).await?;
        }
        self.until_open(id, &[]).await?;
        Ok("TCP, UDP and ICMP, over IPv4 and IPv6".into())
    }

    pub(super) async fn until_in_groups(
        &self,
        id: &str,
        inside: &[String],
        outside: &[String],
    ) -> Trial<()> {
        let lacks = |one: &Instance| {
            let has = |group| one.groups.contains(group);
            let absent =
                inside.iter().find(|group| !has(group)).map(|one| format!("is not in {one}"));
            Ok(absent.or(outside
                .iter()
                .find(|group| has(group))
                .map(|one| format!("is still in {one}"))))
        };
        self.until_one(id, lacks).await.map(drop)
    }

    async fn regroup(&self, id: &str, join: &[String], leave: &[String]) -> Trial<()> {
        self.twice(async || self.cloud.change_groups(id, join, leave).await).await
    }

    async fn changes_groups(&self, group: &String) -> Outcome {
        let (id, tried) = (self.shared_instance().await?, from_ref(group));
        let closed = Vec::from_iter(self.closed_group().await?);
        self.regroup(&id, tried, &[]).await?;
        self.until_in_groups(&id, &[&closed, tried].concat(), &[]).await?;
        self.regroup(&id, &[], &closed).await?;
        self.until_in_groups(&id, tried, &closed).await?;
        Ok(format!("{id} joined one and left the other"))
    }

    async fn deletes_group(&self, group: &String) -> Outcome {
        let (id, tried) = (self.shared_instance().await?, from_ref(group));
        let in_use = self.cloud.delete_group(group).await;
        refused(in_use, ErrorKind::NotReady, "deleting a group that is in use")?;
        let closed = Vec::from_iter(self.closed_group().await?);
        self.regroup(&id, &closed, tried).await?;
        self.twice(async || self.delete_group(group).await).await?;
        self.until(async || {
            let is_listed = self.cloud.list_groups().await?.iter().any(|one| one.id == *group);
            seen(!is_listed, || format!("{group} is still listed"))
        })
        .await?;
        Ok("refused in use, and deleted once free".into())
    }
}
