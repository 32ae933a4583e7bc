//! Between the WIT's types and the model's. What a provider returns is untrusted, and this is
//! where it is checked.

pub mod volumes;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use hostler_model::catalog::{CatalogPage, Hardware, InstanceType};
use hostler_model::launch::LaunchRequest;
use hostler_model::manifest::{Manifest, Schema};
use hostler_model::ports::{PortRange, Protocol, Rule};
use hostler_model::provider::{
    Address, CloudError, CloudResult, ErrorKind, Failure, Filter, Group, Instance, InstanceState,
    Opening, Page, Scope, Started,
};
use hostler_model::text::plain;
use hostler_model::{Invalid, invalid};

use crate::bindings::{compute, firewall, types};
use crate::exports::Description;

const MAX_NAME_BYTES: usize = 255;
const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_SCHEMA_BYTES: usize = 256 << 10;
const MAX_ITEMS: usize = 20_000;
/// Of one instance's addresses or groups.
const MAX_PARTS: usize = 256;
const MAX_BATCH: u32 = 1000;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// A reply that breaks the contract proves nothing about the cloud.
pub fn broken(what: &str) -> CloudError {
    CloudError::uncertain(format!("the provider broke its contract: it returned {what}"))
}

fn check(holds: bool, otherwise: &str) -> CloudResult<()> {
    if holds { Ok(()) } else { Err(broken(otherwise)) }
}

/// An id or name is passed back to the cloud, so it is refused and not altered.
pub fn name(what: &str, text: String) -> CloudResult<String> {
    let is_plain =
        text.bytes().all(|byte| byte.is_ascii_graphic()) || plain(&text, usize::MAX) == text;
    if text.is_empty() || text.len() > MAX_NAME_BYTES || !is_plain {
        return Err(broken(&format!("{what} whose name is empty, too long or not plain text")));
    }
    Ok(text)
}

fn token(next: Option<String>) -> CloudResult<Option<String>> {
    check(next.as_ref().is_none_or(|token| token.len() <= MAX_TOKEN_BYTES), "a huge page token")?;
    Ok(next)
}

pub fn error(error: types::Error) -> CloudError {
    let kind = match error.kind {
        types::ErrorKind::Uncertain => ErrorKind::Uncertain,
        types::ErrorKind::Throttled => ErrorKind::Throttled,
        types::ErrorKind::NotReady => ErrorKind::NotReady,
        types::ErrorKind::NoCapacity => ErrorKind::NoCapacity,
        types::ErrorKind::Quota => ErrorKind::Quota,
        types::ErrorKind::Unauthorized => ErrorKind::Unauthorized,
        types::ErrorKind::Invalid => ErrorKind::Invalid,
    };
    let wait = |ms: u32| Duration::from_millis(ms.into()).min(MAX_RETRY_AFTER);
    CloudError {
        kind,
        message: plain(&error.message, 600),
        retry_after: error.retry_after_ms.map(wait),
    }
}

pub fn manifest(description: Description) -> Result<Manifest, Invalid> {
    let Description { manifest, volume_options_schema, interfaces } = description;
    let schema = |what: &str, json: &str| {
        if json.len() > MAX_SCHEMA_BYTES {
            return Err(invalid!(
                "its {what} schema is larger than {} KiB",
                MAX_SCHEMA_BYTES >> 10
            ));
        }
        Schema::parse(json).map_err(|cause| invalid!("its {what} schema is invalid: {cause}"))
    };
    if manifest.start_batch == 0 || manifest.id_batch == 0 {
        return Err(invalid!("its manifest has a batch size of 0"));
    }
    let words = |words: &[String]| words.iter().take(64).map(|word| plain(word, 64)).collect();
    Ok(Manifest {
        name: plain(&manifest.name, 64),
        version: plain(&manifest.version, 64),
        description: plain(&manifest.description, 300),
        settings_schema: schema("settings", &manifest.settings_schema)?,
        options_schema: schema("options", &manifest.options_schema)?,
        volume_options_schema: volume_options_schema
            .map(|json| schema("volume options", &json))
            .transpose()?,
        endpoints: words(&manifest.endpoints),
        start_batch: manifest.start_batch.min(MAX_BATCH),
        id_batch: manifest.id_batch.min(MAX_BATCH),
        max_user_data_bytes: manifest.max_user_data_bytes,
        features: words(&manifest.features),
        interfaces,
    })
}

