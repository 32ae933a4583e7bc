//! Starting, listing and ending simulated instances.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use hostler_sdk::{Error, ErrorKind, Filter, Launch, Page, Result, Started, state};
use serde::{Deserialize, Serialize};

use crate::Dummy;
use crate::reservation::{self, LIVE, RELEASED, Reservation, TERMINATED};
use crate::settings::Options;

const PAGE_INSTANCES: usize = 1000;
const SCAN_RESERVATIONS: u32 = 100;
/// As on EC2, lists show what is gone for about an hour.
pub const GONE_SHOWN: Duration = Duration::from_secs(3600);

#[derive(Default, Serialize, Deserialize)]
struct Account {
    reservations: u32,
    started: u32,
    live: u64,
}

fn nonce_key(nonce: &str) -> String {
    format!("nonce/{nonce}")
}

impl Dummy {
    pub(crate) fn start(&self, launch: &Launch, options: &Options) -> Result<Started> {
        let reservation = state::transact(|change| {
            let mut account: Account = change.get("account")?.unwrap_or_default();
            if let Some(number) = change.get(&nonce_key(&launch.nonce))?
                && let Some(earlier) = change.get(&reservation::key(number))?
            {
                return Ok(earlier);
            }
            let count = self.admit(launch, account.live)?;
            let reservation = Reservation {
                number: account.reservations,
                nonce: launch.nonce.clone(),
                zone: launch.zone.clone(),
                instance_type: launch.instance_type.clone(),
                born: SystemTime::now(),
                changed: SystemTime::now(),
                public: launch.public_address == Some(true),
                first_serial: account.started,
                members: char::from(LIVE).to_string().repeat(count as usize),
                groups: launch.groups.clone(),
                regrouped: BTreeMap::new(),
                options: options.clone(),
                recoloured: BTreeMap::new(),
            };
            account.reservations += 1;
            account.started += count;
            account.live += u64::from(count);
            change.put("account", &account)?;
            change.put(&nonce_key(&launch.nonce), &reservation.number)?;
            change.put(&reservation::key(reservation.number), &reservation)?;
            Ok(reservation)
        })?;
        if self.settings.log_user_data {
            String::from_utf8_lossy(&launch.user_data)
                .lines()
                .for_each(|line| println!("user data|{line}"));
        }
        let instances = reservation.instances(0..reservation.members.len(), Duration::MAX);
        Ok(Started { instances, complete: true })
    }

    /// How many of the launch's instances fit.
    fn admit(&self, launch: &Launch, live: u64) -> Result<u32> {
        self.settings.check_zone(&launch.zone)?;
        if self.settings.dry_zones.contains(&launch.zone) {
            let message = format!("no capacity in {}", launch.zone);
            return Err(Error::new(ErrorKind::NoCapacity, message));
        }
        match self.settings.quota {
            Some(quota) if live >= quota => {
                let message = format!("the quota of {quota} instances is used up");
                Err(Error::new(ErrorKind::Quota, message))
            }
            Some(quota) => Ok(launch.count.min((quota - live).try_into().unwrap_or(u32::MAX))),
            None => Ok(launch.count),
        }
    }

    pub(crate) fn list(&self, filter: &Filter, page: Option<&str>) -> Result<Page> {
        let mut listed = Page { instances: Vec::new(), next: None };
        let mut show = |reservation: Reservation, places: Option<Vec<usize>>| {
            if reservation.age() >= self.settings.list_lag {
                let places = places.unwrap_or_else(|| (0..reservation.members.len()).collect());
                listed.instances.extend(reservation.instances(places, self.settings.boot_delay));
            }
            listed.instances.len()
        };
        match filter {
            Filter::Ids(ids) => {
                for (number, places) in reservation::locate_all(ids) {
                    if let Some(reservation) = state::get(&reservation::key(number))? {
                        show(reservation, Some(places));
                    }
                }
            }
            Filter::Nonce(nonce) => {
                if let Some(number) = state::get(&nonce_key(nonce))?
                    && let Some(reservation) = state::get(&reservation::key(number))?
                {
                    show(reservation, None);
                }
            }
            Filter::All => {
                let scanned = state::scan(reservation::PREFIX, page, SCAN_RESERVATIONS)?;
                let mut next = None;
                for (scanned, (key, reservation)) in (1..).zip(scanned) {
                    let live = Some(live_places(&reservation).collect());
                    if show(reservation, live) >= PAGE_INSTANCES || scanned == SCAN_RESERVATIONS {
                        next = Some(key);
                        break;
                    }
                }
                listed.next = next;
            }
        }
        Ok(listed)
    }
}

pub fn live_places(reservation: &Reservation) -> impl Iterator<Item = usize> {
    reservation.members.bytes().enumerate().filter(|(_, member)| *member == LIVE).map(|(at, _)| at)
}

pub fn terminate(ids: &[String]) -> Result<()> {
    end(ids, TERMINATED)
}

pub fn release(ids: &[String]) -> Result<()> {
    end(ids, RELEASED)
}

fn end(ids: &[String], fate: u8) -> Result<()> {
    let located = reservation::locate_all(ids);
    state::transact(|change| {
        let mut account: Account = change.get("account")?.unwrap_or_default();
        for (number, places) in &located {
            let key = reservation::key(*number);
            let Some(mut reservation) = change.get::<Reservation>(&key)? else { continue };
            let mut members = std::mem::take(&mut reservation.members).into_bytes();
            for place in places {
                if let Some(member) = members.get_mut(*place).filter(|member| **member == LIVE) {
                    *member = fate;
                    // A released instance runs on, and still counts against the quota.
                    account.live -= u64::from(fate == TERMINATED);
                }
            }
            reservation.members = String::from_utf8_lossy(&members).into_owned();
            reservation.changed = SystemTime::now();
            change.put(&key, &reservation)?;
        }
        change.put("account", &account)
    })
}

/// Calls `visit` with every reservation, until it returns true.
pub fn any_reservation(mut visit: impl FnMut(&Reservation) -> Result<bool>) -> Result<bool> {
    let mut after = None;
    loop {
        let scanned =
            state::scan::<Reservation>(reservation::PREFIX, after.as_deref(), SCAN_RESERVATIONS)?;
        let Some((last, _)) = scanned.last() else { return Ok(false) };
        after = Some(last.clone());
        for (_, reservation) in &scanned {
            if visit(reservation)? {
                return Ok(true);
            }
        }
    }
}

pub fn forget_terminated() -> Result<()> {
    let forget = |reservation: &Reservation| {
        let old = reservation.changed.elapsed().is_ok_and(|age| age > GONE_SHOWN);
        if old && live_places(reservation).next().is_none() {
            state::transact(|change| {
                change.delete(&reservation::key(reservation.number));
                change.delete(&nonce_key(&reservation.nonce));
                Ok(())
            })?;
        }
        Ok(false)
    };
    any_reservation(forget).map(drop)
}
