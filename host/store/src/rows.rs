//! Between rows and records.

use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

pub fn encode(record: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(record)?)
}

pub fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    Ok(serde_json::from_str(json)?)
}

pub fn word<T: FromStr>(word: &str) -> Result<T> {
    word.parse().map_err(|_| Error::Damaged(format!("unknown word `{word}`")))
}