pub fn catalog(page: compute::CatalogPage) -> CloudResult<Page<CatalogPage>> {
    check(page.types.len().max(page.offerings.len()) <= MAX_ITEMS, "too large a catalog")?;
    let instance_type = |one: compute::InstanceType| {
        check(one.cost.is_finite() && one.cost >= 0.0, "a cost that is no number, or negative")?;
        Ok(InstanceType {
            name: name("an instance type", one.name)?,
            hardware: Hardware {
                arch: name("an architecture", one.arch)?,
                cores: one.cores,
                memory_mib: one.memory_mib,
                root_disk_mib: one.root_disk_mib,
                gpus: one.gpus,
            },
            cost: one.cost,
            by_name_only: one.by_name_only,
            flexible: one.flexible,
            zones: BTreeSet::new(),
        })
    };
    let offering = |one: compute::Offering| Ok((name("a zone", one.zone)?, one.instance_types));
    let content = CatalogPage {
        types: page.types.into_iter().map(instance_type).collect::<CloudResult<_>>()?,
        offerings: page.offerings.into_iter().map(offering).collect::<CloudResult<_>>()?,
    };
    Ok(Page { content, next: token(page.next)? })
}

pub fn launch(request: &LaunchRequest) -> compute::Launch {
    let request = request.clone();
    compute::Launch {
        nonce: request.nonce,
        count: request.count,
        name: request.name,
        instance_type: request.instance_type,
        cores: request.cores,
        memory_mib: request.memory_mib,
        zone: request.zone,
        image: request.image,
        root_disk_mib: request.root_disk_mib,
        spot: request.spot,
        public_address: request.public_address,
        user_data: request.user_data.0,
        groups: request.groups,
        tags: request.tags,
        options: serde_json::json!(request.options).to_string(),
    }
}

pub fn filter(filter: &Filter) -> types::Filter {
    match filter.clone() {
        Filter::All => types::Filter::All,
        Filter::Ids(ids) => types::Filter::Ids(ids),
        Filter::Nonce(nonce) => types::Filter::Nonce(nonce),
    }
}

pub fn started(started: compute::Started, request: &LaunchRequest) -> CloudResult<Started> {
    let instances = instances(started.instances, &Filter::Nonce(request.nonce.clone()))?;
    Ok(Started { instances, complete: started.complete })
}

pub fn page(page: compute::Page, filter: &Filter) -> CloudResult<Page<Vec<Instance>>> {
    Ok(Page { content: instances(page.instances, filter)?, next: token(page.next)? })
}

/// Checks that the ids and nonces of a reply are what the filter asked for.
fn check_listed(what: &str, listed: &[(&String, &String)], filter: &Filter) -> CloudResult<()> {
    let holds = |holds: bool, otherwise: &str| check(holds, &otherwise.replace("{}", what));
    holds(listed.len() <= MAX_ITEMS, "too long a page")?;
    let mut ids = HashSet::with_capacity(listed.len());
    holds(listed.iter().all(|(id, _)| ids.insert(*id)), "{} twice")?;
    match filter {
        Filter::All => Ok(()),
        Filter::Nonce(nonce) => {
            holds(listed.iter().all(|(_, own)| *own == nonce), "{} of another launch")
        }
        Filter::Ids(asked) => {
            holds(ids.is_subset(&asked.iter().collect()), "{} that was not asked for")
        }
    }
}

fn instances(reported: Vec<compute::Instance>, filter: &Filter) -> CloudResult<Vec<Instance>> {
    let listed: Vec<_> = reported.iter().map(|one| (&one.id, &one.nonce)).collect();
    check_listed("an instance", &listed, filter)?;
    reported.into_iter().map(instance).collect()
}

