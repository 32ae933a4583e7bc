//! What people give on the command line: pairs, and the files of user data and SSH keys.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hostler_model::manifest::Object;
use hostler_model::user_data::{self, UserData};
use serde::Deserialize;

use crate::home::read_limited;

/// Far above what any cloud takes. The server knows the cloud's own limit.
const MAX_FILE_BYTES: u64 = 1 << 20;

fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = read_limited(path, MAX_FILE_BYTES)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} is larger than 1 MiB", path.display());
    Ok(bytes)
}

pub fn user_data(path: &Path) -> Result<UserData> {
    read(path).map(UserData)
}

/// A key, or a file of them. Checked here, so that a private key given in error never leaves this
/// machine.
pub fn ssh_keys(given: &str, folder: &Path) -> Result<Vec<String>> {
    let in_home = given.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest)));
    let path = in_home.unwrap_or_else(|| folder.join(given));
    if !path.exists() && given.trim().contains(char::is_whitespace) {
        return Ok(user_data::ssh_keys(given)?);
    }
    let text = String::from_utf8(read(&path)?).with_context(|| format!("{given} is not UTF-8"))?;
    user_data::ssh_keys(&text).context(given.to_owned())
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}

pub fn unique(what: &str, pairs: Vec<(String, String)>) -> Result<BTreeMap<String, String>> {
    let mut map = BTreeMap::new();
    for (key, value) in pairs {
        if map.insert(key.clone(), value).is_some() {
            bail!("the {what} `{key}` is given twice");
        }
    }
    Ok(map)
}

fn option_value(text: String) -> serde_json::Value {
    let typed = toml::de::ValueDeserializer::parse(&text).and_then(serde_json::Value::deserialize);
    typed.unwrap_or_else(|_| text.clone().into())
}

/// A provider's own options. A value that reads as TOML has that type, and any other is text.
pub fn options(pairs: Vec<(String, String)>) -> Result<Object> {
    Ok(unique("option", pairs)?.into_iter().map(|(key, text)| (key, option_value(text))).collect())
}
