//! Waiting for a cloud, which may show a change only some time after it has made it.

use std::time::Duration;

use hostler_model::provider::{CloudResult, ErrorKind};
use tokio::time::{Instant, sleep};

use crate::Suite;
use crate::report::{Trial, Unmet};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const UNCERTAIN_TRIES: u32 = 3;

/// One wait, with pauses that grow.
pub struct Wait {
    deadline: Instant,
    pause: Duration,
}

impl Wait {
    /// Pauses before another try. False once the time is up.
    pub async fn goes_on(&mut self) -> bool {
        let left = self.deadline.saturating_duration_since(Instant::now());
        sleep(self.pause.min(left)).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        !left.is_zero()
    }
}

/// What a look saw: the awaited thing, or what is not so yet.
pub type Seen<T> = Result<T, String>;

pub fn seen(holds: bool, otherwise: impl FnOnce() -> String) -> Trial<Seen<()>> {
    Ok(holds.then_some(()).ok_or_else(otherwise))
}

impl Suite {
    pub(crate) fn wait(&self) -> Wait {
        Wait { deadline: Instant::now() + self.choices.patience, pause: FIRST_PAUSE }
    }

    /// Looks until the awaited thing shows. An error of the look itself ends the wait.
    pub(crate) async fn until<T>(&self, look: impl AsyncFn() -> Trial<Seen<T>>) -> Trial<T> {
        let mut wait = self.wait();
        loop {
            match look().await? {
                Ok(awaited) => return Ok(awaited),
                Err(_) if wait.goes_on().await => {}
                Err(instead) => {
                    let patience = humantime::format_duration(self.choices.patience);
                    return Err(Unmet::Broken(format!("after {patience}, {instead}")));
                }
            }
        }
    }

    /// Makes a call that is safe to repeat, as the host would: again, while its error may pass.
    pub(crate) async fn insist<T>(&self, call: impl AsyncFn() -> CloudResult<T>) -> CloudResult<T> {
        self.retry(UNCERTAIN_TRIES, call).await
    }

    /// Gives up at the last of `uncertain_tries` errors of that kind.
    pub(crate) async fn retry<T>(
        &self,
        mut uncertain_tries: u32,
        call: impl AsyncFn() -> CloudResult<T>,
    ) -> CloudResult<T> {
        let mut wait = self.wait();
        loop {
            let outcome = call().await;
            let may_pass = match outcome.as_ref().map_err(|error| error.kind) {
                Err(ErrorKind::NotReady | ErrorKind::Throttled) => true,
                Err(ErrorKind::Uncertain) => {
                    uncertain_tries -= 1;
                    uncertain_tries > 0
                }
                _ => false,
            };
            if !may_pass || !wait.goes_on().await {
                return outcome;
            }
        }
    }

    /// Makes a call that is safe to repeat, and repeats it.
    pub(crate) async fn twice(&self, call: impl AsyncFn() -> CloudResult<()>) -> Trial<()> {
        self.insist(&call).await?;
        let repeated = self.insist(&call).await;
        repeated.map_err(|error| {
            Unmet::Broken(format!("the repeat failed with {}", crate::report::describe(&error)))
        })
    }
}
