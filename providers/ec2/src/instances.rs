//! Describing, terminating and releasing instances.

use hostler_sdk::{
    Address, Error, ErrorKind, Failure, Filter, Instance, InstanceState, Page, Result, Scope,
};
use serde::Deserialize;

use crate::query::{Set, Tag, paged};
use crate::{ENVIRONMENT_TAG, Ec2, NONCE_TAG, errors};

const NOT_TERMINATED: [&str; 5] = ["pending", "running", "stopping", "stopped", "shutting-down"];

paged!(Reservations, "reservationSet", Reservation);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub instances_set: Set<Described>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Described {
    instance_id: String,
    instance_type: String,
    client_token: String,
    instance_state: State,
    state_reason: Reason,
    placement: Placement,
    dns_name: String,
    private_dns_name: String,
    ip_address: String,
    ipv6_address: String,
    private_ip_address: String,
    group_set: Set<GroupReference>,
    block_device_mapping: Set<Mapping>,
    tag_set: Set<Tag>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reason {
    code: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    availability_zone: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupReference {
    group_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mapping {
    #[serde(default)]
    pub device_name: String,
    #[serde(default)]
    pub ebs: Volume,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub volume_id: String,
    pub status: String,
    delete_on_termination: bool,
}

impl Described {
    /// "Launch more like this" and restores from backup copy an instance's tags, and not its client
    /// token. Such a copy is someone's own, and must not be taken for a twin to stop.
    fn nonce(&self) -> String {
        let tagged = self.tag_set.get(NONCE_TAG).unwrap_or_default();
        if tagged == self.client_token { tagged.into() } else { format!("copy-of-{tagged}") }
    }

    pub fn devices(&self) -> &[Mapping] {
        &self.block_device_mapping.item
    }

    pub fn groups(&self) -> Vec<String> {
        self.group_set.item.iter().map(|group| group.group_id.clone()).collect()
    }

    pub fn convert(self, nonce: String) -> Instance {
        let groups = self.groups();
        let state = match self.instance_state.name.as_str() {
            "running" => InstanceState::Running,
            "stopping" | "stopped" => InstanceState::Stopped,
            "shutting-down" => InstanceState::Terminating,
            "terminated" => InstanceState::Terminated,
            _ => InstanceState::Starting,
        };
        let healthy = matches!(state, InstanceState::Starting | InstanceState::Running);
        let Reason { code, message } = self.state_reason;
        let fault = (!healthy && !code.is_empty()).then(|| {
            let code = code.trim_start_matches("Server.").trim_start_matches("Client.");
            Error::new(errors::kind(code).unwrap_or(ErrorKind::NotReady), message)
        });
        // Without DNS hostnames in the VPC, a public address has no name.
        let names = [&self.dns_name, &self.ip_address, &self.private_dns_name];
        let dns_name = names.into_iter().find(|name| !name.is_empty()).cloned();
        let addresses = [
            Address { ip: self.ip_address, scope: Scope::Public },
            Address { ip: self.private_ip_address, scope: Scope::Private },
            Address { ip: self.ipv6_address, scope: Scope::Public },
        ];
        Instance {
            id: self.instance_id,
            nonce,
            zone: self.placement.availability_zone,
            instance_type: self.instance_type,
            state,
            fault,
            dns_name,
            cloud_init_id: None,
            addresses: addresses.into_iter().filter(|address| !address.ip.is_empty()).collect(),
            groups,
        }
    }
}

/// Uses filters throughout, because naming an id that EC2 does not know yet fails the call.
fn describe(
    ec2: &Ec2,
    filter: &Filter,
    page: Option<&str>,
) -> Result<(Vec<Described>, Option<String>)> {
    let query = ec2.query("DescribeInstances");
    let query = match filter {
        Filter::All => query.marked().filter("instance-state-name", NOT_TERMINATED),
        Filter::Nonce(nonce) => query.marked().filter(&format!("tag:{NONCE_TAG}"), [nonce]),
        Filter::Ids(ids) if ids.is_empty() => return Ok((Vec::new(), None)),
        // The ids may use up the 200 values that a call takes, so the mark is checked below.
        Filter::Ids(ids) => query.filter("instance-id", ids),
    };
    let (reservations, next) = query.page::<Reservations>(1000, page)?;
    let instances = reservations.into_iter().flat_map(|one| one.instances_set.item);
    let marked = instances.filter(|one| one.tag_set.get(ENVIRONMENT_TAG) == Some(&ec2.mark));
    Ok((marked.collect(), next))
}

/// Those of the ids that carry the mark.
pub fn describe_ids(ec2: &Ec2, ids: &[String]) -> Result<Vec<Described>> {
    let filter = Filter::Ids(ids.to_vec());
    let (mut all, mut next) = describe(ec2, &filter, None)?;
    while let Some(token) = next {
        let (more, after) = describe(ec2, &filter, Some(&token))?;
        all.extend(more);
        next = after;
    }
    Ok(all)
}

pub fn list(ec2: &Ec2, filter: &Filter, page: Option<&str>) -> Result<Page> {
    let (described, next) = describe(ec2, filter, page)?;
    let convert = |one: Described| {
        let nonce = one.nonce();
        let asked = !matches!(filter, Filter::Nonce(wanted) if *wanted != nonce);
        asked.then(|| one.convert(nonce))
    };
    Ok(Page { instances: described.into_iter().filter_map(convert).collect(), next })
}

/// One unknown or protected id fails the whole call. EC2 names such ids in its message, so they
/// are set aside and the rest are sent again. An unknown id may be too new, so it is no success.
pub fn terminate(ec2: &Ec2, ids: &[String]) -> Result<Vec<Failure>> {
    let (mut remaining, mut failures) = (ids.to_vec(), Vec::new());
    while !remaining.is_empty() {
        let query = ec2.query("TerminateInstances").list("InstanceId", &remaining);
        let Err(error) = query.perform() else { break };
        let words: Vec<_> = error
            .message
            .split(|letter: char| !letter.is_alphanumeric() && letter != '-')
            .collect();
        let named: Vec<_> = remaining.extract_if(.., |id| words.contains(&id.as_str())).collect();
        if named.is_empty() {
            return Err(error);
        }
        failures.extend(named.into_iter().map(|id| error.clone().of(id)));
    }
    Ok(failures)
}

pub fn release(ec2: &Ec2, ids: &[String]) -> Result<Vec<Failure>> {
    let mut resources = Vec::new();
    for instance in describe_ids(ec2, ids)? {
        // Disks that die with the instance were made with it.
        let disks = instance.block_device_mapping.item.into_iter().map(|mapping| mapping.ebs);
        resources.extend(disks.filter(|disk| disk.delete_on_termination).map(|d| d.volume_id));
        resources.push(instance.instance_id);
    }
    for resources in resources.chunks(1000) {
        ec2.query("DeleteTags")
            .list("ResourceId", resources)
            .set("Tag.1.Key", ENVIRONMENT_TAG)
            .set("Tag.2.Key", NONCE_TAG)
            .perform()?;
    }
    Ok(Vec::new())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::{Paged, parse};

    #[test]
    fn an_instance_that_died_at_launch_gives_its_reason() {
        let xml = br#"<DescribeInstancesResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">
            <reservationSet><item><instancesSet><item>
              <stateReason><code>Server.InsufficientInstanceCapacity</code><message>full</message></stateReason>
              <instanceState><code>48</code><name>terminated</name></instanceState>
              <dnsName/><instanceId>i-1</instanceId>
            </item></instancesSet></item></reservationSet></DescribeInstancesResponse>"#;
        let (mut reservations, _) = parse::<Reservations>(xml).unwrap().split();
        let instance = reservations.remove(0).instances_set.item.remove(0).convert("n".into());
        assert_eq!(instance.state, InstanceState::Terminated);
        assert_eq!(instance.fault, Some(Error::new(ErrorKind::NoCapacity, "full")));
        assert_eq!(instance.dns_name, None);
    }

    #[test]
    fn html_and_half_replies_are_not_empty_lists() {
        assert!(parse::<Reservations>(b"<html><body>Welcome</body></html>").is_err());
        assert!(parse::<Reservations>(b"<R><reservationSet><item><instancesSet>").is_err());
    }
}
