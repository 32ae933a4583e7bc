//! The providers at hand: those inside the binary, and those in the providers folder. Both load
//! the same way.

mod dropped;
mod succession;

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use hostler_bundled::COMPONENTS;
use hostler_model::api::ProviderView;
use hostler_model::config::Config;
use hostler_sandbox::Sandbox;
use hostler_store::Store;

use crate::commands::provider::load::{self, Loaded};
use crate::home::Home;
use dropped::Dropped;

/// Differs whenever a file has been written or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp([i64; 4]);

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        Self([file.ino() as i64, file.size() as i64, file.ctime(), file.ctime_nsec()])
    }
}

pub struct Providers {
    sandbox: Arc<Sandbox>,
    home: Home,
    /// Each is compiled when it is first needed.
    bundled: BTreeMap<String, Loaded>,
    dropped: BTreeMap<String, Dropped>,
    scanned: bool,
}

fn last_good(home: &Home) -> PathBuf {
    home.folder.join("last-good")
}

impl Providers {
    pub fn new(home: &Home) -> anyhow::Result<Self> {
        let (sandbox, kept) = (Arc::new(load::sandbox(home)?), last_good(home));
        let restore = |name: String| (name.clone(), Dropped::new(name, &kept, &sandbox));
        let dropped = load::files_in(&kept).into_keys().map(restore).collect();
        Ok(Self { sandbox, home: home.clone(), bundled: BTreeMap::new(), dropped, scanned: false })
    }

    /// Loads what is new in the folder, and leaves what is slow to go on in the background. True
    /// if anything has changed.
    pub async fn rescan(&mut self) -> bool {
        let found = load::files_in(&self.home.providers());
        for name in found.keys() {
            let new = || Dropped::new(name.clone(), &last_good(&self.home), &self.sandbox);
            self.dropped.entry(name.clone()).or_insert_with(new);
        }
        let (first, mut changed) = (!std::mem::replace(&mut self.scanned, true), false);
        // A load that was under way may be of a file that has changed since.
        for _ in 0..2 {
            for (name, one) in &mut self.dropped {
                changed |= one.notice(found.get(name).map(PathBuf::as_path));
            }
            for one in self.dropped.values_mut() {
                changed |= one.collect(first).await;
            }
        }
        self.dropped.retain(|_, one| !one.is_missing() || one.good().is_some());
        changed
    }

    pub fn loading(&self) -> impl Iterator<Item = &str> {
        self.dropped.iter().filter(|(_, one)| one.is_unsettled()).map(|(name, _)| name.as_str())
    }

    /// Whether a new version waits for something other than its own file to change.
    pub fn has_successors(&self) -> bool {
        self.dropped.values().any(|one| one.succession().is_some())
    }

    /// Decides which new versions could serve this configuration. `get` then gives those.
    pub async fn judge(&mut self, config: &Config, store: &Store) {
        for (name, one) in &mut self.dropped {
            if let Some((good, next)) = one.succession() {
                let verdict = succession::check(name, good, next, config, &self.home, store).await;
                one.judge(verdict.map_err(|cause| format!("{cause:#}")));
            }
        }
    }

    /// The configuration that was last judged is now in force.
    pub fn commit(&mut self, config: &Config) {
        let used = |name: &str| config.environments.values().any(|one| one.provider == name);
        for (_, one) in self.dropped.extract_if(.., |name, one| one.is_missing() && !used(name)) {
            one.forget();
        }
        self.dropped.values_mut().for_each(Dropped::commit);
    }

    pub async fn get(&mut self, name: &str) -> Result<Loaded, String> {
        let Some(bytes) = load::bundled(name) else {
            let unknown = || load::unknown(name, &self.home.providers());
            return self.dropped.get(name).ok_or_else(unknown)?.chosen();
        };
        if !self.bundled.contains_key(name) {
            let loaded = Loaded::new(&self.sandbox, bytes.into()).await;
            self.bundled.insert(name.into(), loaded.map_err(|cause| cause.to_string())?);
        }
        Ok(self.bundled[name].clone())
    }

    pub fn errors(&self) -> Vec<String> {
        self.dropped.values().filter_map(Dropped::refusal).collect()
    }

    pub async fn views(&mut self) -> Vec<ProviderView> {
        let view = |name: &str, source: String, loaded: Option<&Loaded>, error| ProviderView {
            name: name.into(),
            source,
            manifest: loaded.map(|loaded| loaded.component.manifest().clone()),
            digest: loaded.map(|loaded| loaded.digest.clone()),
            error,
        };
        let mut views = Vec::new();
        for (name, _) in COMPONENTS {
            let loaded = self.get(name).await;
            views.push(view(name, "bundled".into(), loaded.as_ref().ok(), loaded.clone().err()));
        }
        for (name, one) in &self.dropped {
            views.push(view(name, one.source(), one.good(), one.error.clone()));
        }
        views
    }
}