fn instance(one: compute::Instance) -> CloudResult<Instance> {
    check(one.addresses.len().max(one.groups.len()) <= MAX_PARTS, "too many addresses or groups")?;
    let address = |address: compute::Address| {
        let scope = match address.scope {
            compute::Scope::Public => Scope::Public,
            compute::Scope::Private => Scope::Private,
        };
        Ok(Address { ip: address.ip.parse().map_err(|_| broken("a malformed address"))?, scope })
    };
    // It ends up in ssh's command line and in inventories.
    let is_host = |host: &String| {
        host.len() <= MAX_NAME_BYTES
            && host.starts_with(|letter: char| letter.is_ascii_alphanumeric())
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte))
    };
    Ok(Instance {
        id: name("an instance", one.id)?,
        nonce: plain(&one.nonce, 64),
        zone: plain(&one.zone, MAX_NAME_BYTES),
        instance_type: plain(&one.instance_type, MAX_NAME_BYTES),
        state: match one.state {
            compute::InstanceState::Starting => InstanceState::Starting,
            compute::InstanceState::Running => InstanceState::Running,
            compute::InstanceState::Stopped => InstanceState::Stopped,
            compute::InstanceState::Failed => InstanceState::Failed,
            compute::InstanceState::Terminating => InstanceState::Terminating,
            compute::InstanceState::Terminated => InstanceState::Terminated,
        },
        fault: one.fault.map(error),
        dns_name: one.dns_name.filter(is_host),
        addresses: one.addresses.into_iter().map(address).collect::<CloudResult<_>>()?,
        groups: one.groups.into_iter().map(|id| name("a group", id)).collect::<CloudResult<_>>()?,
        cloud_init_id: one.cloud_init_id.map(|id| name("an instance", id)).transpose()?,
    })
}

/// `asked` is the batch that the failures must be from.
pub fn failures(
    failures: Vec<types::Failure>,
    asked: Option<&[String]>,
) -> CloudResult<Vec<Failure>> {
    check(failures.len() <= MAX_ITEMS, "too many failures")?;
    let failure = |one: types::Failure| {
        check(
            asked.is_none_or(|ids| ids.contains(&one.id)),
            "a failure of an id outside the batch",
        )?;
        Ok(Failure { id: plain(&one.id, MAX_NAME_BYTES), error: error(one.error) })
    };
    failures.into_iter().map(failure).collect()
}

pub fn rule(rule: &Rule) -> firewall::Rule {
    firewall::Rule {
        protocol: match rule.ports.protocol {
            Protocol::Tcp => firewall::Protocol::Tcp,
            Protocol::Udp => firewall::Protocol::Udp,
            Protocol::Icmp => firewall::Protocol::Icmp,
        },
        first_port: rule.ports.first,
        last_port: rule.ports.last,
        source_cidr: rule.source.to_string(),
    }
}

pub fn group(group: firewall::Group) -> CloudResult<Group> {
    check(group.openings.len() <= MAX_ITEMS, "too many rules")?;
    let rule = |rule: firewall::Rule| {
        let (protocol, first, last) = match rule.protocol {
            firewall::Protocol::Tcp => (Protocol::Tcp, rule.first_port, rule.last_port),
            firewall::Protocol::Udp => (Protocol::Udp, rule.first_port, rule.last_port),
            firewall::Protocol::Icmp => (Protocol::Icmp, 0, 0),
        };
        Some(Rule {
            ports: PortRange { protocol, first, last },
            source: rule.source_cidr.parse().ok()?,
        })
    };
    let opening = |one: firewall::Opening| {
        Ok(Opening { handle: name("a rule", one.handle)?, rule: one.rule.and_then(rule) })
    };
    Ok(Group {
        id: name("a group", group.id)?,
        name: plain(&group.name, MAX_NAME_BYTES),
        openings: group.openings.into_iter().map(opening).collect::<CloudResult<_>>()?,
    })
}
