//! Changing an instance. The server replaces its whole definition, so two changes at once would
//! undo each other. `If-Match` is not enough: LXD 5.0 checks it before it takes the instance's
//! lock. So our own calls also take turns, through the environment's state.

use std::thread::sleep;
use std::time::Duration;

use hostler_sdk::{Error, ErrorKind, Result, state};
use jiff::Timestamp;

use crate::instances::{self, Record};
use crate::{Lxd, mark};

/// A turn that is older belongs to a call that was cut off, unless the server is still at work.
const TURN_MS: u64 = 10_000;
const PAUSE: Duration = Duration::from_millis(50);
const MOST_PAUSES: u32 = 1200;

/// None if there is no such instance. Nothing is sent if `edit` leaves it as it was.
pub fn instance(
    lxd: &Lxd,
    name: &str,
    edit: impl FnOnce(&mut Record) -> Result<()>,
) -> Result<Option<()>> {
    // Instances share 256 keys, so that calls that were cut off cannot fill the state.
    let key = format!("turn/{:.2}", mark::digest(name));
    let taken = take_turn(lxd, &key, name)?;
    let outcome = apply(lxd, name, edit);
    // While the server may still be making the change, the turn is left to run out.
    if !outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Uncertain) {
        state::transact(|turns| {
            if turns.get(&key)? == Some(taken) {
                turns.delete(&key);
            }
            Ok(())
        })?;
    }
    outcome
}

/// Gives the time that the turn was taken, which is also what the key holds.
fn take_turn(lxd: &Lxd, key: &str, name: &str) -> Result<i64> {
    for _ in 0..MOST_PAUSES {
        let taken = state::transact(|turns| {
            let (since, now) = (turns.get::<i64>(key)?, Timestamp::now().as_millisecond());
            match since {
                Some(since) if since.abs_diff(now) < TURN_MS => Ok(None),
                Some(_) if lxd.is_working_on(name)? => Err(busy(name)),
                _ => turns.put(key, &now).map(|()| Some(now)),
            }
        })?;
        match taken {
            Some(now) => return Ok(now),
            None => sleep(PAUSE),
        }
    }
    Err(busy(name))
}

fn busy(name: &str) -> Error {
    Error::new(ErrorKind::NotReady, format!("{name} is busy with another change"))
}

fn apply(
    lxd: &Lxd,
    name: &str,
    edit: impl FnOnce(&mut Record) -> Result<()>,
) -> Result<Option<()>> {
    let Some(mut found) = instances::find(lxd, name)? else { return Ok(None) };
    let before = found.content.definition.clone();
    edit(&mut found.content)?;
    if found.content.definition == before {
        return Ok(Some(()));
    }
    // A start writes to the definition too.
    if found.content.is_being_born(lxd, found.at)? {
        return Err(Error::new(ErrorKind::NotReady, format!("{name} has not started yet")));
    }
    lxd.at(&["instances", name])?.put(&found.content.definition, found.etag.as_deref()).map(Some)
}
