//! Custom filesystem volumes. An attachment is a disk device of the instance.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use hostler_sdk::{
    Attachment, AttachmentState, Error, ErrorKind, Filter, Result, Storage, Volume, VolumePage,
    VolumeRequest, VolumeState,
};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::json;

use crate::api::{self, Call, or_empty};
use crate::instances::{self, Devices};
use crate::mark::{self, Config};
use crate::settings::{Options, VolumeOptions};
use crate::{Lxd, catalog, change, launch};

/// Where it is to be mounted.
const PATH: &str = "user.hostler.path";
/// For more instances than this, one list is cheaper than a look-up of each.
const MOST_LOOK_UPS: usize = 8;

/// As an id: `pool/name`, and `/member` where it lies on one member of a cluster.
struct Place {
    pool: String,
    name: String,
    member: Option<String>,
}

#[derive(Deserialize)]
struct Record {
    name: String,
    location: String,
    #[serde(deserialize_with = "or_empty")]
    config: Config,
    #[serde(deserialize_with = "or_empty")]
    used_by: Vec<String>,
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.pool, self.name)?;
        self.member.iter().try_for_each(|member| write!(out, "/{member}"))
    }
}

impl Place {
    /// None for an id that no volume can have.
    fn parse(id: &str) -> Option<Self> {
        let mut parts = id.splitn(3, '/').map(String::from);
        Some(Self { pool: parts.next()?, name: parts.next()?, member: parts.next() })
    }

    fn of(pool: &str, record: &Record) -> Self {
        let member = catalog::member_at(&record.location).map(String::from);
        Self { pool: pool.into(), name: record.name.clone(), member }
    }

    fn call<'a>(&self, lxd: &'a Lxd) -> Result<Call<'a>> {
        let path = ["storage-pools", &self.pool, "volumes", "custom", &self.name];
        Ok(lxd.at(&path)?.on(self.member.as_deref()))
    }

    fn find(&self, lxd: &Lxd) -> Result<Option<Record>> {
        Ok(self.call(lxd)?.find()?.map(|found| found.content))
    }

    fn is_behind(&self, device: &Config) -> bool {
        device.get("pool") == Some(&self.pool) && device.get("source") == Some(&self.name)
    }
}

impl Record {
    /// The instances that it is attached to.
    fn users(&self) -> impl Iterator<Item = String> {
        self.used_by.iter().filter(|url| url.starts_with("/1.0/instances/")).map(|url| name_in(url))
    }
}

fn name_in(url: &str) -> String {
    let path = url.split('?').next().unwrap_or_default();
    percent_decode_str(path.rsplit('/').next().unwrap_or_default()).decode_utf8_lossy().into()
}

fn look_up(lxd: &Lxd, id: &str) -> Result<Option<(Place, Record)>> {
    let Some(place) = Place::parse(id) else { return Ok(None) };
    Ok(place.find(lxd)?.map(|record| (place, record)))
}

fn all(lxd: &Lxd) -> Result<Vec<(Place, Record)>> {
    let mut found = Vec::new();
    for pool in lxd.at(&["storage-pools"])?.get::<Vec<String>>()?.iter().map(|url| name_in(url)) {
        let call = lxd.at(&["storage-pools", &pool, "volumes", "custom"])?.with("recursion", "1");
        let records = call.get::<Option<Vec<Record>>>()?.unwrap_or_default();
        found.extend(records.into_iter().map(|record| (Place::of(&pool, &record), record)));
    }
    Ok(found)
}

/// The devices of the instances that use these volumes.
fn devices(lxd: &Lxd, volumes: &[(Place, Record)]) -> Result<BTreeMap<String, Devices>> {
    let users: BTreeSet<_> = volumes.iter().flat_map(|(_, record)| record.users()).collect();
    let mut records: Vec<instances::Record> = Vec::new();
    if users.len() > MOST_LOOK_UPS {
        records = lxd.at(&["instances"])?.with("recursion", "1").get()?;
    } else {
        for name in &users {
            records.extend(instances::find(lxd, name)?.map(|found| found.content));
        }
    }
    Ok(records.into_iter().map(|one| (one.name, one.definition.devices)).collect())
}

/// Those that have the mark.
fn describe(lxd: &Lxd, mut volumes: Vec<(Place, Record)>) -> Result<Vec<Volume>> {
    volumes.retain(|(_, record)| lxd.nonce(&record.name, &record.config).is_some());
    let devices = devices(lxd, &volumes)?;
    let volume = |(place, record): &(Place, Record)| {
        let attachment = |instance: String| {
            let mut own = devices.get(&instance).into_iter().flatten();
            let device = own.find(|(_, device)| place.is_behind(device));
            let setting = |key: &str| device.and_then(|(_, device)| device.get(key));
            Attachment {
                state: AttachmentState::Attached,
                read_only: setting("readonly").is_some_and(|value| value == "true"),
                device_name: device.map(|(name, _)| name.clone()),
                device_link: setting("path").cloned(),
                instance,
            }
        };
        Volume {
            id: place.to_string(),
            nonce: lxd.nonce(&record.name, &record.config).unwrap_or_default().into(),
            size_mib: record.config.get("size").and_then(|size| mebibytes(size)).unwrap_or(0),
            state: VolumeState::Ready,
            fault: None,
            attachments: record.users().map(attachment).collect(),
        }
    };
    Ok(volumes.iter().map(volume).collect())
}

