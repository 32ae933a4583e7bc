//! User data and SSH keys, from the files that people name.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use hostler_model::user_data::{self, UserData};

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
