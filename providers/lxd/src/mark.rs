//! What shows that an instance or a volume is ours, and the names that make creation repeatable.

use std::collections::BTreeMap;

use hostler_sdk::{Error, ErrorKind, Result};

use crate::Lxd;

pub type Config = BTreeMap<String, String>;

pub const PREFIX: &str = "user.hostler.";
const ENVIRONMENT: &str = "user.hostler.environment";
const NONCE: &str = "user.hostler.nonce";
/// `lxc copy` copies the configuration. Without this, someone's copy would pass for a twin of the
/// launch, and be deleted.
const NAME: &str = "user.hostler.name";

impl Lxd {
    pub(crate) fn mark(&self, name: &str, nonce: &str) -> Config {
        let pairs = [(ENVIRONMENT, &*self.environment.id), (NONCE, nonce), (NAME, name)];
        pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// None for what lacks the mark.
    pub(crate) fn nonce<'a>(&self, name: &str, config: &'a Config) -> Option<&'a str> {
        let marked = *config.get(ENVIRONMENT)? == self.environment.id && config.get(NAME)? == name;
        config.get(NONCE).map(String::as_str).filter(|_| marked)
    }

    pub(crate) fn insist_on_mark(&self, name: &str, config: &Config) -> Result<()> {
        let foreign = || Error::invalid(format!("{name} is not this environment's to change"));
        self.nonce(name, config).map(drop).ok_or_else(foreign)
    }

    /// The server refuses a second of one name, so a repeated request makes nothing new.
    pub(crate) fn name_for(&self, label: &str, nonce: &str) -> String {
        format!("{}-{}", host_name(label), digest(&format!("{}/{nonce}", self.environment.id)))
    }
}

/// What came of a request to create: whatever its answer, an earlier call may have made the thing.
/// This stands in for the SDK's `create`, because the server accepts requests that then fail
/// cleanly, and those must not become `uncertain`.
pub fn outcome<T>(
    name: &str,
    answer: Result<()>,
    find_ours: impl FnOnce() -> Result<Option<T>>,
) -> Result<T> {
    match (find_ours(), answer) {
        (Ok(Some(found)), _) => Ok(found),
        (Ok(None), Err(refusal)) => Err(refusal),
        (Ok(None), Ok(())) => Err(Error::uncertain(format!("{name} was created, and is gone"))),
        (Err(_), Err(refusal))
            if matches!(refusal.kind, ErrorKind::NotReady | ErrorKind::Unauthorized) =>
        {
            Err(refusal)
        }
        (Err(error), _) => Err(Error::uncertain(error.message)),
    }
}

/// 48 bits of FNV-1a, which unlike the standard hasher stays the same from build to build.
pub fn digest(text: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = text.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    format!("{:012x}", (hash ^ (hash >> 48)) & 0xffff_ffff_ffff)
}

/// An instance's name is its host name: letters, digits and `-`, with a letter first.
fn host_name(label: &str) -> String {
    let letters = label.trim_start_matches(|letter: char| !letter.is_ascii_alphabetic()).chars();
    let fit = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '-' };
    let name: String = letters.map(fit).take(40).collect();
    if name.is_empty() { "hostler".into() } else { name.to_lowercase() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_label_gives_a_host_name() {
        for (label, name) in [("Web_1", "web-1"), ("3/lxd/0", "lxd-0"), ("42", "hostler")] {
            assert_eq!(host_name(label), name);
        }
        assert_eq!(host_name(&"long".repeat(30)).len(), 40);
    }
}
