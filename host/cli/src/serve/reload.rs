//! Puts the configuration file and the providers folder in force, whole or not at all.

mod containers;
mod coverage;
mod identity;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hostler_egress::Egress;
use hostler_model::api::{Finding, ProviderView};
use hostler_model::config::{Config, EnvironmentConfig, Mistake, ServerConfig, Source};
use hostler_model::deployment::{Configured, Deployment};
use hostler_model::invalid;
use hostler_model::provider::{CloudError, CloudResult};
use hostler_model::spec::Spec;
use hostler_provisioner::{Assignment, Hosts, Provisioner, Seat};
use hostler_sandbox::{Binding, Component};
use hostler_server::Host;
use hostler_store::Store;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::providers::{Providers, Stamp};
use crate::home::{Home, read_limited};

/// A file is read only once it has been left alone this long, since editors write in steps.
const QUIET: Duration = Duration::from_millis(30);
/// A request waits this long for a reload, and is then answered by what is in force.
const REQUEST_PATIENCE: Duration = Duration::from_secs(10);
/// A list of providers waits this long for those that are being compiled.
const LIST_PATIENCE: Duration = Duration::from_secs(300);
const COVERAGE_EVERY: Duration = Duration::from_secs(5);
const COVERAGE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Reloader {
    store: Store,
    loader: Arc<Mutex<Loader>>,
    current: watch::Sender<InForce>,
}

#[derive(Clone, Default)]
struct InForce {
    deployment: Arc<Deployment>,
    assignments: BTreeMap<String, Assignment>,
    server: Option<ServerConfig>,
    listener_error: Option<String>,
    unattended: Option<String>,
}

struct Loader {
    home: Home,
    store: Store,
    providers: Providers,
    provisioner: Provisioner,
    hosts: Hosts,
    commits: watch::Receiver<()>,
    current: watch::Sender<InForce>,
    /// The file as last tried; the inner None is a file that is not there.
    tried: Option<Option<Stamp>>,
    /// The last file that was put in force whole.
    good: Option<Arc<(Source, Config)>>,
    /// The one that the store is open on.
    database: Option<Url>,
    awaits_other_database: bool,
    /// When the other servers' environments were last looked at.
    covered: Instant,
    stopped: bool,
}

/// An environment that is new or changed, and has passed every check.
struct Prepared {
    configured: Configured,
    component: Component,
    egress: Egress,
}

impl Reloader {
    pub fn new(home: Home, store: Store, database: Option<Url>) -> anyhow::Result<Self> {
        let providers = Providers::new(&home)?;
        let (current, provisioner) = (watch::Sender::default(), Provisioner::new(store.clone()));
        let loader = Loader {
            home,
            store: store.clone(),
            providers,
            provisioner,
            hosts: Hosts::new(store.clone()),
            commits: store.commits(),
            current: current.clone(),
            tried: None,
            good: None,
            database,
            awaits_other_database: false,
            covered: Instant::now(),
            stopped: false,
        };
        Ok(Self { store, loader: Arc::new(Mutex::new(loader)), current })
    }

    /// Also tries a refused file again, since what refused it may have passed.
    pub async fn reload(&self) {
        let refused = self.current.borrow().deployment.config_error.is_some();
        let mut loader = self.loader.lock().await;
        let again = refused || loader.providers.has_successors();
        loader.reload(again).await;
        if self.store.is_shared() && loader.covered.elapsed() >= COVERAGE_EVERY {
            loader.covered = Instant::now();
            let current = self.current.borrow().clone();
            // Requests wait for this lock, so it does not wait for a database that is away.
            if let Ok(Ok(unattended)) =
                timeout(COVERAGE_PATIENCE, loader.unattended(&current)).await
            {
                self.current.send_modify(|current| current.unattended = unattended);
            }
        }
    }

    pub fn server(&self) -> Option<ServerConfig> {
        self.current.borrow().server.clone()
    }

    /// The first good file names another database than the one that had to be guessed.
    pub async fn awaits_other_database(&self) -> bool {
        self.loader.lock().await.awaits_other_database
    }

    pub fn report_listener(&self, error: Option<String>) {
        self.current.send_modify(|current| {
            if let Some(error) = error.as_ref().filter(|_| error != current.listener_error) {
                tracing::error!("{error}");
            }
            current.listener_error = error;
        });
    }

    pub async fn stop(&self) {
        let mut loader = self.loader.lock().await;
        loader.stopped = true;
        loader.provisioner.stop().await;
    }
}

