//! RunInstances.

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_sdk::{Error, Launch, Result, Started};

use crate::instances::Reservation;
use crate::network::Network;
use crate::query::Query;
use crate::settings::Options;
use crate::{Ec2, NONCE_TAG, errors, images};

pub fn start(ec2: &Ec2, launch: &Launch, options: &Options) -> Result<Started> {
    let mut tags = vec![(NONCE_TAG, launch.nonce.as_str())];
    tags.extend(launch.tags.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    if !tags.iter().any(|(key, _)| *key == "Name") {
        tags.push(("Name", &launch.name));
    }
    let user_data = Some(&launch.user_data).filter(|data| !data.is_empty());
    let mut query = ec2
        .query("RunInstances")
        .set("ClientToken", &launch.nonce)
        .set("MinCount", 1)
        .set("MaxCount", launch.count)
        .set("ImageId", &launch.image)
        .set("InstanceType", &launch.instance_type)
        .set("MetadataOptions.HttpTokens", "required")
        .set("MetadataOptions.HttpPutResponseHopLimit", options.metadata_hop_limit)
        .set_some("UserData", user_data.map(|data| BASE64_STANDARD.encode(data)))
        .set_some("KeyName", options.key_name.as_ref())
        .mark("instance", &tags)
        .mark("volume", &tags);
    if let Some(profile) = &options.instance_profile {
        let by = if profile.starts_with("arn:") { "Arn" } else { "Name" };
        query = query.set(&format!("IamInstanceProfile.{by}"), profile);
    }
    if launch.spot {
        // A persistent request would replace what we terminate.
        query = query
            .set("InstanceMarketOptions.MarketType", "spot")
            .set("InstanceMarketOptions.SpotOptions.SpotInstanceType", "one-time");
    }
    let query = with_disks(with_network(query, ec2, launch, options)?, ec2, launch, options)?;
    let reservation: Reservation = query.create().map_err(|error| {
        // Only a group that was made a moment ago is worth waiting for.
        let theirs = options.security_groups.iter().any(|id| error.message.contains(id));
        if errors::code(&error) == "InvalidGroup.NotFound" && theirs {
            return Error::invalid(error.message);
        }
        error
    })?;
    let instances = reservation.instances_set.item.into_iter();
    Ok(Started {
        instances: instances.map(|one| one.convert(launch.nonce.clone())).collect(),
        complete: true,
    })
}

fn with_network<'a>(
    query: Query<'a>,
    ec2: &Ec2,
    launch: &Launch,
    options: &Options,
) -> Result<Query<'a>> {
    let network = Network::cached(ec2)?;
    let subnet = network.subnet(&launch.zone, &launch.nonce)?;
    let mut groups = launch.groups.clone();
    groups.extend(network.group_ids(ec2, &options.security_groups)?);
    Ok(match launch.public_address {
        None => query.set("SubnetId", subnet).list("SecurityGroupId", groups),
        Some(public) => query
            .set("NetworkInterface.1.DeviceIndex", 0)
            .set("NetworkInterface.1.AssociatePublicIpAddress", public)
            .set("NetworkInterface.1.DeleteOnTermination", true)
            .set("NetworkInterface.1.SubnetId", subnet)
            .list("NetworkInterface.1.SecurityGroupId", groups),
    })
}

/// Every disk that the image brings is encrypted and dies with the instance, whatever it says.
fn with_disks<'a>(
    mut query: Query<'a>,
    ec2: &Ec2,
    launch: &Launch,
    options: &Options,
) -> Result<Query<'a>> {
    for (n, disk) in (1..).zip(images::disks(ec2, &launch.image)?) {
        let name = |field| format!("BlockDeviceMapping.{n}.{field}");
        let asked = launch.root_disk_mib.filter(|_| disk.root).unwrap_or(0).div_ceil(1024);
        query = query
            .set(&name("DeviceName"), &disk.device)
            .set(&name("Ebs.DeleteOnTermination"), true)
            .set(&name("Ebs.Encrypted"), true)
            .set(&name("Ebs.VolumeSize"), asked.max(disk.gib))
            .set_some(&name("Ebs.VolumeType"), disk.root.then_some(&options.volume_type))
            .set_some(&name("Ebs.KmsKeyId"), options.kms_key.as_ref());
    }
    Ok(query)
}
