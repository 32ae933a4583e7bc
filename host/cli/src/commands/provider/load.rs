//! Finds a provider by its name or its file, and loads it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hostler_bundled::COMPONENTS;
use hostler_model::text::{plain, suggest};
use hostler_sandbox::{Component, MAX_COMPONENT_BYTES, Sandbox};
use sha2::{Digest, Sha256};

use crate::home::{Home, read_limited};

#[derive(Clone)]
pub struct Loaded {
    pub component: Component,
    pub digest: String,
}

impl Loaded {
    pub async fn new(sandbox: &Sandbox, bytes: Vec<u8>) -> Result<Self> {
        let digest = sha256(&bytes);
        Ok(Self { component: sandbox.load(bytes).await?, digest })
    }

    /// Grants go by name, so the file decides it and never the component. Cargo writes `_` for
    /// `-`, which alone is put right.
    pub fn name<'a>(&'a self, stem: &'a str) -> &'a str {
        let own = &self.component.manifest().name;
        if own.replace('-', "_") == stem { own } else { stem }
    }
}

pub struct Found {
    /// What an environment's `provider` says, or would once the file is installed.
    pub name: String,
    /// `bundled`, or the component's path.
    pub source: String,
    pub loaded: Loaded,
}

/// `sha256:` and 64 digits, as registries write it.
pub fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(bytes))
}

pub fn bundled(name: &str) -> Option<&'static [u8]> {
    COMPONENTS.iter().find(|(known, _)| *known == name).map(|(_, bytes)| *bytes)
}

pub fn check_not_bundled(name: &str) -> Result<()> {
    ensure!(bundled(name).is_none(), "`{name}` is a bundled provider's name; choose another");
    Ok(())
}

/// For a name that is to become a file's.
pub fn check_name(name: &str) -> Result<()> {
    let allowed = |letter| matches!(letter, 'a'..='z' | '0'..='9' | '-' | '_');
    let starts = name.starts_with(|letter: char| letter.is_ascii_lowercase());
    ensure!(
        starts && name.len() <= 40 && name.chars().all(allowed),
        "`{}` cannot name a provider: use up to 40 of a-z, 0-9, `-` and `_`, with a letter first",
        plain(name, 60)
    );
    check_not_bundled(name)
}

pub fn check_size(bytes: u64, limit: u64) -> Result<()> {
    ensure!(bytes <= limit, "it is larger than {} MiB", limit >> 20);
    Ok(())
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    check_size(path.metadata()?.len(), MAX_COMPONENT_BYTES)?;
    // A pipe has no size, and a file may grow.
    let bytes = read_limited(path, MAX_COMPONENT_BYTES)?;
    check_size(bytes.len() as u64, MAX_COMPONENT_BYTES)?;
    Ok(bytes)
}

fn name_of(path: &Path) -> Option<String> {
    path.extension().filter(|ending| ending.eq_ignore_ascii_case("wasm"))?;
    Some(plain(path.file_stem()?.to_str().filter(|name| !name.starts_with('.'))?, 100))
}

/// The components in a folder, by name.
pub fn files_in(folder: &Path) -> BTreeMap<String, PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.is_file()).filter_map(|path| Some((name_of(&path)?, path))).collect()
}

pub fn unknown(name: &str, folder: &Path) -> String {
    let bundled = COMPONENTS.iter().map(|(name, _)| name.to_string());
    let hint = suggest(name, bundled.chain(files_in(folder).into_keys()));
    let file = folder.join(format!("{name}.wasm"));
    format!("no provider `{name}` is bundled or at {}; {hint}", file.display())
}

/// It shares the server's cache, so neither compiles what the other has.
pub fn sandbox(home: &Home) -> Result<Sandbox> {
    home.create()?;
    Ok(Sandbox::new(Some(&home.cache()))?)
}

/// `given` is a file if it has a `/` or ends in `.wasm`, and else a provider's name.
pub async fn find(home: &Home, given: &str) -> Result<Found> {
    let sandbox = sandbox(home)?;
    if let Some(bytes) = bundled(given) {
        let loaded = Loaded::new(&sandbox, bytes.into()).await?;
        return Ok(Found { name: given.into(), source: "bundled".into(), loaded });
    }
    let installed = files_in(&home.providers()).remove(given);
    let is_file = given.contains('/') || name_of(Path::new(given)).is_some();
    if installed.is_none() && !is_file {
        bail!(unknown(given, &home.providers()));
    }
    let path = installed.as_deref().unwrap_or(Path::new(given));
    let source = path.display().to_string();
    let loaded = async { Loaded::new(&sandbox, read(path)?).await }.await;
    let loaded = loaded.with_context(|| source.clone())?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = if installed.is_some() { given } else { loaded.name(&stem) };
    Ok(Found { name: name.into(), source, loaded })
}
