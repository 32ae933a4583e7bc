//! `hostler wait`, and the `--wait` of other commands.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hostler_model::api::{PoolView, Progress, WaitFor};
use hostler_model::ids::MachineIds;
use hostler_model::text::{count, plain};
use indicatif::{ProgressBar, ProgressStyle};

use super::Session;
use crate::output;

/// How often the progress bar moves, and how often reasons are looked at without one.
const BAR_STEP: Duration = Duration::from_millis(250);
const QUIET_STEP: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// Only this environment
    #[arg(short, long, value_name = "ENV")]
    environment: Option<String>,
    /// Only this pool
    #[arg(long)]
    pool: Option<String>,
    /// Wait for machines to check in, too
    #[arg(long)]
    ready: bool,
    /// Give up after this long
    #[arg(long, default_value = "60s", value_parser = duration)]
    timeout: Duration,
}

/// For commands whose work goes on after they are accepted.
#[derive(clap::Args)]
pub struct Waiting {
    /// Wait until it is done
    #[arg(long)]
    pub wait: bool,
    /// Give up waiting after this long; the work goes on
    #[arg(long, default_value = "15m", value_parser = duration, requires = "wait")]
    pub timeout: Duration,
}

/// `90s` or `5m`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed =
        text.trim().parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    parsed.map_err(|_| "write a duration such as 90s or 5m".into())
}

/// What is waited for.
pub struct Goal {
    scope: WaitFor,
    /// Stop as soon as only a person can help, where a plain `wait` gives them time to.
    impatient: bool,
    /// Machines that stay in error or gone make it fail.
    all_running: bool,
    total: u64,
}

impl Goal {
    pub fn machines(ids: &MachineIds) -> Self {
        let scope = WaitFor { machines: Some(ids.clone()), ..WaitFor::default() };
        Self { scope, impatient: true, all_running: true, total: ids.len() }
    }

    pub fn volume(name: &str) -> Self {
        let scope = WaitFor { volume: Some(name.into()), ..WaitFor::default() };
        Self { scope, impatient: true, all_running: true, total: 0 }
    }

    fn pools(names: Vec<String>) -> Self {
        Self {
            scope: WaitFor { pools: Some(names), ..WaitFor::default() },
            impatient: true,
            all_running: true,
            total: 0,
        }
    }

    pub fn environment(name: &str, machines: u64) -> Self {
        let scope = WaitFor { environment: Some(name.into()), ..WaitFor::default() };
        Self { scope, impatient: true, all_running: false, total: machines }
    }
}

impl Session {
    pub(super) async fn wait(
        &self,
        Options { environment, pool, ready, timeout }: Options,
    ) -> Result<()> {
        if let Some(name) = &pool {
            self.client.get::<PoolView>(&["pools", name], &()).await?;
        }
        let scope = WaitFor {
            environment,
            pools: pool.map(|name| vec![name]),
            ready,
            ..WaitFor::default()
        };
        let goal = Goal { scope, impatient: false, all_running: true, total: 0 };
        let progress = self.follow(&goal, timeout).await?;
        if self.json {
            output::json(&progress)?;
        }
        judge(&goal, &progress, timeout)?;
        self.tell(format!("Nothing is left to do. Machines: {}.", output::counts(&progress.counts)))
    }

    pub(super) async fn reach(&self, goal: &Goal, timeout: Duration) -> Result<Progress> {
        let progress = self.follow(goal, timeout).await?;
        judge(goal, &progress, timeout).map(|()| progress)
    }

    pub(super) async fn reach_pools(&self, names: Vec<String>, timeout: Duration) -> Result<()> {
        let progress = self.reach(&Goal::pools(names), timeout).await?;
        self.tell(format!("Done: {}.", output::counts(&progress.counts)))
    }

    async fn follow(&self, goal: &Goal, timeout: Duration) -> Result<Progress> {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?;
        let bar = ProgressBar::new(goal.total).with_style(style);
        let (began, mut told) = (Instant::now(), HashSet::new());
        let step = if bar.is_hidden() { QUIET_STEP } else { BAR_STEP };
        loop {
            let hold = timeout.saturating_sub(began.elapsed()).min(step);
            let request = WaitFor { timeout_ms: hold.as_millis() as u64, ..goal.scope.clone() };
            let progress = self.client.post::<Progress>(&["wait"], &request).await;
            let progress = progress.inspect_err(|_| bar.finish_and_clear())?;
            if progress.settled || (goal.impatient && progress.halted) || began.elapsed() >= timeout
            {
                bar.finish_and_clear();
                return Ok(progress);
            }
            let total = progress.counts.values().sum::<u64>().max(bar.length().unwrap_or(0));
            bar.set_length(total);
            bar.set_position(total - progress.unsettled);
            let why = progress.reasons.first().map(|one| format!("; {}", output::obstacle(one)));
            bar.set_message(plain(
                &(output::counts(&progress.counts) + &why.unwrap_or_default()),
                500,
            ));
            // A log has no bar, and should still say why it hangs.
            let new = progress
                .reasons
                .iter()
                .filter(|one| bar.is_hidden() && told.insert(one.reason.message.clone()));
            output::notes(&new.map(output::obstacle).collect::<Vec<_>>());
        }
    }
}

fn judge(goal: &Goal, progress: &Progress, timeout: Duration) -> Result<()> {
    let headline = match progress {
        Progress { settled: true, paused_pools: paused @ 1.., .. } if goal.all_running => {
            format!("{} cannot go on without help", count(*paused, "pool"))
        }
        Progress { settled: true, stuck_volumes: stuck @ 1.., .. } if goal.all_running => {
            format!("{} cannot go on without help", count(*stuck, "volume"))
        }
        Progress { settled: true, stuck, .. } if *stuck == 0 || !goal.all_running => return Ok(()),
        Progress { settled: true, stuck, .. } => format!(
            "{} will not run without help; `hostler machine retry` if the cloud is mended, or else remove and add again",
            count(*stuck, "machine")
        ),
        Progress { halted: true, .. } if goal.impatient => {
            "the request is on record, and goes on once the environment does".into()
        }
        _ => format!("not done after {}; the work goes on", humantime::format_duration(timeout)),
    };
    let reasons: String =
        progress.reasons.iter().map(|one| format!("\n  {}", output::obstacle(one))).collect();
    bail!("{headline}\n  machines: {}{reasons}", output::counts(&progress.counts))
}
