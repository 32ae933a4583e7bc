//! The instances of one launch, stored as one value so that a large fleet stays small.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::{Duration, SystemTime};

use hostler_sdk::{Address, Error, ErrorKind, Instance, InstanceState, Result, Scope, state};
use serde::{Deserialize, Serialize};

use crate::settings::Options;

pub const PREFIX: &str = "reservation/";
pub const LIVE: u8 = b'L';
pub const TERMINATED: u8 = b'T';
pub const RELEASED: u8 = b'R';

#[derive(Serialize, Deserialize)]
pub struct Reservation {
    pub number: u32,
    pub nonce: String,
    pub zone: String,
    pub instance_type: String,
    pub born: SystemTime,
    pub changed: SystemTime,
    pub public: bool,
    /// The first member's place among all instances ever started, which gives its address.
    pub first_serial: u32,
    /// One letter for each member.
    pub members: String,
    pub groups: Vec<String>,
    /// The groups of members that no longer have those of the launch.
    pub regrouped: BTreeMap<usize, Vec<String>>,
    pub options: Options,
    /// The colours that members were given after the launch.
    pub recoloured: BTreeMap<usize, Option<String>>,
}

pub fn key(number: u32) -> String {
    format!("{PREFIX}{number:08x}")
}

/// The reservation and the place in it that an instance id names.
pub fn locate(id: &str) -> Option<(u32, usize)> {
    let (number, place) = id.strip_prefix("dummy-")?.split_once('-')?;
    Some((number.parse().ok()?, place.parse().ok()?))
}

/// Places by reservation, for the ids that this cloud could have made.
pub fn locate_all(ids: &[String]) -> BTreeMap<u32, Vec<usize>> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for (number, place) in ids.iter().filter_map(|id| locate(id)) {
        places.entry(number).or_default().push(place);
    }
    places
}

/// Changes the reservation of a live instance. `edit` is given the instance's place.
pub fn change(id: &str, edit: impl Fn(&mut Reservation, usize) -> Result<()>) -> Result<()> {
    let unknown = || Error::new(ErrorKind::NotReady, format!("no instance {id}"));
    let (number, place) = locate(id).ok_or_else(unknown)?;
    state::transact(|change| {
        let found = change.get::<Reservation>(&key(number))?;
        let live = found.filter(|reservation| reservation.member(place) == Some(LIVE));
        let mut reservation = live.ok_or_else(unknown)?;
        edit(&mut reservation, place)?;
        change.put(&key(number), &reservation)
    })
}

impl Reservation {
    pub fn age(&self) -> Duration {
        self.born.elapsed().unwrap_or_default()
    }

    pub fn member(&self, place: usize) -> Option<u8> {
        self.members.as_bytes().get(place).copied()
    }

    pub fn groups_of(&self, place: usize) -> &[String] {
        self.regrouped.get(&place).unwrap_or(&self.groups)
    }

    /// The members at these places that carry the mark.
    pub fn instances(
        &self,
        places: impl IntoIterator<Item = usize>,
        boot_delay: Duration,
    ) -> Vec<Instance> {
        let booted = self.age() >= boot_delay;
        let describe = |place| match self.member(place)? {
            LIVE if booted => Some(self.instance(place, InstanceState::Running)),
            LIVE => Some(self.instance(place, InstanceState::Starting)),
            TERMINATED => Some(self.instance(place, InstanceState::Terminated)),
            _ => None,
        };
        places.into_iter().filter_map(describe).collect()
    }

    fn addresses(&self, place: usize) -> Vec<Address> {
        if let Some(ip) = self.options.address {
            return vec![Address { ip: ip.to_string(), scope: Scope::Private }];
        }
        let serial = self.first_serial + place as u32 + 1;
        let mut addresses = Vec::new();
        // Both ranges are for documentation and benchmarks: nothing answers there.
        if self.public {
            let ip = format!("2001:db8::{:x}:{:x}", serial >> 16, serial & 0xffff);
            addresses.push(Address { ip, scope: Scope::Public });
        }
        let ip = Ipv4Addr::from(Ipv4Addr::new(198, 18, 0, 0).to_bits() + serial % (1 << 17));
        addresses.push(Address { ip: ip.to_string(), scope: Scope::Private });
        addresses
    }

    fn instance(&self, place: usize, state: InstanceState) -> Instance {
        let id = format!("dummy-{}-{place}", self.number);
        let running = state == InstanceState::Running;
        // A name that leads nowhere would hide an address that does.
        let named = running && self.options.address.is_none();
        Instance {
            cloud_init_id: None,
            dns_name: named.then(|| format!("{id}.dummy.invalid")),
            id,
            nonce: self.nonce.clone(),
            zone: self.zone.clone(),
            instance_type: self.instance_type.clone(),
            state,
            fault: None,
            addresses: if running { self.addresses(place) } else { Vec::new() },
            groups: self.groups_of(place).to_vec(),
        }
    }
}