fn deleted(id: &str) -> Volume {
    Volume {
        id: id.into(),
        nonce: String::new(),
        size_mib: 0,
        state: VolumeState::Deleted,
        fault: None,
        attachments: Vec::new(),
    }
}

/// The server keeps a size as it was written, and someone may have grown the volume by hand.
fn mebibytes(size: &str) -> Option<u64> {
    let unit = size.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let number: u64 = size[..size.len() - unit.len()].parse().ok()?;
    let power = ["k", "M", "G", "T", "P"]
        .iter()
        .position(|prefix| unit.get(..1).is_some_and(|first| first.eq_ignore_ascii_case(prefix)));
    let base: u64 = if unit.ends_with("iB") { 1024 } else { 1000 };
    Some(number.checked_mul(base.pow(power.map_or(0, |power| power as u32 + 1)))? >> 20)
}

impl Storage for Lxd {
    type VolumeOptions = VolumeOptions;

    fn create_volume(&self, request: &VolumeRequest, options: VolumeOptions) -> Result<Volume> {
        let pool = match options.pool {
            Some(pool) => pool,
            None => launch::root_disk(self, &Options::default().profiles)?.1["pool"].clone(),
        };
        let name = self.name_for(&request.name, &request.nonce);
        let mut config = self.mark(&name, &request.nonce);
        config.insert("size".into(), format!("{}MiB", request.size_mib));
        config.insert(PATH.into(), options.path.unwrap_or(format!("/mnt/{}", request.name)));
        let member = catalog::member_of(&request.zone);
        let body = json!({"name": name, "content_type": "filesystem", "config": config});
        let call = self.at(&["storage-pools", &pool, "volumes", "custom"])?.on(member);
        let place = Place { pool, name, member: member.map(String::from) };
        let record = mark::outcome(&place.name, call.post(&body), || {
            let is_ours = |one: &Record| self.nonce(&one.name, &one.config) == Some(&request.nonce);
            Ok(place.find(self)?.filter(is_ours))
        })?;
        let made = describe(self, vec![(Place::of(&place.pool, &record), record)]);
        Ok(made.map_err(|error| Error::uncertain(error.message))?.remove(0))
    }

    fn list_volumes(&self, filter: &Filter, _page: Option<&str>) -> Result<VolumePage> {
        let (mut found, mut volumes) = (Vec::new(), Vec::new());
        match filter {
            Filter::All => found = all(self)?,
            Filter::Nonce(nonce) => {
                found = all(self)?;
                found.retain(|(_, one)| self.nonce(&one.name, &one.config) == Some(nonce));
            }
            Filter::Ids(ids) => {
                for id in ids {
                    match look_up(self, id)? {
                        Some(volume) => found.push(volume),
                        None => volumes.push(deleted(id)),
                    }
                }
            }
        }
        volumes.extend(describe(self, found)?);
        Ok(VolumePage { volumes, next: None })
    }

    fn attach_volume(&self, volume: &str, instance: &str, read_only: bool) -> Result<()> {
        let (place, record) = look_up(self, volume)?.ok_or_else(|| api::gone(volume))?;
        self.insist_on_mark(&record.name, &record.config)?;
        // The server shifts the files' owners to a container's own ids only for its sole user.
        if let Some(other) = record.users().find(|user| user != instance) {
            return Err(Error::new(ErrorKind::NotReady, format!("it is attached to {other}")));
        }
        let path = record.config.get(PATH).cloned().unwrap_or(format!("/mnt/{}", place.name));
        let mut disk = Config::from([("type".into(), "disk".into()), ("path".into(), path)]);
        disk.extend([("pool".into(), place.pool.clone()), ("source".into(), place.name.clone())]);
        disk.extend(read_only.then(|| ("readonly".into(), "true".into())));
        let attached = change::instance(self, instance, |user| {
            self.insist_on_mark(instance, &user.definition.config)?;
            let devices = &mut user.definition.devices;
            if !devices.values().any(|device| place.is_behind(device)) {
                // Short, because a virtual machine's mount tag is made from it.
                devices.insert(format!("volume-{}", mark::digest(volume)), disk);
            }
            Ok(())
        })?;
        attached.ok_or_else(|| api::gone(instance))
    }

    /// The server never waits for the guest, so `force` adds nothing.
    fn detach_volume(&self, volume: &str, instance: &str, _force: bool) -> Result<()> {
        let Some((place, record)) = look_up(self, volume)? else { return Ok(()) };
        let detached = change::instance(self, instance, |user| {
            if user.definition.devices.values().any(|device| place.is_behind(device)) {
                self.insist_on_mark(&record.name, &record.config)?;
                self.insist_on_mark(instance, &user.definition.config)?;
                user.definition.devices.retain(|_, device| !place.is_behind(device));
            }
            Ok(())
        });
        detached.map(drop)
    }

    fn delete_volume(&self, volume: &str) -> Result<()> {
        let Some((place, record)) = look_up(self, volume)? else { return Ok(()) };
        self.insist_on_mark(&record.name, &record.config)?;
        place.call(self)?.delete()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_the_server_s_units() {
        for (size, expected) in [("512MiB", 512), ("2GiB", 2048), ("1GB", 953), ("3145728", 3)] {
            assert_eq!(mebibytes(size), Some(expected), "{size}");
        }
        for size in ["", "GiB", "99999999999PiB"] {
            assert_eq!(mebibytes(size), None, "{size}");
        }
    }
}
