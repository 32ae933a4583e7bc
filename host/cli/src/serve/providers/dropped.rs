//! One name in the providers folder: its last good version, and the file that may follow it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hostler_sandbox::Sandbox;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout_at};

use super::Stamp;
use crate::commands::provider::load::{self, Loaded};

/// Up to this size a component compiles in a moment.
const SMALL_BYTES: u64 = 4 << 20;
/// How long a load is waited for, so that a command right after a copy finds the provider. A large
/// component is that quick only from the cache.
const SMALL_PATIENCE: Duration = Duration::from_secs(5);
const LARGE_PATIENCE: Duration = Duration::from_secs(1);
/// For a small one at the server's start, when no request waits.
const FIRST_PATIENCE: Duration = Duration::from_secs(60);

pub struct Dropped {
    name: String,
    sandbox: Arc<Sandbox>,
    /// The copy of `good`, for the next start.
    kept: PathBuf,
    file: Seen,
    loading: Option<Loading>,
    good: Option<Loaded>,
    /// It has loaded, and takes over once it has no `error`. Its copy waits beside `kept`.
    next: Option<Loaded>,
    pub error: Option<String>,
}

#[derive(PartialEq)]
enum Seen {
    NotYet,
    Missing,
    At(PathBuf, Stamp),
}

struct Loading {
    /// None for a file that holds the good version again.
    task: JoinHandle<Result<Option<Loaded>>>,
    started: Instant,
    small: bool,
}

impl Dropped {
    pub fn new(name: String, last_good: &Path, sandbox: &Arc<Sandbox>) -> Self {
        let mut new = Self {
            kept: last_good.join(format!("{name}.wasm")),
            name,
            sandbox: sandbox.clone(),
            file: Seen::NotYet,
            loading: None,
            good: None,
            next: None,
            error: None,
        };
        if new.kept.exists() {
            new.start(new.kept.clone(), None);
        }
        new
    }

    fn staged(&self) -> PathBuf {
        self.kept.with_extension("next")
    }

    fn start(&mut self, path: PathBuf, copy: Option<PathBuf>) {
        let small = path.metadata().is_ok_and(|file| file.len() <= SMALL_BYTES);
        let (sandbox, good) =
            (self.sandbox.clone(), self.good.as_ref().map(|one| one.digest.clone()));
        let task = tokio::spawn(async move {
            let read = spawn_blocking(move || read(&path, good, copy)).await??;
            let Some((bytes, digest)) = read else { return Ok(None) };
            Ok(Some(Loaded { component: sandbox.load(bytes).await?, digest }))
        });
        self.loading = Some(Loading { task, started: Instant::now(), small });
    }

    /// Starts to load the file if it has changed. True if that settled something already.
    pub fn notice(&mut self, path: Option<&Path>) -> bool {
        let at = |path: &Path| Some(Seen::At(path.into(), Stamp::from(&path.metadata().ok()?)));
        let file = path.and_then(at).unwrap_or(Seen::Missing);
        if self.is_loading() || file == self.file {
            return false;
        }
        (self.file, self.next) = (file, None);
        match (&self.file, load::check_not_bundled(&self.name)) {
            (Seen::At(path, _), Ok(())) => self.start(path.clone(), Some(self.staged())),
            (Seen::At(..), Err(cause)) => self.error = Some(cause.to_string()),
            _ => self.error = Some("its file is gone, and an environment still names it".into()),
        }
        !self.is_loading()
    }

    /// Takes the outcome of a load, if it comes soon enough. True if it did.
    pub async fn collect(&mut self, first: bool) -> bool {
        let Some(Loading { task, started, small }) = &mut self.loading else { return false };
        let patience = match (small, first) {
            (true, true) => FIRST_PATIENCE,
            (true, false) => SMALL_PATIENCE,
            (false, _) => LARGE_PATIENCE,
        };
        let Ok(outcome) = timeout_at(*started + patience, task).await else { return false };
        let outcome = outcome.unwrap_or_else(|panic| Err(panic.into()));
        self.loading = None;
        match outcome {
            Ok(kept) if self.file == Seen::NotYet => self.good = kept,
            Err(cause) if self.file == Seen::NotYet => {
                tracing::warn!(provider = self.name, "its last good version is lost: {cause:#}");
            }
            Ok(next) => {
                let undecided = next.is_some() && self.good.is_some();
                self.error =
                    undecided.then(|| "there is no good configuration to try it on".into());
                self.next = next;
                self.commit();
            }
            Err(cause) => self.error = Some(format!("{cause:#}")),
        }
        if self.next.is_none() {
            _ = fs::remove_file(self.staged());
        }
        true
    }

    /// The good version, and the one that would follow it.
    pub fn succession(&self) -> Option<(&Loaded, &Loaded)> {
        self.good.as_ref().zip(self.next.as_ref())
    }

    pub fn judge(&mut self, verdict: Result<(), String>) {
        self.error = verdict.err();
    }

    pub fn commit(&mut self) {
        let Some(next) = self.next.take_if(|_| self.error.is_none()) else { return };
        if let Err(cause) = fs::rename(self.staged(), &self.kept) {
            tracing::warn!(file = %self.kept.display(), "cannot keep a copy: {cause}");
        }
        tracing::info!(provider = self.name, digest = next.digest, "loaded");
        self.good = Some(next);
    }

    pub fn forget(self) {
        _ = fs::remove_file(self.staged());
        _ = fs::remove_file(self.kept);
    }

    pub fn chosen(&self) -> Result<Loaded, String> {
        let chosen = self.next.as_ref().filter(|_| self.error.is_none()).or(self.good());
        let compiling =
            || format!("`{}` is being compiled, and this takes effect after that", self.name);
        chosen
            .cloned()
            .ok_or_else(|| self.refusal().filter(|_| !self.is_loading()).unwrap_or_else(compiling))
    }

    pub fn good(&self) -> Option<&Loaded> {
        self.good.as_ref()
    }

    fn is_loading(&self) -> bool {
        self.loading.is_some()
    }

    /// After a start, the file's turn comes only once the kept copy has loaded.
    pub fn is_unsettled(&self) -> bool {
        self.is_loading() || self.file == Seen::NotYet
    }

    pub fn is_missing(&self) -> bool {
        self.file == Seen::Missing
    }

    pub fn source(&self) -> String {
        let path = if let Seen::At(path, _) = &self.file { path } else { &self.kept };
        path.display().to_string()
    }

    pub fn refusal(&self) -> Option<String> {
        Some(format!("{}: {}", self.source(), self.error.as_ref()?))
    }
}

/// The bytes and their digest, unless that is `known`. The copy is of these very bytes, whatever
/// becomes of the file.
fn read(
    path: &Path,
    known: Option<String>,
    copy: Option<PathBuf>,
) -> Result<Option<(Vec<u8>, String)>> {
    let stamp = || path.metadata().map(|file| Stamp::from(&file));
    let (before, bytes) = (stamp()?, load::read(path)?);
    ensure!(before == stamp()?, "it is still being written");
    let digest = load::sha256(&bytes);
    if known.as_ref() == Some(&digest) {
        return Ok(None);
    }
    if let Some(copy) = copy {
        let write = || {
            fs::create_dir_all(copy.parent().unwrap_or(&copy))?;
            let mut file = File::create(&copy)?;
            file.write_all(&bytes)?;
            file.sync_all()
        };
        write().with_context(|| format!("cannot keep a copy at {}", copy.display()))?;
    }
    Ok(Some((bytes, digest)))
}
