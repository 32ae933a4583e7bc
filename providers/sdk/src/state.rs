//! Durable JSON values, private to one environment. Calls run side by side, so a change that
//! depends on what was read goes through [`transact`].

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bindings::core::hostler::provider::state as host;
use crate::{Error, ErrorKind, Result};

const MAX_CONFLICTS: usize = 200;

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| Error::uncertain(format!("state: {error}")))
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::invalid(format!("state: {error}")))
}

pub fn get<T: DeserializeOwned>(key: &str) -> Result<Option<T>> {
    host::get(key)?.as_deref().map(decode).transpose()
}

pub fn put(key: &str, value: &impl Serialize) -> Result<()> {
    host::write(&[(key.into(), Some(encode(value)?))], &[]).map(drop)
}

pub fn delete(key: &str) -> Result<()> {
    host::write(&[(key.into(), None)], &[]).map(drop)
}

/// Up to `limit` values whose keys start with `prefix` and sort after `after`.
pub fn scan<T: DeserializeOwned>(
    prefix: &str,
    after: Option<&str>,
    limit: u32,
) -> Result<Vec<(String, T)>> {
    let entries = host::scan(prefix, after, limit)?;
    entries.into_iter().map(|(key, bytes)| Ok((key, decode(&bytes)?))).collect()
}

/// The value under `key`, looked up and stored if there is none.
pub fn cached<T: Serialize + DeserializeOwned>(
    key: &str,
    look_up: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if let Some(value) = get(key)? {
        return Ok(value);
    }
    let value = look_up()?;
    put(key, &value)?;
    Ok(value)
}

/// Reads, and writes that take effect only if what was read still holds. A read does not see
/// the transaction's own writes.
#[derive(Default)]
pub struct Transaction {
    read: Vec<host::Entry>,
    written: Vec<host::Entry>,
}

impl Transaction {
    pub fn get<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let bytes = host::get(key)?;
        let value = bytes.as_deref().map(decode).transpose();
        self.read.push((key.into(), bytes));
        value
    }

    pub fn put(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        self.written.push((key.into(), Some(encode(value)?)));
        Ok(())
    }

    pub fn delete(&mut self, key: &str) {
        self.written.push((key.into(), None));
    }
}

/// Runs `change` until its writes go through with no other call in between.
pub fn transact<T>(mut change: impl FnMut(&mut Transaction) -> Result<T>) -> Result<T> {
    for _ in 0..MAX_CONFLICTS {
        let mut transaction = Transaction::default();
        let outcome = change(&mut transaction)?;
        if transaction.written.is_empty() || host::write(&transaction.written, &transaction.read)? {
            return Ok(outcome);
        }
    }
    Err(Error::new(ErrorKind::NotReady, "other calls keep changing the same state"))
}
