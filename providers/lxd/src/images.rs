//! An image's id is a fingerprint on the server, or `<image server>#<alias>`.

use hostler_sdk::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Lxd, catalog};

/// As `lxc image list` shows them. A shorter word of hex digits is more likely a mistyped alias.
const SHORTEST_FINGERPRINT: usize = 12;

#[derive(Deserialize)]
struct Alias {
    target: String,
}

#[derive(Deserialize)]
struct Image {
    fingerprint: String,
    architecture: String,
}

/// The server's own images come first, so that an alias can stand in for a publisher's image.
pub fn find(lxd: &Lxd, image: &str, arch: &str) -> Result<String> {
    let alias = lxd.at(&["images", "aliases", image])?.find::<Alias>()?;
    let is_fingerprint =
        image.len() >= SHORTEST_FINGERPRINT && image.bytes().all(|byte| byte.is_ascii_hexdigit());
    let fingerprint = alias.map(|alias| alias.content.target);
    if let Some(fingerprint) = fingerprint.or(is_fingerprint.then(|| image.to_lowercase()))
        && let Some(found) = lxd.at(&["images", &fingerprint])?.find::<Image>()?
    {
        return match catalog::arch(&found.content.architecture) {
            own if own == arch => Ok(found.content.fingerprint),
            own => Err(Error::invalid(format!("the image `{image}` is for {own}, not {arch}"))),
        };
    }
    published(image, &catalog::server(lxd, None)?.server).ok_or_else(|| {
        Error::invalid(format!(
            "no image `{image}`; give an alias or fingerprint from `lxc image list`, \
             or a release such as ubuntu@24.04 or debian@12"
        ))
    })
}

/// Each project's image server is for its own software alone. Only `cloud` variants have cloud-init.
fn published(image: &str, software: &str) -> Option<String> {
    let (system, release) = image.split_once('@')?;
    if release.is_empty() || !release.bytes().all(|one| one.is_ascii_alphanumeric() || one == b'.')
    {
        return None;
    }
    let server = match (system, software) {
        ("ubuntu" | "debian", "incus") => "https://images.linuxcontainers.org",
        ("ubuntu", _) => {
            return Some(format!("https://cloud-images.ubuntu.com/releases#{release}"));
        }
        ("debian", _) => "https://images.lxd.canonical.com",
        _ => return None,
    };
    Some(format!("{server}#{system}/{release}/cloud"))
}

/// The server fetches a published image itself, for its architecture and the instance's type.
pub fn source(id: &str) -> Value {
    match id.split_once('#') {
        Some((server, alias)) => json!({
            "type": "image",
            "mode": "pull",
            "protocol": "simplestreams",
            "server": server,
            "alias": alias,
        }),
        None => json!({"type": "image", "fingerprint": id}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_comes_from_the_publisher_for_that_software() {
        for (image, software, server, alias) in [
            ("ubuntu@24.04", "lxd", "https://cloud-images.ubuntu.com/releases", "24.04"),
            ("debian@12", "lxd", "https://images.lxd.canonical.com", "debian/12/cloud"),
            ("ubuntu@24.04", "incus", "https://images.linuxcontainers.org", "ubuntu/24.04/cloud"),
        ] {
            let source = source(&published(image, software).unwrap());
            assert_eq!((&source["server"], &source["alias"]), (&json!(server), &json!(alias)));
        }
        for image in ["ubuntu", "ubuntu@", "ubuntu@a#b", "plan9@4"] {
            assert_eq!(published(image, "lxd"), None, "{image}");
        }
    }
}
