//! The one wrapper around a provider: time-outs, pacing, the retrying of reads, paging and metrics.

mod paging;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hostler_model::catalog::Catalog;
use hostler_model::deployment::Configured;
use hostler_model::launch::LaunchRequest;
use hostler_model::manifest::Object;
use hostler_model::ports::Rule;
use hostler_model::provider::{
    CloudError, CloudResult, ErrorKind, Failure, Filter, Firewall, Group, Provider, Started,
};
use hostler_model::storage::{CloudVolume, Storage, VolumeRequest};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::metrics::Meter;
use paging::Pages;
pub use paging::{Listed, Listing};

const READ_TRIES: u32 = 5;
const THROTTLED_TRIES: u32 = 6;
/// Fewer, because a start may be throttled for its size, and only the planner can shrink it.
const THROTTLED_START_TRIES: u32 = 3;
const FIRST_GAP: Duration = Duration::from_millis(500);
const LONGEST_GAP: Duration = Duration::from_secs(8);
const MAX_CATALOG_PAGES: usize = 500;

/// Clouds meter kinds of call apart, so each is paced by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Read,
    Start,
    Stop,
    Write,
}

/// Calls go out at once until the cloud throttles one. Then they are spaced, ever less as they
/// go through.
#[derive(Default)]
struct Pace {
    gap: Duration,
    next: Option<Instant>,
    slowed: Option<Instant>,
}

impl Pace {
    fn take_turn(&mut self, now: Instant) -> Instant {
        let turn = self.next.map_or(now, |next| next.max(now));
        self.next = Some(turn + self.gap);
        turn
    }

    fn slow_down(&mut self, sent: Instant, now: Instant, asked: Option<Duration>) {
        // Calls that went out together are one piece of news.
        if self.slowed.is_none_or(|slowed| slowed <= sent) {
            self.gap = (self.gap * 2).clamp(FIRST_GAP, LONGEST_GAP);
            self.slowed = Some(now);
        }
        self.next = self.next.max(Some(now + self.gap.max(asked.unwrap_or_default())));
    }

    fn speed_up(&mut self) {
        self.gap =
            Some(self.gap.mul_f32(0.8)).filter(|gap| *gap > FIRST_GAP / 20).unwrap_or_default();
    }
}

#[derive(Clone)]
pub struct Cloud {
    provider: Arc<dyn Provider>,
    timeout: Duration,
    paces: Arc<[Mutex<Pace>; 4]>,
    /// None where it serves no environment.
    meter: Option<Meter>,
}

impl Cloud {
    pub fn new(provider: Arc<dyn Provider>, timeout: Duration) -> Self {
        Self { provider, timeout, paces: Arc::default(), meter: None }
    }

    pub(crate) fn of(configured: &Configured, provider: Arc<dyn Provider>) -> Self {
        let meter = Some(Meter::new(&configured.name));
        Self { meter, ..Self::new(provider, configured.config.call_timeout) }
    }

    fn pace(&self, kind: Kind) -> MutexGuard<'_, Pace> {
        self.paces[kind as usize].lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn call<T, F>(&self, name: &str, kind: Kind, call: impl Fn() -> F) -> CloudResult<T>
    where
        F: Future<Output = CloudResult<T>>,
    {
        let (mut throttled, mut failed) = (0, 0);
        loop {
            let now = Instant::now();
            let turn = self.pace(kind).take_turn(now);
            if turn > now {
                sleep_until(turn).await;
            }
            let outcome = timeout(self.timeout, call()).await;
            if let Some(meter) = &self.meter {
                let error = match &outcome {
                    Ok(answer) => answer.as_ref().err().map(|error| error.kind),
                    Err(_) => Some(ErrorKind::Uncertain),
                };
                meter.called(name, turn - now, turn.elapsed(), error);
            }
            let Ok(outcome) = outcome else {
                tracing::warn!(call = name, "timed out");
                let limit = humantime::format_duration(self.timeout);
                return Err(CloudError::uncertain(format!(
                    "no answer within {limit} (`call-timeout`)"
                )));
            };
            let error = match outcome {
                Ok(value) => {
                    tracing::debug!(call = name, ms = turn.elapsed().as_millis(), "answered");
                    self.pace(kind).speed_up();
                    return Ok(value);
                }
                Err(error) => error,
            };
            tracing::warn!(call = name, kind = %error.kind, "{error}");
            match error.kind {
                ErrorKind::Throttled => {
                    self.pace(kind).slow_down(turn, Instant::now(), error.retry_after);
                    throttled += 1;
                    let most =
                        if kind == Kind::Start { THROTTLED_START_TRIES } else { THROTTLED_TRIES };
                    if throttled == most {
                        return Err(error);
                    }
                }
                ErrorKind::Uncertain if kind == Kind::Read && failed + 1 < READ_TRIES => {
                    sleep(Duration::from_millis(50 << failed)).await;
                    failed += 1;
                }
                _ => return Err(error),
            }
        }
    }

    pub async fn identify(&self) -> CloudResult<String> {
        self.call("identify", Kind::Read, || self.provider.identify()).await
    }

