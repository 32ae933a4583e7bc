//! The providers at hand: those inside the binary, and those in the providers folder. Both load
//! the same way.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hostler_bundled::COMPONENTS;
use hostler_model::api::ProviderView;
use hostler_sandbox::Sandbox;

use crate::commands::provider::load::{self, Loaded, bundled};

/// Differs whenever a file has been written or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp([i64; 4]);

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        Self([file.ino() as i64, file.size() as i64, file.ctime(), file.ctime_nsec()])
    }
}

struct Dropped {
    path: PathBuf,
    stamp: Stamp,
    /// The last version that loaded.
    good: Option<Loaded>,
    error: Option<String>,
}

pub struct Providers {
    sandbox: Sandbox,
    folder: PathBuf,
    /// Each is compiled when it is first needed.
    bundled: BTreeMap<String, Loaded>,
    dropped: BTreeMap<String, Dropped>,
}

impl Providers {
    pub fn new(sandbox: Sandbox, folder: PathBuf) -> Self {
        Self { sandbox, folder, bundled: BTreeMap::new(), dropped: BTreeMap::new() }
    }

    async fn load(&self, bytes: Vec<u8>) -> Result<Loaded, String> {
        Loaded::new(&self.sandbox, bytes).await.map_err(|cause| cause.to_string())
    }

    async fn load_file(&self, name: &str, path: &Path) -> Result<Loaded, String> {
        if bundled(name).is_some() {
            return Err(format!("`{name}` is a bundled provider's name; rename the file"));
        }
        self.load(load::read(path).map_err(|error| error.to_string())?).await
    }

    /// Loads what is new in the folder. True if anything has changed.
    pub async fn rescan(&mut self) -> bool {
        let stamped = |(name, path): (String, PathBuf)| {
            Some((name, (Stamp::from(&path.metadata().ok()?), path)))
        };
        let found: BTreeMap<_, _> =
            load::files_in(&self.folder).into_iter().filter_map(stamped).collect();
        let mut changed =
            self.dropped.extract_if(.., |name, _| !found.contains_key(name)).count() > 0;
        for (name, (stamp, path)) in found {
            if self.dropped.get(&name).is_some_and(|known| known.stamp == stamp) {
                continue;
            }
            changed = true;
            let loaded = self.load_file(&name, &path).await;
            match &loaded {
                Ok(Loaded { digest, .. }) => tracing::info!(provider = name, digest, "loaded"),
                Err(cause) => tracing::error!(file = %path.display(), "refused: {cause}"),
            }
            let earlier = self.dropped.remove(&name).and_then(|known| known.good);
            let (good, error) = (loaded.clone().ok().or(earlier), loaded.err());
            self.dropped.insert(name, Dropped { path, stamp, good, error });
        }
        changed
    }

    pub async fn get(&mut self, name: &str) -> Result<Loaded, String> {
        if let Some(bytes) = bundled(name) {
            if !self.bundled.contains_key(name) {
                self.bundled.insert(name.into(), self.load(bytes.into()).await?);
            }
            return Ok(self.bundled[name].clone());
        }
        match self.dropped.get(name) {
            Some(Dropped { good: Some(loaded), .. }) => Ok(loaded.clone()),
            Some(dropped) => Err(dropped.refusal().unwrap_or_default()),
            None => Err(load::unknown(name, &self.folder)),
        }
    }

    pub fn errors(&self) -> Vec<String> {
        self.dropped.values().filter_map(Dropped::refusal).collect()
    }

    pub async fn views(&mut self) -> Vec<ProviderView> {
        let view = |name: &str, source: String, loaded: Option<Loaded>, error| ProviderView {
            name: name.into(),
            source,
            manifest: loaded.as_ref().map(|loaded| loaded.component.manifest().clone()),
            digest: loaded.map(|loaded| loaded.digest),
            error,
        };
        let mut views = Vec::new();
        for (name, _) in COMPONENTS {
            let loaded = self.get(name).await;
            views.push(view(name, "bundled".into(), loaded.clone().ok(), loaded.err()));
        }
        for (name, one) in &self.dropped {
            views.push(view(
                name,
                one.path.display().to_string(),
                one.good.clone(),
                one.error.clone(),
            ));
        }
        views
    }
}

impl Dropped {
    fn refusal(&self) -> Option<String> {
        Some(format!("{}: {}", self.path.display(), self.error.as_ref()?))
    }
}
