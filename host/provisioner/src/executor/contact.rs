//! Being in touch with the cloud: the account, the catalog and images.

use std::time::Duration;

use hostler_model::catalog::{Catalog, Fetched};
use hostler_model::environment::Health;
use hostler_model::provider::{CloudError, CloudResult, ErrorKind};
use hostler_store::Result;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{Executor, Report};
use crate::cloud::Cloud;

const CATALOG_LASTS: Duration = Duration::from_secs(3600);
const IMAGE_LASTS: Duration = Duration::from_secs(3600);

/// Fails unless the credential still reaches the pinned account. In another account everything
/// is absent, and that must not be taken for news.
pub(super) async fn confirm_account(cloud: &Cloud, pinned: Option<&str>) -> CloudResult<()> {
    let found = cloud.identify().await?;
    let elsewhere =
        || CloudError::new(ErrorKind::Unauthorized, format!("the credential reaches {found}"));
    (pinned == Some(&found)).then_some(()).ok_or_else(elsewhere)
}

impl Executor {
    pub(super) fn identify(&mut self) {
        self.situation.identify.begin();
        let assignment = self.assignment;
        self.spawn(async move |cloud| Report::Identified(assignment, cloud.identify().await));
    }

    pub(super) async fn identified(
        &mut self,
        assignment: u64,
        outcome: CloudResult<String>,
    ) -> Result<()> {
        let now = Instant::now();
        if assignment != self.assignment {
            self.situation.identify.succeed();
            self.situation.identify.request(now);
            return Ok(());
        }
        let pinned = self.situation.environment.identity.clone();
        let (health, failure) = match outcome {
            Ok(account) if pinned.as_ref().is_none_or(|pinned| *pinned == account) => {
                return self.verified(account).await;
            }
            Ok(account) => (Health::Elsewhere(account.clone()), account),
            Err(CloudError {
                kind: ErrorKind::Unauthorized | ErrorKind::Invalid, message, ..
            }) => (Health::Refused(message.clone()), message),
            Err(error) => (Health::Connecting(Some(error.message.clone())), error.message),
        };
        self.situation.verified = false;
        self.situation.identify.fail(now, failure);
        self.set_health(health, None).await
    }

    async fn verified(&mut self, account: String) -> Result<()> {
        let now = Instant::now();
        let situation = &mut self.situation;
        let recovered = situation.identify.wait().is_some();
        situation.identify.succeed();
        situation.verified = true;
        if recovered {
            situation.try_again(now);
        }
        if situation.environment.identity.is_none() {
            situation.catalog = None;
            situation.firewall.list.request(now);
        }
        if situation.catalog.is_none() {
            let stored = self.store.read().await?.catalog(&self.name).await?;
            let stored = stored.filter(|one| one.is_for(&situation.configured, Some(&account)));
            let age =
                stored.as_ref().map(|one| Timestamp::now().duration_since(one.at).unsigned_abs());
            situation
                .load_catalog
                .request(now + CATALOG_LASTS.saturating_sub(age.unwrap_or(Duration::MAX)));
            situation.catalog = stored.map(|stored| stored.catalog);
            situation.wants.clear();
        }
        let health = match situation.catalog {
            Some(_) => Health::Ready,
            None => Health::Connecting(situation.load_catalog.wait().map(|wait| wait.message)),
        };
        self.set_health(health, Some(account)).await
    }

    async fn set_health(&mut self, health: Health, account: Option<String>) -> Result<()> {
        let mut transaction = self.store.begin(&self.name).await?;
        let environment = &mut transaction.ledger.environment;
        let before = environment.state().0;
        environment.health = health;
        environment.identity = account.or(environment.identity.take());
        let (state, message) = environment.state();
        if state != before {
            let detail = message.map(|message| format!(": {message}")).unwrap_or_default();
            transaction.ledger.note_environment(format!("{state}{detail}"));
        }
        // Only these two: the rest has to be read together with the orders that changed it.
        let stored = transaction.commit().await?;
        self.situation.environment.health = stored.health;
        self.situation.environment.identity = stored.identity;
        Ok(())
    }

    pub(super) fn load_catalog(&mut self) {
        self.situation.load_catalog.begin();
        let assignment = self.assignment;
        self.spawn(async move |cloud| Report::Catalog(assignment, cloud.catalog().await));
    }

    pub(super) async fn catalog_loaded(
        &mut self,
        assignment: u64,
        outcome: CloudResult<Catalog>,
    ) -> Result<()> {
        let now = Instant::now();
        if assignment != self.assignment {
            self.situation.load_catalog.succeed();
            return Ok(());
        }
        let empty = || CloudError::uncertain("no zone offers any");
        let health =
            match outcome.and_then(|one| if one.is_empty() { Err(empty()) } else { Ok(one) }) {
                Ok(catalog) => {
                    let account = self.situation.environment.identity.clone();
                    let fetched = Fetched::now(catalog, &self.situation.configured, account);
                    let mut transaction = self.store.begin(&self.name).await?;
                    transaction.save_catalog(&fetched).await?;
                    transaction.commit().await?;
                    self.situation.catalog = Some(fetched.catalog);
                    self.situation.wants.clear();
                    self.situation.load_catalog.succeed();
                    self.situation.load_catalog.request(now + CATALOG_LASTS);
                    Health::Ready
                }
                Err(error) => {
                    self.heed(&error);
                    let failure = format!("cannot load the instance types: {error}");
                    self.situation.load_catalog.fail(now, failure.clone());
                    // An old catalog serves until a new one comes.
                    if self.situation.catalog.is_some() {
                        return Ok(());
                    }
                    Health::Connecting(Some(failure))
                }
            };
        if self.situation.identify.wait().is_some() {
            return Ok(());
        }
        self.set_health(health, None).await
    }

    pub(super) fn find_image(&mut self, image: String, arch: String) {
        self.situation.images.entry((image.clone(), arch.clone())).or_default().job.begin();
        self.spawn(async move |cloud| {
            let found = cloud.find_image(&image, &arch).await;
            Report::Image { image, arch, found }
        });
    }

    pub(super) async fn image_found(
        &mut self,
        image: String,
        arch: String,
        found: CloudResult<String>,
    ) -> Result<()> {
        let now = Instant::now();
        let key = (image, arch);
        let known = self.situation.images.entry(key.clone()).or_default();
        match found {
            Ok(id) => {
                known.job.succeed();
                known.found = Some((id, now + IMAGE_LASTS));
            }
            Err(error) if error.kind == ErrorKind::Invalid => {
                self.situation.images.remove(&key);
                let needs = |want: &&crate::situation::Want| {
                    let mut candidates = want.candidates.iter().flatten().flatten();
                    want.spec.image == key.0 && candidates.any(|one| one.hardware.arch == key.1)
                };
                let specs = self.situation.wants.iter().filter(needs);
                for spec in specs.map(|want| want.demand.spec.clone()).collect::<Vec<_>>() {
                    self.refuse(&spec, &error.message).await?;
                }
            }
            Err(error) => {
                known.job.fail(now, format!("cannot look up the image: {error}"));
                self.heed(&error);
            }
        }
        Ok(())
    }
}
