//! Where a credential may be sent.

use url::{Host, Url};

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}

/// Checks a URL that a credential is to be sent to.
pub fn check_endpoint(name: &str, url: &Url, allow_plain_http: bool) -> Result<(), String> {
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(format!("the endpoint `{name}` must have no user, password or query"));
    }
    match url.scheme() {
        "https" => Ok(()),
        "http" if allow_plain_http || is_loopback(url) => Ok(()),
        "http" => Err(format!(
            "{url} would carry the credential unencrypted; use https, or set `allow-plain-http = true`"
        )),
        _ => Err(format!("the endpoint `{name}` must start with https://")),
    }
}
