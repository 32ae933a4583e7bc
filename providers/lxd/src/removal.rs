//! Deleting instances, and letting them go. One that lacks the mark is no longer there for us.

use hostler_sdk::{Error, ErrorKind, Result};
use serde_json::json;

use crate::{Lxd, change, instances, mark};

/// Attached volumes stay.
pub fn delete(lxd: &Lxd, name: &str) -> Result<()> {
    let Some(found) = instances::find(lxd, name)? else { return Ok(()) };
    let record = found.content;
    if lxd.nonce(name, &record.definition.config).is_none() {
        return Ok(());
    }
    if record.awaits_first_start() && lxd.is_working_on(name)? {
        return Err(Error::new(ErrorKind::NotReady, format!("{name} is still being created")));
    }
    let stopped = match record.is_stopped() {
        true => Ok(()),
        false => {
            let stop = json!({"action": "stop", "force": true});
            lxd.at(&["instances", name, "state"])?.put(&stop, None)
        }
    };
    // A stop also fails where the instance has just stopped by itself.
    lxd.at(&["instances", name])?.delete().map_err(|error| stopped.err().unwrap_or(error))
}

pub fn release(lxd: &Lxd, name: &str) -> Result<()> {
    let released = change::instance(lxd, name, |record| {
        let config = &mut record.definition.config;
        if lxd.nonce(name, config).is_some() {
            config.retain(|key, _| !key.starts_with(mark::PREFIX));
        }
        Ok(())
    });
    released.map(drop)
}
