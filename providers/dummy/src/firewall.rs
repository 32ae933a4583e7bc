//! Simulated security groups. A rule's handle is its text, such as `tcp 80 80 0.0.0.0/0`.

use std::collections::{BTreeMap, BTreeSet};

use hostler_sdk::{Error, ErrorKind, Firewall, Group, Opening, Protocol, Result, Rule, state};

use crate::reservation::{self, Reservation};
use crate::{Dummy, instances};

const KEY: &str = "groups";
const PROTOCOLS: [(Protocol, &str); 3] =
    [(Protocol::Tcp, "tcp"), (Protocol::Udp, "udp"), (Protocol::Icmp, "icmp")];

/// Handles by group id.
type Groups = BTreeMap<String, BTreeSet<String>>;

fn handle(rule: &Rule) -> String {
    let protocol = PROTOCOLS.iter().find(|(protocol, _)| *protocol == rule.protocol);
    let protocol = protocol.map_or("", |(_, name)| name);
    format!("{protocol} {} {} {}", rule.first_port, rule.last_port, rule.source_cidr)
}

fn rule(handle: &str) -> Option<Rule> {
    let mut words = handle.split(' ');
    let name = words.next()?;
    Some(Rule {
        protocol: PROTOCOLS.iter().find(|(_, known)| *known == name)?.0,
        first_port: words.next()?.parse().ok()?,
        last_port: words.next()?.parse().ok()?,
        source_cidr: words.next()?.into(),
    })
}

fn group(id: &str, handles: &BTreeSet<String>) -> Group {
    let opening = |handle: &String| Opening { handle: handle.clone(), rule: rule(handle) };
    Group {
        id: id.into(),
        name: id.trim_start_matches("group-").into(),
        openings: handles.iter().map(opening).collect(),
    }
}

impl Dummy {
    fn change<T>(&self, change: impl Fn(&mut Groups) -> Result<T>) -> Result<T> {
        self.with_faults(|| {
            state::transact(|transaction| {
                let mut groups = transaction.get(KEY)?.unwrap_or_default();
                let outcome = change(&mut groups)?;
                transaction.put(KEY, &groups)?;
                Ok(outcome)
            })
        })
    }

    fn change_rules(&self, group: &str, change: impl Fn(&mut BTreeSet<String>)) -> Result<()> {
        let unknown = || Error::new(ErrorKind::NotReady, format!("no group {group}"));
        self.change(|groups| groups.get_mut(group).map(&change).ok_or_else(unknown))
    }
}

impl Firewall for Dummy {
    fn ensure_group(&self, name: &str) -> Result<Group> {
        let id = format!("group-{name}");
        self.change(|groups| Ok(group(&id, groups.entry(id.clone()).or_default())))
    }

    fn list_groups(&self) -> Result<Vec<Group>> {
        let groups: Groups = self.with_faults(|| state::get(KEY))?.unwrap_or_default();
        Ok(groups.iter().map(|(id, handles)| group(id, handles)).collect())
    }

    fn delete_group(&self, group: &str) -> Result<()> {
        let uses = |reservation: &Reservation| {
            let mut live = instances::live_places(reservation);
            Ok(live.any(|place| reservation.groups_of(place).iter().any(|id| id == group)))
        };
        if instances::any_reservation(uses)? {
            return Err(Error::new(ErrorKind::NotReady, format!("{group} is in use")));
        }
        self.change(|groups| Ok(groups.remove(group))).map(drop)
    }

    fn change_groups(&self, instance: &str, join: &[String], leave: &[String]) -> Result<()> {
        self.with_faults(|| {
            reservation::change(instance, |reservation, place| {
                let mut groups = reservation.groups_of(place).to_vec();
                groups.retain(|id| !leave.contains(id) && !join.contains(id));
                groups.extend_from_slice(join);
                reservation.regrouped.insert(place, groups);
                Ok(())
            })
        })
    }

    fn open_ports(&self, group: &str, rules: &[Rule]) -> Result<()> {
        self.change_rules(group, |handles| handles.extend(rules.iter().map(handle)))
    }

    fn close_ports(&self, group: &str, closing: &[String]) -> Result<()> {
        self.change_rules(group, |handles| handles.retain(|handle| !closing.contains(handle)))
    }
}
