//! The URLs that an environment's provider may call.

use std::collections::BTreeMap;

use hostler_model::config::check_endpoint;
use hostler_model::text::{plain, some_of};
use http::Uri;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::Error;

pub struct Grants {
    endpoints: BTreeMap<String, Url>,
    /// Refused even where an endpoint covers them.
    exceptions: Vec<Url>,
}

impl Grants {
    pub fn new(endpoints: BTreeMap<String, Url>, allow_plain_http: bool) -> Result<Self, String> {
        endpoints.iter().try_for_each(|(name, url)| check_endpoint(name, url, allow_plain_http))?;
        Ok(Self { endpoints, exceptions: Vec::new() })
    }

    pub fn except(self, urls: impl IntoIterator<Item = Url>) -> Self {
        Self { exceptions: urls.into_iter().collect(), ..self }
    }

    pub fn endpoints(&self) -> &BTreeMap<String, Url> {
        &self.endpoints
    }

    /// The normalised URL, if an endpoint covers it. Only that URL may then be called.
    pub fn check(&self, uri: &Uri) -> Result<Url, Error> {
        let url = Url::parse(&uri.to_string()).ok();
        let covered = |url: &Url| {
            self.endpoints.values().any(|endpoint| covers(endpoint, url))
                && !self.exceptions.iter().any(|exception| covers(exception, url))
        };
        url.filter(covered).ok_or_else(|| {
            let asked = uri.to_string();
            let asked = plain(asked.split('?').next().unwrap_or_default(), 200);
            let granted = some_of(self.endpoints.values(), 8);
            Error::Denied(format!("{asked} is outside the environment's `endpoints` [{granted}]"))
        })
    }
}

fn covers(endpoint: &Url, url: &Url) -> bool {
    let rest = url.path().strip_prefix(endpoint.path().trim_end_matches('/'));
    endpoint.origin() == url.origin()
        && url.username().is_empty()
        && url.password().is_none()
        && rest.is_some_and(|rest| (rest.is_empty() || rest.starts_with('/')) && !may_climb(rest))
}

/// Normalising has resolved the plain `..`. A server may also decode slashes, decode twice, or
/// drop what follows a `;`, and find one there.
fn may_climb(path: &str) -> bool {
    let mut decoded = path.to_owned();
    for _ in 0..3 {
        decoded = percent_decode_str(&decoded).decode_utf8_lossy().into_owned();
    }
    decoded.split(['/', '\\', ';', '\0']).any(|segment| segment.trim() == "..")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn grants(url: &str, allow_plain_http: bool) -> Result<Grants, String> {
        Grants::new([("api".into(), url.parse().unwrap())].into(), allow_plain_http)
    }

    fn check(url: &str) -> Option<Url> {
        grants("https://api.example/v1", false).unwrap().check(&url.parse().ok()?).ok()
    }

    #[test]
    fn the_endpoint_and_what_is_under_it_are_allowed() {
        for url in ["https://api.example/v1", "https://API.example:443/v1/a/../b?to=../c"] {
            assert!(check(url).is_some(), "{url}");
        }
    }

    #[test]
    fn all_else_is_denied() {
        for url in [
            "http://api.example/v1",
            "https://api.example:8443/v1",
            "https://api.example.other.example/v1",
            "https://me@api.example/v1",
            "https://api.example/v10",
            "https://api.example/v1/../admin",
            "https://api.example/v1/%2e%2E/admin",
            "https://api.example/v1/..%2fadmin",
            "https://api.example/v1/%252e%252e/admin",
            "https://api.example/v1/..;/admin",
        ] {
            assert_eq!(check(url), None, "{url}");
        }
    }

    #[test]
    fn plain_http_is_for_loopback_unless_allowed() {
        assert!(grants("http://127.0.0.1:1", false).is_ok());
        assert!(grants("http://api.example", false).is_err());
        assert!(grants("http://api.example", true).is_ok());
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn an_allowed_path_stays_inside_even_if_the_server_decodes_it(
            tail in r"(/|\.\.|\.|%2e|%2f|%5c|a|v1){0,8}"
        ) {
            if let Some(url) = check(&format!("https://api.example/v1{tail}")) {
                let decoded = percent_decode_str(url.path()).decode_utf8_lossy();
                let seen = Url::parse(&format!("https://api.example{decoded}")).unwrap();
                prop_assert!(seen.path() == "/v1" || seen.path().starts_with("/v1/"), "{seen}");
            }
        }
    }
}
