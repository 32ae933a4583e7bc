//! A secret from a variable or a file, sent in a header.

use std::path::Path;

use bytes::Bytes;
use hostler_model::config::SecretSource;
use http::{HeaderName, HeaderValue, Request};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;

use crate::Error;

pub struct SecretHeader {
    name: HeaderName,
    scheme: &'static str,
    source: SecretSource,
    secret: Mutex<Option<SecretString>>,
}

/// A header's value that logs leave out.
pub fn sensitive(value: &str) -> Result<HeaderValue, Error> {
    let unfit =
        |_| Error::NoCredential("the secret has characters that a header cannot carry".into());
    let mut value = HeaderValue::from_str(value).map_err(unfit)?;
    value.set_sensitive(true);
    Ok(value)
}

fn read(source: &SecretSource) -> Result<SecretString, String> {
    let (text, place) = match source {
        SecretSource::Variable(name) => {
            // What cannot be a variable's name is likely the secret itself.
            let is_name =
                name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
            let place =
                if is_name { format!("the variable {name}") } else { "the variable".into() };
            let unset = format!("{place} is not set where `hostler serve` runs");
            (std::env::var(name).map_err(|_| unset)?, place)
        }
        SecretSource::File(path) => {
            let text = std::fs::read_to_string(path);
            (
                text.map_err(|error| format!("{}: {error}", path.display()))?,
                path.display().to_string(),
            )
        }
    };
    let secret = text.trim_start_matches('\u{feff}').trim();
    if secret.is_empty() || sensitive(secret).is_err() {
        return Err(format!("{place} must hold one line, the secret"));
    }
    Ok(secret.into())
}

impl SecretHeader {
    pub fn new(
        name: HeaderName,
        scheme: &'static str,
        source: SecretSource,
        folder: &Path,
    ) -> Result<Self, String> {
        let source = match source {
            SecretSource::File(path) => SecretSource::File(folder.join(path)),
            variable => variable,
        };
        Ok(Self { name, scheme, secret: Mutex::new(Some(read(&source)?)), source })
    }

    pub async fn add_to(&self, request: &mut Request<Bytes>) -> Result<Vec<SecretString>, Error> {
        let mut held = self.secret.lock().await;
        let secret = match held.take() {
            Some(secret) => secret,
            None => read(&self.source).map_err(Error::NoCredential)?,
        };
        let secret = held.insert(secret).expose_secret();
        request.headers_mut().insert(&self.name, sensitive(&format!("{}{secret}", self.scheme))?);
        // A value such as `Token abc` may be echoed without its first word.
        let bare = secret.rsplit(' ').next().unwrap_or(secret);
        Ok(vec![secret.into(), bare.into()])
    }

    pub async fn forget(&self) {
        self.secret.lock().await.take();
    }
}
