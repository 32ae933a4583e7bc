//! AttachVolume, for which the caller has to name a device that is free.

use hostler_sdk::{Error, ErrorKind, Result, state};

use crate::notes::{self, Note};
use crate::{Ec2, errors, instances};

/// Notes of the volume that a device of an instance was last asked for. They keep attaches that
/// run side by side, or ahead of EC2's lists, from choosing the same name.
const CLAIMS: &str = "device/";

/// Those that AWS recommends, then some that no instance store uses.
fn names() -> impl Iterator<Item = String> {
    let long = ('b'..='d').flat_map(|a| ('a'..='x').map(move |b| format!("/dev/xvd{a}{b}")));
    ('f'..='p').map(|letter| format!("/dev/sd{letter}")).chain(long)
}

/// To EC2, `/dev/sdf`, `xvdf` and `/dev/sdf1` are one place.
fn place(name: &str) -> &str {
    let name = name.trim_start_matches("/dev/").trim_end_matches(|c: char| c.is_ascii_digit());
    name.strip_prefix("sd").or(name.strip_prefix("xvd")).unwrap_or(name)
}

fn claim(instance: &str, name: &str, volume: &str) -> Result<bool> {
    let key = format!("{CLAIMS}{instance}/{}", place(name));
    state::transact(|change| {
        let holder = change.get::<Note<String>>(&key)?.and_then(Note::read);
        if holder.is_some_and(|holder| holder != volume) {
            return Ok(false);
        }
        change.put(&key, &Note::new(volume)).map(|()| true)
    })
}

pub fn attach(ec2: &Ec2, volume: &str, instance: &str) -> Result<()> {
    let not_ready = |message: String| Error::new(ErrorKind::NotReady, message);
    let described = instances::describe_ids(ec2, &[instance.into()])?.pop();
    let described = described.ok_or_else(|| not_ready(format!("EC2 does not list {instance}")))?;
    let used = described.devices();
    if used.iter().any(|used| used.ebs.volume_id == volume && used.ebs.status == "attached") {
        return Ok(());
    }
    let is_free = |name: &String| used.iter().all(|used| place(&used.device_name) != place(name));
    for name in names().filter(is_free) {
        if !claim(instance, &name, volume)? {
            continue;
        }
        let query = ec2.query("AttachVolume").set("VolumeId", volume).set("InstanceId", instance);
        match query.set("Device", name).perform() {
            Err(error) if is_taken(&error) => {}
            outcome => return outcome,
        }
    }
    Err(not_ready(format!("{instance} has no free device name")))
}

/// By someone else a moment ago, or by an instance store, which no list shows.
fn is_taken(error: &Error) -> bool {
    match errors::code(error) {
        "InvalidParameterValue" => error.message.contains("already in use"),
        code => code == "InvalidDevice.InUse",
    }
}

pub fn forget_old_claims() -> Result<()> {
    notes::forget(CLAIMS, |_| false)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_name_is_a_place_of_its_own_and_aliases_are_one() {
        assert_eq!(["/dev/sdf", "xvdf", "/dev/sdf1"].map(place), ["f"; 3]);
        let places: BTreeSet<_> = names().map(|name| place(&name).to_owned()).collect();
        assert_eq!(places.len(), names().count());
    }
}
