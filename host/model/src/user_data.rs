//! User data, and the adding of Hostler's own cloud-init part to it.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::text::digest;
use crate::{Invalid, invalid, serde_as_text};

/// Makes our lists add to the user's, where cloud-init would otherwise replace them.
const MERGE_TYPE: &str = "list(append)+dict(no_replace,recurse_list)+str()";
const KEY_TYPES: [&str; 4] = ["ssh-", "ecdsa-sha2-", "sk-ssh-", "sk-ecdsa-sha2-"];

/// Bytes for an instance's first boot. As text they are base64.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct UserData(pub Vec<u8>);

serde_as_text!(UserData);

impl fmt::Debug for UserData {
    /// User data often holds secrets.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "UserData({} bytes)", self.0.len())
    }
}

impl fmt::Display for UserData {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl FromStr for UserData {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        BASE64_STANDARD.decode(text).map(Self).map_err(|_| invalid!("user data must be base64"))
    }
}

impl UserData {
    /// Drops a byte-order mark and a script's CRLF line ends, with either of which cloud-init
    /// would silently do nothing. Other bytes are kept as they are.
    pub fn cleaned(self) -> Result<Self, Invalid> {
        if self.0.starts_with(b"\xff\xfe") || self.0.starts_with(b"\xfe\xff") {
            return Err(invalid!(
                "the user data is UTF-16, which cloud-init ignores; save it as UTF-8"
            ));
        }
        let Ok(text) = str::from_utf8(&self.0) else { return Ok(self) };
        let text = text.trim_start_matches('\u{feff}');
        let unix = text.starts_with("#!") || text.starts_with("#cloud-");
        Ok(Self(if unix { text.replace("\r\n", "\n").into() } else { text.into() }))
    }

    /// The same data, which also authorizes these SSH keys for the image's default user, and runs
    /// the scripts, in order, after the user's own.
    pub fn with(&self, keys: &[String], scripts: &[String]) -> Result<Self, Invalid> {
        if keys.is_empty() && scripts.is_empty() {
            return Ok(self.clone());
        }
        let mut parts = Vec::from_iter((!self.0.is_empty()).then(|| self.as_part()).transpose()?);
        if !keys.is_empty() {
            // JSON is YAML, and keeps a key's comment from being read as anything else.
            let config =
                format!("#cloud-config\nssh_authorized_keys: {}\n", serde_json::json!(keys));
            parts.push(part(
                &format!("Content-Type: text/cloud-config\nMerge-Type: {MERGE_TYPE}"),
                config.as_bytes(),
            ));
        }
        // Scripts run in the order of their names.
        for (place, script) in scripts.iter().enumerate() {
            let name = format!("Content-Disposition: attachment; filename=\"zz-hostler-{place}\"");
            parts.push(part(
                &format!("Content-Type: text/x-shellscript\n{name}"),
                script.as_bytes(),
            ));
        }
        // A text cannot hold its own digest, so this boundary is in no part.
        let boundary = digest(parts.concat());
        let parts: String = parts.iter().map(|part| format!("--{boundary}\n{part}\n")).collect();
        let head =
            format!("Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0");
        Ok(Self(format!("{head}\n\n{parts}--{boundary}--\n").into()))
    }

    fn as_part(&self) -> Result<String, Invalid> {
        if self.0.starts_with(b"\x1f\x8b") {
            return Ok(part("Content-Type: application/gzip", &self.0));
        }
        let text = String::from_utf8_lossy(&self.0);
        if text.trim_start().starts_with('#') {
            // cloud-init tells a plain part's type by its first line.
            return Ok(part("Content-Type: text/plain; charset=utf-8", &self.0));
        }
        let headers = text.lines().take_while(|line| !line.is_empty());
        if headers.map(str::to_lowercase).any(|line| line.starts_with("mime-version:")) {
            return Ok(text.into_owned());
        }
        Err(invalid!(
            "SSH keys and the check-in travel in cloud-init's user data, and this user data is not for cloud-init: \
             it should start with `#cloud-config` or `#!`"
        ))
    }
}

fn part(headers: &str, body: &[u8]) -> String {
    match str::from_utf8(body) {
        Ok(text) if text.is_ascii() => format!("{headers}\n\n{text}"),
        _ => {
            let lines: Vec<_> = body.chunks(57).map(|line| BASE64_STANDARD.encode(line)).collect();
            format!("{headers}\nContent-Transfer-Encoding: base64\n\n{}\n", lines.join("\n"))
        }
    }
}

/// The public keys in the text of a `.pub` or `authorized_keys` file.
pub fn ssh_keys(text: &str) -> Result<Vec<String>, Invalid> {
    if text.contains("PRIVATE KEY") {
        return Err(invalid!("that is a private key; give the public one, which ends in .pub"));
    }
    let key = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let is_key = |pair: &[&str]| {
            KEY_TYPES.iter().any(|start| pair[0].starts_with(start))
                && BASE64_STANDARD.decode(pair[1]).is_ok()
        };
        if words.windows(2).any(is_key) { Ok(line.to_owned()) } else { Err(not_a_key()) }
    };
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let keys = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(key);
    Some(keys.collect::<Result<Vec<_>, _>>()?).filter(|keys| !keys.is_empty()).ok_or_else(not_a_key)
}

fn not_a_key() -> Invalid {
    invalid!("that is not an SSH public key, such as `ssh-ed25519 AAAA… name`")
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me@host";

    #[test]
    fn a_script_saved_on_windows_runs() {
        let saved = UserData("\u{feff}#!/bin/sh\r\necho hi\r\n".into());
        assert_eq!(saved.cleaned().unwrap().0, b"#!/bin/sh\necho hi\n");
    }

    #[test]
    fn data_is_untouched_without_keys_and_comes_first_with_them() {
        let script = UserData(b"#!/bin/sh\necho hi\n".into());
        assert_eq!(script.with(&[], &[]).unwrap(), script);
        let merged = String::from_utf8(script.with(&[KEY.into()], &[]).unwrap().0).unwrap();
        assert!(merged.find("echo hi").unwrap() < merged.find(KEY).unwrap());
    }

    #[test]
    fn keys_are_not_added_to_data_for_another_system() {
        assert!(UserData(br#"{"ignition": {}}"#.into()).with(&[KEY.into()], &[]).is_err());
    }

    #[test]
    fn a_key_file_is_read_as_saved_and_a_private_key_is_refused() {
        assert_eq!(ssh_keys(&format!("\u{feff}# mine\r\n{KEY}\r\n\r\n")).unwrap(), [KEY]);
        assert!(ssh_keys("-----BEGIN OPENSSH PRIVATE KEY-----").unwrap_err().0.contains("private"));
        assert!(ssh_keys("hello there").is_err());
    }
}
