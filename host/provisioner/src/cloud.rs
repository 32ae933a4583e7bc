//! The one wrapper around a provider: time-outs, pacing, the retrying of reads, and paging.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hostler_model::catalog::Catalog;
use hostler_model::launch::LaunchRequest;
use hostler_model::ports::Rule;
use hostler_model::provider::{
    CloudError, CloudResult, ErrorKind, Failure, Filter, Firewall, Group, Instance, Page, Provider,
    Started,
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

const READ_TRIES: u32 = 5;
const THROTTLED_TRIES: u32 = 6;
/// Fewer, because a start may be throttled for its size, and only the planner can shrink it.
const THROTTLED_START_TRIES: u32 = 3;
const FIRST_GAP: Duration = Duration::from_millis(500);
const LONGEST_GAP: Duration = Duration::from_secs(8);
const MAX_CATALOG_PAGES: usize = 500;
const MAX_LIST_PAGES: usize = 20_000;
const MAX_LISTED: usize = 2_000_000;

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
}

impl Cloud {
    pub fn new(provider: Arc<dyn Provider>, timeout: Duration) -> Self {
        Self { provider, timeout, paces: Arc::default() }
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
            let Ok(outcome) = timeout(self.timeout, call()).await else {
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

    pub fn listing(&self, filter: Filter) -> Listing<'_> {
        Listing { cloud: self, filter, pages: Pages::new(MAX_LIST_PAGES), listed: 0 }
    }

    /// Every page, or an error.
    pub async fn list(&self, filter: Filter) -> CloudResult<Vec<Instance>> {
        let (mut listing, mut all, mut ids) = (self.listing(filter), Vec::new(), HashSet::new());
        while let Some(page) = listing.next().await? {
            all.extend(page.into_iter().filter(|instance| ids.insert(instance.id.clone())));
        }
        Ok(all)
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

/// A list, a page at a time.
pub struct Listing<'a> {
    cloud: &'a Cloud,
    filter: Filter,
    pages: Pages,
    listed: usize,
}

impl Listing<'_> {
    pub async fn next(&mut self) -> CloudResult<Option<Vec<Instance>>> {
        let Some(token) = self.pages.token() else { return Ok(None) };
        let list = || self.cloud.provider.list(&self.filter, token);
        let page = self.cloud.call("list-instances", Kind::Read, list).await?;
        self.listed += page.content.len();
        if self.listed > MAX_LISTED {
            return Err(endless());
        }
        self.pages.turn(page).map(Some)
    }
}

/// Follows page tokens, and refuses to follow them for ever.
struct Pages {
    /// None at the end.
    token: Option<Option<String>>,
    followed: HashSet<String>,
    most: usize,
}

impl Pages {
    fn new(most: usize) -> Self {
        Self { token: Some(None), followed: HashSet::new(), most }
    }

    fn token(&self) -> Option<Option<&str>> {
        self.token.as_ref().map(Option::as_deref)
    }

    fn turn<T>(&mut self, page: Page<T>) -> CloudResult<T> {
        if let Some(next) = &page.next
            && (!self.followed.insert(hostler_model::text::digest(next))
                || self.followed.len() >= self.most)
        {
            return Err(endless());
        }
        self.token = page.next.map(Some);
        Ok(page.content)
    }
}

fn endless() -> CloudError {
    CloudError::uncertain("the provider's pages do not end")
}
