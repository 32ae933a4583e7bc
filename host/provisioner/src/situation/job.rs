//! Work that runs once at a time, and backs off when it fails.

use std::time::Duration;

use tokio::time::Instant;

/// Why something waits, and until when.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub message: String,
    pub until: Option<Instant>,
}

impl Wait {
    pub fn open_ended(message: impl Into<String>) -> Self {
        Self { message: message.into(), until: None }
    }
}

/// The pause after this many failures in a row: a quarter of a second, doubling to half a minute.
pub fn backoff(failures: u32) -> Duration {
    (Duration::from_millis(125) * (1 << failures.min(8))).min(Duration::from_secs(30))
}

#[derive(Clone, Debug, Default)]
pub struct Job {
    due: Option<Instant>,
    running: bool,
    failures: u32,
    failure: Option<String>,
    failing_since: Option<Instant>,
}

impl Job {
    pub fn due(at: Instant) -> Self {
        Self { due: Some(at), ..Self::default() }
    }

    /// When it should start. None while it runs, or if nothing asks for it.
    pub fn next(&self) -> Option<Instant> {
        self.due.filter(|_| !self.running)
    }

    pub fn is_running(&self) -> bool {
        self.running
    }

    pub fn is_idle(&self) -> bool {
        !self.running && self.due.is_none()
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn failing_since(&self) -> Option<Instant> {
        self.failing_since
    }

    /// The earlier request wins, one during a run waits its turn, and none cuts a backoff short.
    pub fn request(&mut self, at: Instant) {
        if self.failures == 0 || self.due.is_none() {
            self.due = Some(self.due.map_or(at, |due| due.min(at)));
        }
    }

    /// Ends a backoff.
    pub fn hasten(&mut self, now: Instant) {
        if self.failures > 0 && !self.running {
            (self.due, self.failures) = (Some(now), 0);
        }
    }

    pub fn begin(&mut self) {
        (self.due, self.running) = (None, true);
    }

    pub fn succeed(&mut self) {
        (self.running, self.failures, self.failure) = (false, 0, None);
        self.failing_since = None;
    }

    pub fn fail(&mut self, now: Instant, message: String) {
        self.failures += 1;
        self.failing_since.get_or_insert(now);
        (self.running, self.failure) = (false, Some(message));
        self.due = Some(now + backoff(self.failures));
    }

    /// Its latest failure, until it succeeds.
    pub fn wait(&self) -> Option<Wait> {
        Some(Wait { message: self.failure.clone()?, until: self.next() })
    }
}
