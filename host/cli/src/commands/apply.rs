use std::path::PathBuf;

use anyhow::{Result, anyhow};
use hostler_model::api::{Apply, FleetPlan, PoolAction, PoolChange, Problem};
use hostler_model::config::{Mistake, Source};
use hostler_model::text::{count, some_of};

use super::Session;
use super::wait::Waiting;
use crate::{fleet, output};

#[derive(clap::Args)]
pub struct Options {
    /// Such as fleet.toml
    file: PathBuf,
    /// Only show the plan
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Remove the pools that the file does not have
    #[arg(long)]
    prune: bool,
    /// Do not ask before stopping or replacing machines
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    waiting: Waiting,
}

fn describe(plan: &FleetPlan) -> String {
    let with = |action| plan.pools.iter().filter(move |pool| pool.action == action);
    let number = |machines: u64| if machines == 0 { String::new() } else { machines.to_string() };
    let row = |pool: &PoolChange| {
        [
            pool.name.clone(),
            pool.environment.clone(),
            format!("{} {}", pool.action, pool.changes.join(", ")),
            number(pool.start),
            number(pool.stop),
            number(pool.replace),
            pool.instance_type.clone().unwrap_or_default(),
            some_of(&pool.zones, 6),
            pool.image_id.clone().unwrap_or_default(),
        ]
    };
    let header =
        ["POOL", "ENVIRONMENT", "PLAN", "START", "STOP", "REPLACE", "TYPE", "ZONES", "IMAGE"];
    let touched =
        [PoolAction::Create, PoolAction::Change, PoolAction::Remove].into_iter().flat_map(with);
    let mut lines = vec![if plan.changes_something() {
        output::table(header, touched.map(row))
    } else {
        "Nothing to change.".into()
    }];
    let unchanged = with(PoolAction::Unchanged).count();
    lines.extend((unchanged > 0).then(|| format!("Unchanged: {}.", count(unchanged, "pool"))));
    let unlisted = some_of(with(PoolAction::Unlisted).map(|pool| &pool.name), 10);
    lines.extend(
        (!unlisted.is_empty())
            .then(|| format!("Not in the file, and left alone without --prune: {unlisted}.")),
    );
    lines.join("\n")
}

impl Session {
    async fn send_fleet(&self, request: &Apply, source: &Source) -> Result<FleetPlan> {
        self.client.post(&["apply"], request).await.map_err(|error| {
            match error.downcast::<Problem>() {
                Ok(Problem { error, at }) if !at.is_empty() => {
                    anyhow!(source.explain(&Mistake { keys: at, cause: error }))
                }
                other => other.map_or_else(|error| error, anyhow::Error::new),
            }
        })
    }

    pub(super) async fn apply(
        &self,
        Options { file, dry_run, prune, yes, waiting }: Options,
    ) -> Result<()> {
        let (pools, source) = fleet::read(&file)?;
        let mut request = Apply { pools, prune, dry_run: dry_run || !yes, most_destroyed: None };
        let mut plan = self.send_fleet(&request, &source).await?;
        self.tell(describe(&plan))?;
        output::notes(&plan.notes);
        if !dry_run && !plan.applied && plan.changes_something() {
            if plan.destroyed() > 0 {
                output::confirm(&format!(
                    "stop or replace {}",
                    count(plan.destroyed(), "machine")
                ))?;
            }
            (request.dry_run, request.most_destroyed) = (false, Some(plan.destroyed()));
            plan = self.send_fleet(&request, &source).await?;
        }
        if self.json {
            output::json(&plan)?;
        } else if plan.applied && plan.changes_something() {
            self.tell("Applied.")?;
        }
        if waiting.wait {
            let pools = plan.pools.into_iter().filter(|pool| pool.action != PoolAction::Unlisted);
            self.reach_pools(pools.map(|pool| pool.name).collect(), waiting.timeout).await?;
        }
        Ok(())
    }
}
