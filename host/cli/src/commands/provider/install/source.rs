//! Where a component comes from, as people write it.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use url::{Position, Url};

pub enum Source {
    File(PathBuf),
    Url(Url),
    Registry(Reference),
}

pub struct Reference {
    /// A host, perhaps with a port.
    pub registry: String,
    pub repository: String,
    pub tag: String,
    /// Of the manifest. It outranks the tag.
    pub digest: Option<String>,
}

/// Takes it as registries or `sha256sum` write it.
pub fn digest(text: &str) -> Result<String> {
    let text = text.trim().to_lowercase();
    let digits = text.strip_prefix("sha256:").unwrap_or(&text);
    let whole = digits.len() == 64 && digits.chars().all(|digit| digit.is_ascii_hexdigit());
    ensure!(whole, "a digest is `sha256:` and 64 hexadecimal digits");
    Ok(format!("sha256:{digits}"))
}

impl Source {
    pub fn parse(text: &str) -> Result<Self> {
        match text.split_once("://") {
            Some(("https" | "http", _)) => Ok(Self::Url(text.parse().context("the URL")?)),
            Some(("oci", rest)) => Reference::parse(rest).map(Self::Registry),
            Some((scheme, _)) => bail!("cannot fetch {scheme}://; give a file, https:// or oci://"),
            None if !Path::new(text).exists() && text.contains(':') => {
                bail!("there is no file {text}; for a registry, write oci://{text}")
            }
            None => Ok(Self::File(text.into())),
        }
    }

    /// The last part of its path, without `.wasm`.
    pub fn stem(&self) -> String {
        let path = match self {
            Self::File(path) => path,
            Self::Url(url) => Path::new(url.path()),
            Self::Registry(reference) => Path::new(&reference.repository),
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.strip_suffix(".wasm").unwrap_or(&name).into()
    }
}

/// Without a URL's password or query, which may be secrets.
impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(out),
            Self::Url(url) => {
                write!(
                    out,
                    "{}://{}",
                    url.scheme(),
                    &url[Position::BeforeHost..Position::AfterPath]
                )
            }
            Self::Registry(one) => write!(out, "oci://{}/{}", one.registry, one.repository),
        }
    }
}

impl Reference {
    fn parse(text: &str) -> Result<Self> {
        let form = "write oci://REGISTRY/REPOSITORY:TAG or oci://REGISTRY/REPOSITORY@sha256:DIGEST";
        let (registry, rest) = text.split_once('/').context(form)?;
        let (rest, pin) =
            rest.split_once('@').map_or((rest, None), |(rest, pin)| (rest, Some(pin)));
        let (repository, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        // Each part goes into a URL, and must stay that part of it.
        let made_of = |part: &str, signs: &str| {
            let allowed = |letter: char| letter.is_ascii_alphanumeric() || signs.contains(letter);
            !part.is_empty() && !part.starts_with('.') && part.chars().all(allowed)
        };
        let mut words = repository.split('/').chain([tag]);
        ensure!(made_of(registry, ".-:[]") && words.all(|word| made_of(word, "._-")), form);
        Ok(Self {
            registry: registry.into(),
            repository: repository.into(),
            tag: tag.into(),
            digest: pin.map(digest).transpose()?,
        })
    }
}
