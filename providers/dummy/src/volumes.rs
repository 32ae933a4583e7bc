//! Simulated volumes. Whether an attachment still holds is worked out from its instance when it is
//! read, so ending instances costs nothing more.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, SystemTime};

use hostler_sdk::{
    Attachment, AttachmentState, Error, ErrorKind, Filter, Result, Storage, Volume, VolumePage,
    VolumeRequest, VolumeState, state,
};
use serde::{Deserialize, Serialize};

use crate::Dummy;
use crate::instances::GONE_SHOWN;
use crate::reservation::{self, Reservation, TERMINATED};
use crate::settings::VolumeOptions;

const PREFIX: &str = "volume/";
const COUNTS: &str = "volumes";
const PAGE_VOLUMES: u32 = 1000;

#[derive(Default, Serialize, Deserialize)]
struct Counts {
    created: u32,
    live: u64,
}

#[derive(Serialize, Deserialize)]
struct Disk {
    number: u32,
    nonce: String,
    zone: String,
    size_mib: u64,
    stuck_detach: bool,
    born: SystemTime,
    deleted: Option<SystemTime>,
    link: Option<Link>,
}

#[derive(Serialize, Deserialize)]
struct Link {
    instance: String,
    read_only: bool,
    detaching: bool,
    made: SystemTime,
}

fn key(number: u32) -> String {
    format!("{PREFIX}{number:08x}")
}

fn key_of(id: &str) -> Option<String> {
    id.strip_prefix("vol-")?.parse().ok().map(key)
}

fn nonce_key(nonce: &str) -> String {
    format!("volume-nonce/{nonce}")
}

fn age(since: SystemTime) -> Duration {
    since.elapsed().unwrap_or_default()
}

fn not_ready(message: String) -> Error {
    Error::new(ErrorKind::NotReady, message)
}

/// The reservations that one call has read.
#[derive(Default)]
struct Fleet(BTreeMap<u32, Option<Reservation>>);

impl Fleet {
    /// None where the instance is gone.
    fn zone_of(&mut self, instance: &str) -> Result<Option<&str>> {
        let Some((number, place)) = reservation::locate(instance) else { return Ok(None) };
        let reservation = match self.0.entry(number) {
            Entry::Occupied(read) => read.into_mut(),
            Entry::Vacant(unread) => unread.insert(state::get(&reservation::key(number))?),
        };
        let exists = |found: &&Reservation| found.member(place).is_some_and(|m| m != TERMINATED);
        Ok(reservation.as_ref().filter(exists).map(|found| found.zone.as_str()))
    }

    fn link<'a>(&mut self, disk: &'a Disk) -> Result<Option<&'a Link>> {
        let Some(link) = &disk.link else { return Ok(None) };
        Ok(self.zone_of(&link.instance)?.map(|_| link))
    }
}

impl Disk {
    fn describe(&self, link: Option<&Link>) -> Volume {
        let id = format!("vol-{}", self.number);
        let attachment = |link: &Link| Attachment {
            instance: link.instance.clone(),
            state: if link.detaching {
                AttachmentState::Detaching
            } else {
                AttachmentState::Attached
            },
            read_only: link.read_only,
            device_name: Some(format!("/dev/dummy{}", self.number)),
            device_link: Some(format!("/dev/disk/by-id/dummy-{id}")),
        };
        Volume {
            attachments: link.map(attachment).into_iter().collect(),
            id,
            nonce: self.nonce.clone(),
            size_mib: self.size_mib,
            state: if self.deleted.is_some() { VolumeState::Deleted } else { VolumeState::Ready },
            fault: None,
        }
    }
}

impl Dummy {
    fn list_disks(&self, filter: &Filter, page: Option<&str>) -> Result<VolumePage> {
        let mut disks = Vec::<Disk>::new();
        let mut next = None;
        match filter {
            Filter::Ids(ids) => {
                for key in ids.iter().filter_map(|id| key_of(id)) {
                    disks.extend(state::get(&key)?);
                }
            }
            Filter::Nonce(nonce) => {
                if let Some(number) = state::get(&nonce_key(nonce))? {
                    disks.extend(state::get(&key(number))?);
                }
            }
            Filter::All => {
                let scanned = state::scan::<Disk>(PREFIX, page, PAGE_VOLUMES)?;
                next = scanned.get(PAGE_VOLUMES as usize - 1).map(|(key, _)| key.clone());
                let scanned = scanned.into_iter().map(|(_, disk)| disk);
                disks.extend(scanned.filter(|disk| disk.deleted.is_none()));
            }
        }
        let shown = |since| age(since) >= self.settings.list_lag;
        let mut fleet = Fleet::default();
        let mut volumes = Vec::new();
        for disk in disks.iter().filter(|disk| shown(disk.born)) {
            volumes.push(disk.describe(fleet.link(disk)?.filter(|link| shown(link.made))));
        }
        Ok(VolumePage { volumes, next })
    }

