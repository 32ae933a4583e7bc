//! Open launches, and what the cloud's refusals have taught.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hostler_model::launch::{Content, Launch, LaunchRequest};
use hostler_model::provider::{CloudError, ErrorKind};
use tokio::time::Instant;

use super::{Job, Wait, backoff};

const SHORTAGE_LASTS: Duration = Duration::from_secs(180);
const SETBACK_LASTS: Duration = Duration::from_secs(600);

/// An open launch.
pub struct Flight {
    pub content: Arc<Content>,
    pub outstanding: u64,
    pub job: Job,
    /// A call may have created something that we have not heard of.
    pub in_doubt: bool,
    /// None where the cloud is not idempotent, or a replay would tell nothing new.
    pub replay_until: Option<Instant>,
    /// A machine or a volume still wants what it creates.
    pub wanted: bool,
    /// When the last call that may have acted ended.
    pub quiet_since: Instant,
    /// Good look-ups by nonce since then.
    pub searches: u32,
    /// The cloud called its reply complete, so one look-up is enough.
    pub declared_complete: bool,
    /// The latest answer to a start, where it was an error.
    pub cause: Option<String>,
}

impl Flight {
    pub fn new(
        launch: &Launch,
        in_doubt: bool,
        replay_for: Option<Duration>,
        now: Instant,
    ) -> Self {
        Self {
            content: Arc::new(launch.content.clone()),
            outstanding: launch.outstanding(),
            job: Job::due(now),
            in_doubt,
            replay_until: replay_for.map(|left| now + left),
            wanted: true,
            quiet_since: now,
            searches: 0,
            declared_complete: false,
            cause: None,
        }
    }

    pub fn replays(&self, now: Instant) -> bool {
        self.replay_until > Some(now) && self.wanted
    }
}

/// A zone that lacks capacity for a type.
#[derive(Clone, Debug)]
pub struct Shortage {
    pub message: String,
    pub until: Instant,
    /// The largest batch that may still fit; 0 where none does.
    pub batch: u32,
}

/// Trouble with the launches of one spec. While it lasts, they go one at a time.
#[derive(Clone, Debug, Default)]
pub struct Setback {
    pub wait: Option<Wait>,
    pub batch: Option<u32>,
    failures: u32,
    quota: bool,
    /// Launches that were accepted and then died, since an instance last ran.
    deaths: u32,
    met: Option<Instant>,
}

impl Setback {
    pub fn is_waiting(&self, now: Instant) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.until > Some(now))
    }
}

#[derive(Default)]
pub struct Hindrances {
    /// By zone, type, and whether spot.
    shortages: BTreeMap<(String, String, bool), Shortage>,
    /// By spec.
    pub setbacks: BTreeMap<String, Setback>,
}

impl Hindrances {
    pub fn shortage(
        &self,
        zone: &str,
        instance_type: &str,
        spot: bool,
        now: Instant,
    ) -> Option<&Shortage> {
        let key = (zone.to_owned(), instance_type.to_owned(), spot);
        self.shortages.get(&key).filter(|shortage| shortage.until > now)
    }

    /// Learns from a launch that failed. `partial` says that the cloud starts as many as fit, so
    /// that a smaller batch would have fared no better.
    pub fn failed(
        &mut self,
        spec: &str,
        request: &LaunchRequest,
        error: &CloudError,
        partial: bool,
        now: Instant,
    ) {
        let smaller = if partial { 0 } else { request.count / 2 };
        if error.kind == ErrorKind::NoCapacity {
            let known = self.shortage(&request.zone, &request.instance_type, request.spot, now);
            let shortage = Shortage {
                message: error.message.clone(),
                until: now + SHORTAGE_LASTS,
                batch: known.map_or(smaller, |known| known.batch.min(smaller)),
            };
            let key = (request.zone.clone(), request.instance_type.clone(), request.spot);
            self.shortages.insert(key, shortage);
            return;
        }
        let setback = self.setbacks.entry(spec.into()).or_default();
        setback.met = Some(now);
        setback.quota = error.kind == ErrorKind::Quota;
        let shrunk = match error.kind {
            ErrorKind::Throttled => Some((request.count / 2).max(1)),
            ErrorKind::Quota if !partial => Some(smaller.max(1)),
            _ => None,
        };
        setback.batch = shrunk.into_iter().chain(setback.batch).min();
        // A smaller batch may fit now. And launches that went out together fail as one.
        if setback.is_waiting(now) || (setback.quota && smaller > 0) {
            return;
        }
        // The wrapper has paced a throttled call already, so throttling does not escalate.
        setback.failures += u32::from(error.kind != ErrorKind::Throttled);
        let pause = backoff(setback.failures + 2).max(error.retry_after.unwrap_or_default());
        setback.wait = Some(Wait { message: error.message.clone(), until: Some(now + pause) });
    }

    /// Learns from a launch whose instances died before they ran. Each such try costs real
    /// instances, so the pause grows longer than for a refusal, and only a running one ends it.
    pub fn died(
        &mut self,
        spec: &str,
        request: &LaunchRequest,
        fault: &CloudError,
        partial: bool,
        now: Instant,
    ) {
        let waited = self.setbacks.get(spec).is_some_and(|setback| setback.is_waiting(now));
        self.failed(spec, request, fault, partial, now);
        if fault.kind != ErrorKind::NoCapacity
            && let Some(setback) =
                self.setbacks.get_mut(spec).filter(|one| !waited || one.deaths == 0)
        {
            let pause = Duration::from_secs(1 << setback.deaths.min(8));
            setback.deaths += 1;
            setback.wait = Some(Wait { message: fault.message.clone(), until: Some(now + pause) });
        }
    }

    pub fn ran(&mut self, spec: &str) {
        if let Some(setback) = self.setbacks.get_mut(spec) {
            setback.deaths = 0;
        }
    }

    /// Batches grow back as they go through.
    pub fn started(&mut self, spec: &str, count: u32, now: Instant) {
        let Some(setback) = self.setbacks.get_mut(spec) else { return };
        match setback.batch {
            // This one went out before the trouble began.
            _ if setback.is_waiting(now) => {}
            // Being accepted says nothing of how it will end.
            _ if setback.deaths > 0 => {}
            Some(batch) if count >= batch => {
                *setback = Setback {
                    batch: Some(batch.saturating_mul(2)),
                    met: Some(now),
                    ..Setback::default()
                };
            }
            _ => _ = self.setbacks.remove(spec),
        }
    }

    /// A setback that still holds anything up is met again well within this time.
    pub fn forget_old(&mut self, now: Instant) {
        self.shortages.retain(|_, shortage| shortage.until > now);
        self.setbacks.retain(|_, setback| setback.met.is_some_and(|met| now < met + SETBACK_LASTS));
    }

    /// Instances have gone, so there may be quota again.
    pub fn freed(&mut self) {
        self.setbacks.retain(|_, setback| !setback.quota || setback.deaths > 0);
    }
}
