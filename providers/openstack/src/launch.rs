//! Creating servers. Nova has no idempotency token, so the nonce is a tag to look them up by.

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_sdk::{Error, ErrorKind, Filter, Launch, Result, Started, state};
use serde_json::{Value, json};

use crate::api::Service;
use crate::network::Network;
use crate::removal::BOOTED_FROM_VOLUME;
use crate::servers::{self, NONCE_TAG};
use crate::settings::Options;
use crate::{OpenStack, catalog, images};

/// Of a root volume, where neither `root-disk` nor the flavor gives a size.
const DEFAULT_VOLUME_GIB: u64 = 20;

pub fn start(cloud: &OpenStack, launch: &Launch, options: &Options) -> Result<Started> {
    let flavor = catalog::flavor(cloud, &launch.instance_type)?;
    let mut server = json!({
        "name": launch.name,
        "flavorRef": flavor.id,
        "availability_zone": launch.zone,
        "networks": [{"uuid": Network::cached(cloud)?.id}],
        "min_count": 1,
        "max_count": launch.count,
        "tags": [cloud.tag(), format!("{NONCE_TAG}{}", launch.nonce)],
        "metadata": Value::from_iter(launch.tags.clone()),
    });
    let mut set = |key: &str, value: Option<Value>| {
        if let Some(value) = value {
            server[key] = value;
        }
    };
    let groups =
        launch.groups.iter().chain(&options.security_groups).map(|group| json!({"name": group}));
    set(
        "security_groups",
        Some(groups.collect::<Vec<_>>()).filter(|groups| !groups.is_empty()).map(Value::from),
    );
    set(
        "user_data",
        (!launch.user_data.is_empty()).then(|| BASE64_STANDARD.encode(&launch.user_data).into()),
    );
    set("key_name", options.key_name.clone().map(Value::from));
    set("config_drive", options.config_drive.then_some(true.into()));

    let mut call = cloud.at(Service::Compute, "/servers")?;
    if flavor.disk == 0 || cloud.settings().boot_from_volume {
        let usual = if flavor.disk > 0 { flavor.disk } else { DEFAULT_VOLUME_GIB };
        let asked = launch.root_disk_mib.map_or(usual, |mib| mib.div_ceil(1024));
        let mut root = json!({
            "boot_index": 0,
            "uuid": launch.image,
            "source_type": "image",
            "destination_type": "volume",
            "volume_size": asked.max(images::least_gib(cloud, &launch.image)?).max(1),
            "delete_on_termination": true,
        });
        if let Some(volume_type) = &options.volume_type {
            root["volume_type"] = volume_type.as_str().into();
            call = call.microversion("compute 2.67");
        }
        set("block_device_mapping_v2", Some(json!([root])));
        state::cached(BOOTED_FROM_VOLUME, || Ok(true))?;
    } else {
        set("imageRef", Some(launch.image.as_str().into()));
    }

    let mut body = json!({"server": server});
    if let Some(group) = &options.server_group {
        body["os:scheduler_hints"] = json!({"group": group});
    }
    call.create(&body).map_err(|error| sort_refusal(error, launch))?;
    // The reply names one server at most. All are listed from the moment it is given.
    let instances = servers::list(cloud, &Filter::Nonce(launch.nonce.clone()), None)?.instances;
    Ok(Started { complete: !instances.is_empty(), instances })
}

fn sort_refusal(error: Error, launch: &Launch) -> Error {
    let says = |words: &str| error.message.contains(words);
    let kind = match error.kind {
        ErrorKind::Invalid if says("availability zone is not available") => ErrorKind::NoCapacity,
        // The host makes a group again that was deleted behind its back.
        ErrorKind::Invalid if launch.groups.iter().any(|id| says(id)) => ErrorKind::NotReady,
        // A 409 here is an ambiguous name, and waiting would not help.
        ErrorKind::NotReady if says("conflictingRequest") => ErrorKind::Invalid,
        kind => kind,
    };
    Error { kind, ..error }
}