    pub async fn catalog(&self) -> CloudResult<Catalog> {
        let (mut pages, mut all) = (Pages::new(MAX_CATALOG_PAGES), Vec::new());
        while let Some(token) = pages.token() {
            let page = self.call("catalog", Kind::Read, || self.provider.catalog(token)).await?;
            all.push(pages.turn(page)?);
        }
        Ok(all.into_iter().collect())
    }

    pub async fn find_image(&self, image: &str, arch: &str) -> CloudResult<String> {
        self.call("find-image", Kind::Read, || self.provider.find_image(image, arch)).await
    }

    pub async fn start(&self, launch: &LaunchRequest) -> CloudResult<Started> {
        self.call("start-instances", Kind::Start, || self.provider.start(launch)).await
    }

    pub async fn stop(&self, ids: &[String]) -> CloudResult<Vec<Failure>> {
        self.call("stop-instances", Kind::Stop, || self.provider.stop(ids)).await
    }

    pub async fn release(&self, ids: &[String]) -> CloudResult<Vec<Failure>> {
        self.call("release-instances", Kind::Write, || self.provider.release(ids)).await
    }

    pub async fn sweep(&self) -> CloudResult<Vec<Failure>> {
        self.call("sweep", Kind::Write, || self.provider.sweep()).await
    }

    pub fn listing<T: Listed>(&self, filter: Filter) -> Listing<'_, T> {
        Listing::new(self, filter)
    }

    /// Every page of instances or of volumes, or an error.
    pub async fn list<T: Listed>(&self, filter: Filter) -> CloudResult<Vec<T>> {
        let (mut listing, mut all, mut ids) =
            (self.listing::<T>(filter), Vec::new(), HashSet::new());
        while let Some(page) = listing.next().await? {
            all.extend(page.into_iter().filter(|one| ids.insert(one.id().to_owned())));
        }
        Ok(all)
    }

    fn storage(&self) -> CloudResult<&dyn Storage> {
        self.provider.storage().ok_or_else(|| lacks("storage"))
    }

    pub async fn create_volume(&self, request: &VolumeRequest) -> CloudResult<CloudVolume> {
        let storage = self.storage()?;
        self.call("create-volume", Kind::Write, || storage.create_volume(request)).await
    }

    pub async fn attach_volume(
        &self,
        id: &str,
        instance: &str,
        read_only: bool,
    ) -> CloudResult<()> {
        let storage = self.storage()?;
        self.call("attach-volume", Kind::Write, || storage.attach_volume(id, instance, read_only))
            .await
    }

    pub async fn detach_volume(&self, id: &str, instance: &str, force: bool) -> CloudResult<()> {
        let storage = self.storage()?;
        self.call("detach-volume", Kind::Write, || storage.detach_volume(id, instance, force)).await
    }

    pub async fn delete_volume(&self, id: &str) -> CloudResult<()> {
        let storage = self.storage()?;
        self.call("delete-volume", Kind::Write, || storage.delete_volume(id)).await
    }

    pub async fn set_options(&self, id: &str, options: &Object) -> CloudResult<()> {
        let live = self.provider.live_options().ok_or_else(|| lacks("live-options"))?;
        self.call("set-options", Kind::Write, || live.set_options(id, options)).await
    }

    fn firewall(&self) -> CloudResult<&dyn Firewall> {
        self.provider.firewall().ok_or_else(|| lacks("firewall"))
    }

    pub async fn list_groups(&self) -> CloudResult<Vec<Group>> {
        let firewall = self.firewall()?;
        self.call("list-groups", Kind::Read, || firewall.list_groups()).await
    }

    pub async fn ensure_group(&self, name: &str) -> CloudResult<Group> {
        let firewall = self.firewall()?;
        self.call("ensure-group", Kind::Write, || firewall.ensure_group(name)).await
    }

    pub async fn delete_group(&self, group: &str) -> CloudResult<()> {
        let firewall = self.firewall()?;
        self.call("delete-group", Kind::Write, || firewall.delete_group(group)).await
    }

    pub async fn change_groups(
        &self,
        id: &str,
        join: &[String],
        leave: &[String],
    ) -> CloudResult<()> {
        let firewall = self.firewall()?;
        self.call("change-groups", Kind::Write, || firewall.change_groups(id, join, leave)).await
    }

    /// Opens first, so that a range that is redrawn never drops traffic. It closes even if the
    /// opening failed.
    pub async fn write_rules(
        &self,
        group: &str,
        open: &[Rule],
        close: &[String],
    ) -> CloudResult<()> {
        let firewall = self.firewall()?;
        let mut outcome = Ok(());
        if !open.is_empty() {
            outcome =
                self.call("open-ports", Kind::Write, || firewall.open_ports(group, open)).await;
        }
        if !close.is_empty() {
            self.call("close-ports", Kind::Write, || firewall.close_ports(group, close)).await?;
        }
        outcome
    }

    pub async fn assign_address(&self, id: &str) -> CloudResult<()> {
        let addresses =
            self.provider.public_addresses().ok_or_else(|| lacks("public-addresses"))?;
        self.call("assign", Kind::Write, || addresses.assign(id)).await
    }
}

fn lacks(interface: &str) -> CloudError {
    CloudError::new(ErrorKind::Invalid, format!("the provider has no `{interface}` interface"))
}