#[async_trait]
impl Host for Reloader {
    async fn deployment(&self) -> Arc<Deployment> {
        // In a task of its own, so that a client that hangs up cannot cut a reload short.
        let loader = self.loader.clone();
        let reload = tokio::spawn(async move { loader.lock().await.reload(false).await });
        _ = timeout(REQUEST_PATIENCE, reload).await;
        let current = self.current.borrow();
        let other_error = current.listener_error.as_ref().or(current.unattended.as_ref());
        match (&current.deployment.config_error, other_error) {
            (None, Some(error)) => Arc::new(Deployment {
                gap: current.unattended.clone(),
                config_error: Some(error.clone()),
                ..(*current.deployment).clone()
            }),
            _ => current.deployment.clone(),
        }
    }

    async fn find_image(&self, environment: &str, image: &str, arch: &str) -> CloudResult<String> {
        let assignment = self.current.borrow().assignments.get(environment).cloned();
        assignment
            .ok_or_else(|| CloudError::uncertain("the environment has just been dropped"))?
            .find_image(&self.store, image, arch)
            .await
    }

    async fn providers(&self) -> Vec<ProviderView> {
        let loaded = async {
            self.deployment().await;
            while self.loader.lock().await.providers.loading().next().is_some() {
                sleep(QUIET).await;
                self.deployment().await;
            }
        };
        _ = timeout(LIST_PATIENCE, loaded).await;
        self.loader.lock().await.providers.views().await
    }

    async fn check(&self, environment: &str, spec: &Spec) -> hostler_store::Result<Vec<Finding>> {
        let assignment = self.current.borrow().assignments.get(environment).cloned();
        let assignment = assignment
            .ok_or_else(|| invalid!("environment {environment} has just been dropped"))?;
        hostler_provisioner::check(&self.store, &assignment, spec).await
    }
}

impl Loader {
    fn stamp(&self) -> Option<Stamp> {
        self.home.config.metadata().ok().as_ref().map(Stamp::from)
    }

    async fn reload(&mut self, again: bool) {
        let providers_changed = self.providers.rescan().await;
        let reread = again || providers_changed || self.tried != Some(self.stamp());
        let hosts_may_differ = self.commits.has_changed().is_ok_and(|changed| changed)
            && self
                .current
                .borrow()
                .assignments
                .values()
                .any(|one| one.configured.hosting.is_some());
        if self.stopped || !(reread || hosts_may_differ) {
            return;
        }
        let mut next = self.current.borrow().clone();
        let mut config_error = next.deployment.config_error.clone();
        if reread {
            config_error = self.reread(&mut next).await;
        }
        self.commits.mark_unchanged();
        if let Err(error) = self.derive(&mut next).await {
            tracing::error!("cannot see to the hosts of containers: {error:#}");
            self.commits.mark_changed();
        }
        let environments =
            next.assignments.iter().map(|(name, one)| (name.clone(), one.configured.clone()));
        let provider_errors = self.providers.errors();
        for error in
            provider_errors.iter().filter(|one| !next.deployment.provider_errors.contains(one))
        {
            tracing::error!("a provider is refused: {error}");
        }
        next.deployment = Arc::new(Deployment {
            environments: environments.collect(),
            provider_errors,
            gap: config_error.clone().filter(|_| self.good.is_none()),
            config_error,
        });
        self.current.send_replace(next);
    }

    /// Gives the reason, if the file is refused.
    async fn reread(&mut self, next: &mut InForce) -> Option<String> {
        let mut stamp = self.stamp();
        while self.tried.is_some_and(|tried| tried != stamp) {
            self.tried = Some(stamp);
            sleep(QUIET).await;
            stamp = self.stamp();
        }
        self.tried = Some(stamp);
        let before = self.good.clone();
        let config_error = self.apply_file(next).await.err();
        if let Some(good) = before.as_deref().filter(|_| config_error.is_some()) {
            // New versions of providers need not wait for the file to be mended. What fails here
            // changes nothing, and the file's own mistake is the one to report.
            _ = self.apply(&good.0, &good.1, next).await;
        }
        match (&config_error, &next.deployment.config_error) {
            (Some(error), before) if before.as_ref() != Some(error) => {
                tracing::error!(
                    "the configuration is refused, and the last good one stays: {error}"
                );
            }
            (Some(_), _) => {}
            (None, None) if before == self.good => {}
            (None, _) => {
                tracing::info!(environments = next.assignments.len(), "configuration in force")
            }
        }
        config_error
    }

