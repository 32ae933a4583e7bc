//! Ports, as Neutron's security groups. A rule's handle is its id.

use hostler_sdk::{Firewall, Group, Opening, Protocol, Result, Rule};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{self, Call, Service, member};
use crate::{OpenStack, network};

#[derive(Deserialize)]
struct SecurityGroup {
    id: String,
    name: String,
    description: Option<String>,
    #[serde(default)]
    security_group_rules: Vec<GroupRule>,
}

#[derive(Deserialize)]
struct GroupRule {
    id: String,
    direction: String,
    ethertype: String,
    protocol: Option<String>,
    port_range_min: Option<u16>,
    port_range_max: Option<u16>,
    remote_ip_prefix: Option<String>,
    remote_group_id: Option<String>,
    remote_address_group_id: Option<String>,
}

impl GroupRule {
    fn rule(&self) -> Option<Rule> {
        let ports = (self.port_range_min.unwrap_or(1), self.port_range_max.unwrap_or(u16::MAX));
        let (protocol, (first_port, last_port)) = match self.protocol.as_deref()? {
            _ if self.remote_group_id.is_some() || self.remote_address_group_id.is_some() => {
                return None;
            }
            "tcp" | "6" => (Protocol::Tcp, ports),
            "udp" | "17" => (Protocol::Udp, ports),
            // With a type or code, it is not all of ICMP.
            "icmp" | "1" | "ipv6-icmp" | "icmpv6" | "58" if self.port_range_min.is_none() => {
                (Protocol::Icmp, (0, 0))
            }
            _ => return None,
        };
        let anywhere = if self.ethertype == "IPv6" { "::/0" } else { "0.0.0.0/0" };
        let source_cidr = self.remote_ip_prefix.clone().unwrap_or_else(|| anywhere.into());
        Some(Rule { protocol, first_port, last_port, source_cidr })
    }
}

fn request(group: &str, rule: &Rule) -> Value {
    let v6 = rule.source_cidr.contains(':');
    let has_ports = rule.protocol != Protocol::Icmp;
    json!({
        "security_group_id": group,
        "direction": "ingress",
        "ethertype": if v6 { "IPv6" } else { "IPv4" },
        "protocol": match rule.protocol {
            Protocol::Tcp => "tcp",
            Protocol::Udp => "udp",
            Protocol::Icmp if v6 => "ipv6-icmp",
            Protocol::Icmp => "icmp",
        },
        "port_range_min": has_ports.then_some(rule.first_port),
        "port_range_max": has_ports.then_some(rule.last_port),
        "remote_ip_prefix": rule.source_cidr,
    })
}

impl OpenStack {
    fn groups(&self) -> Result<Call> {
        self.at(Service::Network, "/security-groups")
    }

    fn rules(&self) -> Result<Call> {
        self.at(Service::Network, "/security-group-rules")
    }

    fn group_prefix(&self) -> String {
        format!("hostler-{}-", self.environment.id)
    }

    fn convert(&self, group: SecurityGroup) -> Group {
        let ingress = group.security_group_rules.iter().filter(|rule| rule.direction == "ingress");
        Group {
            openings: ingress
                .map(|rule| Opening { handle: rule.id.clone(), rule: rule.rule() })
                .collect(),
            name: group.name.trim_start_matches(&self.group_prefix()).into(),
            id: group.id,
        }
    }
}

impl Firewall for OpenStack {
    /// Names may repeat, so it has to be looked for first.
    fn ensure_group(&self, name: &str) -> Result<Group> {
        if let Some(group) = self.list_groups()?.into_iter().find(|group| group.name == name) {
            return Ok(group);
        }
        let new = json!({"security_group": {"name": self.group_prefix() + name, "description": self.description()}});
        Ok(self.convert(member(self.groups()?.post(&new)?, "security_group")?))
    }

    fn list_groups(&self) -> Result<Vec<Group>> {
        let listed: Vec<SecurityGroup> =
            self.groups()?.with("description", &self.description()).all("security_groups")?;
        let marked =
            listed.into_iter().filter(|group| group.description == Some(self.description()));
        Ok(marked.map(|group| self.convert(group)).collect())
    }

    fn delete_group(&self, group: &str) -> Result<()> {
        self.groups()?.id(group).delete()
    }

    fn change_groups(&self, instance: &str, join: &[String], leave: &[String]) -> Result<()> {
        let mut port = network::port(self, instance)?;
        port.security_groups.retain(|id| !leave.contains(id) && !join.contains(id));
        port.security_groups.extend_from_slice(join);
        let update = json!({"port": {"security_groups": port.security_groups}});
        self.at(Service::Network, "/ports")?.id(&port.id).put(&update)
    }

    /// One rule that exists already fails the whole request, which is then repeated rule by rule.
    fn open_ports(&self, group: &str, rules: &[Rule]) -> Result<()> {
        let all: Vec<_> = rules.iter().map(|rule| request(group, rule)).collect();
        match self.rules()?.post(&json!({"security_group_rules": all})) {
            Err(error) if !api::is(&error, "SecurityGroupRuleExists") => Err(error),
            Err(_) if rules.len() > 1 => {
                rules.chunks(1).try_for_each(|one| self.open_ports(group, one))
            }
            _ => Ok(()),
        }
    }

    fn close_ports(&self, _group: &str, handles: &[String]) -> Result<()> {
        handles.iter().try_for_each(|id| self.rules()?.id(id).delete())
    }
}
