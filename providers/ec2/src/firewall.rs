//! Ports, as security groups in the environment's VPC.

use hostler_sdk::{Error, ErrorKind, Firewall, Group, Opening, Protocol, Result, Rule};
use serde::Deserialize;

use crate::network::Network;
use crate::query::{Query, Set, paged};
use crate::{Ec2, errors, instances};

paged!(SecurityGroups, "securityGroupInfo", SecurityGroup);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityGroup {
    pub group_id: String,
    pub group_name: String,
    pub owner_id: String,
    vpc_id: String,
    ip_permissions: Set<Permission>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Permission {
    ip_protocol: String,
    from_port: Option<i32>,
    to_port: Option<i32>,
    ip_ranges: Set<Source>,
    ipv6_ranges: Set<Source>,
    groups: Set<Source>,
    prefix_list_ids: Set<Source>,
}

#[derive(Deserialize)]
struct Source {
    #[serde(rename = "cidrIp", alias = "cidrIpv6", alias = "groupId", alias = "prefixListId")]
    name: String,
}

/// One protocol, port range and source, as EC2 writes them. Its text is an opening's handle.
struct Ingress {
    protocol: String,
    from: i32,
    to: i32,
    source: String,
}

impl Ingress {
    fn of(rule: &Rule) -> Self {
        let (first, last) = (rule.first_port.into(), rule.last_port.into());
        let (protocol, from, to) = match rule.protocol {
            Protocol::Tcp => ("tcp", first, last),
            Protocol::Udp => ("udp", first, last),
            // For ICMP the two are type and code, and -1 is any.
            Protocol::Icmp if rule.source_cidr.contains(':') => ("icmpv6", -1, -1),
            Protocol::Icmp => ("icmp", -1, -1),
        };
        Self { protocol: protocol.into(), from, to, source: rule.source_cidr.clone() }
    }

    fn parse(handle: &str) -> Option<Self> {
        let mut words = handle.split(' ');
        Some(Self {
            protocol: words.next()?.into(),
            from: words.next()?.parse().ok()?,
            to: words.next()?.parse().ok()?,
            source: words.next()?.into(),
        })
    }

    fn rule(&self) -> Option<Rule> {
        let (protocol, from, to) = match (self.protocol.as_str(), self.source.contains(':')) {
            ("tcp" | "6", _) => (Protocol::Tcp, self.from, self.to),
            ("udp" | "17", _) => (Protocol::Udp, self.from, self.to),
            ("icmp" | "1", false) | ("icmpv6" | "58", true) if self.from == -1 => {
                (Protocol::Icmp, 0, 0)
            }
            _ => return None,
        };
        Some(Rule {
            protocol,
            first_port: from.try_into().ok()?,
            last_port: to.try_into().ok()?,
            source_cidr: self.source.contains('/').then(|| self.source.clone())?,
        })
    }

    fn opening(&self) -> Opening {
        let Self { protocol, from, to, source } = self;
        Opening { handle: format!("{protocol} {from} {to} {source}"), rule: self.rule() }
    }

    fn add_to<'a>(&self, query: Query<'a>, n: usize) -> Query<'a> {
        let name = |field| format!("IpPermissions.{n}.{field}");
        let source = match self.source.as_str() {
            group if group.starts_with("sg-") => "Groups.1.GroupId",
            list if list.starts_with("pl-") => "PrefixListIds.1.PrefixListId",
            v6 if v6.contains(':') => "Ipv6Ranges.1.CidrIpv6",
            _ => "IpRanges.1.CidrIp",
        };
        let has_ports = self.protocol != "-1";
        query
            .set(&name("IpProtocol"), &self.protocol)
            .set_some(&name("FromPort"), has_ports.then_some(self.from))
            .set_some(&name("ToPort"), has_ports.then_some(self.to))
            .set(&name(source), &self.source)
    }
}

impl Permission {
    fn openings(&self) -> impl Iterator<Item = Opening> {
        let sources = [&self.ip_ranges, &self.ipv6_ranges, &self.groups, &self.prefix_list_ids];
        sources.into_iter().flat_map(|set| &set.item).map(|source| {
            Ingress {
                protocol: self.ip_protocol.clone(),
                from: self.from_port.unwrap_or(-1),
                to: self.to_port.unwrap_or(-1),
                source: source.name.clone(),
            }
            .opening()
        })
    }
}

impl Ec2 {
    fn group_prefix(&self) -> String {
        format!("hostler-{}-", self.mark)
    }

