//! The account, and the subnets and existing groups that instances go into.

use hostler_sdk::{Error, Result, state};
use serde::{Deserialize, Serialize};

use crate::Ec2;
use crate::firewall::SecurityGroups;
use crate::query::{Set, Tag, paged};

paged!(Subnets, "subnetSet", Subnet);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subnet {
    subnet_id: String,
    vpc_id: String,
    availability_zone: String,
    #[serde(default)]
    owner_id: String,
    #[serde(default)]
    tag_set: Set<Tag>,
}

#[derive(Serialize, Deserialize)]
pub struct Network {
    pub vpc: String,
    /// Zone and id, sorted.
    subnets: Vec<(String, String)>,
}

impl Network {
    fn key(ec2: &Ec2) -> String {
        let chosen = ec2.settings.subnets.join(",");
        format!("network/{:016x}", fingerprint(&chosen))
    }

    /// As last looked up, so that a replayed launch names the same subnet.
    pub fn cached(ec2: &Ec2) -> Result<Self> {
        state::cached(&Self::key(ec2), || Self::look_up(ec2))
    }

    pub fn refreshed(ec2: &Ec2) -> Result<Self> {
        let network = Self::look_up(ec2)?;
        state::put(&Self::key(ec2), &network)?;
        Ok(network)
    }

    fn look_up(ec2: &Ec2) -> Result<Self> {
        let chosen = &ec2.settings.subnets;
        let (ids, names): (Vec<_>, Vec<_>) = chosen.iter().partition(|one| is_id(one, "subnet-"));
        let describe = |filter, values: &[&String]| match values {
            [] => Ok(Vec::new()),
            _ => ec2.query("DescribeSubnets").filter(filter, values).all::<Subnets>(),
        };
        let mut found = describe("subnet-id", &ids)?;
        found.extend(describe("tag:Name", &names)?);
        let is = |subnet: &Subnet, name: &str| {
            subnet.subnet_id == name || subnet.tag_set.get("Name") == Some(name)
        };
        if let Some(lost) = chosen.iter().find(|name| !found.iter().any(|one| is(one, name))) {
            return Err(Error::invalid(format!("no subnet `{lost}` in this account and region")));
        }
        if chosen.is_empty() {
            found = describe("default-for-az", &[&"true".into()])?;
        }
        let vpc = found.first().map(|subnet| subnet.vpc_id.clone()).ok_or_else(|| {
            Error::invalid("this region has no default VPC; name subnets in `settings.subnets`")
        })?;
        if let Some(other) = found.iter().find(|subnet| subnet.vpc_id != vpc) {
            let both = format!("{vpc} and {}", other.vpc_id);
            return Err(Error::invalid(format!("the subnets are in two VPCs, {both}")));
        }
        let mut subnets: Vec<_> =
            found.into_iter().map(|one| (one.availability_zone, one.subnet_id)).collect();
        subnets.sort();
        subnets.dedup();
        Ok(Self { vpc, subnets })
    }

    pub fn has_zone(&self, zone: &str) -> bool {
        self.subnets.iter().any(|(known, _)| known == zone)
    }

    /// Launches spread over a zone's subnets, and one launch always gets the same.
    pub fn subnet(&self, zone: &str, nonce: &str) -> Result<&str> {
        let in_zone: Vec<_> = self.subnets.iter().filter(|(known, _)| known == zone).collect();
        let place = fingerprint(nonce).checked_rem(in_zone.len() as u64);
        let place = place.ok_or_else(|| Error::invalid(format!("no subnet in {zone}")))?;
        Ok(&in_zone[place as usize].1)
    }

    /// Ids for groups named by id or name. Names are looked up for every launch, since a group
    /// that is made again keeps its name and not its id.
    pub fn group_ids(&self, ec2: &Ec2, groups: &[String]) -> Result<Vec<String>> {
        let names: Vec<_> = groups.iter().filter(|group| !is_id(group, "sg-")).collect();
        if names.is_empty() {
            return Ok(groups.to_vec());
        }
        let in_vpc = ec2.query("DescribeSecurityGroups").filter("vpc-id", [&self.vpc]);
        let found = in_vpc.filter("group-name", names).all::<SecurityGroups>()?;
        let id = |group: &String| match found.iter().find(|one| one.group_name == *group) {
            Some(named) => Ok(named.group_id.clone()),
            None if is_id(group, "sg-") => Ok(group.clone()),
            None => Err(Error::invalid(format!("no security group `{group}` in {}", self.vpc))),
        };
        groups.iter().map(id).collect()
    }
}

pub fn is_id(text: &str, prefix: &str) -> bool {
    let digits = text.strip_prefix(prefix).unwrap_or_default();
    digits.len() >= 8 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// A hash that stays the same from one build to the next, unlike the standard library's.
fn fingerprint(text: &str) -> u64 {
    text.bytes().fold(0, |hash: u64, byte| hash.wrapping_mul(131).wrapping_add(byte.into()))
}

/// `account/region`. The credential is for EC2 alone, so STS cannot be asked.
pub fn identify(ec2: &Ec2) -> Result<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Zones {
        availability_zone_info: Set<Zone>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Zone {
        region_name: String,
    }

    let zones: Zones = ec2.query("DescribeAvailabilityZones").send()?;
    let region = zones.availability_zone_info.item.into_iter().next();
    let region = region.ok_or_else(|| Error::uncertain("EC2 named no zone"))?.region_name;
    let defaults = ec2.query("DescribeSecurityGroups").filter("group-name", ["default"]);
    let mut owner = defaults.all::<SecurityGroups>()?.into_iter().map(|one| one.owner_id).min();
    if owner.is_none() {
        // An account that only borrows another's subnets has no VPC, and so no default group.
        let borrowed = ec2.query("DescribeSubnets").all::<Subnets>()?;
        owner = borrowed.into_iter().map(|subnet| subnet.owner_id).min();
    }
    let owner = owner.ok_or_else(|| Error::invalid(format!("there is no VPC in {region}")))?;
    Ok(format!("{owner}/{region}"))
}