    /// Changes a volume, whose link is cleared first if its instance is gone. False if there is
    /// no such volume.
    fn change_disk(
        &self,
        id: &str,
        edit: impl Fn(&mut Disk, &mut state::Transaction) -> Result<()>,
    ) -> Result<bool> {
        self.with_faults(|| {
            let Some(key) = key_of(id) else { return Ok(false) };
            state::transact(|change| {
                let found = change.get::<Disk>(&key)?.filter(|disk| disk.deleted.is_none());
                let Some(mut disk) = found else { return Ok(false) };
                if Fleet::default().link(&disk)?.is_none() {
                    disk.link = None;
                }
                edit(&mut disk, change)?;
                change.put(&key, &disk).map(|()| true)
            })
        })
    }
}

impl Storage for Dummy {
    type VolumeOptions = VolumeOptions;

    fn create_volume(&self, request: &VolumeRequest, options: VolumeOptions) -> Result<Volume> {
        let create = |change: &mut state::Transaction| {
            if let Some(number) = change.get(&nonce_key(&request.nonce))?
                && let Some(earlier) = change.get(&key(number))?
            {
                return Ok(earlier);
            }
            self.settings.check_zone(&request.zone)?;
            let mut counts: Counts = change.get(COUNTS)?.unwrap_or_default();
            if let Some(quota) = self.settings.volume_quota.filter(|quota| counts.live >= *quota) {
                let message = format!("the quota of {quota} volumes is used up");
                return Err(Error::new(ErrorKind::Quota, message));
            }
            let disk = Disk {
                number: counts.created,
                nonce: request.nonce.clone(),
                zone: request.zone.clone(),
                size_mib: request.size_mib,
                stuck_detach: options.stuck_detach,
                born: SystemTime::now(),
                deleted: None,
                link: None,
            };
            counts.created += 1;
            counts.live += 1;
            change.put(COUNTS, &counts)?;
            change.put(&nonce_key(&disk.nonce), &disk.number)?;
            change.put(&key(disk.number), &disk)?;
            Ok(disk)
        };
        let disk = self.with_faults(|| state::transact(create))?;
        Ok(disk.describe(Fleet::default().link(&disk)?))
    }

    fn list_volumes(&self, filter: &Filter, page: Option<&str>) -> Result<VolumePage> {
        self.with_faults(|| self.list_disks(filter, page))
    }

    fn attach_volume(&self, volume: &str, instance: &str, read_only: bool) -> Result<()> {
        let found = self.change_disk(volume, |disk, _| {
            match &disk.link {
                Some(link) if link.instance == instance && !link.detaching => return Ok(()),
                Some(link) => return Err(not_ready(format!("{} has {volume}", link.instance))),
                None => {}
            }
            match Fleet::default().zone_of(instance)? {
                None => return Err(not_ready(format!("no instance {instance}"))),
                Some(zone) if zone != disk.zone => {
                    let message = format!("{volume} is in {}, and {instance} in {zone}", disk.zone);
                    return Err(Error::invalid(message));
                }
                Some(_) => {}
            }
            let made = SystemTime::now();
            disk.link = Some(Link { instance: instance.into(), read_only, detaching: false, made });
            Ok(())
        })?;
        found.then_some(()).ok_or_else(|| not_ready(format!("no volume {volume}")))
    }

    fn detach_volume(&self, volume: &str, instance: &str, force: bool) -> Result<()> {
        let detach = |disk: &mut Disk, _: &mut state::Transaction| {
            if let Some(link) = disk.link.take_if(|link| link.instance == instance)
                && disk.stuck_detach
                && !force
            {
                disk.link = Some(Link { detaching: true, ..link });
            }
            Ok(())
        };
        self.change_disk(volume, detach).map(drop)
    }

    fn delete_volume(&self, volume: &str) -> Result<()> {
        let delete = |disk: &mut Disk, change: &mut state::Transaction| {
            if let Some(link) = &disk.link {
                return Err(not_ready(format!("{} has {volume}", link.instance)));
            }
            disk.deleted = Some(SystemTime::now());
            let mut counts: Counts = change.get(COUNTS)?.unwrap_or_default();
            counts.live -= 1;
            change.put(COUNTS, &counts)
        };
        self.change_disk(volume, delete).map(drop)
    }
}

pub fn forget_deleted() -> Result<()> {
    let mut after = None;
    loop {
        let scanned = state::scan::<Disk>(PREFIX, after.as_deref(), PAGE_VOLUMES)?;
        let Some((last, _)) = scanned.last() else { return Ok(()) };
        after = Some(last.clone());
        state::transact(|change| {
            for (key, disk) in &scanned {
                if disk.deleted.is_some_and(|deleted| age(deleted) > GONE_SHOWN) {
                    change.delete(key);
                    change.delete(&nonce_key(&disk.nonce));
                }
            }
            Ok(())
        })?;
    }
}
