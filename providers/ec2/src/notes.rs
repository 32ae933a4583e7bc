//! What was done so recently that EC2's lists may not show it yet.

use std::time::{Duration, SystemTime};

use hostler_sdk::{Result, state};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

/// How long AWS advises to wait for a change to show.
const LIFETIME: Duration = Duration::from_secs(300);
const SCAN: u32 = 1000;

#[derive(Serialize, Deserialize)]
pub struct Note<T> {
    made: SystemTime,
    content: T,
}

impl<T> Note<T> {
    pub fn new(content: T) -> Self {
        Self { made: SystemTime::now(), content }
    }

    /// None once it is too old to matter.
    pub fn read(self) -> Option<T> {
        (self.made.elapsed().unwrap_or_default() < LIFETIME).then_some(self.content)
    }
}

pub fn put(key: &str, content: impl Serialize) -> Result<()> {
    state::put(key, &Note::new(content))
}

pub fn get<T: DeserializeOwned>(key: &str) -> Result<Option<T>> {
    Ok(state::get(key)?.and_then(Note::read))
}

/// Drops the notes under `prefix` that are old, or for the rest of whose key `done` holds.
pub fn forget(prefix: &str, done: impl Fn(&str) -> bool) -> Result<()> {
    let mut after = None;
    loop {
        let scanned = state::scan::<Note<IgnoredAny>>(prefix, after.as_deref(), SCAN)?;
        after = scanned.get(SCAN as usize - 1).map(|(key, _)| key.clone());
        let spent = |(key, note): (String, Note<_>)| {
            (note.read().is_none() || done(&key[prefix.len()..])).then_some(key)
        };
        let spent: Vec<_> = scanned.into_iter().filter_map(spent).collect();
        state::transact(|change| {
            spent.iter().for_each(|key| change.delete(key));
            Ok(())
        })?;
        if after.is_none() {
            return Ok(());
        }
    }
}
