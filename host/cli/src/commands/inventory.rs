//! Ansible's dynamic inventory.

use std::collections::BTreeMap;

use anyhow::Result;
use hostler_model::api::{MAX_PAGE, MachinePage, MachineQuery, MachineView};
use hostler_model::machine::Status;
use hostler_model::provider::Scope;
use serde_json::{Map, Value, json};

use super::Session;
use crate::output;

#[derive(clap::Args)]
pub struct Options {
    /// Only this environment
    #[arg(short, long, value_name = "ENV")]
    environment: Option<String>,
    /// Only this pool
    #[arg(long)]
    pool: Option<String>,
    /// Reach machines by their private addresses
    #[arg(long)]
    private: bool,
    /// As Ansible calls it; this is the default
    #[arg(long)]
    list: bool,
    /// As Ansible calls it: the variables of one host
    #[arg(long, conflicts_with = "list")]
    host: Option<String>,
}

/// Ansible would run a template that it finds in a value.
fn literal(text: String) -> Value {
    if text.contains('{') { json!({"__ansible_unsafe": text}) } else { text.into() }
}

fn group(kind: &str, name: &str) -> String {
    format!("{kind}_{}", name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"))
}

/// The address to reach a machine at.
pub fn address(machine: &MachineView, private: bool) -> Option<String> {
    let inner = machine.addresses.iter().find(|one| one.scope == Scope::Private);
    if private { inner.map(|one| one.ip.to_string()) } else { machine.dns_name.clone() }
}

impl Session {
    pub(super) async fn inventory(
        &self,
        Options { environment, pool, private, host, list: _ }: Options,
    ) -> Result<()> {
        let mut query = MachineQuery {
            environment,
            pool,
            status: Some(Status::Running),
            limit: Some(MAX_PAGE),
            ..MachineQuery::default()
        };
        let (mut hosts, mut groups) = (Map::new(), BTreeMap::<_, Vec<_>>::new());
        loop {
            let page: MachinePage = self.client.get(&["machines"], &query).await?;
            for machine in page.machines {
                let Some(address) = address(&machine, private) else { continue };
                // A name has no underscore, so these cannot collide.
                let host =
                    machine.name.clone().unwrap_or_else(|| format!("machine_{}", machine.id));
                let facts = [
                    ("pool", machine.pool),
                    ("environment", Some(machine.environment)),
                    ("zone", machine.zone),
                ];
                for (kind, name) in &facts {
                    name.iter().for_each(|name| {
                        groups.entry(group(kind, name)).or_default().push(host.clone())
                    });
                }
                let more = [
                    ("id", Some(machine.id.to_string())),
                    ("instance_id", machine.instance_id),
                    ("instance_type", machine.instance_type),
                ];
                let known = facts
                    .into_iter()
                    .chain(more)
                    .filter_map(|(key, value)| Some((format!("hostler_{key}"), value?)));
                let variables = known.chain([("ansible_host".into(), address)]);
                hosts.insert(host, variables.map(|(key, value)| (key, literal(value))).collect());
            }
            query.after = page.next;
            if query.after.is_none() {
                break;
            }
        }
        if let Some(host) = host {
            return output::json(&hosts.remove(&host).unwrap_or_else(|| json!({})));
        }
        let mut inventory: Map<_, _> =
            groups.into_iter().map(|(name, hosts)| (name, json!({"hosts": hosts}))).collect();
        inventory.insert("_meta".into(), json!({"hostvars": hosts}));
        output::json(&inventory)
    }
}