    fn marked_groups(&self, query: Query<'_>) -> Result<Vec<Group>> {
        // A wrong `subnets` setting must not keep groups from being listed, and so deleted.
        let vpc = match Network::cached(self) {
            Err(error) if error.kind == ErrorKind::Invalid => None,
            network => Some(network?.vpc),
        };
        let convert = |group: SecurityGroup| {
            let mut name = group.group_name.trim_start_matches(&self.group_prefix()).to_owned();
            if vpc.as_ref().is_some_and(|vpc| *vpc != group.vpc_id) {
                // Left from earlier `subnets`. Under this name the host has no use for it.
                name = format!("{name}-in-{}", group.vpc_id);
            }
            let openings =
                group.ip_permissions.item.iter().flat_map(Permission::openings).collect();
            Group { id: group.group_id, name, openings }
        };
        Ok(query.marked().all::<SecurityGroups>()?.into_iter().map(convert).collect())
    }

    /// EC2 applies none of a call's rules if one of them needs no change (`settled`). The call is
    /// then repeated rule by rule.
    fn write_rules(
        &self,
        action: &str,
        group: &str,
        rules: &[Ingress],
        settled: &str,
    ) -> Result<()> {
        let query = self.query(action).set("GroupId", group);
        match (1..).zip(rules).fold(query, |query, (n, rule)| rule.add_to(query, n)).perform() {
            Err(error) if errors::code(&error) == settled && rules.len() > 1 => {
                rules.chunks(1).try_for_each(|one| self.write_rules(action, group, one, settled))
            }
            Err(error) if errors::code(&error) == settled => Ok(()),
            outcome => outcome,
        }
    }
}

impl Firewall for Ec2 {
    /// Names are unique in a VPC, so making the group is also the cheapest way to look for it.
    fn ensure_group(&self, name: &str) -> Result<Group> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Created {
            group_id: String,
        }

        let vpc = Network::cached(self)?.vpc;
        let full_name = self.group_prefix() + name;
        let created = self
            .query("CreateSecurityGroup")
            .set("GroupName", &full_name)
            .set("GroupDescription", "Managed by Hostler")
            .set("VpcId", &vpc)
            .mark("security-group", &[])
            .send::<Created>();
        match created {
            Ok(made) => Ok(Group { id: made.group_id, name: name.into(), openings: Vec::new() }),
            Err(error) if errors::code(&error) == "InvalidGroup.Duplicate" => {
                let query = self.query("DescribeSecurityGroups").filter("vpc-id", [vpc]);
                let found = self.marked_groups(query.filter("group-name", [full_name]))?.pop();
                found.ok_or_else(|| Error::new(ErrorKind::NotReady, error.message))
            }
            Err(error) => Err(error),
        }
    }

    fn list_groups(&self) -> Result<Vec<Group>> {
        self.marked_groups(self.query("DescribeSecurityGroups"))
    }

    fn delete_group(&self, group: &str) -> Result<()> {
        match self.query("DeleteSecurityGroup").set("GroupId", group).perform() {
            Err(error) if errors::code(&error) == "InvalidGroup.NotFound" => Ok(()),
            outcome => outcome,
        }
    }

    fn change_groups(&self, instance: &str, join: &[String], leave: &[String]) -> Result<()> {
        let found = instances::describe_ids(self, &[instance.into()])?.pop();
        let unseen = || Error::new(ErrorKind::NotReady, format!("EC2 does not list {instance}"));
        // The call replaces the whole set.
        let mut groups = found.ok_or_else(unseen)?.groups();
        groups.retain(|id| !leave.contains(id) && !join.contains(id));
        groups.extend_from_slice(join);
        let query = self.query("ModifyInstanceAttribute").set("InstanceId", instance);
        query.list("GroupId", groups).perform()
    }

    fn open_ports(&self, group: &str, rules: &[Rule]) -> Result<()> {
        let rules: Vec<_> = rules.iter().map(Ingress::of).collect();
        let action = "AuthorizeSecurityGroupIngress";
        self.write_rules(action, group, &rules, "InvalidPermission.Duplicate")
    }

    fn close_ports(&self, group: &str, handles: &[String]) -> Result<()> {
        let rules: Option<Vec<_>> = handles.iter().map(|handle| Ingress::parse(handle)).collect();
        let rules = rules.ok_or_else(|| Error::invalid("that is no rule's handle"))?;
        self.write_rules("RevokeSecurityGroupIngress", group, &rules, "InvalidPermission.NotFound")
    }
}
