//! Firewalls. Rules have no ids, so a handle is one rule's text, such as `tcp 80 0.0.0.0/0`.

use std::collections::{BTreeMap, BTreeSet};

use hostler_sdk::http::Request;
use hostler_sdk::{Error, ErrorKind, Firewall, Group, Opening, Protocol, Result, Rule};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Hetzner, MARK, api};

const PROTOCOLS: [(Protocol, &str); 3] =
    [(Protocol::Tcp, "tcp"), (Protocol::Udp, "udp"), (Protocol::Icmp, "icmp")];
const SOURCES_IN_A_RULE: usize = 100;

#[derive(Deserialize)]
struct Stored {
    id: u64,
    name: String,
    rules: Vec<Value>,
}

impl Stored {
    fn handles(&self) -> BTreeSet<String> {
        let mut handles = BTreeSet::new();
        for rule in self.rules.iter().filter(|rule| rule["direction"] == "in") {
            let [protocol, port] = ["protocol", "port"].map(|key| rule[key].as_str().unwrap_or(""));
            let sources = rule["source_ips"].as_array().into_iter().flatten();
            let sources = sources.filter_map(Value::as_str);
            handles.extend(sources.map(|source| format!("{protocol} {port} {source}")));
        }
        handles
    }
}

fn handle(Rule { protocol, first_port, last_port, source_cidr }: &Rule) -> String {
    let port = match protocol {
        Protocol::Icmp => String::new(),
        _ if first_port == last_port => first_port.to_string(),
        _ => format!("{first_port}-{last_port}"),
    };
    let name = PROTOCOLS.iter().find(|(known, _)| known == protocol).map_or("", |(_, name)| name);
    format!("{name} {port} {source_cidr}")
}

fn rule(handle: &str) -> Option<Rule> {
    let mut words = handle.split(' ');
    let (name, port, source) = (words.next()?, words.next()?, words.next()?);
    let protocol = PROTOCOLS.iter().find(|(_, known)| *known == name)?.0;
    let port = if protocol == Protocol::Icmp { "0" } else { port };
    let (first, last) = port.split_once('-').unwrap_or((port, port));
    let (first_port, last_port) = (first.parse().ok()?, last.parse().ok()?);
    Some(Rule { protocol, first_port, last_port, source_cidr: source.into() })
}

/// A firewall takes 50 rules, so sources share them.
fn inbound_rules(handles: &BTreeSet<String>) -> Vec<Value> {
    let mut sources = BTreeMap::<_, Vec<_>>::new();
    for (way, source) in handles.iter().filter_map(|handle| handle.rsplit_once(' ')) {
        sources.entry(way.split_once(' ').unwrap_or_default()).or_default().push(source);
    }
    let mut rules = Vec::new();
    for ((protocol, port), sources) in sources {
        for some in sources.chunks(SOURCES_IN_A_RULE) {
            let mut rule = json!({"direction": "in", "protocol": protocol, "source_ips": some});
            if !port.is_empty() {
                rule["port"] = port.into();
            }
            rules.push(rule);
        }
    }
    rules
}

impl Hetzner {
    /// Names are unique in a project, which several environments may share.
    fn prefix(&self) -> String {
        format!("hostler-{}-", self.mark)
    }

    fn group(&self, stored: &Stored) -> Group {
        let opening = |handle: String| Opening { rule: rule(&handle), handle };
        Group {
            id: stored.id.to_string(),
            name: stored.name.strip_prefix(&self.prefix()).unwrap_or(&stored.name).into(),
            openings: stored.handles().into_iter().map(opening).collect(),
        }
    }

    fn action(&self, group: &str, action: &str, body: &Value) -> Result<Request> {
        let path = format!("/firewalls/{}/actions/{action}", api::number(group)?);
        Request::post(self.at(&path)).json(body)
    }

    /// The API only replaces all rules at once. False where there is no such firewall.
    fn change_rules(
        &self,
        group: &str,
        change: impl FnOnce(&mut BTreeSet<String>),
    ) -> Result<bool> {
        let Some(stored) = self.find::<Stored>("firewall", group)? else { return Ok(false) };
        let mut handles = stored.handles();
        change(&mut handles);
        if handles != stored.handles() {
            let mut rules = inbound_rules(&handles);
            rules.extend(stored.rules.into_iter().filter(|rule| rule["direction"] != "in"));
            api::send::<Value>(self.action(group, "set_rules", &json!({"rules": rules}))?)?;
        }
        Ok(true)
    }
}

impl Firewall for Hetzner {
    fn ensure_group(&self, name: &str) -> Result<Group> {
        if let Some(group) = self.list_groups()?.into_iter().find(|group| group.name == name) {
            return Ok(group);
        }
        let wanted = json!({"name": self.prefix() + name, "labels": {MARK: self.mark}});
        let reply = api::send(Request::post(self.at("/firewalls")).json(&wanted)?)?;
        Ok(self.group(&api::part(&reply, "firewall")?))
    }

    fn list_groups(&self) -> Result<Vec<Group>> {
        let marked = format!("{MARK}={}", self.mark);
        let stored = self.all("firewalls", &[("label_selector", &marked)])?;
        Ok(stored.iter().map(|stored| self.group(stored)).collect())
    }

    fn delete_group(&self, group: &str) -> Result<()> {
        let request = Request::delete(self.at(&format!("/firewalls/{}", api::number(group)?)));
        api::send_unless(request, &["not_found"]).map(drop)
    }

    /// Joins first, since a server with no firewall is open to all.
    fn change_groups(&self, instance: &str, join: &[String], leave: &[String]) -> Result<()> {
        let server = json!([{"type": "server", "server": {"id": api::number(instance)?}}]);
        for group in join {
            let request = self.action(group, "apply_to_resources", &json!({"apply_to": server}))?;
            api::send_unless(request, &["firewall_already_applied"])?;
        }
        for group in leave {
            let body = json!({"remove_from": server});
            let request = self.action(group, "remove_from_resources", &body)?;
            api::send_unless(request, &["firewall_resource_not_found", "not_found"])?;
        }
        Ok(())
    }

    fn open_ports(&self, group: &str, rules: &[Rule]) -> Result<()> {
        let found = self.change_rules(group, |handles| handles.extend(rules.iter().map(handle)))?;
        found
            .then_some(())
            .ok_or_else(|| Error::new(ErrorKind::NotReady, format!("no firewall {group}")))
    }

    fn close_ports(&self, group: &str, closing: &[String]) -> Result<()> {
        self.change_rules(group, |handles| handles.retain(|one| !closing.contains(one))).map(drop)
    }
}