    fn read(&self) -> Result<Source, String> {
        let path = &self.home.config;
        let name = path.display().to_string();
        match read_limited(path, Source::MAX_BYTES) {
            Ok(bytes) => Source::new(&name, bytes),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(format!("{name} does not exist; `hostler init` writes a first one"))
            }
            Err(error) => Err(format!("cannot read {name}: {error}")),
        }
    }

    async fn apply_file(&mut self, current: &mut InForce) -> Result<(), String> {
        let source = self.read()?;
        let config = Config::parse(&source)?;
        if config.server.database != self.database {
            self.awaits_other_database = current.server.is_none();
            let cause = "the database changes only with a restart; `hostler backup` and `restore` move its contents";
            return Err(source.explain(&Mistake::at(["server", "database"], cause)));
        }
        self.apply(&source, &config, current).await?;
        self.good = Some(Arc::new((source, config)));
        Ok(())
    }

    async fn apply(
        &mut self,
        source: &Source,
        config: &Config,
        current: &mut InForce,
    ) -> Result<(), String> {
        self.providers.judge(config, &self.store).await;
        let (mut changed, mut put_off) = (Vec::new(), Ok(()));
        for (name, environment) in &config.environments {
            let prepared = self
                .prepare(name, environment, &config.server, current.assignments.get(name))
                .await;
            let compiling = self.providers.loading().any(|one| one == environment.provider);
            match prepared.map_err(|mistake| source.explain(&mistake.in_environment(name))) {
                // With no good file to stay in force, the other environments would stand still.
                Err(cause) if compiling && self.good.is_none() => put_off = Err(cause),
                prepared => changed.extend(prepared?),
            }
        }
        if let Some(mistake) =
            self.abandoned(config, current).await.map_err(|error| error.to_string())?
        {
            return Err(source.explain(&mistake));
        }

        current.assignments.retain(|name, one| {
            one.configured.host.is_some() || config.environments.contains_key(name)
        });
        self.provisioner.retain(|name| current.assignments.contains_key(name)).await;
        current.server = Some(config.server.clone());
        for prepared in changed {
            self.assign(prepared, current).await.map_err(|error| error.to_string())?;
        }
        self.providers.commit(config);
        put_off
    }

    async fn assign(
        &mut self,
        prepared: Prepared,
        current: &mut InForce,
    ) -> hostler_store::Result<()> {
        let Prepared { configured, component, egress } = prepared;
        let name = configured.name.clone();
        self.store.admit(&name, &configured.config.provider).await?;
        let configured = Arc::new(configured);
        let bound = configured.clone();
        let connect = move |Seat { mark, state, lease_holds }| {
            let (name, settings) = (bound.name.clone(), bound.config.settings.clone());
            component.bind(Binding {
                mark,
                name,
                settings,
                egress: Arc::new(egress.while_leased(lease_holds)),
                state,
            })
        };
        let assignment = Assignment { configured, connect: Arc::new(connect) };
        self.provisioner.assign(assignment.clone());
        current.assignments.insert(name, assignment);
        Ok(())
    }

    /// Where the file's relative paths start.
    fn folder(&self) -> &Path {
        self.home.config.parent().unwrap_or(Path::new(""))
    }

    async fn configure(
        &mut self,
        name: &str,
        config: &EnvironmentConfig,
        server: &ServerConfig,
    ) -> Result<(Configured, Component), Mistake> {
        let loaded = self.providers.get(&config.provider).await;
        let loaded = loaded.map_err(|cause| Mistake::at(["provider"], cause))?;
        let manifest = loaded.component.manifest().clone();
        let mut configured = Configured::new(name, config.clone(), manifest, loaded.digest);
        configured.check_in = server.public_url.clone().filter(|_| config.check_in);
        Ok((configured, loaded.component))
    }

    /// None where the environment is in force as it is.
    async fn prepare(
        &mut self,
        name: &str,
        config: &EnvironmentConfig,
        server: &ServerConfig,
        current: Option<&Assignment>,
    ) -> Result<Option<Prepared>, Mistake> {
        let (mut configured, component) = self.configure(name, config, server).await?;
        configured.hosting = self.hosting(config, server).await?;
        if current.is_some_and(|current| *current.configured == configured) {
            return Ok(None);
        }
        config.check_against(&configured.manifest)?;
        let egress = Egress::new(config, &configured.manifest.endpoints, self.folder()).await?;
        Ok(Some(Prepared { configured, component, egress }))
    }
}
