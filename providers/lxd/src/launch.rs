//! Creating an instance and starting it. A repeat takes up whichever step is left.

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_sdk::{Error, ErrorKind, Instance, Launch, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{self, or_empty};
use crate::instances::{self, Devices, FAULT, Record};
use crate::mark::{self, Config};
use crate::settings::Options;
use crate::{Lxd, catalog, images};

pub fn start(lxd: &Lxd, launch: &Launch, options: &Options) -> Result<Instance> {
    let name = lxd.name_for(&launch.name, &launch.nonce);
    let request = request(lxd, &name, launch, options)?;
    let created = lxd.at(&["instances"])?.on(catalog::member_of(&launch.zone)).post(&request);
    let found = mark::outcome(&name, created, || {
        let is_ours =
            |record: &Record| lxd.nonce(&name, &record.definition.config) == Some(&launch.nonce);
        Ok(instances::find(lxd, &name)?.filter(|found| is_ours(&found.content)))
    })?;
    let finish = || {
        if found.content.awaits_first_start() {
            power_on(lxd, &name)?;
        }
        found.content.describe(lxd, found.at)?.ok_or_else(|| api::gone(&name))
    };
    finish().map_err(|error| Error::uncertain(error.message))
}

fn power_on(lxd: &Lxd, name: &str) -> Result<()> {
    let started = lxd.at(&["instances", name, "state"])?.put(&json!({"action": "start"}), None);
    let Err(error) = started else { return Ok(()) };
    if matches!(error.kind, ErrorKind::Uncertain | ErrorKind::NotReady | ErrorKind::Unauthorized) {
        return Err(error);
    }
    // An earlier call's start may have got there first.
    if instances::find(lxd, name)?.is_some_and(|found| found.content.is_stopped()) {
        lxd.at(&["instances", name])?.patch(&json!({"config": {FAULT: error.message}}))?;
    }
    Ok(())
}

fn request(lxd: &Lxd, name: &str, launch: &Launch, options: &Options) -> Result<Value> {
    if launch.public_address == Some(true) {
        return Err(Error::invalid("LXD gives no public addresses; drop `allocate-public-ip`"));
    }
    let mut config = lxd.mark(name, &launch.nonce);
    config.insert("limits.cpu".into(), launch.cores.to_string());
    config.insert("limits.memory".into(), format!("{}MiB", launch.memory_mib));
    config
        .extend(launch.tags.iter().map(|(key, value)| (format!("user.tag.{key}"), value.clone())));
    if !launch.user_data.is_empty() {
        config.insert("cloud-init.user-data".into(), as_text(&launch.user_data)?);
    }
    let mut devices = Devices::new();
    if let Some(size) = launch.root_disk_mib {
        let (device, mut disk) = root_disk(lxd, &options.profiles)?;
        disk.insert("size".into(), format!("{size}MiB"));
        devices.insert(device, disk);
    }
    Ok(json!({
        "name": name,
        "type": catalog::kind_of(&launch.instance_type),
        "source": images::source(&launch.image),
        "profiles": options.profiles,
        "config": config,
        "devices": devices,
        // Servers before LXD 5.21 ignore this.
        "start": true,
    }))
}

/// The name and settings of the root disk that these profiles give.
pub fn root_disk(lxd: &Lxd, profiles: &[String]) -> Result<(String, Config)> {
    #[derive(Deserialize)]
    struct Profile {
        #[serde(deserialize_with = "or_empty")]
        devices: Devices,
    }
    let is_root = |device: &Config| {
        device.get("path").is_some_and(|path| path == "/") && device.contains_key("pool")
    };
    for name in profiles.iter().rev() {
        let unknown = || Error::invalid(format!("the server has no profile `{name}`"));
        let profile = lxd.at(&["profiles", name])?.find::<Profile>()?.ok_or_else(unknown)?;
        if let Some(root) = profile.content.devices.into_iter().find(|(_, one)| is_root(one)) {
            return Ok(root);
        }
    }
    Err(Error::invalid(format!("none of the profiles [{}] has a root disk", profiles.join(", "))))
}

/// The server's configuration holds only text, so compressed data goes as a MIME part.
fn as_text(user_data: &[u8]) -> Result<String> {
    if user_data.starts_with(b"\x1f\x8b") {
        let head = "MIME-Version: 1.0\nContent-Type: application/gzip\n\
                    Content-Transfer-Encoding: base64";
        return Ok(format!("{head}\n\n{}\n", BASE64_STANDARD.encode(user_data)));
    }
    String::from_utf8(user_data.into())
        .map_err(|_| Error::invalid("LXD takes user data only as UTF-8 text or gzip"))
}
